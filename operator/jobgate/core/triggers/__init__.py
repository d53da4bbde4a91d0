"""What asks for runs: a request, a schedule, slices or messages. `base` has the interface."""
