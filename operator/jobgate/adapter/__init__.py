"""The pod that speaks to a remote job's executor, so that the operator never calls a user's URL."""
