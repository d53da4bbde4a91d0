"""What is kept of a log, and the link to the whole log."""
