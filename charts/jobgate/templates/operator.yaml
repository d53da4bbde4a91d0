{{- $name := include "jobgate.fullname" . }}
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
            - name: JOBGATE_NAMESPACE
              value: {{ .Release.Namespace | quote }}
            - name: JOBGATE_URL
              value: http://{{ $name }}.{{ .Release.Namespace }}.svc:8080
            - name: JOBGATE_IMAGE
              value: {{ (include "jobgate.image" . | fromYaml).image | quote }}
            - name: JOBGATE_LOG_LEVEL
              value: {{ .Values.logLevel }}
            {{- with .Values.takeOverFrom }}
            - name: JOBGATE_TAKE_OVER_FROM
              value: {{ quote . }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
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
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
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
