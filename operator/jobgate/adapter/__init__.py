"""The pod that calls a remote job's executor, so that the operator never calls a user's URL."""
