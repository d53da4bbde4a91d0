"""When a run has waited, or run, for too long."""

from collections.abc import Iterator
from datetime import datetime

from jobgate.core.model.records import Run
from jobgate.core.run.lifecycle import Deadline, timed_out
from jobgate.core.triggers.registry import trigger_that_made
from jobgate.resources.base import format_duration, format_time
from jobgate.resources.reasons import Reason


def idle_since(run: Run, listening_since: datetime | None) -> datetime:
    attempt = run.attempts[-1]
    return max(time for time in (attempt.started_at, attempt.logged_at, run.latest_report.at, listening_since) if time)


def deadlines(run: Run, stalled_since: datetime | None, listening_since: datetime | None) -> Iterator[Deadline]:
    """`stalled_since` is when started work last made progress, if its next step cannot start."""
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
        if deadline := trigger_that_made(run).launch_deadline(run):
            yield deadline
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
