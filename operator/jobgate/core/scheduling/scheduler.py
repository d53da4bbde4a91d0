"""Which waiting runs get a hold now, and what each of the others waits for."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from jobgate.core.executors.freeing_holds import release_command
from jobgate.core.model.labels import Labels
from jobgate.core.model.objects import Constraint
from jobgate.core.model.records import Run, key_of
from jobgate.core.run import lifecycle
from jobgate.core.scheduling.holds import Hold, OnWorker
from jobgate.core.scheduling.rules import Rules, Wait
from jobgate.core.scheduling.worker_pool import WorkerCapacity, WorkerPool
from jobgate.resources.reasons import Reason


@dataclass
class Plan:
    grants: list[Run] = field(default_factory=list)
    workers: dict[str, str] = field(default_factory=dict)
    """For each granted run of a worker job, the worker that gets it."""
    waits: dict[str, Wait] = field(default_factory=dict)
    review_at: datetime | None = None
    """When the plan may change with time alone."""

    def review_by(self, time: datetime | None) -> None:
        if time and (self.review_at is None or time < self.review_at):
            self.review_at = time


def queue_order(run: Run) -> tuple[int, datetime, int, str]:
    return (-run.priority.rank, run.created_at, run.sequence, run.id)


class Usage(NamedTuple):
    run: str
    job: str
    name: str
    reserving: bool = False
    """It holds nothing yet, but those behind it may not take what it waits for."""
    worker: OnWorker | None = None

    @classmethod
    def of(cls, hold: Hold) -> "Usage":
        return cls(hold.run, hold.job, hold.name, worker=hold.worker)


class Snapshot:
    """Who has, or has reserved, each job's slots and each constraint."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.slots: dict[str, list[Usage]] = defaultdict(list)
        self.members: dict[str, list[Usage]] = defaultdict(list)

    def seat(self, occupant: Usage, labels: Sequence[Labels], places: int = 1) -> None:
        self.slots[occupant.job] += [occupant] * places
        for constraint in self.rules.constraints(occupant.job, labels):
            self.members[constraint.meta.key] += [occupant] * places

    def seat_holds(self, holds: Iterable[Hold]) -> None:
        # Those with a record first, since the first is the one that a wait names.
        for hold in sorted(holds, key=lambda each: (each.worker is not None, each.token)):
            self.seat(Usage.of(hold), hold.labels, hold.places)

    def slot_blocker(self, job_key: str) -> Usage | None:
        spec = self.rules.jobs[job_key].spec
        assert spec
        return _last_in_line(self.slots[job_key], spec.max_concurrent)

    def constraint_blocker(self, run: Run) -> tuple[Constraint, Usage] | None:
        for constraint in self.rules.constraints(run.job_key, run.label_history):
            seated = self.members[constraint.meta.key]
            if limit := constraint.spec.max_running:
                blocker = _last_in_line(seated, limit)
            else:
                blocker = next((each for each in reversed(seated) if each.job != run.job_key), None)
            if blocker:
                return constraint, blocker
        return None


def _last_in_line(seated: list[Usage], limit: int) -> Usage | None:
    if len(seated) < limit:
        return None
    return seated[-1] if seated[-1].reserving else seated[0]


def _wait_for(run: Run, blocker: Usage, reason: Reason, cause: str) -> Wait:
    if blocker.worker:
        return wait_for_worker(run.namespace, blocker.job, blocker.worker, cause, answered=bool(blocker.run))
    # Naming the run just ahead, and not the holder, means that a handover changes few statuses.
    name = blocker.name if blocker.job.startswith(f"{run.namespace}/") else "a run in another namespace"
    return Wait(reason, f"{'queued behind' if blocker.reserving else 'waiting for'} {name} ({cause})", blocker.run)


def wait_for_worker(viewer: str, job_key: str, worker: OnWorker, cause: str, *, answered: bool) -> Wait:
    """`viewer` is the namespace in which the message is shown."""
    namespace, _, job = job_key.partition("/")
    if namespace != viewer:
        message = f"waiting for a worker in another namespace ({cause})"
    elif worker.doubt:
        command = release_command(namespace, worker.id)
        message = f"{worker.doubt}, and may be running {job} ({cause}). Once you know that it has stopped: {command}"
    elif answered:
        message = f"waiting for a run of {job} on worker {worker.host} ({worker.id}) that has no record ({cause})"
    else:
        message = f"waiting for worker {worker.host} ({worker.id}) to say whether it is running {job} ({cause})"
    return Wait(Reason.NO_EVIDENCE if worker.doubt else Reason.RECOVERING, message, worker=key_of(namespace, worker.id))


def plan(
    waiting: Iterable[Run],
    holds: Collection[Hold],
    rules: Rules,
    now: datetime,
    capacities: Iterable[WorkerCapacity] = (),
) -> Plan:
    """`waiting` are the runs that have no grant."""
    result, pool = Plan(), WorkerPool(capacities)
    queue = sorted(waiting, key=queue_order)
    lacks = {
        key: pool.lack(key, rules.exclusions(key, now)) for key in {run.job_key for run in queue if run.spec.worker}
    }
    pauses = {job_key: rules.pause(job_key, now) for job_key in {run.job_key for run in queue}}
    for job_key in pauses:
        result.review_by(rules.next_change(job_key, now))

    under_way = [hold for hold in holds if not hold.kept]
    starts = {(hold.job, hold.run): hold for hold in under_way}
    unheard = Snapshot(rules)
    unheard.seat_holds(hold for hold in holds if hold.worker and (hold.worker.doubt or not hold.run))

    def unheard_or_started(run: Run) -> Wait | None:
        """Such a wait may be long, so it reserves nothing: only the jobs that could meet this work wait for it."""
        if hold := starts.get((run.job_key, run.id)) or starts.get((run.job_key, "")):
            if hold.worker:
                return _wait_for(run, Usage.of(hold), Reason.RECOVERING, "the same job")
            return Wait(Reason.RECOVERING, "waiting for an earlier pod of this run to stop")
        conflict = unheard.constraint_blocker(run) if unheard.members else None
        return conflict and _wait_for(run, conflict[1], Reason.CONSTRAINT, conflict[0].title)

    def ready(run: Run) -> bool:
        if (not_before := lifecycle.not_before(run, now)) and now < not_before:
            result.review_by(not_before)
            return False
        lack = lacks[run.job_key] if run.spec.worker else None
        if wait := pauses[run.job_key] or unheard_or_started(run) or lack:
            result.waits[run.id] = wait
            return False
        return True

    board = Snapshot(rules)
    ahead: dict[str, Usage] = {}

    def offer(run: Run) -> None:
        me = Usage(run.id, run.job_key, run.name)
        if blocker := board.slot_blocker(run.job_key):
            result.waits[run.id] = _wait_for(run, ahead.get(run.job_key, blocker), Reason.NO_FREE_SLOT, "maxConcurrent")
            ahead[run.job_key] = me._replace(reserving=True)
        elif conflict := board.constraint_blocker(run):
            result.waits[run.id] = _wait_for(run, conflict[1], Reason.CONSTRAINT, conflict[0].title)
            if not run.keeps_hold:
                board.seat(me._replace(reserving=True), run.label_history)
        elif (worker := pool.take(run.job_key) if run.spec.worker else "") is None:
            result.waits[run.id] = Wait(Reason.WORKERS_BUSY, "every worker that has this job is busy")
        else:
            result.workers |= {run.id: worker} if worker else {}
            result.grants.append(run)
            board.seat(me, run.label_history)

    # A run that kept its hold yields only to work under way. If it yielded to those who wait for it, or to another
    # idle hold under a newer constraint, neither would ever move.
    board.seat_holds(under_way)
    for run in queue:
        if run.keeps_hold and ready(run):
            offer(run)
    granted = {run.id for run in result.grants}
    board.seat_holds(hold for hold in holds if hold.kept and hold.run not in granted)
    for run in queue:
        if not run.keeps_hold and ready(run):
            offer(run)
    return result
