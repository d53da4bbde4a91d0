"""Goes through the waiting runs in order, and decides which of them get a hold now."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from jobgate.core.scheduling import why_waiting
from jobgate.core.scheduling.snapshot import Candidate, Snapshot, Usage, Wait
from jobgate.core.scheduling.worker_pool import WorkerPool
from jobgate.resources.keys import JobKey, ObjectKey


@dataclass
class Plan:
    grants: list[Candidate] = field(default_factory=list)
    workers: dict[str, ObjectKey] = field(default_factory=dict)
    """By run id, the worker that gets a granted run."""
    waits: dict[str, Wait] = field(default_factory=dict)
    review_at: datetime | None = None
    """When the plan may change only because time has passed."""

    def review_by(self, time: datetime | None) -> None:
        if time and (self.review_at is None or time < self.review_at):
            self.review_at = time


def schedule(waiting: Iterable[Candidate], held: Sequence[Usage], pool: WorkerPool) -> Plan:
    """If several holds block a run, its message names the first of them in `held`."""
    plan, snapshot = Plan(), Snapshot(each for each in held if not each.kept)
    started = {(each.job, each.run): each for each in held if not each.kept}
    unanswered = Snapshot(each for each in held if each.worker and (each.worker.doubt or not each.run))
    last_in_line: dict[JobKey, Usage] = {}

    def place(run: Candidate) -> Wait | None:
        # These waits can be long, so the run reserves nothing during them.
        if wait := (
            run.pause
            or why_waiting.earlier_start(run, started)
            or why_waiting.unanswered_worker(run, unanswered)
            or why_waiting.no_worker(run, pool)
        ):
            return wait
        reservation = Usage(run.id, run.job, run.name, run.limits, reservation=True)
        if wait := why_waiting.no_free_slot(run, snapshot, last_in_line.get(run.job)):
            last_in_line[run.job] = reservation
            return wait
        if wait := why_waiting.constraint(run, snapshot):
            if not run.keeps_hold:
                snapshot.add(reservation)  # So that later runs cannot take the constraint first.
            return wait
        if run.pool_exclusions is not None:
            if (worker := pool.take(run.job, run.pool_exclusions)) is None:
                return why_waiting.WORKERS_BUSY
            plan.workers[run.id] = worker
        plan.grants.append(run)
        snapshot.add(reservation._replace(reservation=False))
        return None

    def place_all(runs: Iterable[Candidate]) -> None:
        for run in sorted(runs, key=Candidate.queue_order):
            plan.review_by(run.not_before)
            if run.not_before is None and (wait := place(run)):
                plan.waits[run.id] = wait

    # A run that has kept its hold goes first, and waits only for running work. If it also waited for reservations,
    # or for another kept hold under a newer constraint, the runs could wait for each other forever.
    waiting = list(waiting)
    place_all(run for run in waiting if run.keeps_hold)
    granted = {run.id for run in plan.grants}
    for usage in held:
        if usage.kept and usage.run not in granted:
            snapshot.add(usage)
    place_all(run for run in waiting if not run.keeps_hold)
    return plan
