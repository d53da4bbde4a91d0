# No image is published. Build the image from the Dockerfile, and push it to a registry that your nodes can pull from.
image:
  repository: jobgate
  tag: ""  # Default: the chart's appVersion.
  digest: ""  # For example sha256:…. If it is set, it is used instead of the tag.
  pullPolicy: IfNotPresent
imagePullSecrets: []

fullnameOverride: ""

crds:
  # Install and upgrade the CRDs with the release. An uninstall never deletes them.
  install: true

# With two or more replicas, one is the leader and the others are standbys. The chart then adds a PodDisruptionBudget.
replicas: 1
# Node labels to use as topology keys. Kubernetes spreads the replicas over them where possible.
spreadOver: [kubernetes.io/hostname]
# Serve only these namespaces, which must exist. The operator then has no permissions on pods in other namespaces.
# Default: all namespaces.
namespaces: []
# After an uninstall, remove jobgate's finalizer from the pods, JobWorkers and JobHolds that still have it.
cleanupOnUninstall: true

tls:
  # The name of a Secret that has tls.crt and tls.key for NAME.NAMESPACE.svc, and ca.crt.
  # If it is set, the HTTP API uses TLS and moves to port 8443.
  secretName: ""

webhook:
  # Install the admission webhook, which makes existing Jobs and pods wait.
  # It sees only the namespaces that have the label jobgate.io/govern=true.
  enabled: true
  # The port on the operator's pods. The default firewall of a private GKE cluster lets the API server reach 10250.
  port: 10250
  # Also refuse a definition, constraint or policy with a mistake when it is applied, in every served namespace.
  # If no operator answers, the object is accepted.
  validate: true

console:
  # Run the web console in the cluster, with sign-in by OIDC. It needs url, oidc.issuerUrl and oidc.clientId.
  enabled: false
  # The URL at which people reach the console, such as https://jobs.example.com. It cannot have a path.
  # Statuses and notifications link to it.
  url: ""
  # With two or more replicas, the chart adds a PodDisruptionBudget.
  replicas: 1
  # How long after the sign-in a session ends. A change of a person's groups counts from their next sign-in.
  sessionLifetime: 8h
  # Give the claims and prefixes the same values as the API server's --oidc flags, so that the same bindings apply.
  oidc:
    issuerUrl: ""  # Exactly as in the provider's tokens.
    clientId: ""
    # The name of a Secret that has the client secret. Default: a public client, which has none.
    existingSecret: ""
    existingSecretKey: client-secret
    # The name of a ConfigMap whose ca.crt verifies the provider. Default: the public certificate authorities.
    caConfigMap: ""
    # The scopes to ask for in addition to openid. Many providers send groups only for the scope groups.
    scopes: [email, profile]
    usernameClaim: email
    # "-" means no prefix. "" means the issuer and #, or no prefix for the claim email.
    usernamePrefix: "oidc:"
    groupsClaim: groups  # "" means no groups.
    groupsPrefix: "oidc:"
    # Claims that must have these values.
    requiredClaims: {}
    # Accept an email address as the user's name even if the token has no claim email_verified.
    assumeEmailVerified: false
  ingress:
    # Create an Ingress for the host of console.url.
    enabled: false
    className: ""
    annotations: {}
    # The Secret with the host's certificate. Leave it empty if TLS ends at a load balancer.
    tlsSecretName: ""
  # More environment variables, such as HTTPS_PROXY for the calls to the provider.
  extraEnv: []
  resources:
    requests: {cpu: 100m, memory: 192Mi}

networkPolicy:
  # Create NetworkPolicies. Only the operator can then reach the chart's MongoDB, and the operator's pods accept
  # connections only on the operator's own ports.
  enabled: false
  # The peers that may reach the HTTP API and the webhook. Include job pods, workers and the API server.
  # Default: anyone.
  from: []
  # The peers that may reach the metrics, which contain the names of all jobs. Only Prometheus needs access.
  # Default: the same as `from`.
  metricsFrom: []
  # The peers that may reach the hosted console, such as your ingress controller. Default: anyone.
  consoleFrom: []

# These apply to the jobs that do not set them.
jobDefaults:
  # How much of each attempt's log is saved in its record, from 1Ki to 1Mi.
  logSize: 32Ki
  # A URL that shows an attempt's log in your own log store, with placeholders such as {namespace} and {pod}.
  logLink: ""

logLevel: INFO
# For how many days the list of who did what is kept.
activityDays: 365
# To use a database that belonged to another cluster, set this to the UID of that cluster's kube-system namespace.
takeOverFrom: ""
extraEnv: []
# More volumes for the operator's pod, for example for the CA file that a MongoDB URI names.
extraVolumes: []
extraVolumeMounts: []

resources:
  # For each replica. Above 10,000 small definitions, add 12Mi of memory for each further 1,000.
  requests: {cpu: 100m, memory: 192Mi}
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
# This applies to every container, including MongoDB's.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

rbac:
  # Add permissions for jobgate's kinds and HTTP API to the built-in roles view, edit and admin.
  aggregate: true
  # Let every authenticated user reach the HTTP API through the service proxy, so that tenants need no binding.
  # The API still checks each caller's token. GKE may refuse this setting.
  proxyForAuthenticated: false
  # Install a ValidatingAdmissionPolicy, so that taking or releasing a JobHold needs the right to update its constraint.
  # Without it, anyone who may create a JobHold can hold any ClusterJobConstraint.
  holdPolicy: true
  # Install a ValidatingAdmissionPolicy, so that nobody can act under another person's name.
  # Without it, the activity marks names as unverified.
  namePolicy: true

# serviceMonitor and rules need the Prometheus Operator's CRDs.
# Set the labels by which your Prometheus and Grafana select their objects.
monitoring:
  serviceMonitor:
    enabled: false
    labels: {}
    interval: 30s
  rules:
    enabled: false
    labels: {}
    # The URL of your copy of the runbook. Each alert links to one of its sections.
    runbookUrl: docs/runbook.md
    failuresInARow: 1
    overdueSeconds: 3600
    heldSeconds: 21600
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

mongodb:
  # To use your own MongoDB, name a Secret in the release's namespace that contains its URI.
  # The chart then does not install a MongoDB.
  existingSecret: ""
  existingSecretKey: uri
  database: jobgate

  # The remaining values apply only to the chart's own MongoDB.
  image:
    repository: mongo
    tag: "8.0"
    digest: ""
    pullPolicy: IfNotPresent
  # The operator's password. Default: the password in the Secret, which is generated at the first install.
  password: ""
  # The password of the user root, with the same default. You cannot change it here after the first install.
  rootPassword: ""
  persistence:
    size: 8Gi
    storageClass: ""  # Default: the cluster's default StorageClass. A new EKS cluster has none.
  extraArgs: [--wiredTigerCacheSizeGB=0.5]
  # More environment variables for mongod. An entry for GLIBC_TUNABLES replaces the chart's own entry.
  extraEnv: []
  podAnnotations: {}
  resources:
    requests: {cpu: 100m, memory: 512Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 999
    runAsGroup: 999
    fsGroup: 999
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
