{{- $name := include "jobgate.fullname" . }}
{{- $webhookPort := include "jobgate.webhookPort" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
    app.kubernetes.io/component: operator
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "jobgate.selector" . | nindent 6 }}
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels:
        {{- include "jobgate.labels" . | nindent 8 }}
        app.kubernetes.io/component: operator
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        {{- include "jobgate.passwordChecksum" . | nindent 8 }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      # A Service named jobgate would otherwise set JOBGATE_PORT to a URL.
      enableServiceLinks: false
      securityContext: {{ toJson .Values.podSecurityContext }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      {{- include "jobgate.placement" .Values | nindent 6 }}
      topologySpreadConstraints:
        {{- range .Values.spreadOver }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "jobgate.selector" $ | nindent 14 }}
              app.kubernetes.io/component: operator
        {{- end }}
      containers:
        - name: operator
          {{- include "jobgate.image" . | nindent 10 }}
          args: [operator]
          env:
            - name: JOBGATE_MONGODB_URI
              valueFrom:
                secretKeyRef:
                  {{- if .Values.mongodb.existingSecret }}
                  name: {{ .Values.mongodb.existingSecret | quote }}
                  key: {{ .Values.mongodb.existingSecretKey | quote }}
                  {{- else }}
                  name: {{ $name }}-mongodb
                  key: uri
                  {{- end }}
            - name: JOBGATE_MONGODB_DATABASE
              value: {{ .Values.mongodb.database | quote }}
            - name: JOBGATE_PORT
              value: "8080"
            # The metrics contain all job names, so they have their own port.
            # The roles allow proxying only to the API's ports.
            - name: JOBGATE_METRICS_PORT
              value: "9090"
            - name: JOBGATE_NAMESPACE
              value: {{ .Release.Namespace | quote }}
            - name: JOBGATE_URL
              {{- if .Values.tls.secretName }}
              value: https://{{ $name }}.{{ .Release.Namespace }}.svc:8443
            - name: JOBGATE_TLS_FOLDER
              value: /tls
              {{- else }}
              value: http://{{ $name }}.{{ .Release.Namespace }}.svc:8080
              {{- end }}
            {{- with .Values.namespaces }}
            - name: JOBGATE_NAMESPACES
              value: {{ join "," . | quote }}
            {{- end }}
            {{- with $webhookPort }}
            - name: JOBGATE_WEBHOOK_NAME
              value: {{ $name }}-webhook
            - name: JOBGATE_WEBHOOK_PORT
              value: {{ quote . }}
            {{- end }}
            {{- with include "jobgate.webhookValidates" . }}
            - name: JOBGATE_WEBHOOK_VALIDATES
              value: {{ quote . }}
            {{- end }}
            {{- with include "jobgate.namePolicy" . }}
            - name: JOBGATE_NAME_POLICY
              value: {{ . }}
            {{- end }}
            {{- with .Values.activityDays }}
            - name: JOBGATE_ACTIVITY_DAYS
              value: {{ quote . }}
            {{- end }}
            {{- with (.Values.console).url }}
            - name: JOBGATE_CONSOLE_URL
              value: {{ quote . }}
            {{- end }}
            - name: JOBGATE_IMAGE
              value: {{ (include "jobgate.image" . | fromYaml).image | quote }}
            - name: JOBGATE_LOG_LEVEL
              value: {{ .Values.logLevel }}
            {{- with (.Values.jobDefaults).logSize }}
            - name: JOBGATE_DEFAULT_LOG_SIZE
              value: {{ quote . }}
            {{- end }}
            {{- with (.Values.jobDefaults).logLink }}
            # Kubernetes would expand $(NAME), and turns $$ into $.
            - name: JOBGATE_DEFAULT_LOG_LINK
              value: {{ replace "$" "$$" . | quote }}
            {{- end }}
            {{- with .Values.takeOverFrom }}
            - name: JOBGATE_TAKE_OVER_FROM
              value: {{ quote . }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 9090}
            {{- if .Values.tls.secretName }}
            - {name: https, containerPort: 8443}
            {{- end }}
            {{- with $webhookPort }}
            - {name: webhook, containerPort: {{ . }}}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 180
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 3
            timeoutSeconds: 5
            failureThreshold: 5
          resources: {{ toJson .Values.resources }}
          securityContext: {{ toJson .Values.securityContext }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.tls.secretName }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- with .Values.tls.secretName }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
    app.kubernetes.io/component: operator
spec:
  selector:
    {{- include "jobgate.selector" . | nindent 4 }}
    app.kubernetes.io/component: operator
  ports:
    - {name: http, port: 8080, targetPort: http}
    - {name: metrics, port: 9090, targetPort: metrics}
    {{- if .Values.tls.secretName }}
    - {name: https, port: 8443, targetPort: https}
    {{- end }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  # While MongoDB is unavailable, no replica is ready. That must not block a node drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "jobgate.selector" . | nindent 6 }}
      app.kubernetes.io/component: operator
{{- end }}
