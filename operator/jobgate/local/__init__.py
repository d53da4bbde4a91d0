"""The Scheduler, and local mode: the operator's own controller in a program's process."""
