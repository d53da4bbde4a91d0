"""Messages, and how they are packed into batches."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from typing import Annotated, TypeVar

from pydantic import Field

from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.ownership import marked
from jobgate.core.model.records import Message, Run
from jobgate.core.run import lifecycle
from jobgate.core.triggers import drafts
from jobgate.protocol.errors import OverLimit
from jobgate.protocol.runs import Input
from jobgate.resources.base import Duration, Instant, Model

MAX_MESSAGE_BYTES = 64 * 1024
# A batch travels in an annotation, and all of a pod's annotations share 256 KiB.
MAX_BATCH_BYTES = 128 * 1024
MAX_COUNTED = 100_000
_MAX_PUBLISHED = 1000
_MAX_PUBLISHED_BYTES = 1_000_000
T = TypeVar("T")
_Key = Annotated[str, Field(min_length=1, max_length=200)]


class PendingMessage(Message):
    namespace: str
    topic: str
    order: int
    due_at: Instant
    damage: str | None = None
    """Why the stored message cannot be read. No run gets it: it becomes a failed batch of its own."""


class NewMessage(Input):
    body: Annotated[str, Field(min_length=0)]  # With a constraint, pydantic refuses what is not valid Unicode.
    key: _Key | None = None
    """A message is dropped if its topic has had one with this key that is pending, or is in a record still kept."""


class Publication(Input):
    messages: Annotated[list[NewMessage], Field(max_length=_MAX_PUBLISHED)]
    delay: Duration = timedelta(0)
    request_id: _Key | None = None
    """Makes the request safe to repeat, for messages that have no key."""


class Published(Model):
    stored: int
    duplicates: int


class Topic(Model):
    namespace: str
    name: str
    backlog: int
    failed: int = 0
    """Messages in batches that ended without success, and wait for a rerun or a discard."""


class Topics(Model):
    topics: list[Topic]


class PendingMessages(Model):
    messages: list[PendingMessage]


def _json_size(value: object) -> int:
    return len(json.dumps(value, ensure_ascii=False).encode())


def check_size(body: str, what: str) -> None:
    if (size := _json_size(body) - 2) > MAX_MESSAGE_BYTES:
        raise OverLimit(f"{what} takes {size} bytes, over the limit of {MAX_MESSAGE_BYTES}; none was stored")


def in_requests(messages: Iterable[NewMessage]) -> Iterator[list[NewMessage]]:
    """Parts that each fit in one request to the API."""
    return _groups(messages, lambda each: len(json.dumps(each.to_json())) + 2, _MAX_PUBLISHED, _MAX_PUBLISHED_BYTES)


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
    return _groups(due, lambda each: _json_size(_carried(each).to_json()) + 2, batch_size, MAX_BATCH_BYTES)


def _groups(items: Iterable[T], cost_of: Callable[[T], int], most: int, most_bytes: int) -> Iterator[list[T]]:
    group: list[T] = []
    size = 0
    for item in items:
        cost = cost_of(item)
        if len(group) == most or (group and size + cost > most_bytes):
            yield group
            group, size = [], 0
        group.append(item)
        size += cost
    if group:
        yield group


def _carried(message: PendingMessage) -> Message:
    return Message.model_construct(id=message.id, body=message.body, key=message.key, published_at=message.published_at)


def batch_run(job: JobDefinition, batch: list[PendingMessage], now: datetime) -> Run:
    id_ = drafts.run_id(job.meta.key, "batch", batch[0].id, batch[0].order)
    return drafts.draft(job, "Messages", id_, None, now, messages=list(map(_carried, batch)), sequence=batch[0].order)


def damaged_run(job: JobDefinition, message: PendingMessage, now: datetime) -> Run:
    """A failed batch with what could be read of the message."""
    outcome = lifecycle.failed("MessageDamaged", f"{message.damage}. Check it before you rerun or discard it")
    return lifecycle.finish(batch_run(job, [message], now).but(definition=job.spec), outcome, now)
