"""What the reconcilers are built on: caches, work queues and limits on calls."""
