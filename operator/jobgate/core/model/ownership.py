"""Ids that can be worked out in advance carry a mark of their namespace.

Records are rebuilt from what pods say. Without the mark, one tenant could take the id of another's next
tick, slice or message.
"""

import hashlib

_LENGTH = 12


def _mark(namespace: str) -> str:
    return hashlib.sha256(namespace.encode()).hexdigest()[:_LENGTH]


def marked(id_: str, namespace: str) -> str:
    return id_[:-_LENGTH] + _mark(namespace)


def owns_message(namespace: str, id_: str) -> bool:
    return id_.endswith(_mark(namespace))


def owns_run(namespace: str, id_: str) -> bool:
    """Triggers make version 5 UUIDs. Any other id is a JobRun's UID, which nobody can foresee."""
    return id_[14:15] != "5" or id_.endswith(_mark(namespace))
