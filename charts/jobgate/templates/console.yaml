{{- if (.Values.console).enabled }}
{{- $operator := include "jobgate.fullname" . }}
{{- $name := printf "%s-console" $operator }}
{{- $console := .Values.console }}
{{- if not (hasKey $console "sessionLifetime") }}
{{- fail "the console's default values are missing; use --reset-then-reuse-values in place of --reuse-values" }}
{{- end }}
{{- $oidc := $console.oidc }}
{{- $url := required "console.enabled needs console.url" $console.url }}
{{- $labels := printf "%s\napp.kubernetes.io/component: console" (include "jobgate.labels" .) | fromYaml }}
{{- $selector := printf "%s\napp.kubernetes.io/component: console" (include "jobgate.selector" .) | fromYaml }}
{{- $metadata := dict "name" $name "namespace" .Release.Namespace "labels" $labels }}
{{- $variables := dict
  "CONSOLE_URL" $url
  "URL" (printf (.Values.tls.secretName | empty | ternary "http://%s.%s.svc:8080" "https://%s.%s.svc:8443") $operator .Release.Namespace)
  "TOKEN_FILE" "/console/token"
  "SESSIONS_SECRET" (print $name "-sessions")
  "SESSION_LIFETIME" $console.sessionLifetime
  "NAMESPACES" (join "," .Values.namespaces)
  "HOLD_POLICY" (ne (toString .Values.rbac.holdPolicy) "false")
  "LOG_LEVEL" .Values.logLevel
  "OIDC_ISSUER_URL" (required "console.enabled needs console.oidc.issuerUrl" $oidc.issuerUrl)
  "OIDC_CLIENT_ID" (required "console.enabled needs console.oidc.clientId" $oidc.clientId)
  "OIDC_SCOPES" (join "," $oidc.scopes)
  "OIDC_USERNAME_CLAIM" $oidc.usernameClaim
  "OIDC_USERNAME_PREFIX" $oidc.usernamePrefix
  "OIDC_GROUPS_CLAIM" $oidc.groupsClaim
  "OIDC_GROUPS_PREFIX" $oidc.groupsPrefix
  "OIDC_REQUIRED_CLAIMS" (toJson $oidc.requiredClaims)
  "OIDC_ASSUME_EMAIL_VERIFIED" $oidc.assumeEmailVerified
}}
{{- if .Values.tls.secretName }}
{{- $_ := set $variables "CA_FILE" "/console/operator-ca.crt" }}
{{- end }}
{{- if $oidc.caConfigMap }}
{{- $_ := set $variables "OIDC_CA_FILE" "/console/provider-ca.crt" }}
{{- end }}
# The console keeps its sessions here. The chart sets no data, so that an upgrade leaves them alone.
apiVersion: v1
kind: Secret
metadata:
  {{- merge (dict "name" (print $name "-sessions")) $metadata | toYaml | nindent 2 }}
type: Opaque
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  replicas: {{ $console.replicas }}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ merge dict $labels .Values.podLabels | toJson }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ $name }}
      # A Service named jobgate would otherwise set JOBGATE_PORT to a URL.
      enableServiceLinks: false
      securityContext: {{ toJson .Values.podSecurityContext }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      {{- include "jobgate.placement" (omit .Values "affinity") | nindent 6 }}
      topologySpreadConstraints:
        {{- range .Values.spreadOver }}
        - {topologyKey: {{ . }}, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {{ toJson $selector }}}}
        {{- end }}
      containers:
        - name: console
          {{- include "jobgate.image" . | nindent 10 }}
          args: [hosted-console]
          env:
            {{- range $key, $value := $variables }}
            - name: JOBGATE_{{ $key }}
              value: {{ toString $value | replace "$" "$$" | quote }}
            {{- end }}
            {{- with $oidc.existingSecret }}
            - name: JOBGATE_OIDC_CLIENT_SECRET
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: {{ quote $oidc.existingSecretKey }}}
            {{- end }}
            {{- with $console.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: &health {path: /healthz, port: http}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 180
          livenessProbe: {httpGet: *health, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: *health, timeoutSeconds: 5}
          resources: {{ toJson $console.resources }}
          securityContext: {{ toJson .Values.securityContext }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: files, mountPath: /console, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {}}
        - name: files
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: jobgate, expirationSeconds: 3600}
              {{- with .Values.tls.secretName }}
              # Only the CA, and not the operator's key.
              - secret: {name: {{ quote . }}, items: [{key: ca.crt, path: operator-ca.crt}]}
              {{- end }}
              {{- with $oidc.caConfigMap }}
              - configMap: {name: {{ quote . }}, items: [{key: ca.crt, path: provider-ca.crt}]}
              {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  selector: {{ toJson $selector }}
  ports:
    - {name: http, port: 8080, targetPort: http}
{{- if gt (int $console.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ toJson $selector }}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{ toJson $selector }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8080}]
      {{- with .Values.networkPolicy.consoleFrom }}
      from: {{ toJson . }}
      {{- end }}
{{- end }}
{{- if $console.ingress.enabled }}
{{- $host := (urlParse $url).hostname | lower }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- toYaml $metadata | nindent 2 }}
  annotations: {{ toJson $console.ingress.annotations }}
spec:
  {{- with $console.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $console.ingress.tlsSecretName }}
  tls:
    - {hosts: [{{ quote $host }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: {{ $name }}, port: {name: http}}}}
{{- end }}
{{- end }}
