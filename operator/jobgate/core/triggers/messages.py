"""Messages, and how they are packed into batches."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from datetime import datetime

from jobgate.core.model.cursors import Cursors
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.ownership import marked
from jobgate.core.model.records import PendingMessage, Run
from jobgate.core.run import lifecycle
from jobgate.core.triggers import drafts
from jobgate.core.triggers.base import Trigger
from jobgate.protocol.context import Message
from jobgate.protocol.messages import Publication, check_size, in_groups, json_size
from jobgate.resources.base import Json
from jobgate.resources.definition import JobSpec, JobStatus
from jobgate.resources.keys import ObjectKey
from jobgate.resources.reasons import Reason

# A batch is passed in an annotation, and all of a pod's annotations share 256 KiB.
MAX_BATCH_BYTES = 128 * 1024
MAX_COUNTED = 100_000


class MessageTrigger(Trigger):
    names = ("Messages",)

    def is_set(self, spec: JobSpec) -> bool:
        return spec.messages is not None

    def status(self, view: JobStatus, job: JobDefinition, cursors: Cursors, now: datetime) -> JobStatus:
        return view.but(trigger=f"topic {topic_of(job).name}")

    def next_run(self, job: JobDefinition, now: datetime) -> str:
        return f"no message is due in topic {topic_of(job).name}"

    def context_fields(self, run: Run) -> Json:
        return {"batch_size": run.spec.messages and run.spec.messages.batch_size, "messages": run.messages}


def topic_of(job: JobDefinition) -> ObjectKey:
    """Empty for a job that has no topic."""
    return ObjectKey.of(job.meta.namespace, job.spec.messages.topic) if job.spec and job.spec.messages else ObjectKey()


def owned_message_ids(run: Run) -> list[str]:
    """A rerun has only copies. The messages still belong to the batch that took them."""
    if run.trigger == "Events":
        return [event.id for event in run.events]
    return [message.id for message in run.messages] if run.trigger == "Messages" else []


def message_id(namespace: str, *identity: object) -> str:
    return marked(hashlib.sha256(json.dumps([namespace, *identity]).encode()).hexdigest()[:40], namespace)


def to_store(
    publication: Publication, namespace: str, topic: str, request_id: str, order: int, now: datetime
) -> list[PendingMessage]:
    """Checks all messages before any is stored. Duplicates get the same id."""
    pending: dict[str, PendingMessage] = {}
    for position, new in enumerate(publication.messages):
        check_size(new.body, f"message {position + 1}")
        identity = [new.key] if new.key else [publication.request_id or request_id, position]
        id_ = message_id(namespace, topic, *identity)
        where = {"namespace": namespace, "topic": topic, "order": order + position, "due_at": now + publication.delay}
        pending.setdefault(id_, PendingMessage(id=id_, body=new.body, key=new.key, published_at=now, **where))
    return list(pending.values())


def pack(due: Iterable[PendingMessage], batch_size: int) -> Iterator[list[PendingMessage]]:
    return in_groups(due, lambda each: json_size(_carried(each).to_json()) + 2, batch_size, MAX_BATCH_BYTES)


def _carried(message: PendingMessage) -> Message:
    return Message.model_construct(id=message.id, body=message.body, key=message.key, published_at=message.published_at)


def batch_run(job: JobDefinition, batch: list[PendingMessage], now: datetime) -> Run:
    id_ = drafts.run_id(job.key, "batch", batch[0].id, batch[0].order)
    return drafts.draft(job, "Messages", id_, None, now, messages=list(map(_carried, batch)), sequence=batch[0].order)


def damaged_run(job: JobDefinition, message: PendingMessage, now: datetime) -> Run:
    """A failed batch with what could be read of the message."""
    outcome = lifecycle.failed(Reason.MESSAGE_DAMAGED, f"{message.damage}. Check it before you rerun or discard it")
    return lifecycle.finish(batch_run(job, [message], now).but(definition=job.spec), outcome, now)
