"""The HTTP API, health checks and metrics."""
