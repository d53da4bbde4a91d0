"""Jobs that are written as Python classes, and what runs them in a pod or in a worker."""
