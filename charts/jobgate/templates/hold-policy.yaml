{{- /* Only an explicit false turns it off. `helm upgrade --reuse-values` from an older chart leaves the value unset. */}}
{{- if ne (toString .Values.rbac.holdPolicy) "false" }}
{{- $name := printf "%s-holds" (include "jobgate.fullname" .) }}
# RBAC alone would let anyone who may create a JobHold stop the jobs of any constraint, even in other namespaces.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # An update can end a hold. A deletion frees nothing, and must stay possible for a namespace's deletion.
      - apiGroups: [jobgate.io]
        apiVersions: ["*"]
        resources: [jobholds]
        operations: [CREATE, UPDATE]
  variables:
    # The CRD makes these fields immutable, so an update cannot point a hold at something else.
    - name: target
      expression: >-
        has(object.spec.clusterConstraint) ? {
          'kind': 'ClusterJobConstraint', 'resource': 'clusterjobconstraints',
          'namespace': '', 'name': string(object.spec.clusterConstraint)
        } : has(object.spec.afterFailure) ? {
          'kind': 'JobDefinition', 'resource': 'jobdefinitions',
          'namespace': string(request.namespace), 'name': string(object.spec.afterFailure.job)
        } : {
          'kind': 'JobConstraint', 'resource': 'jobconstraints',
          'namespace': string(request.namespace), 'name': string(object.spec.constraint)
        }
    # An operator is known by its right to write the status, so this also fits one that has another account.
    - name: isOperator
      expression: >-
        authorizer.group('jobgate.io').resource('jobholds').subresource('status')
        .namespace(request.namespace).check('patch').allowed()
    # The hosted console applies this same rule to the person who has signed in, before it changes a hold.
    - name: isConsole
      expression: >-
        request.operation == 'UPDATE' && authorizer.group('jobgate.io').resource('people').check('represent').allowed()
    - name: mayUpdateTarget
      expression: >-
        authorizer.group('jobgate.io').resource(variables.target['resource'])
        .namespace(variables.target['namespace']).name(variables.target['name']).check('update').allowed()
  validations:
    - expression: variables.isOperator || variables.mayUpdateTarget || variables.isConsole
      reason: Forbidden
      message: to take, change or release a JobHold, you need the right to update the constraint or job that it names
      messageExpression: >-
        'to ' + (request.operation == 'CREATE' ? 'take' : 'change or release')
        + ' this hold, you need the right to update the ' + variables.target['kind'] + ' ' + variables.target['name']
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
  {{- with .Values.namespaces }}
  matchResources:
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
  {{- end }}
{{- end }}
