# A kind cluster for the end-to-end tests. CONTRIBUTING.md has the steps.
# Test pods write what they did into a folder that the tests read, so it has the same path on the host and on the node.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
name: jobgate
nodes:
  - role: control-plane
    extraMounts:
      - {hostPath: /tmp/jobgate-shared, containerPath: /tmp/jobgate-shared}
