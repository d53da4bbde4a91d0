"""Pure decisions over values and a given time. Nothing here does I/O or reads a clock."""
