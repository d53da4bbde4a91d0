"""What is occupied: unbound grants, open attempts, kept holds, JobHolds, and work that no record shows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import chain

from jobgate.core.model import labels
from jobgate.core.model.job_holds import JobHold
from jobgate.core.model.labels import Labels
from jobgate.core.model.pods import Pod
from jobgate.core.model.records import Run
from jobgate.core.model.workloads import PodTrace
from jobgate.core.scheduling.ledger import Grant
from jobgate.core.scheduling.snapshot import OnWorker
from jobgate.protocol.runs import HoldBody
from jobgate.resources import names
from jobgate.resources.hold import JobHoldSpec
from jobgate.resources.keys import JobKey


@dataclass(frozen=True, slots=True)
class Hold:
    job: JobKey
    run: str
    """Empty for a worker that has not reported its runs yet, and so may have any run of the job."""
    launch: int
    token: int
    name: str
    labels: Sequence[Labels]
    since: datetime
    places: int = 1
    """How many runs it counts as. With 0, it only prevents its own run from starting again."""
    kept: bool = False
    """Nothing runs. The run keeps the hold between two attempts."""
    worker: OnWorker | None = None
    """Set for work on a worker that no record shows."""
    parameters: Mapping[str, str] = field(default_factory=dict)
    """Empty if they are not known. The hold then counts under every key."""
    spec: JobHoldSpec | None = None
    """Set for a JobHold."""
    requested_by: str = ""

    def as_body(self) -> HoldBody:
        return HoldBody(
            run=self.run,
            launch=self.launch,
            job=self.job,
            name=self.name,
            labels=dict(self.labels[0]) if self.labels else {},
            parameters=dict(self.parameters),
            token=self.token,
            since=self.since,
            worker=self.worker and self.worker.id,
        )


def of_records(runs: Iterable[Run], grants: Mapping[str, Grant]) -> Iterator[Hold]:
    """`grants` are the unbound ones, by run id."""
    for run in runs:
        if run.awaits_result:
            continue
        if attempt := run.current:
            yield _of_run(run, attempt.launch, attempt.token, attempt.bound_at)
        elif (grant := grants.get(run.id)) and not run.is_closed(grant.launch):
            yield _of_run(run, grant.launch, grant.token, grant.since)
        elif run.keeps_hold:
            last = run.attempts[-1]
            yield replace(_of_run(run, last.launch, last.token, last.bound_at), kept=True)


def of_damaged(placeholders: Iterable[Run]) -> Iterator[Hold]:
    """The stored record may be the only sign of the work, so it counts in addition to any pod or worker."""
    return (_of_run(run, 0, 0, run.created_at) for run in placeholders if run.keeps_hold)


def _of_run(run: Run, launch: int, token: int, since: datetime) -> Hold:
    facts = (run.job_key, run.id, launch, token, run.name, run.label_history, since)
    return Hold(*facts, parameters=run.parameters, spec=run.hold, requested_by=run.requested_by)


def of_job_holds(job_holds: Iterable[JobHold]) -> Iterator[Hold]:
    """A JobHold is its own trace, so it counts whatever its record says."""
    for each in job_holds:
        if (trace := each.trace) and not each.phase.final:
            facts = (each.job_key, each.meta.uid, 0, trace.token, each.meta.name, (), trace.bound_at)
            yield Hold(*facts, parameters=trace.parameters, spec=each.spec, requested_by=each.requested_by)


def of_pod(pod: Pod) -> Hold:
    """The namespace comes from the pod itself, since anyone who may create pods can write its annotations."""
    noted, meta = pod.attempt, pod.meta
    assert noted
    name = meta.labels.get(names.RUN_LABEL) or meta.name
    facts = (pod.job_key, pod.run_id, noted.launch, noted.token, name, pod.label_history, noted.bound_at)
    return Hold(*facts, parameters=pod.parameters)


def of_trace(namespace: str, trace: PodTrace, run: Run | None) -> Hold:
    """For a pod of existing work. All the pods of a run share the hold of its open attempt."""
    job, run_id = JobKey.of(namespace, trace.job), trace.workload.run_id(namespace)
    token, name = run.current.token if run and run.current else trace.token, run.name if run else trace.workload.name
    return Hold(job, run_id, 0, token, name, trace.labels, trace.bound_at, parameters=trace.parameters)


def occupied(*sources: Iterable[Hold]) -> list[Hold]:
    """One launch can be in several sources. It counts once, with all of its labels and the most places."""
    holds: dict[object, Hold] = {}
    for hold in chain(*sources):
        key = (hold.job, hold.run or hold.worker, hold.token, hold.kept)
        first = holds.setdefault(key, hold)
        if hold.places > first.places or not labels.includes(first.labels, hold.labels):
            history, places = labels.merged(first.labels, hold.labels), max(first.places, hold.places)
            holds[key] = replace(first, labels=history, places=places)
    return list(holds.values())
