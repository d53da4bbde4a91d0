"""The operator's side of the worker protocol."""
