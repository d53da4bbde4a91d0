"""The I/O of each executor: how its work is launched, observed and stopped."""
