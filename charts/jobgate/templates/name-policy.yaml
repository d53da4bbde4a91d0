{{- with $name := include "jobgate.namePolicy" . }}
# jobgate records the names in its annotations and in its tokens' audiences. This makes sure that they are true.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "jobgate.labels" $ | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [jobgate.io]
        apiVersions: ["*"]
        resources: [jobruns, jobholds, jobpolicies, clusterjobpolicies]
        operations: [CREATE, UPDATE]
  variables:
    - name: after
      expression: "has(object.metadata.annotations) ? object.metadata.annotations : {}"
    - name: before
      expression: "oldObject != null && has(oldObject.metadata.annotations) ? oldObject.metadata.annotations : {}"
    # For each name, the fields of the spec that it answers for. Anyone may edit a policy, which is recorded as an edit.
    - name: fields
      expression: >-
        {
          'jobgate.io/requested-by': request.resource.resource == 'jobholds' ? ['reason'] : [],
          'jobgate.io/aborted-by': ['abort', 'abortReason'],
          'jobgate.io/released-by': ['release'],
          'jobgate.io/lifted-by': ['lifted', 'liftReason']
        }
    - name: others
      expression: >-
        variables.fields.filter(key, key in variables.after && variables.after[key] != request.userInfo.username)
    # The operator takes all names on an object with another object's UID in this annotation as unverified.
    # So such an object may be created with any names, and may then not lose the annotation.
    - name: isCopy
      expression: >-
        'jobgate.io/recorded-as' in variables.after
        && variables.after['jobgate.io/recorded-as'] != object.metadata.uid
    - name: wasCopy
      expression: >-
        'jobgate.io/recorded-as' in variables.before
        && variables.before['jobgate.io/recorded-as'] != object.metadata.uid
    - name: falseNames
      expression: >-
        oldObject == null ? (variables.isCopy ? [] : variables.others) : variables.others.filter(key,
          (variables.wasCopy && !variables.isCopy)
          || !(key in variables.before) || variables.before[key] != variables.after[key]
          || variables.fields[key].exists(field, field in dyn(object.spec)
            && (!(field in dyn(oldObject.spec)) || dyn(oldObject.spec)[field] != dyn(object.spec)[field])))
    # A person never may, so that a cluster admin cannot pass on a name by mistake.
    - name: mayAttest
      expression: >-
        request.userInfo.username.startsWith('system:serviceaccount:')
        && authorizer.group('jobgate.io').resource('activity')
        .namespace(has(request.namespace) ? request.namespace : '').check('attest').allowed()
  validations:
    - expression: "size(variables.falseNames) == 0 ? true : variables.mayAttest"
      reason: Forbidden
      message: an annotation of jobgate names another person; remove it, or set it to your own name
      messageExpression: >-
        'the annotation ' + variables.falseNames[0] + ' names another person. Remove it, or set it to '
        + request.userInfo.username + '. To restore an object from a backup, add the annotation jobgate.io/recorded-as'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-in-tokens
  labels:
    {{- include "jobgate.labels" $ | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [serviceaccounts/token], operations: [CREATE]}
  # A token with no audience of jobgate's always passes.
  validations:
    - expression: >-
        !has(object.spec.audiences) || object.spec.audiences == null || object.spec.audiences.all(each,
        !each.startsWith('jobgate.io/user:') || each == 'jobgate.io/user:' + request.userInfo.username)
      reason: Forbidden
      message: "an audience that starts with jobgate.io/user: must end with your own name"
{{- /* These apply in all namespaces, since a token from any namespace can call the operator. */}}
{{- range list $name (printf "%s-in-tokens" $name) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ . }}
  labels:
    {{- include "jobgate.labels" $ | nindent 4 }}
spec:
  policyName: {{ . }}
  validationActions: [Deny]
{{- end }}
{{- end }}
