{{- if not .Values.mongodb.existingSecret }}
{{- $name := printf "%s-passwords" (include "jobgate.fullname" .) }}
{{- $secret := printf "%s-mongodb" (include "jobgate.fullname" .) }}
{{- /* A hook writes the Secret, since `helm template` cannot read the stored passwords and would render new ones. */}}
{{- $hook := dict "helm.sh/hook" "pre-install,pre-upgrade,pre-rollback" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  annotations: {{ toJson $hook }}
---
# This Secret passes the passwords from the values to the hook, so that they do not appear in the Job's spec.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  annotations: {{ toJson $hook }}
data:
  PASSWORD: {{ .Values.mongodb.password | default "" | b64enc | quote }}
  ROOT_PASSWORD: {{ .Values.mongodb.rootPassword | default "" | b64enc | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  annotations: {{ toJson $hook }}
rules:
  # A server-side apply names the object even when it creates it, so this rule can be limited to one Secret.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ quote $secret }}]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  annotations: {{ toJson $hook }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $name }}
    namespace: {{ .Release.Namespace }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  annotations: {{ merge (dict "helm.sh/hook-weight" "1") $hook | toJson }}
spec:
  backoffLimit: 2
  # Without a deadline, an image that cannot be pulled would block every later sync.
  activeDeadlineSeconds: 600
  template:
    {{- include "jobgate.hookPod" (dict "root" . "account" $name) | nindent 4 }}
      containers:
        - name: passwords
          {{- include "jobgate.image" . | nindent 10 }}
          command:
            - python
            - -c
            - |
              {{- .Files.Get "files/store_passwords.py" | trim | nindent 14 }}
          envFrom:
            - secretRef: {name: {{ $name }}}
          env:
            - name: METADATA
              value: |
                name: {{ quote $secret }}
                namespace: {{ quote .Release.Namespace }}
                labels:
                  app.kubernetes.io/name: jobgate
                  app.kubernetes.io/instance: {{ quote .Release.Name }}
                  app.kubernetes.io/component: mongodb
                # Keep this Secret. The volume remains after an uninstall, and is useless without the passwords.
                annotations:
                  helm.sh/resource-policy: keep
                  argocd.argoproj.io/sync-options: Prune=false,Delete=false
                  argocd.argoproj.io/compare-options: IgnoreExtraneous
          resources: {{ toJson .Values.resources }}
          securityContext: {{ toJson .Values.securityContext }}
{{- end }}
