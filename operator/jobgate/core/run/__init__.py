"""The life of one run, whatever executes or triggers it."""
