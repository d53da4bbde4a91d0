{{- if .Values.rbac.aggregate }}
{{- $name := include "jobgate.fullname" . }}
# records, cursors, messages, workers, claims and registrations are not stored in Kubernetes.
# The HTTP API checks the caller's permissions on these resources.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-view
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [jobgate.io]
    resources: [{{ include "jobgate.namespacedKinds" . }}, jobworkers]
    verbs: [get, list, watch]
  - apiGroups: [jobgate.io]
    resources: [records, workers]
    verbs: [get, list]
  - apiGroups: [jobgate.io]
    resources: [cursors]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-edit
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [jobgate.io]
    resources: [{{ include "jobgate.namespacedKinds" . }}]
    verbs: [create, update, patch, delete, deletecollection]
  - apiGroups: [jobgate.io]
    resources: [records, cursors, workers]
    verbs: [update]
  - apiGroups: [jobgate.io]
    resources: [messages]
    verbs: [list, create]
  - apiGroups: [jobgate.io]
    resources: [claims, registrations]
    verbs: [create]
{{- end }}
