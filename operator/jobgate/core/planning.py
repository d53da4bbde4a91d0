"""Which waiting runs get a hold now, and what each of the others waits for."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from jobgate.core.ledger import Holder, launch_key
from jobgate.core.objects import Constraint
from jobgate.core.offers import Market, Offer
from jobgate.core.records import Run
from jobgate.core.rules import LabelledJob, Rules, Wait

# The ledger is one document that is rewritten with every grant.
MAX_HOLDS = 5000
ROLL_CALL = Wait("Recovering", "waiting for workers to say what they are running")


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


class _Occupant(NamedTuple):
    run: str
    job: str
    name: str
    reserving: bool = False
    """It holds nothing yet, but those behind it may not take what it waits for."""


class _Board:
    """Who has, or has reserved, each job's slots and each constraint."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.slots: dict[str, list[_Occupant]] = defaultdict(list)
        self.members: dict[str, list[_Occupant]] = defaultdict(list)

    def seat(self, occupant: _Occupant, labels: Mapping[str, str]) -> None:
        self.slots[occupant.job].append(occupant)
        for constraint in self.rules.constraints(occupant.job, labels):
            self.members[constraint.meta.key].append(occupant)

    def slot_blocker(self, job_key: str) -> _Occupant | None:
        spec = self.rules.jobs[job_key].spec
        assert spec
        return _last_in_line(self.slots[job_key], spec.max_concurrent)

    def constraint_blocker(self, run: Run) -> tuple[Constraint, _Occupant] | None:
        for constraint in self.rules.constraints(run.job_key, run.labels):
            seated = self.members[constraint.meta.key]
            if limit := constraint.spec.max_running:
                blocker = _last_in_line(seated, limit)
            else:
                blocker = next((each for each in reversed(seated) if each.job != run.job_key), None)
            if blocker:
                return constraint, blocker
        return None


def _last_in_line(seated: list[_Occupant], limit: int) -> _Occupant | None:
    if len(seated) < limit:
        return None
    return seated[-1] if seated[-1].reserving else seated[0]


def _wait_for(run: Run, blocker: _Occupant, reason: str, cause: str) -> Wait:
    # Naming the run just ahead, and not the holder, means that a handover changes few statuses.
    name = blocker.name if blocker.job.startswith(f"{run.namespace}/") else "a run in another namespace"
    return Wait(reason, f"{'queued behind' if blocker.reserving else 'waiting for'} {name} ({cause})", blocker.run)


def plan(
    waiting: Iterable[Run],
    holders: Mapping[str, Holder],
    rules: Rules,
    now: datetime,
    offers: Iterable[Offer] = (),
    roll_call_until: datetime | None = None,
    recorded_jobs: Iterable[LabelledJob] = (),
    strays: Mapping[str, Run] | None = None,
) -> Plan:
    """During a roll call, workers may have runs that the ledger lacks, so nothing starts that could meet one.

    `strays` are by the id that their workers know them by. A worker could not tell that run from them.
    """
    result, market = Plan(), Market(offers)
    queue = sorted((run for run in waiting if launch_key(run.id, run.launch) not in holders), key=queue_order)
    holding = {holder.run for holder in holders.values()}
    keeping = {run.id for run in queue if run.keeps_hold and run.id in holding}
    lacks = {
        key: market.lack(key, rules.exclusions(key, now)) for key in {run.job_key for run in queue if run.spec.worker}
    }
    meets_workers = rules.worker_reach(recorded_jobs) if roll_call_until else None

    pauses = {job_key: rules.pause(job_key, now) for job_key in {run.job_key for run in queue}}
    for job_key in pauses:
        result.review_by(rules.next_change(job_key, now))

    def ready(run: Run) -> bool:
        if run.not_before and now < run.not_before:
            result.review_by(run.not_before)
            return False
        if meets_workers and meets_workers(run):
            result.waits[run.id] = ROLL_CALL
            result.review_by(roll_call_until)
            return False
        if strays and (stray := strays.get(run.id)) and stray.job_key == run.job_key:
            result.waits[run.id] = Wait("Recovering", f"waiting for {stray.name}, an earlier start of it", stray.id)
            return False
        if pause := pauses[run.job_key] or (lacks[run.job_key] if run.spec.worker else None):
            result.waits[run.id] = pause
            return False
        return True

    board = _Board(rules)
    ahead: dict[str, _Occupant] = {}

    def offer(run: Run) -> None:
        me = _Occupant(run.id, run.job_key, run.name)
        if blocker := board.slot_blocker(run.job_key):
            result.waits[run.id] = _wait_for(run, ahead.get(run.job_key, blocker), "NoFreeSlot", "maxConcurrent")
            ahead[run.job_key] = me._replace(reserving=True)
        elif conflict := board.constraint_blocker(run):
            result.waits[run.id] = _wait_for(run, conflict[1], "Constraint", conflict[0].title)
            if run.id not in keeping:
                board.seat(me._replace(reserving=True), run.labels)
        elif len(holders) + len(result.grants) >= MAX_HOLDS and run.id not in keeping:
            result.waits[run.id] = Wait("LedgerFull", f"jobgate allows {MAX_HOLDS} holds at once, and all are taken")
        elif (worker := market.take(run.job_key) if run.spec.worker else "") is None:
            result.waits[run.id] = Wait("WorkersBusy", "every worker that has this job is busy")
        else:
            result.workers |= {run.id: worker} if worker else {}
            result.grants.append(run)
            board.seat(me, run.labels)

    def seat_holders(runs: set[str]) -> None:
        for holder in sorted((each for each in holders.values() if each.run in runs), key=lambda each: each.token):
            board.seat(_Occupant(holder.run, holder.job, holder.name), holder.labels)

    # A run that kept its hold yields only to work under way. If it yielded to those who wait for it, or to another
    # idle hold under a newer constraint, neither would ever move.
    seat_holders(holding - keeping)
    for run in queue:
        if run.id in keeping and ready(run):
            offer(run)
    seat_holders(keeping - {run.id for run in result.grants})
    for run in queue:
        if run.id not in keeping and ready(run):
            offer(run)
    return result
