"""The loops. Each takes a key from its queue, and works from the current state of that object."""
