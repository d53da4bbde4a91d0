{{- if not .Values.mongodb.existingSecret }}
{{- $name := printf "%s-mongodb" (include "jobgate.fullname" .) }}
{{- $mongodb := .Values.mongodb }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
    app.kubernetes.io/component: mongodb
spec:
  selector:
    {{- include "jobgate.selector" . | nindent 4 }}
    app.kubernetes.io/component: mongodb
  ports:
    - {name: mongodb, port: 27017, targetPort: mongodb}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "jobgate.labels" . | nindent 4 }}
    app.kubernetes.io/component: mongodb
spec:
  serviceName: {{ $name }}
  replicas: 1
  # The default policy would never replace a pod that is stuck on a wrong image name.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "jobgate.selector" . | nindent 6 }}
      app.kubernetes.io/component: mongodb
  template:
    metadata:
      labels:
        {{- include "jobgate.selector" . | nindent 8 }}
        app.kubernetes.io/component: mongodb
      annotations:
        {{- include "jobgate.passwordChecksum" . | nindent 8 }}
        kubectl.kubernetes.io/default-container: mongod
        {{- with $mongodb.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {{ toJson $mongodb.podSecurityContext }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      {{- include "jobgate.placement" $mongodb | nindent 6 }}
      containers:
        - name: mongod
          image: {{ include "jobgate.imageName" $mongodb.image | quote }}
          imagePullPolicy: {{ $mongodb.image.pullPolicy }}
          command: [mongod]
          args:
            - --auth
            - --bind_ip_all
            - --ipv6
            - --dbpath=/data/db
            - --nounixsocket
            - --quiet
            # By default, mongod waits 15 s at shutdown so that clients can move to another server. There is none here.
            - --setParameter=shutdownTimeoutMillisForSignaledShutdown=0
            {{- /* mongod refuses a flag that is given twice. */}}
            {{- range without ($mongodb.extraArgs | default list) "--ipv6" }}
            - {{ quote . }}
            {{- end }}
          {{- /* Turn off the image's tcmalloc per-CPU cache. mongod fails with it on Linux 6.19 to 7.0.13. */}}
          {{- $env := list (dict "name" "GLIBC_TUNABLES" "value" "glibc.pthread.rseq=1") }}
          {{- range $mongodb.extraEnv }}
          {{- if eq .name "GLIBC_TUNABLES" }}{{ $env = list }}{{ end }}
          {{- end }}
          env: {{ concat $env ($mongodb.extraEnv | default list) | toJson }}
          ports:
            - {name: mongodb, containerPort: 27017}
          # There is no liveness probe, because its only effect would be to interrupt the recovery after a crash.
          readinessProbe:
            tcpSocket: {port: mongodb}
            periodSeconds: 3
          resources: {{ toJson $mongodb.resources }}
          securityContext: {{ toJson .Values.securityContext }}
          volumeMounts:
            - {name: data, mountPath: /data/db}
            - {name: tmp, mountPath: /tmp}
        - name: users
          {{- include "jobgate.image" . | nindent 10 }}
          command:
            - python
            - -c
            - |
              {{- .Files.Get "files/create_users.py" | trim | nindent 14 }}
          env:
            - name: DATABASE
              value: {{ $mongodb.database | quote }}
            - name: PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ $name }}, key: password}
            - name: ROOT_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ $name }}, key: root-password}
          startupProbe:
            exec:
              command: [test, -e, /tmp/users-ready]
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 300
          resources:
            requests: {cpu: 10m, memory: 48Mi}
            limits: {memory: 128Mi}
          securityContext: {{ toJson .Values.securityContext }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    # The API server adds apiVersion and kind if they are missing, and Argo CD would show that as a difference.
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $mongodb.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ $mongodb.persistence.size }}
{{- end }}
