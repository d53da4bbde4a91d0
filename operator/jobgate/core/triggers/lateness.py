"""Whether a job has succeeded within its `lateAfter`. It is judged by what is missing, so any cause counts."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from jobgate.core.model import spans
from jobgate.core.model.cursors import Cursors, Lateness
from jobgate.core.model.graph import JobGraph
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.records import Run, UnsentEvent
from jobgate.core.run.lifecycle import CLOCK_SKEW
from jobgate.core.triggers import chains, outbox, slices, ticks
from jobgate.core.triggers.grid import Grid
from jobgate.core.triggers.messages import message_id
from jobgate.protocol.context import JobEvent
from jobgate.resources.base import format_time
from jobgate.resources.run import Phase
from jobgate.resources.triggers import EventType, LateStatus

REMIND_AFTER = timedelta(hours=24)
_INSTANT = timedelta(milliseconds=1)


def begun(state: Lateness | None, job: JobDefinition, cursors: Cursors, root: JobDefinition | None) -> Lateness:
    """The state under the present definitions. Nothing is expected from before they were created."""
    assert job.spec and job.spec.late_after
    limit = job.spec.late_after
    known = state.created if state else {}
    times = {each.meta.uid: known.get(each.meta.uid, each.meta.created_at) for each in (job, root or job)}
    if job.spec.slices:
        origin = (cursors.slices or slices.new_cursor(job, job.spec.slices)).origin
        state = state or Lateness(limit=limit, through=origin)
        return state.but(limit=limit, created=times, through=max(state.through, origin))
    created = max(times.values()) - _INSTANT
    # If the store was wiped, the job's status still has its last success.
    shown = job.status.get("lastSuccessAt")
    state = state or Lateness(limit=limit, through=datetime.fromisoformat(shown) if shown else created)
    return state.but(limit=limit, created=times, through=max(state.through, created))


def of_slices(state: Lateness, job: JobDefinition, cursors: Cursors) -> Lateness:
    """Only a slice's first success counts, so a repair does not make the job late."""
    spec = job.spec.slices if job.spec else None
    assert spec
    cursor = cursors.slices or slices.new_cursor(job, spec)
    missing = spans.subtract([(state.through, cursor.position)], cursor.done)
    through = missing[0][0] if missing else max(state.through, cursor.position)
    end = Grid(spec).after(through)
    return state.but(through=through, expected=None if spec.end and spec.end <= through else min(end, spec.end or end))


def with_results(state: Lateness, results: Iterable[Run], now: datetime) -> Lateness:
    done = [run.origin_time for run in results if run.phase == Phase.SUCCEEDED or chains.had_nothing_to_do(run)]
    # A time from a clock that was ahead must not hide the ticks until then.
    through = max((time for time in (state.through, *done) if time <= now + CLOCK_SKEW), default=now)
    expected = state.expected if state.expected and through < state.expected <= now else None
    return state.but(through=through, expected=expected)


def with_schedule(state: Lateness, job: JobDefinition, root: JobDefinition | None, now: datetime) -> Lateness:
    """A root that is deleted or invalid keeps its last schedule, since its children are then late."""
    if root and root.spec and (schedule := root.spec.schedule) != state.schedule:
        is_first = state.schedule is None and root.meta.generation == job.meta.generation == 1
        same = state.schedule and schedule and ticks.same_times(state.schedule, schedule)
        since = root.meta.created_at if is_first else state.schedule_since if same else now
        state = state.but(schedule=schedule, schedule_since=since)
    if state.expected or state.schedule is None:
        return state
    return state.but(
        expected=ticks.next_tick(state.schedule, max(state.through, state.schedule_since or state.through))
    )


def with_root_runs(state: Lateness, root_runs: Iterable[Run]) -> Lateness:
    """For a root with no schedule. As for all events, a run that descends from a marked event raises nothing."""
    times = (run.origin_time for run in root_runs if run.definition and run.event_depth < 2)
    return state.but(expected=min((time for time in times if time > state.through), default=None))


def deadline(state: Lateness, job: JobDefinition) -> datetime | None:
    return state.expected and max(state.expected, state.created.get(job.meta.uid, job.meta.created_at)) + state.limit


def is_overdue(state: Lateness, job: JobDefinition, now: datetime) -> bool:
    """A job that is late stays so if the clock is set back a little, or if the next operator's clock is behind."""
    due = deadline(state, job)
    return due is not None and due <= (now + CLOCK_SKEW if state.late and state.late.since == due else now)


def judged(state: Lateness, job: JobDefinition, cause: str | None, graph: JobGraph, now: datetime) -> Lateness:
    """`cause` is set once the deadline has passed. The events that follow are added to `unsent`."""
    if cause is None:
        if state.late:
            state = _raising(state, job, EventType.RECOVERED, "it is no longer late", graph, now)
        return state.but(late=None, told_at=None)
    due = deadline(state, job)
    assert due and state.expected
    work = "the slice that ends at" if job.sliced else "its run for"
    message = outbox.shortened(f"{work} {format_time(state.expected)} had to succeed by {format_time(due)}: {cause}")
    state = state.but(late=LateStatus(expected=state.expected, since=due, message=message))
    if state.told_at and state.told_at - CLOCK_SKEW <= now < state.told_at + REMIND_AFTER:
        return state
    return _raising(state, job, EventType.LATE, message, graph, now).but(told_at=now)


def _raising(
    state: Lateness, job: JobDefinition, type_: EventType, text: str, graph: JobGraph, now: datetime
) -> Lateness:
    namespace, name = job.meta.namespace, job.meta.name
    names = outbox.subscribers(graph, type_, job.key, job.meta.labels)
    # Events are delivered in the order of their times, and the clock may have been set back a little since the last.
    at = state.told_at + _INSTANT if state.told_at and now <= state.told_at <= now + CLOCK_SKEW else now
    event = JobEvent(
        # The id is stored with the state, so it need not be repeatable. A job can be late twice for the same deadline.
        id=message_id(namespace, type_, name, at.isoformat()),
        type=type_,
        at=at,
        job=name,
        reason=type_,
        message=text,
        commands=[f"jobgate why {name} -n {namespace}"] if type_ == EventType.LATE else [],
        from_event=any(each.key in graph.roots(job.key) for each in graph.subscribers(namespace)),
    )
    return state.but(unsent=[*state.unsent, UnsentEvent(event=event, subscribers=names)]) if names else state
