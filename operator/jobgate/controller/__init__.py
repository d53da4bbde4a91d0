"""The loops that join the decisions in core to a store and a cluster."""
