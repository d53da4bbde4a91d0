"""Why a request is not carried out."""


class Denied(Exception):
    """It does not fit the state that things are in."""


class Missing(Exception):
    """What it names does not exist."""


class OverLimit(Exception):
    """It is larger than a stated limit."""


class Unstorable(OverLimit):
    """The store works, but will not take this one document. Nothing of it was written."""
