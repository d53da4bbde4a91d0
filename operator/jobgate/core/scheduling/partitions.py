"""Plans each namespace by itself where it can, so that one namespace's long queue costs the others little."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import datetime

from jobgate.core.model.records import Run
from jobgate.core.scheduling import why_waiting
from jobgate.core.scheduling.holds import Hold
from jobgate.core.scheduling.planning import plan
from jobgate.core.scheduling.rules import Rules
from jobgate.core.scheduling.scheduler import Plan
from jobgate.core.scheduling.snapshot import Wait
from jobgate.core.scheduling.turns import Turns
from jobgate.core.scheduling.worker_pool import WorkerCapacity
from jobgate.resources.keys import JobKey

# The ledger is one document, and has every grant until it is bound.
MAX_UNBOUND_GRANTS = 5000
MAX_UNBOUND_IN_NAMESPACE = 250
# The namespaces that have a waiting run under a cluster constraint are planned together, under this name.
_SHARED = ""


@dataclass
class PlanInputs:
    rules: Rules
    waiting: list[Run] = field(default_factory=list)
    holds: list[Hold] = field(default_factory=list)
    capacities: list[WorkerCapacity] = field(default_factory=list)
    slice_waits: dict[str, Wait] = field(default_factory=dict)


@dataclass
class _Planned:
    inputs: PlanInputs
    at: datetime
    plan: Plan

    def is_valid(self, inputs: PlanInputs, now: datetime) -> bool:
        return self.at <= now and (self.plan.review_at is None or now < self.plan.review_at) and inputs == self.inputs


class Planner:
    """Gives the same result as planning everything at once. It plans again only where something has changed."""

    def __init__(self) -> None:
        self._last: dict[str, _Planned] = {}
        self.turns = Turns()

    def plan(self, everything: PlanInputs, now: datetime) -> Plan:
        last, self._last, whole = self._last, {}, Plan()
        for name, inputs in _partition(everything).items():
            known = last.get(name)
            if known is None or not known.is_valid(inputs, now):
                planned = plan(
                    inputs.waiting, inputs.holds, inputs.rules, now, inputs.capacities, self.turns, inputs.slice_waits
                )
                known = _Planned(inputs, now, planned)
            self._last[name] = known
            whole.grants += known.plan.grants
            whole.workers |= known.plan.workers
            whole.waits |= known.plan.waits
            whole.review_by(known.plan.review_at)
        return whole


def _is_under_cluster_constraint(run: Run, rules: Rules) -> bool:
    return bool(run.hold.cluster_constraint if run.hold else rules.cluster_constraints(run.job_key, run.label_history))


def _partition(everything: PlanInputs) -> dict[str, PlanInputs]:
    rules, waiting = everything.rules, everything.waiting
    linked = {run.namespace for run in waiting if _is_under_cluster_constraint(run, rules)}
    parts: dict[str, PlanInputs] = defaultdict(lambda: PlanInputs(rules))
    for run in waiting:
        part = parts[_SHARED if run.namespace in linked else run.namespace]
        part.waiting.append(run)
        if wait := everything.slice_waits.get(run.id):
            part.slice_waits[run.id] = wait
    for hold in everything.holds:
        for name in {hold.job.namespace, _SHARED} & parts.keys():
            parts[name].holds.append(hold)
    for capacity in everything.capacities:
        for name in {*(job.namespace for job in capacity.jobs[:1]), _SHARED} & parts.keys():
            parts[name].capacities.append(capacity)
    return parts


def within_limits(planned: Plan, unbound: Collection[JobKey], now: datetime) -> Plan:
    """`unbound` has the job of each unbound grant. A run over a limit waits, but keeps its place in the plan."""
    counts, ranked = Counter(job.namespace for job in unbound), []
    for run in planned.grants:
        counts[run.job.namespace] += 1
        ranked.append((counts[run.job.namespace], run))
    # The namespace with the fewest unbound grants goes first.
    ranked.sort(key=lambda each: (each[0], each[1].queue_order()))
    over = {
        run.id: why_waiting.LEDGER_FULL
        for total, (count, run) in enumerate(ranked, start=len(unbound) + 1)
        if count > MAX_UNBOUND_IN_NAMESPACE or total > MAX_UNBOUND_GRANTS
    }
    return replace(planned, grants=[run for _, run in ranked]).deferring(over, now)
