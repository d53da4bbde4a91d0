"""Which runs are admitted, which may start now, and why the others wait."""
