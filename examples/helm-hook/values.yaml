# The jobgate image that you built. The hook runs the jobgate command from this image.
jobgate:
  image: jobgate:0.1.0
  imagePullPolicy: IfNotPresent

# Placeholders for your application.
image: busybox:1.37
migration:
  version: "1"
  command: [sh, -c, 'echo "migrating to $JOBGATE_PARAM_VERSION"; sleep 2']
  # These timeouts, plus one minute for the pod to start, should add up to less than helm's --timeout (5m by default).
  queueTimeout: 2m
  executionTimeout: 1m
backup:
  command: [sh, -c, 'echo "backing up"; sleep 20']
