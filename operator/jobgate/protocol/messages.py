"""The bodies for topics, their messages and their failed batches."""

import json
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from typing import Annotated, Self, TypeVar

from pydantic import Field, model_validator

from jobgate.protocol.activity import ActionRequest
from jobgate.protocol.base import Input
from jobgate.protocol.context import Message
from jobgate.protocol.errors import OverLimit
from jobgate.resources.base import Duration, Instant, Model
from jobgate.resources.run import Phase
from jobgate.resources.schemas import Matches

MAX_MESSAGE_BYTES = 64 * 1024
_MAX_PUBLISHED = 1000
_MAX_PUBLISHED_BYTES = 1_000_000
T = TypeVar("T")
_Key = Annotated[str, Field(min_length=1, max_length=200)]
MAX_LISTED = 100
_RunName = Annotated[str, Matches("^[a-zA-Z0-9._-]{1,253}$", "must be the id or the name of a run")]


class NewMessage(Input):
    body: Annotated[str, Field(min_length=0)]  # With a constraint, pydantic refuses what is not valid Unicode.
    key: _Key | None = None
    """The message is dropped if its topic has a message with the same key, either pending or in a stored record."""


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
    """How many messages are in batches that did not succeed. They stay until they are rerun or discarded."""


class Topics(Model):
    topics: list[Topic]


class MessageBody(Message):
    """A message that no run has taken yet."""

    namespace: str
    topic: str
    order: int
    due_at: Instant
    damage: str | None = None
    """Why the stored message cannot be read."""


class PendingMessages(Model):
    messages: list[MessageBody]


def json_size(value: object) -> int:
    return len(json.dumps(value, ensure_ascii=False).encode())


def check_size(body: str, what: str) -> None:
    if (size := json_size(body) - 2) > MAX_MESSAGE_BYTES:
        raise OverLimit(f"{what} takes {size} bytes, over the limit of {MAX_MESSAGE_BYTES}; none was stored")


def in_requests(messages: Iterable[NewMessage]) -> Iterator[list[NewMessage]]:
    """Splits the messages into groups that each fit in one request to the API."""
    return in_groups(messages, lambda each: len(json.dumps(each.to_json())) + 2, _MAX_PUBLISHED, _MAX_PUBLISHED_BYTES)


def in_groups(items: Iterable[T], cost_of: Callable[[T], int], most: int, most_bytes: int) -> Iterator[list[T]]:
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


class FailedBatch(Model):
    run_id: str
    name: str
    job: str
    phase: Phase
    reason: str
    message: str
    finished_at: Instant
    messages: list[Message]
    rerun: str | None = None
    """The name of a rerun that has not ended yet."""


class FailedBatches(Model):
    batches: list[FailedBatch]
    """Oldest first."""


class Discard(ActionRequest):
    runs: Annotated[list[_RunName], Field(max_length=1000)] = []
    """The ids or names of the batches' runs."""
    all: bool = False

    @model_validator(mode="after")
    def _has_runs_or_all(self) -> Self:
        if bool(self.runs) == self.all:
            raise ValueError("either name the batches, or ask for all of them")
        return self


class Discarded(Model):
    batches: int
