"""The life of a JobHold. The object is what counts, and its record follows it."""

from datetime import datetime, timedelta
from typing import NamedTuple

from jobgate.core import status
from jobgate.core.executors import freeing_holds
from jobgate.core.model.job_holds import HoldTrace, JobHold
from jobgate.core.model.records import Attempt, Outcome, Run
from jobgate.core.run import lifecycle, waits
from jobgate.core.scheduling.rules import Rules
from jobgate.core.scheduling.snapshot import Wait
from jobgate.resources import names
from jobgate.resources.base import format_time
from jobgate.resources.hold import MAX_LISTED_BLOCKED, HoldProcess, JobHoldStatus
from jobgate.resources.reasons import Reason
from jobgate.resources.run import Phase

_KEPT_FOR = timedelta(hours=1)
_DELETED = lifecycle.aborted(Reason.DELETED, "its JobHold was deleted")


class ObservedHold(NamedTuple):
    heard_at: datetime
    """When the heartbeat of the hold's process last changed."""
    wait: Wait | None = None
    """Why it waits. For a hold that was given, that its constraint is gone."""
    job_exists: bool = True
    """For a hold after a failure. False only if the failed job is known to be gone."""


def trace_for(hold: JobHold, token: int, rules: Rules, now: datetime) -> HoldTrace:
    constraint = rules.held_constraint(hold.meta.namespace, hold.spec)
    name = constraint.spec.concurrency_key if constraint else None
    return HoldTrace(token=token, bound_at=now, parameters={name: hold.spec.key} if name and hold.spec.key else {})


def bind(run: Run, trace: HoldTrace) -> Run:
    attempt = Attempt(number=1, launch=run.launch, token=trace.token, bound_at=trace.bound_at)
    return lifecycle.started(lifecycle.bind(run, attempt), trace.bound_at).but(
        phase=Phase.RUNNING, parameters=trace.parameters
    )


def next_record(hold: JobHold, saved: Run | None, seen: ObservedHold, now: datetime) -> Run:
    run = _caught_up(hold, saved, now)
    if run.phase.final:
        return run
    if hold.phase.final:
        return lifecycle.finish(run, Outcome.model_validate(hold.status), min(hold.finished_at or now, now))
    asked = run.user_requests.but(release=hold.spec.release, refused_release=hold.ignored_release)
    run = run.but(user_requests=asked.but(abort=asked.abort or hold.abort))
    if hold.given and hold.spec.process and hold.spec.process.started:
        return _with_work(run, hold, hold.spec.process, seen, now)
    if outcome := _end_without_work(run, hold, seen, now):
        return lifecycle.finish(run if hold.given else run.but(attempts=[]), outcome, now)
    if run.current:
        return run.with_reason(*_describe(run, hold, seen))
    return waits.showing(run, seen.wait) if seen.wait else run


def _caught_up(hold: JobHold, saved: Run | None, now: datetime) -> Run:
    """Repairs a record that was lost, damaged or restored, or whose grant another operator has taken back."""
    run, token = saved or hold.draft(), hold.trace and hold.trace.token
    if run.damage and not (run.phase.final and hold.phase.final):
        run = hold.draft().but(revision=run.revision)
    is_bound = run.current is not None and run.current.token == token
    if not (hold.given and hold.trace):
        lapsed = run.current and not is_bound
        return lifecycle.requeue(run, Reason.GRANT_LAPSED, "waiting for a new grant", now) if lapsed else run
    if is_bound or (run.phase.final and (hold.phase.final or run.was_released(hold.trace.token))):
        return run
    return bind(hold.draft().but(revision=run.revision, launch=run.launch), hold.trace)


def _with_work(run: Run, hold: JobHold, process: HoldProcess, seen: ObservedHold, now: datetime) -> Run:
    if process.ended:
        code = process.exit_code
        own = Outcome(phase=Phase.SUCCEEDED, reason=Reason.COMPLETED, message=f"{run.requested_by} has finished")
        own = (
            lifecycle.failed(Reason.ERROR, f"the work of {run.requested_by} ended with exit code {code}")
            if code
            else own
        )
        return lifecycle.finish(run, (run.attempts[-1].stop or own).but(exit_code=code), now)
    if hold.meta.deleting:
        run = lifecycle.stop(run, _DELETED, now)
    elif run.user_requests.abort:
        run = lifecycle.stop(run, lifecycle.aborted(Reason.ABORT_REQUESTED, run.user_requests.abort), now)
    if stop := run.attempts[-1].stop:
        run = run.with_reason(stop.reason, f"{stop.message}; waiting for {_where(process)} to stop")
    else:
        run = run.with_reason(*_describe(run, hold, seen))
    silent = now >= seen.heard_at + freeing_holds.SILENCE
    doubt = (
        f"{_where(process)} of {run.requested_by} has been silent since {format_time(seen.heard_at)}"
        if silent
        else None
    )
    return freeing_holds.hold_or_release(run, doubt, now)


def _end_without_work(run: Run, hold: JobHold, seen: ObservedHold, now: datetime) -> Outcome | None:
    """No process works under the hold. None can begin either, since it must first write to the unchanged object."""
    spec = hold.spec
    how, _, by = hold.annotations.get(names.ENDED_BY_ANNOTATION, "")[:100].partition("/")
    if spec.after_failure and how == Reason.REPAIRED:
        return Outcome(phase=Phase.SUCCEEDED, reason=Reason.REPAIRED, message=f"repaired by {by}")
    if spec.after_failure and how == Reason.SUPERSEDED:
        return lifecycle.aborted(Reason.SUPERSEDED, f"superseded by hold {by}, after another failure")
    if spec.release:
        phase = Phase.SUCCEEDED if hold.given else Phase.ABORTED
        return Outcome(phase=phase, reason=Reason.RELEASED, message=f"released: {spec.release}")
    if run.user_requests.abort or (spec.process and spec.process.ended):
        return lifecycle.aborted(Reason.ABORT_REQUESTED, run.user_requests.abort or "withdrawn by its process")
    if hold.meta.deleting and (spec.process or not hold.given or not seen.job_exists):
        return _DELETED
    if spec.process and now >= seen.heard_at + freeing_holds.SILENCE:
        return lifecycle.aborted(Reason.ABANDONED, f"{_where(spec.process)} went silent before it began its work")
    return None


def _where(process: HoldProcess) -> str:
    return f"process {process.pid} on {process.host}"


def _describe(run: Run, hold: JobHold, seen: ObservedHold) -> tuple[Reason, str]:
    spec, release = hold.spec, freeing_holds.release_run_command(run.namespace, run.name)
    why = f": {spec.reason}" if spec.reason else ""
    if failed := spec.after_failure:
        message = f"keeps other jobs out until a run of {failed.job} succeeds{why}. To end it without that: {release}"
        return Reason.HELD_AFTER_FAILURE, message
    if seen.wait:
        return Reason.CONSTRAINT_NOT_FOUND, f"held by {run.requested_by}, but it keeps nothing out: {seen.wait.message}"
    if spec.process:
        return Reason.HELD, f"held by {run.requested_by} for {_where(spec.process)}{why}"
    return Reason.HELD, f"held by {run.requested_by}{why}. To end it: {release}"


def without_object(run: Run, now: datetime) -> Run:
    """It has ended before a restore, or its finalizer was removed by force. Someone may still work under it."""
    if run.current and not (run.hold and run.hold.after_failure):
        return freeing_holds.hold_or_release(run, f"JobHold {run.name} vanished before it was seen to end", now)
    return lifecycle.finish(run, _DELETED, now)


def status_of(run: Run, blocks: list[str]) -> JobHoldStatus:
    """Writing a status with a token is what gives the hold. `blocks` is in the order of the queue."""
    token = run.attempts[-1].token if run.attempts else None
    listed = sorted(blocks[-MAX_LISTED_BLOCKED:]) or None
    return JobHoldStatus(**dict(status.run_status(run)), token=token, blocks=listed)


def waiting_status(hold: JobHold, wait: Wait) -> JobHoldStatus:
    """For a JobHold that has no record yet."""
    return JobHoldStatus(phase=Phase.QUEUED, reason=wait.reason, message=wait.message, run_id=hold.meta.uid)


def prune_at(hold: JobHold) -> datetime | None:
    """A JobHold that someone else applied would be applied, and taken, again."""
    return hold.finished_at + _KEPT_FOR if hold.finished_at and names.CREATED_BY_LABEL in hold.meta.labels else None
