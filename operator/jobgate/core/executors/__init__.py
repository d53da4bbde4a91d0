"""What does a run's work: a pod, a worker or a remote executor. `base` has the interface."""
