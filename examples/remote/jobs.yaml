# This job runs the program jobs/count, which is already on the executor.
apiVersion: jobgate.io/v1alpha1
kind: JobDefinition
metadata: {name: count}
spec:
  remote: {url: "http://executor:5000/jobs/", secret: executor, pollInterval: 1s}
  parameters: {to: "5"}
---
# This job uploads its program to the executor.
apiVersion: jobgate.io/v1alpha1
kind: JobDefinition
metadata: {name: greet}
spec:
  remote: {url: "http://executor:5000/jobs/", secret: executor, pollInterval: 1s, scripts: greet}
  parameters: {name: world}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: greet}
data:
  run: |
    #!/bin/sh
    echo "Hello, $PARAM_NAME"
