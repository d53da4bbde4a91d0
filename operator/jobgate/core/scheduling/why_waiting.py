"""Why does this run wait? The scheduler makes these checks from top to bottom. The first that applies is the reason.

A run is not checked before its `not_before` time. Its record then has the reason: a retry delay, a delay that the job
asked for, or a launch that has just failed. A run whose JobDefinition is missing waits before it is admitted.
A run that passes all checks waits a moment longer, until its rules are read again, its job's cursor has its slice, and
JobRuns of a higher priority are admitted.
If jobgate itself cannot go on, the reason is Stuck or StoreUnavailable (controller/reconcilers/problems.py).
A slice that is not paused may first have to wait for another run of its range, a parent or a child
(core/triggers/slice_order.py).
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from jobgate.core.executors.freeing_holds import release_worker_command
from jobgate.core.model.objects import Policy
from jobgate.core.scheduling.calendars import quiet_window
from jobgate.core.scheduling.rules import Rules
from jobgate.core.scheduling.snapshot import Candidate, Limit, OnWorker, Snapshot, Usage, Wait
from jobgate.core.scheduling.worker_pool import WorkerPool
from jobgate.resources.base import format_time
from jobgate.resources.hold import JobHoldSpec
from jobgate.resources.keys import JobKey, ObjectKey
from jobgate.resources.limits import shortened
from jobgate.resources.reasons import Reason


class Blocked(NamedTuple):
    wait: Wait
    limits: Sequence[Limit]
    """The run's limits from the narrowest up to the one that blocks it."""


def stuck(cause: str | None, what: str) -> Wait | None:
    return Wait(Reason.STUCK, f"jobgate cannot {what}, and keeps trying: {cause}") if cause else None


def suspension(rules: Rules, job_key: JobKey, now: datetime) -> Wait | None:
    """The kind of pause that also rejects new requests."""
    job = rules.jobs.get(job_key)
    if job and job.spec and job.spec.suspend:
        return Wait(Reason.SUSPENDED, f"job {job.meta.name} is suspended by its spec.suspend")
    policy = next((each for each in rules.policies(job_key, now) if each.spec.suspend), None)
    return Wait(Reason.SUSPENDED, f"suspended by {_describe(policy)}") if policy else None


def pause(rules: Rules, job_key: JobKey, now: datetime) -> Wait | None:
    """1. No run of the job may start now, even if nothing else is running."""
    job = rules.jobs.get(job_key)
    if job is None:
        return Wait(Reason.JOB_NOT_FOUND, "its JobDefinition no longer exists")
    if problem := rules.graph.problem(job_key):
        return Wait(Reason.INVALID_DEFINITION, f"JobDefinition {job.meta.name} is invalid: {problem}")
    wait = suspension(rules, job_key, now) or _quiet_hours(rules, job_key, now)
    free = wait and not (job.spec and job.spec.suspend) and rules.resumes_at(job_key, now)
    if wait and free and format_time(free) not in wait.message:
        return wait._replace(message=f"{wait.message}; runs may start again at {format_time(free)}")
    return wait


def _quiet_hours(rules: Rules, job_key: JobKey, now: datetime) -> Wait | None:
    for policy in rules.policies(job_key, now):
        hours = policy.spec.quiet_hours
        if hours and (window := quiet_window(hours, now)):
            return Wait(Reason.QUIET_HOURS, f"quiet hours {window} {hours.time_zone}, by {_describe(policy)}")
    return None


def missing_constraint(rules: Rules, namespace: str, hold: JobHoldSpec) -> Wait | None:
    """1. For a JobHold, to which no policy applies. Without its constraint it would keep nothing out."""
    if hold.after_failure or rules.held_constraint(namespace, hold):
        return None
    missing = (
        f"JobConstraint {hold.constraint}" if hold.constraint else f"ClusterJobConstraint {hold.cluster_constraint}"
    )
    return Wait(Reason.CONSTRAINT_NOT_FOUND, f"there is no {missing}")


def earlier_start(run: Candidate, started: Mapping[tuple[JobKey, str], Usage]) -> Wait | None:
    """2. After a restore, this same run may already be running. `started` has the holds by job and run id."""
    usage = started.get((run.job, run.id)) or started.get((run.job, ""))
    if usage and usage.worker:
        return _blocked_by(usage, run, Reason.RECOVERING, "the same job")
    return usage and Wait(Reason.RECOVERING, "waiting for an earlier launch of this run to end")


def unanswered_worker(run: Candidate, unanswered: Snapshot) -> Wait | None:
    """3. A worker that is silent, or has not reported its runs yet, may be running a conflicting job."""
    blocked = unanswered and _first_blocked(run, run.limits, unanswered)
    return blocked.wait if blocked else None


def held_after_failure(run: Candidate, failures: Snapshot) -> Wait | None:
    """4. Another job has failed, and has holdAfterFailure. The run reserves nothing, so that a repair can pass it."""
    blocked = failures and _first_blocked(run, [each.after_failure() for each in run.limits], failures)
    return blocked.wait if blocked else None


def no_worker(run: Candidate, pool: WorkerPool) -> Wait | None:
    """5. The run needs a worker, and none could take it even if it were idle."""
    if run.pool_exclusions is None:
        return None
    if not pool.by_job[run.job]:
        return Wait(Reason.NO_WORKER, "no worker that has this job is connected and enabled")
    if not (allowed := pool.allowed(run.job, run.pool_exclusions)):
        return Wait(Reason.NO_WORKER, "every worker that has this job is on an excluded node")
    return Wait(Reason.NO_WORKER, allowed[0].problem or "") if all(each.problem for each in allowed) else None


def taken(run: Candidate, snapshot: Snapshot) -> Blocked | None:
    """6. The job already has maxConcurrent runs, or other runs hold or have reserved one of the run's constraints."""
    return _first_blocked(run, (run.slots, *run.limits), snapshot)


WORKERS_BUSY = Wait(Reason.WORKERS_BUSY, "every worker that has this job is busy")
"""7. Nothing forbids the run, but no worker has a free slot."""
LEDGER_FULL = Wait(Reason.LEDGER_FULL, "too many other runs are being launched at the moment")
"""8. The ledger has reached its limit of grants. The run keeps its place."""


def _describe(policy: Policy) -> str:
    until = f" until {format_time(policy.spec.until)}" if policy.spec.until else ""
    return f"{policy.title}{until}" + (f": {policy.spec.reason}" if policy.spec.reason else "")


def _first_blocked(run: Candidate, limits: Sequence[Limit], snapshot: Snapshot) -> Blocked | None:
    for position, limit in enumerate(limits):
        if blocker := snapshot.blocker(run.job, limit):
            reason = Reason.NO_FREE_SLOT if limit is run.slots else Reason.CONSTRAINT
            cause = f"{limit.title}, {limit.parameter}={shortened(limit.value)}" if limit.value else limit.title
            wait = _blocked_by(blocker, run, reason, cause, None if limit is run.slots else limit.key)
            return Blocked(wait, limits[: position + 1])
    return None


def _blocked_by(
    blocker: Usage, run: Candidate, reason: Reason, cause: str, constraint: ObjectKey | None = None
) -> Wait:
    if blocker.worker:
        wait = wait_for_worker(run.job.namespace, blocker.job, blocker.worker, cause, answered=bool(blocker.run))
        return wait._replace(constraint=constraint)
    name = blocker.name if blocker.job.namespace == run.job.namespace else "a run in another namespace"
    reason = Reason.HELD_AFTER_FAILURE if blocker.after_failure else reason
    message = f"{'queued behind' if blocker.reservation else 'waiting for'} {name} ({cause})"
    return Wait(reason, message, blocker.run, constraint=constraint)


def wait_for_worker(viewer: str, job_key: JobKey, worker: OnWorker, cause: str, *, answered: bool) -> Wait:
    """For work that no record shows. `viewer` is the namespace in which the message is shown."""
    job, key = job_key.name, ObjectKey.of(job_key.namespace, worker.id)
    if key.namespace != viewer:
        message = f"waiting for a worker in another namespace ({cause})"
    elif worker.doubt:
        command = release_worker_command(key.namespace, worker.id)
        message = f"{worker.doubt}, and may be running {job} ({cause}). Once you know that it has stopped: {command}"
    elif answered:
        message = f"waiting for a run of {job} on worker {worker.host} ({worker.id}) that has no record ({cause})"
    else:
        message = f"waiting for worker {worker.host} ({worker.id}) to say whether it is running {job} ({cause})"
    return Wait(Reason.NO_EVIDENCE if worker.doubt else Reason.RECOVERING, message, worker=key)
