"""The operator as a process: settings, logging, and the wiring of the parts."""
