"""Keeps in a record what each of its waits was for.

The list changes only in a write that is made anyway. So it lacks a wait that was over before its reason was saved.
"""

from datetime import datetime, timedelta

from jobgate.core.model.records import Run, RunWait
from jobgate.core.scheduling.snapshot import Wait
from jobgate.resources.limits import shortened
from jobgate.resources.reasons import Reason
from jobgate.resources.run import Phase

FIRST_KEPT, LAST_KEPT = 5, 15
# The scheduler's reason is saved up to two seconds after it was found.
SAVING_DELAY = timedelta(seconds=3)
_MESSAGE_LENGTH = 300


def showing(run: Run, wait: Wait) -> Run:
    return run.with_reason(wait.reason, wait.message, wait.blocker, wait.constraint)


def is_notable(wait: RunWait) -> bool:
    """Whether it is over and belongs in a summary. Many runs wait for a moment, such as for a worker's next claim."""
    return wait.until is not None and wait.until - wait.from_ >= timedelta(seconds=1)


def noted(run: Run, blocker: Run | None, now: datetime) -> Run:
    """The record as it is to be saved. `blocker` is the record that `run.blocker` names, if there is one."""
    present, waits = _present_wait(run, blocker, now), run.waits
    if waits and waits[-1].until is None:
        if present and (present.reason, present.message) == (waits[-1].reason, waits[-1].message):
            return run
        ended_at = run.current.bound_at if run.current else run.finished_at or now
        waits = [*waits[:-1], waits[-1].but(until=max(waits[-1].from_, ended_at))]
    if present:
        waits = [*waits, present.but(from_=_beginning(run, waits, now))]
    if waits is run.waits:
        return run
    dropped = max(0, len(waits) - FIRST_KEPT - LAST_KEPT)
    kept = waits[:FIRST_KEPT] + waits[FIRST_KEPT + dropped :]
    return run.but(waits=kept, omitted_waits=run.omitted_waits + dropped)


def _present_wait(run: Run, blocker: Run | None, now: datetime) -> RunWait | None:
    """Every run is Admitted for a moment, which is no wait."""
    if run.phase != Phase.QUEUED or run.reason == Reason.ADMITTED:
        return None
    message = shortened(run.message, _MESSAGE_LENGTH)
    wait = RunWait(from_=now, reason=run.reason, message=message, constraint=run.constraint)
    if blocker is None or blocker.namespace != run.namespace:
        return wait
    return wait.but(blocker=blocker.id, blocker_name=blocker.name, blocker_job=blocker.job)


def _beginning(run: Run, earlier: list[RunWait], now: datetime) -> datetime:
    """A wait begins where the run's last known state ended. After a longer gap, the cause may have been another."""
    ends = [*(each.until for each in earlier[-1:]), *(each.finished_at for each in run.attempts[-1:])]
    known_until = max([run.created_at, *filter(None, ends)])
    return known_until if now - known_until <= SAVING_DELAY else now
