# The hook applies this file.
# Helm applies the chart's templates only after the hook, which is too late for the migration.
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
    # Without a queue timeout, the migration could start long after Helm has timed out.
    queue: {{ .Values.migration.queueTimeout }}
    start: 1m
    execution: {{ .Values.migration.executionTimeout }}
  template:
    spec:
      containers:
        - name: main
          image: {{ .Values.image | quote }}
          command: {{ toJson .Values.migration.command }}
