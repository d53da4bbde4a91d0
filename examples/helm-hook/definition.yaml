# The hook applies this. Helm would apply the chart's own templates only after the hook, too late for the migration.
apiVersion: jobgate.io/v1alpha1
kind: JobConstraint
metadata:
  name: {{ .Release.Name }}-database
spec:
  jobs: [{{ .Release.Name }}-migrate, {{ .Release.Name }}-backup]
---
apiVersion: jobgate.io/v1alpha1
kind: JobDefinition
metadata:
  name: {{ .Release.Name }}-migrate
spec:
  whenBusy: Queue
  parameters:
    version: {{ .Values.migration.version | quote }}
  timeouts:
    # Without a limit, it could start long after Helm has given up.
    queue: {{ .Values.migration.queueTimeout }}
    start: 1m
    execution: {{ .Values.migration.executionTimeout }}
  template:
    spec:
      containers:
        - name: main
          image: {{ .Values.image | quote }}
          command: {{ toJson .Values.migration.command }}
