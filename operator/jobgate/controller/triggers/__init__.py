"""The I/O of each trigger: how the runs that are due become records."""
