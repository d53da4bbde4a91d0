apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "helm-hook.before" . | nindent 2 }}
data:
  definition.yaml: |
    {{- tpl (.Files.Get "definition.yaml") . | nindent 4 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-migrate
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  # A retry of this Job would request a second migration. To retry the migration, set retry in the JobDefinition.
  backoffLimit: 0
  template:
    spec:
      serviceAccountName: {{ .Release.Name }}-migrate
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: jobgate
          image: {{ .Values.jobgate.image | quote }}
          imagePullPolicy: {{ .Values.jobgate.imagePullPolicy }}
          workingDir: /hook
          command: [jobgate, run, -f, definition.yaml, --wait]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: hook, mountPath: /hook, readOnly: true}
      volumes:
        - name: hook
          configMap: {name: {{ .Release.Name }}-migrate}
