"""The transitions of a run's record."""

from datetime import datetime, timedelta
from typing import NamedTuple

from jobgate.core.model.records import Attempt, Outcome, Run
from jobgate.protocol.reports import JobResult
from jobgate.resources.base import format_duration, format_time
from jobgate.resources.definition import Retry
from jobgate.resources.reasons import AnyReason, Reason
from jobgate.resources.run import FAILURES, Phase

_LONGEST_LAUNCH_BACKOFF = timedelta(seconds=30)
# A token is needed until its pod's finalizer is removed, which usually happens before the next launch.
_DELAYS_KEPT = 100
# A saved time that is ahead by less than this comes from a normal difference between clocks, and is waited for.
CLOCK_SKEW = timedelta(seconds=60)


class Deadline(NamedTuple):
    at: datetime
    outcome: Outcome


def aborted(reason: Reason, message: str) -> Outcome:
    return Outcome(phase=Phase.ABORTED, reason=reason, message=message)


def timed_out(reason: Reason, message: str) -> Outcome:
    return Outcome(phase=Phase.TIMED_OUT, reason=reason, message=message)


def failed(reason: AnyReason, message: str) -> Outcome:
    return Outcome(phase=Phase.FAILED, reason=reason, message=message)


def outcome_of(result: JobResult, run: Run) -> Outcome:
    success = "finished" if result.items is None else f"processed {result.items} items"
    phase, reason, default = {
        "Succeeded": (Phase.SUCCEEDED, Reason.COMPLETED, success),
        "Failed": (Phase.FAILED, Reason.ERROR, "the job failed"),
        "Skipped": (Phase.SKIPPED, Reason.PRECONDITION_NOT_MET, "prepare found nothing to do"),
        "Delayed": (Phase.QUEUED, Reason.DELAYED, "the job delayed this run"),
    }[result.result]
    text = result.message or run.latest_report.result or default
    return Outcome(phase=phase, reason=reason, message=text, step=result.step, items=result.items, delay=result.delay)


def _close_attempt(run: Run, outcome: Outcome, now: datetime) -> Run:
    return run.with_attempt(outcome=outcome, finished_at=run.attempts[-1].finished_at or now)


def finish(run: Run, outcome: Outcome, now: datetime) -> Run:
    """Ends the run. With a bound launch, call this only on evidence that the work has stopped."""
    ended, result_at = now, now if run.awaits_result else None
    if attempt := run.current:
        # A run whose result came after its hold must not seem to overlap the run that followed it.
        ended = max(attempt.finished_at, attempt.bound_at) if attempt.finished_at else now
        run = _close_attempt(run, outcome, now)
    run = run.but(phase=outcome.phase, finished_at=ended, result_at=result_at, keeps_hold=False, not_before=None)
    return run.with_reason(outcome.reason, outcome.message)


def bind(run: Run, attempt: Attempt) -> Run:
    run = run.but(launch=attempt.launch, attempts=[*run.attempts, attempt], not_before=None, refused_for=None)
    return run.but(phase=Phase.STARTING).with_reason(Reason.LAUNCHED, f"pod {attempt.pod} is starting")


def started(run: Run, at: datetime) -> Run:
    return run.with_attempt(started_at=at).but(launch_failures=0, unschedulable_at=None)


def stop(run: Run, outcome: Outcome, now: datetime) -> Run:
    """Ends a run that has not been launched. A launched run is only marked, and ends when its work has stopped."""
    attempt = run.current
    if attempt is None:
        return finish(run, outcome, now)
    # The first cause is kept. But an abort replaces a failure, so that the run is not retried.
    if attempt.stop and not (attempt.stop.phase in FAILURES and outcome.phase == Phase.ABORTED):
        return run
    marked = run.with_attempt(stop=outcome, stop_at=attempt.stop_at or now)
    return marked.but(phase=Phase.STOPPING).with_reason(outcome.reason, outcome.message)


def _close_launch(run: Run, not_before: datetime, reason: AnyReason, message: str) -> Run:
    return run.but(phase=Phase.QUEUED, launch=run.launch + 1, not_before=not_before).with_reason(reason, message)


def requeue(run: Run, reason: Reason, message: str, now: datetime) -> Run:
    """Closes a launch in which nothing ran. It does not count as an attempt."""
    if run.current:
        run = run.but(attempts=run.attempts[:-1])
    delay = min(timedelta(seconds=2 ** min(run.launch_failures, 8) - 1), _LONGEST_LAUNCH_BACKOFF)
    return _close_launch(run.but(launch_failures=run.launch_failures + 1), now + delay, reason, message)


def retry_delay(retry: Retry, failures: int) -> timedelta:
    ceiling = max(retry.delay, retry.max_delay).total_seconds()
    return timedelta(seconds=min(retry.delay.total_seconds() * retry.backoff ** (failures - 1), ceiling))


def end_attempt(run: Run, outcome: Outcome, now: datetime) -> Run:
    """Closes the bound launch, on evidence, and retries if the definition allows."""
    if outcome.phase == Phase.QUEUED:
        until = now + (outcome.delay or timedelta(0))
        tokens = [*run.delayed_tokens, run.attempts[-1].token][-_DELAYS_KEPT:]
        delayed = run.but(attempts=run.attempts[:-1], delays=run.delays + 1, delayed_tokens=tokens, queued_at=until)
        return _close_launch(delayed, until, outcome.reason, f"{outcome.message} until {format_time(until)}")
    retry, number = run.spec.retry, run.attempts[-1].number
    if outcome.phase not in FAILURES or number > retry.limit or outcome.exit_code in retry.fatal_exit_codes:
        return finish(run, outcome, now)
    delay = retry_delay(retry, number)
    until = now + delay
    if run.start_by and until >= run.start_by:
        return finish(run, outcome, now)
    ended = f"attempt {number} of {retry.limit + 1} ended {outcome.phase} ({outcome.message})"
    message = f"{ended}; retrying after {format_duration(delay)}, at {format_time(until)}"
    closed = run.but(keeps_hold=retry.keep_hold, queued_at=until, unschedulable_at=None)
    return _close_launch(_close_attempt(closed, outcome, now), until, Reason.RETRY_DELAY, message)


def await_next_attempt(run: Run, now: datetime) -> Run:
    """After an attempt of existing work has been closed. Its owner decides whether another follows, and when."""
    waiting = run.but(phase=Phase.QUEUED, launch=run.launch + 1, keeps_hold=True, queued_at=now)
    return waiting.with_reason(Reason.ADMITTED, "its next pod is about to start")


def next_attempt_number(run: Run) -> int:
    return run.attempts[-1].number + 1 if run.attempts else 1


def completes_failure_streak(run: Run, earlier: list[Run]) -> bool:
    """Whether this failure pauses the job. `earlier` holds the job's previous successes and failures, newest first."""
    needed = run.spec.pause_after_failures
    if not needed or run.phase not in FAILURES:
        return False
    streak = earlier[: needed - 1]
    return len(streak) == needed - 1 and all(each.phase in FAILURES and not each.paused_job for each in streak)


def final_outcome(run: Run, result: JobResult) -> Outcome:
    """Work that ended before it was told to stop keeps its own result. The operator may have been down then."""
    own, stop = outcome_of(result, run), run.attempts[-1].stop
    if stop is None:
        return own
    # An abort must still prevent the next launch that would follow a failure or a delay.
    prevents_launch = stop.phase == Phase.ABORTED and result.result in ("Failed", "Delayed")
    return own if result.by_itself and not prevents_launch else stop.but(items=result.items)


def not_before(run: Run, now: datetime) -> datetime | None:
    """Ignores a time so late that a wrong clock must have set it. A job's own delay may be of any length."""
    if run.not_before is None or run.delays:
        return run.not_before
    retry = retry_delay(run.spec.retry, run.attempts[-1].number) if run.attempts else timedelta(0)
    # Doubled, so that a small clock error does not cancel the delay. The skew covers the pause after a failed launch.
    return run.not_before if run.not_before <= now + 2 * retry + CLOCK_SKEW else None
