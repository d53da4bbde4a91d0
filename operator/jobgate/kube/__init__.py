"""The operator's access to Kubernetes: API calls, watches and leader election."""
