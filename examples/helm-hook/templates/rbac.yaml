apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "helm-hook.before" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "helm-hook.before" . | nindent 2 }}
rules:
  - apiGroups: [jobgate.io]
    resources: [jobdefinitions]
    resourceNames: [{{ .Release.Name }}-migrate]
    verbs: [create, patch]
  - apiGroups: [jobgate.io]
    resources: [jobconstraints]
    resourceNames: [{{ .Release.Name }}-database]
    verbs: [create, patch]
  # The hook needs patch to abort its request if no operator answers.
  # Otherwise the migration could run after the release has failed.
  - apiGroups: [jobgate.io]
    resources: [jobruns]
    verbs: [create, get, watch, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "helm-hook.before" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ .Release.Name }}-migrate
subjects:
  - kind: ServiceAccount
    name: {{ .Release.Name }}-migrate
    namespace: {{ .Release.Namespace }}
