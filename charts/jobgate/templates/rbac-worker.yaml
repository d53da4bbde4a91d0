# Bind this role to the ServiceAccount of your workers, in their namespace. It gives no permission to run pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "jobgate.fullname" . }}-worker
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
rules:
  - apiGroups: [jobgate.io]
    resources: [claims, registrations, messages]
    verbs: [create]
