"""The bodies of the HTTP API, which the server and its callers share."""
