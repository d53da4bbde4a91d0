"""A message that no run has taken yet, as the store keeps it."""

from jobgate.protocol.context import Message
from jobgate.resources.base import Instant


class PendingMessage(Message):
    namespace: str
    topic: str
    order: int
    due_at: Instant
    damage: str | None = None
    """Why the stored message cannot be read. No run gets it: it becomes a failed batch of its own."""
