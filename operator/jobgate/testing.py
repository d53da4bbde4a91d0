"""Runs a job once in a unit test, with no Scheduler, file or cluster."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import ValidationError

from jobgate.client.checks import listed, valid
from jobgate.client.errors import InvalidRequest
from jobgate.core.model.records import Report
from jobgate.core.run import reports
from jobgate.protocol.context import JobEvent, Message, ParentRun, RunContext
from jobgate.protocol.messages import Publication, Published
from jobgate.protocol.workers import NewJob
from jobgate.resources.base import describe_errors
from jobgate.resources.logs import DEFAULT_LOG_BYTES, size_in_bytes
from jobgate.resources.run import Priority
from jobgate.sdk.definition import definition_of
from jobgate.sdk.job import Job, JobRef
from jobgate.sdk.names import job_name
from jobgate.sdk.runner import Runner


@dataclass(frozen=True)
class Trial:
    result: str
    """Succeeded, Failed, Skipped or Delayed."""
    message: str
    items: int | None
    delay: timedelta | None
    error: BaseException | None
    log: list[str]
    progress: int | None
    data: dict[str, str]
    published: dict[str, list[str]]
    """The bodies, by topic."""


def run_job(
    job: Job,
    *,
    parameters: Mapping[str, str] | None = None,
    messages: Iterable[str] = (),
    slice: tuple[datetime | str, datetime | str] | None = None,
    scheduled_time: datetime | str | None = None,
    priority: Priority | str = Priority.CHECK_PRECONDITIONS,
    attempt: int = 1,
    data: Mapping[str, str] | None = None,
    parents: Mapping[Any, "Mapping[str, str] | Trial"] | None = None,
    events: Iterable[Mapping[str, Any] | JobEvent] = (),
) -> Trial:
    """Checks the job's settings, and runs its steps as a worker would. A failure is a result, not an exception.

    `parents` has the data or the Trial of each parent, by its name or class. An event needs only `job` and `type`.
    """
    definition, now = definition_of(job), datetime.now(UTC)
    spec = definition.spec
    if unknown := sorted(set(parameters or ()) - spec.parameters.keys()):
        raise InvalidRequest(f"{definition.name} declares no parameter {unknown[0]}")
    parameters = {**spec.parameters, **(parameters or {})}
    if missing := spec.missing_parameters(parameters):
        raise InvalidRequest(f"{definition.name} requires a value for the parameter {missing[0]}")
    batch = [
        valid(Message, id=str(number), body=body, published_at=now) for number, body in enumerate(listed(messages))
    ]
    followed = _parents(definition, parents or {})
    given = [events] if isinstance(events, Mapping | JobEvent) else listed(events)
    raised = [_event(each, number, now) for number, each in enumerate(given)]
    if raised and not spec.events:
        raise InvalidRequest(f"{definition.name} has no setting events, so it never gets any")
    causes = {"After": followed, "Events": raised, "Messages": batch, "Slice": slice, "Schedule": scheduled_time}
    sized = spec.slices or spec.messages
    context = valid(
        RunContext,
        namespace="test",
        job=definition.name,
        run=f"{definition.name}-test",
        run_id="test",
        attempt=attempt,
        priority=priority,
        fencing_token=attempt,
        trigger=next((name for name, cause in causes.items() if cause), "Request"),
        parameters=parameters,
        scheduled_time=scheduled_time,
        slice_start=slice and slice[0],
        slice_end=slice and slice[1],
        batch_size=sized and sized.batch_size,
        messages=batch,
        data=data or {},
        parents=followed,
        root="test-root" if followed else None,
        events=raised,
        log_bytes=size_in_bytes(definition.spec.log_size) if definition.spec.log_size else None,
    )
    published: dict[str, list[str]] = {}
    keys: set[tuple[str, str | None]] = set()

    def publish(topic: str, publication: Publication) -> Published:
        new = [each for each in publication.messages if each.key is None or (topic, each.key) not in keys]
        keys.update((topic, each.key) for each in new)
        published.setdefault(topic, []).extend(each.body for each in new)
        return Published(stored=len(new), duplicates=len(publication.messages) - len(new))

    runner = Runner(job, context, publish)
    ending, report = runner.run(), Report(data=context.data)
    while update := runner.buffer.next_update():
        report = reports.merge(report, update, 0, now, context.log_bytes or DEFAULT_LOG_BYTES)
        runner.buffer.confirm()
    return Trial(
        result=ending.result,
        message=ending.message,
        items=report.items if ending.items is None else ending.items,
        delay=ending.delay,
        error=runner.error,
        log=[line.text for line in report.lines],
        progress=report.progress,
        data=report.data,
        published=published,
    )


def _parents(job: NewJob, given: Mapping[JobRef, Mapping[str, str] | Trial]) -> dict[str, ParentRun]:
    """A real run has all of its parents or none, so those that are left out get no data."""
    declared = job.spec.after.jobs if job.spec.after else []
    try:
        data = {job_name(parent): each.data if isinstance(each, Trial) else each for parent, each in given.items()}
    except (ValueError, AttributeError):
        raise InvalidRequest('parents must be a dict by name or class, such as {Export: {"file": "a.csv"}}') from None
    if unknown := sorted(data.keys() - declared):
        raise InvalidRequest(f"{job.name} does not name {unknown[0]} in its setting after")
    return {
        name: valid(ParentRun, run=f"{name}-test", run_id=f"test-{number}", data=data.get(name, {}))
        for number, name in enumerate(declared if data else ())
    }


def _event(given: object, number: int, now: datetime) -> JobEvent:
    if isinstance(given, JobEvent):
        return given
    if not isinstance(given, Mapping) or "job" not in given:
        raise InvalidRequest(f'an event must be a dict such as {{"job": "export", "type": "Failed"}}, not {given!r}')
    fields = {"id": str(number), "at": now, "reason": "", "message": "", **given}
    try:
        return JobEvent.model_validate(fields | {"job": job_name(fields["job"])}, extra="forbid")
    except ValidationError as error:
        raise InvalidRequest(f"events: {describe_errors(error)}") from None
    except ValueError as error:
        raise InvalidRequest(f"events: job: {error}") from None
