{{- if include "jobgate.webhookPort" . }}
{{- $operator := include "jobgate.fullname" . }}
{{- $name := printf "%s-webhook" $operator }}
# The operator keeps the webhook's certificates here. The chart sets no data, so that an upgrade leaves them alone.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
    app.kubernetes.io/component: webhook
type: Opaque
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
    app.kubernetes.io/component: webhook
spec:
  # A replica is not ready while MongoDB is down, but its webhook still works.
  publishNotReadyAddresses: true
  selector:
    {{- include "jobgate.selector" . | nindent 4 }}
    app.kubernetes.io/component: operator
  ports:
    - {name: https-webhook, port: 443, targetPort: webhook}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
    app.kubernetes.io/component: webhook
webhooks:
  - name: pods.jobgate.io
    admissionReviewVersions: [v1]
    # The operator writes the caBundle. If the chart set it, even to nothing, the two would undo each other's writes.
    clientConfig:
      service: {namespace: {{ quote .Release.Namespace }}, name: {{ $name }}, port: 443, path: /pods}
    failurePolicy: Fail
    sideEffects: None
    timeoutSeconds: 10
    # A later webhook may add a label that a definition selects.
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    namespaceSelector:
      matchExpressions:
        - {key: jobgate.io/govern, operator: In, values: ["true"]}
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ list "kube-system" .Release.Namespace | uniq | toJson }}}
        {{- with .Values.namespaces }}
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
        {{- end }}
    objectSelector:
      matchExpressions:
        - {key: jobgate.io/role, operator: NotIn, values: [run, worker]}
    matchConditions:
      - name: batch-pod
        expression: has(object.spec.restartPolicy) && object.spec.restartPolicy != 'Always'
      - name: not-a-mirror-pod
        expression: "!has(object.metadata.annotations) || !('kubernetes.io/config.mirror' in object.metadata.annotations)"
{{- if include "jobgate.webhookValidates" . }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
    app.kubernetes.io/component: webhook
webhooks:
  - name: validate.jobgate.io
    admissionReviewVersions: [v1]
    clientConfig:
      service: {namespace: {{ quote .Release.Namespace }}, name: {{ $name }}, port: 443, path: /validate}
    # Nothing depends on this check. The operator marks an object that gets past it as Invalid.
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 3
    # JobRuns and JobHolds are left out, so that no run ever waits for this call. Their CRDs check them.
    rules:
      - apiGroups: [jobgate.io]
        apiVersions: [v1alpha1]
        resources: [jobdefinitions, jobconstraints, jobpolicies, clusterjobconstraints, clusterjobpolicies]
        operations: [CREATE, UPDATE]
        scope: "*"
    {{- with .Values.namespaces }}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson . }}}
    {{- end }}
{{- end }}
---
# Whoever can change a webhook's rules and address can read and change every new object, including Secrets.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
    app.kubernetes.io/component: webhook
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: ["*"]
        resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
        resourceNames: [{{ $name }}]
        operations: [UPDATE]
  matchConditions:
    - name: by-the-operator
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $operator }}'
  validations:
    - expression: has(object.webhooks) && size(object.webhooks) == 1 && size(oldObject.webhooks) == 1
      reason: Forbidden
      message: the operator may change only the caBundle
    # These compare all fields but the listed ones, so they also cover fields that Kubernetes adds later.
    {{- range $part, $free := dict "metadata" "['generation', 'managedFields']" "webhooks[0]" "['clientConfig']" "webhooks[0].clientConfig" "['caBundle']" }}
    - expression: >-
        [dyn(object.{{ $part }})].all(after, [dyn(oldObject.{{ $part }})].all(before,
        after.all(key, key in {{ $free }} || (key in before && after[key] == before[key]))
        && before.all(key, key in {{ $free }} || key in after)))
      reason: Forbidden
      message: the operator may change only the caBundle
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
    app.kubernetes.io/component: webhook
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
