"""Owns the ledger and the epoch, and computes what is occupied. Nothing else decides whether work may start."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from enum import Enum, auto
from itertools import chain

from jobgate.controller.epoch import Epoch
from jobgate.controller.runtime import (
    Clock,
    ClusterCache,
    Conflict,
    CursorCache,
    RecordCache,
    new_version,
    slice_progress,
)
from jobgate.controller.workers.registry import WorkerRegistry, WorkerSession
from jobgate.core.executors import freeing_holds
from jobgate.core.model import labels
from jobgate.core.model.objects import JobDefinition, labels_fit
from jobgate.core.model.pods import Pod
from jobgate.core.model.records import Run
from jobgate.core.ports import Store, StoreUnavailable
from jobgate.core.scheduling import holds, planning
from jobgate.core.scheduling.holds import Hold
from jobgate.core.scheduling.ledger import Grant, Ledger
from jobgate.core.scheduling.occupancy import Occupancy, OccupancyCounter, all_holds, blocking_holds
from jobgate.core.scheduling.partitions import PlanInputs, Planner, within_limits
from jobgate.core.scheduling.scheduler import Plan
from jobgate.core.scheduling.snapshot import Candidate, Wait
from jobgate.core.triggers import slice_order
from jobgate.resources.keys import JobKey
from jobgate.resources.reasons import Reason

log = logging.getLogger(__name__)


class SemaphoreState(Enum):
    RECOVERING = auto()
    """At start, and when someone else has written the ledger or the epoch. A new epoch must begin."""
    INTERRUPTED = auto()
    """A call to the store failed. If the ledger has not changed, only the records need to be read again."""
    SUPERSEDED = auto()
    """Another operator has begun an epoch, and is still active."""
    READY = auto()


@dataclass(eq=False)
class Semaphore:
    store: Store
    epoch: Epoch
    records: RecordCache
    cursors: CursorCache
    cache: ClusterCache
    workers: WorkerRegistry
    now: Clock
    on_lost_epoch: Callable[[], None]
    trigger_problem: Callable[[JobKey], str | None]
    """Why the loop that saves a job's cursor keeps failing."""

    def __post_init__(self) -> None:
        self.state = SemaphoreState.RECOVERING
        self.problem: str | None = None
        """Why the semaphore is not ready."""
        self.counted_pods: set[str] = set()
        """The keys of the pods that last counted as holders although no record showed them."""
        self._ledger = Ledger()
        self._counter = OccupancyCounter()
        self._planner = Planner()
        self._own_versions: set[str | None] = set()
        """The last ledger version that this operator wrote, and any that it has tried to write since."""
        self._grants: dict[str, Grant] = {}
        """By run id, the grants of this epoch that are not bound yet."""
        self._later_labels: dict[tuple[JobKey, str], list[dict[str, str]]] = {}
        """By job and run id, the labels of a relabelled job. They count even before the record and pod have them."""
        self.records.listeners.append(self._record_changed)
        self.records.loss_listeners.append(self._record_lost)
        self.cache.jobs.listeners.append(self._job_changed)

    # State.

    @property
    def ready(self) -> bool:
        return self.state is SemaphoreState.READY

    def require_ready(self) -> None:
        if not self.ready:
            raise StoreUnavailable(self.problem or "the operator is catching up with its store")

    def interrupt(self, problem: str) -> None:
        self.problem = problem
        if self.ready:
            self.state = SemaphoreState.INTERRUPTED

    def resume(self) -> None:
        """Does nothing if the epoch was found to be lost while the records were being read."""
        if self.state is SemaphoreState.INTERRUPTED:
            self.state, self.problem = SemaphoreState.READY, None

    def yield_to(self, operator: str) -> None:
        problem = (
            f"another operator, {operator}, has taken over. This one starts nothing while the other is active. "
            "Stop one of them, or give both the same JOBGATE_NAMESPACE, so that they elect one leader"
        )
        if problem != self.problem:
            log.warning(problem)
        self.state, self.problem = SemaphoreState.SUPERSEDED, problem

    async def check_ledger(self) -> None:
        """Notices a wipe, a restore or another operator."""
        if self.state not in (SemaphoreState.READY, SemaphoreState.INTERRUPTED):
            return
        version = await self.store.ledger_version()
        if version in self._own_versions:
            self._ledger = self._ledger.but(version=version)
        else:
            log.warning("the ledger has changed: MongoDB was wiped or restored, or another operator uses it")
            self.state = SemaphoreState.RECOVERING

    async def has_own_ledger(self) -> bool:
        return await self.store.ledger_version() in self._own_versions and self.ready

    async def begin_epoch(self) -> None:
        """List the pods and the JobWorkers after this: whatever an earlier operator can still start is among them."""
        self.state, self._grants = SemaphoreState.RECOVERING, {}
        await self.epoch.begin()

    async def open(self, stored: Ledger) -> None:
        """Ends a recovery. `stored` was read before the epoch began."""
        tokens = (holds.of_pod(pod).token for pod in self.cache.unsettled_pods())
        of_holds = (each.token for each in holds.of_job_holds(self.cache.job_holds.items.values()))
        of_traces = (trace.token for _, trace in self.cache.traced_pods())
        self._ledger = stored.but(holders={}).above([self._ledger.token, *tokens, *of_holds, *of_traces])
        await self._commit()
        self.state, self.problem = SemaphoreState.READY, None

    # Granting.

    @property
    def last_token(self) -> int:
        return self._ledger.token

    async def grant(self, planned: list[Candidate]) -> list[tuple[Run, Grant]]:
        """Commits the grants, and returns them for the runs that are still waiting."""
        runs = [self.records.active[each.id] for each in planned]
        self._ledger = self._ledger.granting(runs, self._grants.values(), self.now())
        await self._commit()
        self._planner.turns.note_granted(planned, self.now())
        granted = []
        for run in runs:
            grant, latest = self._ledger.grant_for(run), self.records.active.get(run.id)
            if grant and latest and _awaits(latest, grant):
                self._grants[run.id] = grant
                granted.append((self.with_later_labels(latest), grant))
        return granted

    async def _commit(self) -> None:
        committed = self._ledger.but(version=new_version())
        self._own_versions.add(committed.version)
        if not await self.store.commit_ledger(committed, self._ledger.version):
            await self.check_ledger()
            raise Conflict
        self._ledger, self._own_versions = committed, {committed.version}

    def grant_of(self, run: Run) -> Grant | None:
        grant = self._grants.get(run.id)
        return grant if grant and _awaits(run, grant) else None

    def withdraw(self, grant: Grant) -> None:
        if self._grants.get(grant.run) == grant:
            del self._grants[grant.run]

    async def confirm(self, epoch: str, turn: AbstractAsyncContextManager[None] | None = None) -> None:
        """Call this once the work's trace is in Kubernetes. Either it fails, or every later operator sees the trace."""
        if await self.epoch.is_stored(epoch, turn):
            return
        if epoch == self.epoch.value and self.state is not SemaphoreState.SUPERSEDED:
            self.state = SemaphoreState.RECOVERING
            self.on_lost_epoch()
        raise Conflict

    def _record_changed(self, _: Run | None, run: Run) -> None:
        # Withdraw it permanently: a restored record that waits again must not use the same token twice.
        if (grant := self._grants.get(run.id)) and not _awaits(run, grant):
            self.withdraw(grant)

    def _record_lost(self, run_id: str) -> None:
        """A grant counts only through its record, so both end. A tick or a slice may come back with the same id."""
        self._grants.pop(run_id, None)

    # What is occupied.

    def occupancy(self, unsaved: Iterable[Run] = ()) -> Occupancy:
        """The runs in `unsaved` count in place of their records."""
        pods = list(self._unrecorded_pods())
        self.counted_pods = {pod.meta.key for pod in pods}
        runs = dict(self.records.by_job)
        for run in unsaved:
            runs[run.job_key] = {**runs.get(run.job_key, {}), run.id: run}
        others = chain(
            holds.of_damaged(self.records.damaged.values()),
            holds.of_job_holds(self.cache.job_holds.items.values()),
            map(holds.of_pod, pods),
            self._holds_of_traces(),
            self.workers.holds(),
        )
        return self._counter.count(runs, self._grants.values(), others, self._later_labels)

    def holds(self) -> list[Hold]:
        return all_holds(self.occupancy())

    def plan(self, occupancy: Occupancy) -> Plan:
        return self._plan(occupancy, WorkerSession.claimed_slots)

    def forecast(self, unsaved: Iterable[Run]) -> set[str]:
        """The ids of the runs that have a hold, or would get one without waiting for another run."""
        occupancy = self.occupancy(unsaved)
        planned = self._plan(occupancy, WorkerSession.unused_slots).grants
        return {each.id for each in planned} | {hold.run for hold in all_holds(occupancy)}

    def _plan(self, occupancy: Occupancy, free_slots: Callable[[WorkerSession], int]) -> Plan:
        waiting = [self.with_later_labels(run) for job in occupancy.values() for run in job.waiting]
        progress = slice_progress(self.cache, self.records, self.cursors)
        slice_waits = slice_order.waits(waiting, all_holds(occupancy), progress)
        slice_waits |= slice_order.waits_for_stuck_cursors(waiting, self.trigger_problem, progress)
        held = blocking_holds(occupancy, waiting, self.cache.rules)
        inputs = PlanInputs(self.cache.rules, waiting, held, [*self.workers.capacities(free_slots)], slice_waits)
        return slice_order.without_overlapping_grants(self._planner.plan(inputs, self.now()), waiting, self.now())

    def awaits_cursor(self, planned: Candidate) -> bool:
        progress = slice_progress(self.cache, self.records, self.cursors)
        return slice_order.awaits_cursor(self.records.active[planned.id], progress)

    def blocked_by(self, own: Collection[str], holder: Run, waits: Mapping[str, Wait]) -> list[str]:
        """The ids of the runs that cannot start while the JobHolds in `own` last. `holder` is one of those."""
        if not any(wait.blocker in own for wait in waits.values()):
            return []
        everywhere = holder.hold is not None and holder.hold.cluster_constraint is not None
        # A run with no worker reserves nothing.
        active = (self.records.active.get(run_id) for run_id, wait in waits.items() if wait.reason != Reason.NO_WORKER)
        runs = [run for run in active if run and (everywhere or run.namespace == holder.namespace)]
        held = holds.of_job_holds(self.cache.job_holds.items.values())
        waiting = [self.with_later_labels(run) for run in runs if run.waiting and not self.grant_of(run)]
        return planning.blocked_by(own, waiting, held, self.cache.rules, self.now(), self._planner.turns)

    @property
    def store_problem(self) -> Wait | None:
        """For a request that has no status yet. An operator that has been superseded leaves that to the active one."""
        if self.ready or not self.problem or self.state is SemaphoreState.SUPERSEDED:
            return None
        return Wait(Reason.STORE_UNAVAILABLE, f"nothing starts until jobgate can use its store. {self.problem}")

    def within_limits(self, plan: Plan) -> Plan:
        return within_limits(plan, [grant.job for grant in self._grants.values()], self.now())

    def _unrecorded_pods(self) -> Iterator[Pod]:
        now = self.now()
        for pod in self.cache.unsettled_pods():
            run = self.records.peek(pod.run_id)
            own = run if run and run.namespace == pod.meta.namespace else None
            if freeing_holds.is_unaccounted(pod, own, self.cache.node(pod.node), now):
                yield pod

    def _holds_of_traces(self) -> Iterator[Hold]:
        for pod, trace in self.cache.traced_pods():
            run = self.records.peek(pod.run_id)
            if not (run and freeing_holds.is_accounted_for(pod, run)):
                yield holds.of_trace(pod.meta.namespace, trace, run)
        for namespace, traces in self.cache.found.items():
            for trace in traces:
                yield holds.of_trace(namespace, trace, self.records.peek(trace.workload.run_id(namespace)))

    async def look_up_pods(self) -> None:
        """Loads the pods' records. Old finished records are not cached, and a pod without one counts as a holder."""
        traced = (pod for pod, _ in self.cache.traced_pods())
        await self.records.get_many({pod.run_id for pod in (*self._unrecorded_pods(), *traced)})

    # Labels.

    def with_later_labels(self, run: Run) -> Run:
        job = self.cache.jobs.items.get(run.job_key)
        seen = [*self._later_labels.get((run.job_key, run.id), ()), *([job.meta.labels] if job else [])]
        if run.definition is None or labels.includes(run.label_history, seen):
            return run
        return run.with_labels(filter(labels_fit, seen))

    def _job_changed(self, old: JobDefinition | None, new: JobDefinition | None) -> None:
        job = new or old
        if job is None or (old and new and old.meta.labels == new.meta.labels):
            return
        history, key = labels.merged(each.meta.labels for each in (old, new) if each), job.key
        for session in self.workers.sessions_holding(job):
            session.holds.relabel(job.meta.name, history)
        ids = {run.id for run in (*self.records.of_job(key), *self.records.damaged_of_job(key)) if run.definition}
        # A job that has just appeared counts by its current labels, so a first listing need not search the pods.
        pods = self.cache.unsettled_pods() if old else []
        ids |= {pod.run_id for pod in pods if pod.job_key == key}
        traced = self.cache.traced_pods() if old else []
        ids |= {pod.run_id for pod, trace in traced if JobKey.of(pod.meta.namespace, trace.job) == key}
        for run_id in ids:
            self._later_labels[key, run_id] = labels.merged(self._later_labels.get((key, run_id), ()), history)

    def forget_ended(self) -> None:
        live = {*self.records.active, *self.records.damaged} | {pod.run_id for pod in self.cache.unsettled_pods()}
        live |= {pod.run_id for pod, _ in self.cache.traced_pods()}
        self._later_labels = {key: history for key, history in self._later_labels.items() if key[1] in live}


def _awaits(run: Run, grant: Grant) -> bool:
    return run.waiting and run.launch == grant.launch
