"""Converts between a worker and its JobWorker object."""

from jobgate.core.executors.freeing_holds import release_worker_command
from jobgate.core.executors.worker.holds import covers
from jobgate.core.model.objects import JobWorker
from jobgate.core.model.records import Run
from jobgate.core.model.workers import Worker
from jobgate.protocol.workers import Identity
from jobgate.resources.worker import JobWorkerSpec, JobWorkerStatus, ListedJob

_OF_IDENTITY = {"app", "host", "pid", "started_at", "slots", "container"}
_OF_WORKER = {"user", "node", "pod", "pod_uid", "grace_seconds"}


def spec_for(worker: Worker, jobs: list[ListedJob], revision: str) -> JobWorkerSpec:
    facts = worker.identity.model_dump(include=_OF_IDENTITY) | worker.model_dump(include=_OF_WORKER)
    return JobWorkerSpec(jobs=jobs, revision=revision, **facts)


def worker_of(stored: JobWorker) -> Worker:
    meta, spec = stored.meta, stored.spec
    # Not validated, since its jobs must count even if another field is invalid.
    own = spec.model_dump(include=_OF_IDENTITY)
    identity = Identity.model_construct(id=meta.name, jobs=[job.name for job in spec.jobs], **own)
    facts = spec.model_dump(include=_OF_WORKER)
    return Worker(namespace=meta.namespace, identity=identity, last_seen=meta.created_at, **facts)


def worker_of_run(run: Run) -> Worker:
    """A record of format 1 does not have the worker's account."""
    attempt = run.attempts[-1]
    assert attempt.worker
    own = attempt.worker.model_dump(include={"id", *_OF_IDENTITY})
    identity, node = Identity(pid=0, jobs=[run.job], slots=1, **own), attempt.node or attempt.worker.host
    facts = attempt.worker.model_dump(include=_OF_WORKER) | {"user": attempt.worker.user or ""}
    return Worker(namespace=run.namespace, identity=identity, node=node, last_seen=attempt.bound_at, **facts)


def is_up_to_date(listed: list[ListedJob], needed: list[ListedJob]) -> bool:
    """A maxRuns that is higher than needed is not worth a write."""
    return covers(listed, needed) and covers(needed, [job.but(max_runs=1) for job in listed])


def status(stored: JobWorker, answered: bool, doubt: str | None) -> JobWorkerStatus:
    jobs = [job.name for job in stored.spec.jobs] or None
    if doubt:
        command = release_worker_command(stored.meta.namespace, stored.meta.name)
        message = f"{doubt}, so runs that conflict with its jobs wait. Once you know that it has stopped: {command}"
        return JobWorkerStatus(state="NoEvidence", jobs=jobs, message=message)
    if not answered:
        return JobWorkerStatus(state="Recovering", jobs=jobs, message="waiting for the worker to say what it runs")
    return JobWorkerStatus(state="Connected", jobs=jobs)
