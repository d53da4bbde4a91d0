"""What stands in for a record that cannot be read or saved, and how a person ends it."""

from datetime import datetime

from jobgate.core.model.objects import JobDefinition, JobRun
from jobgate.core.model.pods import Pod
from jobgate.core.model.records import Outcome, RemoteState, Report, Run, UserRequests
from jobgate.core.run import lifecycle
from jobgate.core.status import ready_condition
from jobgate.protocol.errors import Denied
from jobgate.resources.base import Condition
from jobgate.resources.definition import JobSpec, JobStatus
from jobgate.resources.reasons import Reason
from jobgate.resources.run import Phase

KEEPS_HOLD = "The record keeps its hold"


def stand_in(known: Run, damage: str, *, may_hold: bool) -> Run:
    """`known` is what could be read. An unfinished one has no attempts, so its pods and workers count by themselves."""
    run = known.but(damage=damage, not_before=None)
    if run.phase.final:
        ended = run.but(attempts=[each for each in run.attempts if each.outcome], keeps_hold=False)
        said = f". It ended with: {run.message}" if "message" in known.model_fields_set else ""
        return ended.but(finished_at=run.sorted_at).with_reason(Reason.RECORD_DAMAGED, damage + said)
    # With a definition, since a record that has none is still to be admitted.
    run = run.but(definition=run.definition or JobSpec(), attempts=[], launch=0, keeps_hold=may_hold, finished_at=None)
    which = f"{run.id} -n {run.namespace}"
    if may_hold:
        advice = f"{KEEPS_HOLD}. Once you know that its work has stopped: jobgate release {which} --reason '...'"
        return run.but(phase=Phase.RUNNING).with_reason(Reason.NO_EVIDENCE, f"{damage}. {advice}")
    advice = f"It holds nothing, and will not start. To end it: jobgate abort {which}"
    return run.but(phase=Phase.QUEUED).with_reason(Reason.RECORD_DAMAGED, f"{damage}. {advice}")


def lacks_definition(run: Run) -> bool:
    return run.definition == JobSpec()


def _bare_end(run: Run, outcome: Outcome, now: datetime) -> Run:
    """Without the parts that came from outside, any of which may be the one that the store refuses."""
    kept = {name: value for name, value in run.definition or () if name in ("history", "messages")}
    spec = run.definition and JobSpec.model_construct(**kept)
    bare = run.but(
        definition=spec, parameters={}, labels={}, later_labels=[], user_requests=UserRequests(), report=Report()
    )
    return lifecycle.finish(bare.but(damage=None, launch=max(run.launch, 1)), outcome, now)


def never_stored(run: Run, damage: str) -> Run:
    """For a new run. It ends at once, so that its request, tick, slice or messages have a record all the same."""
    return _bare_end(run, lifecycle.failed(Reason.NOT_STORABLE, damage), run.created_at)


def abort(run: Run, reason: str, now: datetime) -> Run:
    if run.keeps_hold:
        raise Denied(f"{run.name} cannot be aborted: {run.message}")
    return _bare_end(run, lifecycle.aborted(Reason.RECORD_DAMAGED, f"{run.damage}; {reason}"), now)


def release(run: Run, reason: str, pods: list[Pod], now: datetime) -> Run:
    """A pod or a worker that has the work still counts until that has stopped. A remote job leaves no such sign."""
    if not run.keeps_hold:
        raise Denied(f"{run.name} cannot be released: {run.message}")
    released = {
        "outcome": lifecycle.aborted(Reason.RELEASED, f"released without evidence: {reason}"),
        "finished_at": now,
    }
    jobs = {pod.attempt.token: pod.bound_attempt() for pod in pods if pod.attempt and pod.remote}
    ended = _bare_end(run, lifecycle.aborted(Reason.RECORD_DAMAGED, f"{run.damage}; released: {reason}"), now)
    return ended.but(attempts=[attempt.but(remote=RemoteState(), **released) for attempt in jobs.values()])


def as_requested(run: Run, job_run: JobRun | None, pods: list[Pod], now: datetime) -> Run | None:
    """The ended record, if the JobRun of a damaged one has a `release` or an `abort` that applies."""
    if not (job_run and job_run.spec and job_run.run_id == run.id):
        return None
    spec, refused = job_run.spec, job_run.ignored_release or run.user_requests.refused_release
    if run.keeps_hold:
        return release(run, spec.release, pods, now) if spec.release and spec.release != refused else None
    return abort(run, "aborted on request", now) if spec.abort else None


def in_status(view: JobStatus, job: JobDefinition, of_cursor: str | None, runs: list[Run], now: datetime) -> JobStatus:
    """`of_cursor` is what is wrong with the job's cursor, and `runs` are its unfinished stand-ins."""
    if of_cursor:
        reason, message = Reason.CURSOR_DAMAGED, of_cursor
        # The status is now all that remembers how far the slices had got.
        view = view.but(slices=JobStatus.model_validate(job.status).slices if job.status else None)
    elif runs:
        first = min(runs, key=lambda run: (not run.keeps_hold, run.id))
        reason, message = Reason.RECORD_DAMAGED, f"{first.name}: {first.message}"
    else:
        return view
    before = ready_condition(job.status)
    since = before["lastTransitionTime"] if before.get("status") == "False" else now.replace(microsecond=0)
    unready = Condition(type="Ready", status="False", reason=reason, message=message, last_transition_time=since)
    # An invalid spec is the more urgent, and shows first.
    return view if view.state == "Invalid" else view.but(message=message, conditions=[unready])
