# No image is published. Build the Dockerfile and push it where your nodes can pull it.
image:
  repository: jobgate
  tag: ""  # Default: the chart's appVersion.
  pullPolicy: IfNotPresent
imagePullSecrets: []

fullnameOverride: ""

crds:
  # Install and upgrade the CRDs with the release. Uninstalling keeps them either way.
  install: true

replicas: 1
logLevel: INFO
# To use a database that belonged to another cluster: the UID of that cluster's kube-system namespace.
takeOverFrom: ""
extraEnv: []
# For instance the CA file that a MongoDB URI names.
extraVolumes: []
extraVolumeMounts: []

resources:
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
# For every container, MongoDB's too.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

rbac:
  # Extend the built-in view, edit and admin roles to jobgate's kinds and HTTP API.
  aggregate: true
  # Let every authenticated user reach the HTTP API through the service proxy. The API checks tokens itself.
  proxyForAuthenticated: true

mongodb:
  # A Secret in the release's namespace that holds the URI of your own MongoDB. The chart then brings none.
  existingSecret: ""
  existingSecretKey: uri
  database: jobgate

  # The rest is about the chart's own MongoDB.
  image:
    repository: mongo
    tag: "8.0"
    pullPolicy: IfNotPresent
  # Both are generated once, then read back from the cluster. Set them if you deploy with `helm template`,
  # as Argo CD does, since that cannot read the cluster. The root password cannot be changed here later.
  password: ""
  rootPassword: ""
  persistence:
    size: 8Gi
    storageClass: ""  # Default: the cluster's.
  extraArgs: [--wiredTigerCacheSizeGB=0.5]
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
