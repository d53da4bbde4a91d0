"""Checks the links between a Scheduler's jobs. No status shows a mistake in local mode, so it is refused at once."""

from collections.abc import Sequence
from datetime import UTC, datetime

from jobgate.client.errors import InvalidRequest
from jobgate.core.model.graph import JobGraph
from jobgate.core.model.objects import JobDefinition
from jobgate.local.cluster import NAMESPACE
from jobgate.protocol.workers import NewJob


def check_dependencies(jobs: Sequence[NewJob], *, complete: bool) -> None:
    """`complete` says that no other jobs exist. That is not so for a worker, whose jobs may follow any others."""
    definitions = {each.meta.key: each for each in map(_as_stored, jobs)}
    graph, known = JobGraph(definitions), [job.name for job in jobs]
    for job in definitions.values():
        for name in (*job.parents, *(job.events.jobs if job.events else ())) if complete else ():
            if name not in known:
                link = "runs after" if job.parents else "gets the events of"
                raise InvalidRequest(f"{job.meta.name} {link} {name}, but this Scheduler has only {', '.join(known)}")
        if job.parents and (problem := graph.problem(job.key)):
            raise InvalidRequest(f"{job.meta.name}: {problem.removeprefix('spec.')}")


def _as_stored(job: NewJob) -> JobDefinition:
    stored = {"namespace": NAMESPACE, "uid": "", "resourceVersion": "0", "creationTimestamp": str(datetime.now(UTC))}
    return JobDefinition.read({"metadata": {"name": job.name, **stored}, "spec": job.spec.to_json()})
