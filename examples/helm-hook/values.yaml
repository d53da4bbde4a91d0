# The jobgate image that you built. The hook runs the command line from it.
jobgate:
  image: jobgate:0.1.0
  imagePullPolicy: IfNotPresent

# Stand-ins for your application.
image: busybox:1.37
migration:
  version: "1"
  command: [sh, -c, 'echo "migrating to $JOBGATE_PARAM_VERSION"; sleep 2']
  # Together, these and a minute for the pod to start should stay under helm's --timeout, which is 5m by default.
  queueTimeout: 2m
  executionTimeout: 1m
backup:
  command: [sh, -c, 'echo "backing up"; sleep 20']
