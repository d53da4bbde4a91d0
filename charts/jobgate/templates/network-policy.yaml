{{- if .Values.networkPolicy.enabled }}
{{- $name := include "jobgate.fullname" . }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
spec:
  podSelector: &operator
    matchLabels:
      {{- include "jobgate.selector" . | nindent 6 }}
      app.kubernetes.io/component: operator
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8080}, {port: 8443}{{ with include "jobgate.webhookPort" . }}, {port: {{ . }}}{{ end }}]
      {{- with .Values.networkPolicy.from }}
      from:
        # A standby forwards requests to the leader, and the leader checks each replica's webhook.
        - podSelector: *operator
        {{- if ($.Values.console).enabled }}
        - podSelector:
            matchLabels:
              {{- include "jobgate.selector" $ | nindent 14 }}
              app.kubernetes.io/component: console
        {{- end }}
        {{- toYaml . | nindent 8 }}
      {{- end }}
    - ports: [{port: 9090}]
      {{- with .Values.networkPolicy.metricsFrom | default .Values.networkPolicy.from }}
      from: {{ toJson . }}
      {{- end }}
{{- if not .Values.mongodb.existingSecret }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}-mongodb
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "jobgate.selector" . | nindent 6 }}
      app.kubernetes.io/component: mongodb
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 27017}]
      from:
        - podSelector:
            matchLabels:
              {{- include "jobgate.selector" . | nindent 14 }}
              app.kubernetes.io/component: operator
{{- end }}
{{- end }}
