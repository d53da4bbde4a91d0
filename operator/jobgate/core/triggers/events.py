"""The trigger of a job that has `events`. Its events wait as messages, in a topic that only this job has."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta

from pydantic import ValidationError

from jobgate.core.model.cursors import Cursors
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.records import PendingMessage, Run, UnsentEvent
from jobgate.core.triggers import drafts
from jobgate.core.triggers.base import Trigger
from jobgate.core.triggers.messages import MAX_BATCH_BYTES, message_id
from jobgate.protocol.context import JobEvent
from jobgate.protocol.messages import in_groups, json_size
from jobgate.resources.base import Json
from jobgate.resources.definition import JobSpec, JobStatus
from jobgate.resources.keys import JobKey
from jobgate.resources.reasons import Reason
from jobgate.resources.selector import selector_text
from jobgate.resources.triggers import Events, EventType

MAX_BATCH = 1000
MAX_SUMMARY = 20
# Failures often come together, so the first one waits a moment for the others.
_GATHER = timedelta(seconds=5)
# No topic of a user can have a colon.
_TOPIC_PREFIX = "events:"
_MAX_SUMMARIZED_BYTES = 2 * 1024 * 1024


class EventTrigger(Trigger):
    names = ("Events",)

    def is_set(self, spec: JobSpec) -> bool:
        return spec.events is not None

    def status(self, view: JobStatus, job: JobDefinition, cursors: Cursors, now: datetime) -> JobStatus:
        return view.but(trigger=f"events of {_sources(job)}")

    def next_run(self, job: JobDefinition, now: datetime) -> str:
        if backlog := job.status.get("events", {}).get("backlog"):
            waiting = "1 waiting event" if backlog == 1 else f"{backlog} waiting events"
            return f"it has {waiting}, and runs at most once in each events.interval"
        return f"it waits for events of {_sources(job)}"

    def context_fields(self, run: Run) -> Json:
        events = summary(run.events) if run.spec.notify else run.events
        return {"events": events or None, "event_count": sum(each.count for each in run.events) or None}


def _sources(job: JobDefinition) -> str:
    assert job.events
    selected = job.events.selector and selector_text(job.events.selector)
    if selected == "":
        return "all jobs"
    named = job.events.jobs if len(job.events.jobs) <= 3 else [f"{len(job.events.jobs)} jobs"]
    return ", ".join([*named, *([f"jobs with {selected}"] if selected else [])])


def summary(events: list[JobEvent]) -> list[JobEvent]:
    """The latest event of each job and type, in the order of time. If there are too many, troubles are kept first."""
    counts: Counter[tuple[str, EventType]] = Counter()
    for each in events:
        counts[each.job, each.type] += each.count
    latest = {(each.job, each.type): each for each in events}
    good_news = (EventType.SUCCEEDED, EventType.RECOVERED)
    kept = sorted(latest, key=lambda group: group[1] in good_news)[:MAX_SUMMARY]
    return sorted((latest[group].but(count=counts[group]) for group in kept), key=lambda each: each.at)


def topic_name(job: str) -> str:
    return _TOPIC_PREFIX + job


def subscriber_of(namespace: str, topic: str) -> JobKey | None:
    """None for a topic of a user."""
    return JobKey.of(namespace, topic.removeprefix(_TOPIC_PREFIX)) if topic.startswith(_TOPIC_PREFIX) else None


def to_store(namespace: str, unsent: Iterable[UnsentEvent]) -> list[PendingMessage]:
    """Each subscriber's copy has an id of its own, which is the same at every try."""
    return [_message(namespace, job, each.event) for each in unsent for job in each.subscribers]


def _message(namespace: str, job: str, event: JobEvent) -> PendingMessage:
    topic = topic_name(job)
    id_, order = message_id(namespace, topic, event.id), int(event.at.timestamp() * 1_000_000)
    where = {"namespace": namespace, "topic": topic, "order": order, "due_at": event.at}
    return PendingMessage(id=id_, body=event.model_dump_json(exclude_none=True), published_at=event.at, **where)


def read(message: PendingMessage, now: datetime) -> JobEvent:
    """A damaged event still reaches its subscriber, which is told that something was lost."""
    try:
        return JobEvent.model_validate_json(message.body).but(id=message.id)
    except ValidationError:
        text = "a stored event is damaged, so it is not known what happened"
        return JobEvent(
            id=message.id,
            type=EventType.FAILED,
            at=now,
            job="unknown",
            reason=Reason.MESSAGE_DAMAGED,
            message=text,
            from_event=True,
        )


def first_batch(waiting: list[JobEvent], spec: JobSpec | None) -> list[JobEvent]:
    most = MAX_BATCH_BYTES if spec and not spec.notify else _MAX_SUMMARIZED_BYTES
    return next(in_groups(waiting, lambda each: json_size(each.to_json()) + 2, MAX_BATCH, most))


def due_at(spec: Events, first: JobEvent, last_run_at: datetime | None, now: datetime) -> datetime:
    """When a batch that is not full gets its run. A time in the future comes from a wrong clock, and does not count."""
    waits = [(first.at, min(_GATHER, spec.interval)), (last_run_at, spec.interval)]
    return max((time + wait for time, wait in waits if time and time <= now + _GATHER), default=now)


def batch_run(job_key: JobKey, batch: list[JobEvent], now: datetime) -> Run:
    id_ = drafts.run_id(job_key, "events", *(each.id for each in batch))
    return Run(
        id=id_,
        namespace=job_key.namespace,
        job=job_key.name,
        name=drafts.run_name(job_key.name, id_),
        trigger="Events",
        requested_by="events",
        created_at=now,
        events=batch,
        event_depth=2 if any(each.from_event for each in batch) else 1,
    )
