{{/* 44 characters leave room for "-mongodb" within a StatefulSet's limit of 52. */}}
{{- define "jobgate.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-jobgate" .Release.Name) (contains "jobgate" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 44 | trimSuffix "-" -}}
{{- end }}

{{- define "jobgate.selector" -}}
app.kubernetes.io/name: jobgate
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "jobgate.labels" -}}
{{ include "jobgate.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* The argument has repository, tag and digest. */}}
{{- define "jobgate.imageName" -}}
{{ .repository }}{{ with .tag }}:{{ . }}{{ end }}{{ with .digest }}@{{ . }}{{ end }}
{{- end }}

{{- define "jobgate.image" -}}
image: {{ include "jobgate.imageName" (merge dict .Values.image (dict "tag" .Chart.AppVersion)) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* The part of a hook's pod template that comes before its containers. The argument has root and account. */}}
{{- define "jobgate.hookPod" -}}
metadata:
  # The sidecar of a service mesh would prevent the Job from ending.
  labels: {sidecar.istio.io/inject: "false"}
  annotations: {linkerd.io/inject: disabled}
spec:
  serviceAccountName: {{ .account }}
  restartPolicy: Never
  enableServiceLinks: false
  securityContext: {{ toJson .root.Values.podSecurityContext }}
  {{- with .root.Values.imagePullSecrets }}
  imagePullSecrets: {{ toJson . }}
  {{- end }}
  {{- include "jobgate.placement" .root.Values | nindent 2 }}
{{- end }}

{{/* The argument is the section of the values that has nodeSelector, tolerations and affinity. */}}
{{- define "jobgate.placement" -}}
{{- range $key, $value := pick . "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{- define "jobgate.namespacedKinds" -}}
jobdefinitions, jobruns, jobconstraints, jobpolicies, jobholds
{{- end }}

{{- define "jobgate.clusterKinds" -}}
clusterjobconstraints, clusterjobpolicies
{{- end }}

{{/* The webhook's port, or nothing if it is off. `helm upgrade --reuse-values` from an older chart sets neither value. */}}
{{- define "jobgate.webhookPort" -}}
{{- $webhook := .Values.webhook | default dict -}}
{{- if ne (toString $webhook.enabled) "false" -}}
{{- $port := $webhook.port | default 10250 | int -}}
{{- if has $port (list 8080 8443 9090) -}}
{{- fail (printf "webhook.port cannot be %d, because the operator uses 8080, 8443 and 9090 for other purposes" $port) -}}
{{- end -}}
{{- $port -}}
{{- end -}}
{{- end }}

{{/* "true" if the webhook also refuses mistakes, or nothing. */}}
{{- define "jobgate.webhookValidates" -}}
{{- if and (include "jobgate.webhookPort" .) (ne (toString (.Values.webhook | default dict).validate) "false") -}}
true
{{- end -}}
{{- end }}

{{/* Restarts the pods when mongodb.password changes. */}}
{{- define "jobgate.passwordChecksum" -}}
checksum/password: {{ print .Values.mongodb.rootPassword .Values.mongodb.password | sha256sum | trunc 8 | quote }}
{{- end }}

{{/* What the operator may do in each namespace that it serves. */}}
{{- define "jobgate.namespacedRules" -}}
- apiGroups: [jobgate.io]
  resources: [{{ include "jobgate.namespacedKinds" . }}]
  verbs: [get, list, watch]
- apiGroups: [jobgate.io]
  resources: [jobdefinitions/status, jobruns/status, jobconstraints/status, jobpolicies/status, jobworkers/status, jobholds/status]
  verbs: [patch]
- apiGroups: [jobgate.io]
  resources: [jobruns, jobholds]
  verbs: [create, patch, delete]
# JobWorkers list the jobs that each worker may be running.
- apiGroups: [jobgate.io]
  resources: [jobworkers]
  verbs: [get, list, watch, create, patch, delete]
# The operator creates JobDefinitions for workers that register their jobs.
- apiGroups: [jobgate.io]
  resources: [jobdefinitions]
  verbs: [create]
# pauseAfterFailures creates a JobPolicy. The operator marks a policy that has a name, and deletes a lifted one.
- apiGroups: [jobgate.io]
  resources: [jobpolicies]
  verbs: [create, patch, delete]
# The name policy then lets it write the names holdAfterFailure and pauseAfterFailures.
- apiGroups: [jobgate.io]
  resources: [activity]
  verbs: [attest]
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [pods/log]
  verbs: [get]
# For existing work: to find a Job's CronJob and read how the Job ends, to fail a Job or a pod that must not start,
# and to check a CronJob's template.
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, list, watch, patch]
- apiGroups: [batch]
  resources: [cronjobs]
  verbs: [get]
- apiGroups: [""]
  resources: [pods/status]
  verbs: [patch]
# Only Events say why a pod's volume or network cannot be set up.
- apiGroups: [""]
  resources: [events]
  verbs: [create, list]
{{- if include "jobgate.webhookPort" . }}
# A definition's status says if its namespace lacks the webhook's label. In a Role, this covers only that namespace.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get]
{{- end }}
{{- end }}

{{- /* Only an explicit false turns it off. `helm upgrade --reuse-values` from an older chart leaves the value unset. */}}
{{- define "jobgate.namePolicy" -}}
{{- if ne (toString .Values.rbac.namePolicy) "false" }}{{ include "jobgate.fullname" . }}-names{{ end }}
{{- end }}
