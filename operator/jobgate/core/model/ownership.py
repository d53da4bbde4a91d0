"""Ids that can be predicted end with a hash of their namespace.

Records are rebuilt from the annotations of pods. Without the hash, one tenant could take the id of another tenant's
next tick, slice or message.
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
    """Triggers make version 5 UUIDs. Any other id is a JobRun's UID, which nobody can predict."""
    return id_[14:15] != "5" or id_.endswith(_mark(namespace))
