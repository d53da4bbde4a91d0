"""The placeholder for a record that cannot be read or saved, and how a person ends it."""

from datetime import datetime

from jobgate.core.executors.freeing_holds import release_run_command, released
from jobgate.core.model.objects import JobDefinition, JobRun
from jobgate.core.model.pods import Pod
from jobgate.core.model.records import Outcome, RemoteState, Report, Run, UserRequests
from jobgate.core.run import lifecycle
from jobgate.core.status import readiness
from jobgate.protocol.errors import Denied
from jobgate.resources.definition import JobSpec, JobStatus
from jobgate.resources.reasons import Reason
from jobgate.resources.run import Phase

KEEPS_HOLD = "The record keeps its hold"


def placeholder(known: Run, damage: str, *, may_hold: bool) -> Run:
    """`known` is the readable part. An unfinished placeholder has no attempts, so its pods and workers count alone."""
    run = known.but(damage=damage, not_before=None)
    if run.phase.final:
        ended = run.but(attempts=[each for each in run.attempts if each.outcome], keeps_hold=False)
        ending = f". It ended with: {run.message}" if "message" in known.model_fields_set else ""
        return ended.but(finished_at=run.sorted_at).with_reason(Reason.RECORD_DAMAGED, damage + ending)
    # It needs a definition, because a record without one would be admitted again.
    run = run.but(definition=run.definition or JobSpec(), attempts=[], launch=0, keeps_hold=may_hold, finished_at=None)
    if may_hold:
        advice = f"{KEEPS_HOLD}. Once you know that its work has stopped: {release_run_command(run.namespace, run.id)}"
        return run.but(phase=Phase.RUNNING).with_reason(Reason.NO_EVIDENCE, f"{damage}. {advice}")
    advice = f"The run has no hold, and will not start. To end it: jobgate abort {run.id} -n {run.namespace}"
    return run.but(phase=Phase.QUEUED).with_reason(Reason.RECORD_DAMAGED, f"{damage}. {advice}")


def lacks_definition(run: Run) -> bool:
    return run.definition == JobSpec()


def _bare_end(run: Run, outcome: Outcome, now: datetime) -> Run:
    """Ends the run and drops the fields that came from users, since the store may have refused any of them."""
    kept = {name: value for name, value in run.definition or () if name in ("history", "messages")}
    spec = run.definition and JobSpec.model_construct(**kept)
    bare = run.but(parameters={}, labels={}, later_labels=[], waits=[], user_requests=UserRequests(), report=Report())
    return lifecycle.finish(bare.but(definition=spec, damage=None, launch=max(run.launch, 1)), outcome, now)


def never_stored(run: Run, damage: str) -> Run:
    """Fails a new run that cannot be stored, so that its request, tick, slice or messages still get a record."""
    return _bare_end(run, lifecycle.failed(Reason.NOT_STORABLE, damage), run.created_at)


def abort(run: Run, reason: str, now: datetime) -> Run:
    if run.keeps_hold:
        raise Denied(f"{run.name} cannot be aborted: {run.message}")
    return _bare_end(run, lifecycle.aborted(Reason.RECORD_DAMAGED, f"{run.damage}; {reason}"), now)


def release(run: Run, reason: str, pods: list[Pod], now: datetime) -> Run:
    """A pod or worker that has the work still counts until it stops. A remote job is recorded as released."""
    if not run.keeps_hold:
        raise Denied(f"{run.name} cannot be released: {run.message}")
    jobs = {pod.attempt.token: pod.bound_attempt() for pod in pods if pod.attempt and pod.remote}
    outcome = released(reason)
    attempts = [each.but(remote=RemoteState(), outcome=outcome, finished_at=now) for each in jobs.values()]
    ended = _bare_end(run, lifecycle.aborted(Reason.RECORD_DAMAGED, f"{run.damage}; released: {reason}"), now)
    return ended.but(attempts=attempts)


def as_requested(run: Run, job_run: JobRun | None, pods: list[Pod], now: datetime) -> Run | None:
    """Ends a damaged record if its JobRun has a `release` or an `abort` that applies. Otherwise returns None."""
    if not (job_run and job_run.spec and job_run.run_id == run.id):
        return None
    spec, refused = job_run.spec, job_run.ignored_release or run.user_requests.refused_release
    if run.keeps_hold:
        return release(run, spec.release, pods, now) if spec.release and spec.release != refused else None
    return abort(run, job_run.abort, now) if job_run.abort else None


def in_status(view: JobStatus, job: JobDefinition, of_cursor: str | None, runs: list[Run], now: datetime) -> JobStatus:
    """Adds damage to a job's status. `of_cursor` is the cursor's problem. `runs` are the unfinished placeholders."""
    if of_cursor:
        reason, message = Reason.CURSOR_DAMAGED, of_cursor
        # The status now has the only copy of the slices' progress.
        view = view.but(slices=JobStatus.model_validate(job.status).slices if job.status else None)
    elif runs:
        first = min(runs, key=lambda run: (not run.keeps_hold, run.id))
        reason, message = Reason.RECORD_DAMAGED, f"{first.name}: {first.message}"
    else:
        return view
    unready = readiness(job.status, message, now, reason)
    # An invalid spec is more urgent, so it is shown instead.
    return view if view.state == "Invalid" else view.but(message=message, conditions=[unready])
