{{- $name := include "jobgate.fullname" . }}
# The CLI calls the HTTP API as this account, so a user's own credential never reaches the operator.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}-client
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-client
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
rules:
  - apiGroups: [jobgate.io]
    resources: [{{ include "jobgate.namespacedKinds" . }}, jobworkers, {{ include "jobgate.clusterKinds" . }}]
    verbs: [get, list, watch]
  - apiGroups: [jobgate.io]
    resources: [records]
    verbs: [get, list, update]
  - apiGroups: [jobgate.io]
    resources: [cursors]
    verbs: [get, update]
  - apiGroups: [jobgate.io]
    resources: [workers]
    verbs: [list, update]
  - apiGroups: [jobgate.io]
    resources: [messages]
    verbs: [list, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}-client
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}-client
subjects:
  - kind: ServiceAccount
    name: {{ $name }}-client
    namespace: {{ .Release.Namespace }}
---
# The chart binds this Role to nobody, because it gives access to the records, cursors and messages of every namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-client
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: ["{{ $name }}-client"]
    verbs: [create]
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["{{ $name }}:http", "https:{{ $name }}:https"]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [services]
    resourceNames: ["{{ $name }}"]
    verbs: [get]
---
# This Role is for tenants, who call the HTTP API with their own ServiceAccount. It does not include the metrics port.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-proxy
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["{{ $name }}:http", "https:{{ $name }}:https"]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [services]
    resourceNames: ["{{ $name }}"]
    verbs: [get]
{{- if .Values.rbac.proxyForAuthenticated }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-proxy
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}-proxy
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:authenticated
{{- end }}
