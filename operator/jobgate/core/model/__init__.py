"""The values that decisions work on: Kubernetes objects as jobgate reads them, and the stored documents."""
