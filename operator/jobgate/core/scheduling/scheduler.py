"""Goes through the waiting runs in order, and decides which of them get a hold now."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from jobgate.core.scheduling import why_waiting
from jobgate.core.scheduling.snapshot import Candidate, Snapshot, Usage, Wait
from jobgate.core.scheduling.worker_pool import WorkerPool
from jobgate.resources.keys import ObjectKey

_LOOK_AGAIN = timedelta(seconds=1)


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

    def deferring(self, waits: Mapping[str, Wait], now: datetime) -> "Plan":
        """These granted runs wait a moment longer. Later runs were planned around them, so they keep their places."""
        if not waits:
            return self
        grants = [run for run in self.grants if run.id not in waits]
        deferred = Plan(grants, self.workers, {**self.waits, **waits}, self.review_at)
        deferred.review_by(now + _LOOK_AGAIN)
        return deferred


def schedule(
    waiting: Iterable[Candidate], held: Sequence[Usage], pool: WorkerPool, *, runs_end_at_once: bool = False
) -> Plan:
    """If several holds block a run, its message names the first of them in `held`.

    With `runs_end_at_once`, a granted run takes no place. The runs that still wait then wait until `held` changes.
    """
    plan, active = Plan(), [each for each in held if not each.kept and not each.after_failure]
    snapshot, started = Snapshot(active), {(each.job, each.run): each for each in active}
    unanswered = Snapshot(each for each in held if each.worker and (each.worker.doubt or not each.run))
    failures = Snapshot(each for each in held if each.after_failure)

    def place(run: Candidate) -> Wait | None:
        # These waits can be long, so the run reserves nothing during them.
        if wait := (
            run.pause
            or why_waiting.earlier_start(run, started)
            or why_waiting.unanswered_worker(run, unanswered)
            or why_waiting.held_after_failure(run, failures)
            or why_waiting.no_worker(run, pool)
        ):
            return wait
        if blocked := why_waiting.taken(run, snapshot):
            if not run.keeps_hold:
                # Later runs cannot take these limits first. The wider ones stay free for runs that can use them now.
                snapshot.add(Usage(run.id, run.job, run.name, blocked.limits, reservation=True))
            return blocked.wait
        if run.pool_exclusions is not None:
            if (worker := pool.take(run.job, run.pool_exclusions)) is None:
                return why_waiting.WORKERS_BUSY
            plan.workers[run.id] = worker
        plan.grants.append(run)
        if not runs_end_at_once:
            snapshot.add(Usage(run.id, run.job, run.name, (run.slots, *run.limits)))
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
