{{- $name := include "jobgate.fullname" . }}
{{- $labels := include "jobgate.labels" . | fromYaml }}
{{- with .Values.monitoring.serviceMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  labels: {{ merge dict .labels $labels | toJson }}
spec:
  selector:
    matchLabels:
      {{- include "jobgate.selector" $ | nindent 6 }}
      app.kubernetes.io/component: operator
  endpoints:
    - port: metrics
      interval: {{ .interval }}
      # Without this, Prometheus would replace each job's namespace label with the operator's namespace.
      honorLabels: true
{{- end }}
{{- end }}
{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ $.Release.Namespace }}
  labels: {{ merge dict .labels $labels | toJson }}
data:
  jobgate.json: |
    {{- $.Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
{{- end }}
