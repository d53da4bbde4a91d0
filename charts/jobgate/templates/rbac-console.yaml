{{- if (.Values.console).enabled }}
{{- $name := printf "%s-console" (include "jobgate.fullname" .) }}
{{- /* Each role has its kind, name, namespace and rules. */}}
{{- $cluster := include "jobgate.consoleClusterRules" . }}
{{- $namespaced := include "jobgate.consoleNamespacedRules" . }}
{{- $sessions := printf "- {apiGroups: [\"\"], resources: [secrets], resourceNames: [%s-sessions], verbs: [get, patch]}" $name }}
{{- $roles := list (list "Role" (print $name "-sessions") .Release.Namespace $sessions) }}
{{- range .Values.namespaces }}
{{- $roles = append $roles (list "Role" $name . $namespaced) }}
{{- else }}
{{- $cluster = print $cluster "\n" $namespaced }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
{{- range append $roles (list "ClusterRole" $name "" $cluster) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ index . 0 }}
metadata:
  name: {{ index . 1 }}
  {{- with index . 2 }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "jobgate.labels" $ | nindent 4 }}
rules:
  {{- index . 3 | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ index . 0 }}Binding
metadata:
  name: {{ index . 1 }}
  {{- with index . 2 }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "jobgate.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ index . 0 }}
  name: {{ index . 1 }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ $.Release.Namespace }}
{{- end }}
{{- end }}

{{- define "jobgate.consoleClusterRules" -}}
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
# To name the person in a call to the operator, which then checks the rights of both.
- apiGroups: [jobgate.io]
  resources: [people]
  verbs: [represent]
# To write the person's name into what the console creates or changes.
- apiGroups: [jobgate.io]
  resources: [activity]
  verbs: [attest]
- apiGroups: [jobgate.io]
  resources: [{{ include "jobgate.clusterKinds" . }}]
  verbs: [get, list]
- apiGroups: [jobgate.io]
  resources: [clusterjobpolicies]
  verbs: [create, patch, delete]
{{- end }}

{{- /* The console cannot change a definition or a constraint, so it cannot make a pod run other code. */}}
{{- define "jobgate.consoleNamespacedRules" -}}
- apiGroups: [jobgate.io]
  resources: [{{ include "jobgate.namespacedKinds" . }}, jobworkers]
  verbs: [get, list, watch]
- apiGroups: [jobgate.io]
  resources: [jobruns]
  verbs: [create, patch]
- apiGroups: [jobgate.io]
  resources: [jobholds]
  verbs: [patch]
- apiGroups: [jobgate.io]
  resources: [jobpolicies]
  verbs: [create, patch, delete]
- apiGroups: [jobgate.io]
  resources: [records, cursors, workers]
  verbs: [get, list, update]
- apiGroups: [jobgate.io]
  resources: [messages]
  verbs: [list]
{{- end }}
