"""Works out the next record of one run from everything that was observed of it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from jobgate.core.executors.registry import executor_of
from jobgate.core.model.objects import JobRun
from jobgate.core.model.records import Run
from jobgate.core.run import job_runs, lifecycle, waits
from jobgate.core.run.deadlines import deadlines
from jobgate.core.run.lifecycle import Deadline
from jobgate.core.scheduling.snapshot import Wait
from jobgate.core.triggers import drafts
from jobgate.resources.reasons import Reason

_DELETED = lifecycle.aborted(Reason.DELETED, "its JobRun was deleted")


@dataclass(frozen=True)
class Observed:
    job_run: JobRun | None = None
    """None only if it is known to be gone, or if the run never had one."""
    work: Any = None
    """What the executor's driver saw of the open attempt, or of a waiting run's work."""
    job_exists: bool = True
    wait: Wait | None = None
    listening_since: datetime | None = None
    """Reports from before this may have been missed, so that time does not count as idle."""


def next_record(run: Run, observed: Observed, now: datetime) -> Run:
    executor, work = executor_of(run.definition), observed.work
    shown = job_runs.shown_outcome(run, observed.job_run)
    if shown and run.workload and observed.job_run and observed.job_run.was_given_up:
        # The record is back. Its Job went on without it, and would be failed if the run ended now.
        return run.but(job_run_uid=None, name=drafts.run_name(run.job, run.id, now))
    if shown and not (run.current and executor.shows_result(run, work)):
        return lifecycle.finish(run, shown, job_runs.shown_end(run, observed.job_run, now))
    run = _note_user_requests(run, observed.job_run)
    if run.current:
        if executor.is_undecided(work):
            return executor.evaluate_undecided(run, work, now)
        if _is_deleted(run, observed) and executor.was_deleted(run, work):
            # The work was deleted together with its JobRun, so this is not a failure.
            run = lifecycle.stop(run, _DELETED, now)
        # This comes first, so that work which has already ended keeps its own result.
        run = executor.evaluate(run, work, now)
    else:
        if observed.wait:
            run = waits.showing(run, observed.wait)
        run = executor.evaluate_waiting(run, work, now)
    if run.phase.final:
        return run

    interrupted = _interrupt(run, observed, now)
    if interrupted.current and interrupted.current != run.current:
        return executor.evaluate(interrupted, work, now)
    return interrupted


def review_at(run: Run, observed: Observed, now: datetime) -> datetime | None:
    """When the record may next change only because time has passed."""
    times: list[datetime | None] = [deadline.at for deadline in _deadlines(run, observed)]
    if (executor := executor_of(run.definition)).is_observed(run):
        times += executor.review_at(run, observed.work, now)
    return min((time for time in times if time and time > now), default=None)


def is_ended_by_silence(before: Run, after: Run) -> bool:
    def reason(run: Run) -> str | None:
        end = run.attempts and (run.attempts[-1].stop or run.attempts[-1].outcome)
        return end.reason if end else None

    return reason(after) in (Reason.WORKER_SILENT, Reason.IDLE_TIMEOUT) and reason(after) != reason(before)


def _note_user_requests(run: Run, job_run: JobRun | None) -> Run:
    asked = run.user_requests
    if job_run and job_run.spec:
        refused = job_run.ignored_release or asked.refused_release
        asked = asked.but(abort=asked.abort or job_run.abort, release=job_run.spec.release, refused_release=refused)
    if asked.release is None or not run.current:
        asked = asked.but(refused_release=asked.release)
    return run.but(user_requests=asked)


def _is_deleted(run: Run, observed: Observed) -> bool:
    return run.job_run_uid is not None and (observed.job_run is None or observed.job_run.meta.deleting)


def _interrupt(run: Run, observed: Observed, now: datetime) -> Run:
    if run.awaits_result:
        # Its work has ended and keeps its result. An abort still cancels a retry, once the attempt has closed.
        return run
    if _is_deleted(run, observed):
        return lifecycle.stop(run, _DELETED, now)
    if run.user_requests.abort and (not run.current or run.spec.abortable):
        return lifecycle.stop(run, lifecycle.aborted(Reason.ABORT_REQUESTED, run.user_requests.abort), now)
    if run.waiting and not observed.job_exists:
        return lifecycle.stop(run, lifecycle.aborted(Reason.JOB_DELETED, f"JobDefinition {run.job} was deleted"), now)
    for due, timeout in _deadlines(run, observed):
        if due <= now:
            outcome = executor_of(run.spec).outcome_at_deadline(run, observed.work, timeout) if run.current else timeout
            if outcome:
                return lifecycle.stop(run, outcome, now)
    if run.user_requests.abort:
        return run.with_reason(run.reason, f"{run.message} (abort is ignored, as the job has abortable: false)")
    return run


def _deadlines(run: Run, observed: Observed) -> list[Deadline]:
    executor = executor_of(run.definition)
    if run.current and not executor.has_time_limits(run):
        return []
    stalled_since = executor.stalled_since(run, observed.work) if run.current else None
    return sorted(deadlines(run, stalled_since, observed.listening_since), key=lambda each: each.at)
