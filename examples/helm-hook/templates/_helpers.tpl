{{/* The objects that the hook's Job needs must exist before it runs. So they are hooks too, with a lower weight. */}}
{{- define "helm-hook.before" -}}
name: {{ .Release.Name }}-migrate
annotations:
  helm.sh/hook: pre-install,pre-upgrade
  helm.sh/hook-weight: "-1"
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
