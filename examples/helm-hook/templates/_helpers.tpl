{{/* What the hook's Job needs is a hook too, with a lower weight, since it must exist before the first install. */}}
{{- define "helm-hook.before" -}}
name: {{ .Release.Name }}-migrate
annotations:
  helm.sh/hook: pre-install,pre-upgrade
  helm.sh/hook-weight: "-1"
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
