"""When a run has waited, or run, for too long."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from jobgate.core.model.records import Outcome, Run
from jobgate.core.run.lifecycle import timed_out
from jobgate.core.triggers.ticks import jitter
from jobgate.resources.base import format_duration, format_time
from jobgate.resources.reasons import Reason
from jobgate.resources.run import Phase


class Deadline(NamedTuple):
    at: datetime
    outcome: Outcome


def idle_since(run: Run, listening_since: datetime | None) -> datetime:
    attempt = run.attempts[-1]
    return max(time for time in (attempt.started_at, attempt.logged_at, run.latest_report.at, listening_since) if time)


def _deadlines(run: Run, stalled_since: datetime | None, listening_since: datetime | None) -> Iterator[Deadline]:
    attempt = run.current
    if attempt and attempt.stop:
        return
    if run.start_by and not (attempt and attempt.started_at):
        message = f"not started by {format_time(run.start_by)}: {run.message}"
        yield Deadline(run.start_by, timed_out(Reason.START_BY_PASSED, message))
    if run.definition is None:
        return

    limits = run.definition.timeouts
    if attempt is None:
        schedule = run.definition.schedule
        if (
            run.trigger == "Schedule"
            and run.scheduled_time
            and schedule
            and schedule.starting_deadline
            and not run.has_run
        ):
            message = f"not launched within {format_duration(schedule.starting_deadline)} of its time: {run.message}"
            late = (
                run.scheduled_time + jitter(run.job_key, schedule) + schedule.starting_deadline + timedelta(seconds=1)
            )
            yield Deadline(late, Outcome(phase=Phase.SKIPPED, reason=Reason.STARTING_DEADLINE, message=message))
        if limits.queue and run.queued_at:
            message = f"still queued after {format_duration(limits.queue)}: {run.message}"
            yield Deadline(run.queued_at + limits.queue, timed_out(Reason.QUEUE_TIMEOUT, message))
        return

    if since := stalled_since if attempt.started_at else attempt.bound_at:
        message = f"not started within {format_duration(limits.start)}: {run.message}"
        yield Deadline(since + limits.start, timed_out(Reason.START_TIMEOUT, message))
    if attempt.started_at and limits.execution:
        message = f"ran for longer than {format_duration(limits.execution)}"
        yield Deadline(attempt.started_at + limits.execution, timed_out(Reason.EXECUTION_TIMEOUT, message))
    if attempt.started_at and limits.idle:
        message = f"no log line or report for {format_duration(limits.idle)}"
        yield Deadline(idle_since(run, listening_since) + limits.idle, timed_out(Reason.IDLE_TIMEOUT, message))


def deadlines(
    run: Run, stalled_since: datetime | None = None, listening_since: datetime | None = None
) -> list[Deadline]:
    """Earliest first. `stalled_since` is when a pod that has begun last got anywhere, if a later step cannot start."""
    return sorted(_deadlines(run, stalled_since, listening_since), key=lambda deadline: deadline.at)
