apiVersion: jobgate.io/v1alpha1
kind: JobDefinition
metadata:
  name: {{ .Release.Name }}-backup
spec:
  template:
    spec:
      containers:
        - name: main
          image: {{ .Values.image | quote }}
          command: {{ toJson .Values.backup.command }}
