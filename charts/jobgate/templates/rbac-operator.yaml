{{- $name := include "jobgate.fullname" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
rules:
  {{- if not .Values.namespaces }}
  {{- include "jobgate.namespacedRules" . | nindent 2 }}
  {{- end }}
  - apiGroups: [jobgate.io]
    resources: [{{ include "jobgate.clusterKinds" . }}]
    verbs: [get, list, watch]
  - apiGroups: [jobgate.io]
    resources: [clusterjobconstraints/status, clusterjobpolicies/status]
    verbs: [patch]
  - apiGroups: [jobgate.io]
    resources: [clusterjobpolicies]
    verbs: [patch, delete]
  - apiGroups: [jobgate.io]
    resources: [jobepochs]
    verbs: [get, list, create, patch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  # The UID of the kube-system namespace identifies the cluster.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  {{- with include "jobgate.namePolicy" . }}
  # A name counts as verified only if it was written while all of these existed.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [{{ . }}, {{ . }}-in-tokens]
    verbs: [get]
  {{- end }}
  {{- if include "jobgate.webhookPort" . }}
  # The admission policy of the same name limits this to the caBundle.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ $name }}-webhook]
    verbs: [get, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  {{- if include "jobgate.webhookPort" . }}
  # Not create: a new Secret could be of the type that receives another ServiceAccount's token.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}-webhook]
    verbs: [get, update]
  # The leader asks each replica of the webhook whether it knows a new definition.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ .Release.Namespace }}
{{- range .Values.namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-operator
  namespace: {{ quote . }}
  labels:
    {{- include "jobgate.labels" $ | nindent 4 }}
rules:
  {{- include "jobgate.namespacedRules" $ | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-operator
  namespace: {{ quote . }}
  labels:
    {{- include "jobgate.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}-operator
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ $.Release.Namespace }}
{{- end }}
