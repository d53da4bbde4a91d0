"""The errors with which a request is refused."""


class Denied(Exception):
    """The request is not possible in the current state."""


class Missing(Exception):
    """The request names something that does not exist."""


class OverLimit(Exception):
    """The request exceeds a documented limit."""


class Unstorable(OverLimit):
    """The store works, but refuses this one document. No part of the document was written."""
