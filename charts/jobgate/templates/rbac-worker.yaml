# Bind this in a namespace to the ServiceAccount of its workers. It gives no right to run pods.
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
