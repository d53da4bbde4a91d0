"""Messages, and how they are packed into batches."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from datetime import datetime

from jobgate.core.model.messages import PendingMessage
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.ownership import marked
from jobgate.core.model.records import Run
from jobgate.core.run import lifecycle
from jobgate.core.triggers import drafts
from jobgate.protocol.context import Message
from jobgate.protocol.messages import (
    Publication,
    check_size,
    in_groups,
    json_size,
)
from jobgate.resources.reasons import Reason

# A batch travels in an annotation, and all of a pod's annotations share 256 KiB.
MAX_BATCH_BYTES = 128 * 1024
MAX_COUNTED = 100_000


def to_store(
    publication: Publication, namespace: str, topic: str, request_id: str, order: int, now: datetime
) -> list[PendingMessage]:
    """Checks them all before any is stored. Messages that are to count as one get the same id."""
    pending: dict[str, PendingMessage] = {}
    for position, new in enumerate(publication.messages):
        check_size(new.body, f"message {position + 1}")
        identity = [new.key] if new.key else [publication.request_id or request_id, position]
        id_ = marked(hashlib.sha256(json.dumps([namespace, topic, *identity]).encode()).hexdigest()[:40], namespace)
        where = {"namespace": namespace, "topic": topic, "order": order + position, "due_at": now + publication.delay}
        pending.setdefault(id_, PendingMessage(id=id_, body=new.body, key=new.key, published_at=now, **where))
    return list(pending.values())


def pack(due: Iterable[PendingMessage], batch_size: int) -> Iterator[list[PendingMessage]]:
    return in_groups(due, lambda each: json_size(_carried(each).to_json()) + 2, batch_size, MAX_BATCH_BYTES)


def _carried(message: PendingMessage) -> Message:
    return Message.model_construct(id=message.id, body=message.body, key=message.key, published_at=message.published_at)


def batch_run(job: JobDefinition, batch: list[PendingMessage], now: datetime) -> Run:
    id_ = drafts.run_id(job.meta.key, "batch", batch[0].id, batch[0].order)
    return drafts.draft(job, "Messages", id_, None, now, messages=list(map(_carried, batch)), sequence=batch[0].order)


def damaged_run(job: JobDefinition, message: PendingMessage, now: datetime) -> Run:
    """A failed batch with what could be read of the message."""
    outcome = lifecycle.failed(Reason.MESSAGE_DAMAGED, f"{message.damage}. Check it before you rerun or discard it")
    return lifecycle.finish(batch_run(job, [message], now).but(definition=job.spec), outcome, now)
