"""The Kubernetes edge: API calls, watches and the Lease."""
