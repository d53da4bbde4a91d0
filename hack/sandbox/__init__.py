"""A disposable Kubernetes cluster and MongoDB for development, with no Docker and no image registry."""
