"""Runs jobs that are written as Python classes: locally, in a pod, or as a worker."""
