"""The loop that recovers, admits JobRuns and grants holds. Nothing else makes the semaphore write its ledger."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from jobgate.controller.reconcilers.admission import JobRunAdmission
from jobgate.controller.reconcilers.rule_refresh import RuleRefresher
from jobgate.controller.recovery import Recovery
from jobgate.controller.runtime import ClusterCache, Conflict, Queues, RecordCache
from jobgate.controller.semaphore import Semaphore, SemaphoreState
from jobgate.controller.workers.registry import WorkerRegistry
from jobgate.core.model.records import Run
from jobgate.core.ports import StoreUnavailable, UnusableStore
from jobgate.core.scheduling.admission_order import is_outranked
from jobgate.core.scheduling.ledger import Grant
from jobgate.core.scheduling.occupancy import Occupancy
from jobgate.core.scheduling.snapshot import Candidate, Wait
from jobgate.resources.keys import JobKey, ObjectKey

_NOT_READY_SECONDS = 1
_RETRY_SECONDS = 0.05
_CHECK_DELAY_SECONDS = 0.25
_BLOCK_LISTS_A_SECOND = 4


@dataclass(eq=False)
class SchedulerLoop:
    cache: ClusterCache
    records: RecordCache
    semaphore: Semaphore
    workers: WorkerRegistry
    recovery: Recovery
    admission: JobRunAdmission
    refresher: RuleRefresher
    queues: Queues

    def __post_init__(self) -> None:
        self.after_recovery: Callable[[bool], None] = lambda was_interrupted: None
        self.waits: dict[str, Wait] = {}
        """By run id, from the last plan."""
        self.unrecorded_work: Counter[JobKey] = Counter()
        """How many holds each job has for work that no record shows."""
        self.has_recovered = self._resync_wanted = False
        self._check_at: float | None = None

    def request_resync(self) -> None:
        self._resync_wanted = True
        self.queues.wake_scheduler()

    async def reconcile(self, _: str) -> None:
        try:
            # Taken first, so that a later pass cannot rely on old rules if this pass fails.
            fresh = self.refresher.take()
            await self._get_ready()
            if self.semaphore.ready:
                await self._admit(fresh)
                await self._grant(fresh)
            else:
                self.queues.wake_scheduler(after=_NOT_READY_SECONDS)
        except (StoreUnavailable, UnusableStore) as error:
            if self.semaphore.state is not SemaphoreState.SUPERSEDED:
                self.semaphore.interrupt(str(error))
            for key, job_run in self.cache.job_runs.items.items():
                if not job_run.status:
                    self.queues.run_statuses.add(key)
            for hold in self.cache.job_holds.items.values():
                if not hold.status:
                    self.queues.runs.add(hold.meta.uid)
            for pod in self.cache.pods.items.values():
                if pod.governed and pod.gated and not pod.terminal:
                    self.queues.workloads.add(ObjectKey.of(pod.meta.namespace, pod.run_id))
            raise

    async def _get_ready(self) -> None:
        await self._check_ledger()
        if not self.semaphore.ready:
            await self.recovery.run()
            if self.semaphore.ready:
                self.has_recovered, self._resync_wanted = True, False
                self._note_unrecorded_work(self.semaphore.occupancy())
                self.after_recovery(True)
        elif self._resync_wanted:
            await self.recovery.resync()
            self._resync_wanted = False
            self.after_recovery(False)

    async def _check_ledger(self) -> None:
        """A grant checks the ledger too, so the read waits a moment. It then delays no launch, and is often saved."""
        now = asyncio.get_running_loop().time()
        self._check_at = self._check_at or now + _CHECK_DELAY_SECONDS
        if now < self._check_at and self.semaphore.ready and not self._resync_wanted:
            self.queues.wake_scheduler(after=self._check_at - now + 0.001)
        else:
            await self.semaphore.check_ledger()
            self._check_at = None

    async def _admit(self, fresh: set[str]) -> None:
        try:
            await self.admission.admit(fresh)
        except Conflict:
            # The conflict concerns one record, so granting can continue.
            self.queues.wake_scheduler(after=_RETRY_SECONDS)

    async def _grant(self, fresh: set[str]) -> None:
        await self.semaphore.look_up_pods()
        occupancy = self.semaphore.occupancy()
        self._note_unrecorded_work(occupancy)
        plan = self.semaphore.within_limits(self.semaphore.plan(occupancy))
        # The plan has counted all these runs, so a run keeps its place while its rules are read or its cursor is saved.
        due = [each for each in plan.grants if not is_outranked(each, self.admission.pending, self.cache.rules)]
        due = [each for each in due if not self.semaphore.awaits_cursor(each)]
        for each in due:
            if each.id not in fresh:
                self.refresher.ask(each.job.namespace, each.id)
        if runs := [each for each in due if each.id in fresh]:
            await self._commit(runs, plan.workers)
            self._check_at = None
        previous, self.waits = self.waits, plan.waits
        for run_id, wait in plan.waits.items():
            if previous.get(run_id) != wait and (run := self.records.active.get(run_id)):
                # Most waits are over in a moment, and never need to be written.
                self.queues.runs.add(run_id, after=0.1 if run.job_run_uid or run.hold else 2)
        holds = (hold for job in occupancy.values() if job.has_job_holds for hold in job.holds)
        if (with_process := {each.run for each in holds if each.spec and each.spec.process}) and previous != plan.waits:
            self._wake_blocking(with_process, [*previous.values(), *plan.waits.values()])
        self.queues.scheduler.add_at("", plan.review_at)

    def _wake_blocking(self, job_holds: set[str], waits: list[Wait]) -> None:
        """Their statuses list the runs that they block. Each list costs a plan, so many are updated less often."""
        blocking = job_holds & {wait.blocker or "" for wait in waits}
        for run_id in sorted(blocking):
            self.queues.runs.add(run_id, after=max(1, len(blocking) / _BLOCK_LISTS_A_SECOND))

    def _note_unrecorded_work(self, occupancy: Occupancy) -> None:
        """For the jobs' statuses, since people start maintenance once a paused job shows no runs."""
        counts = Counter({key: job.unrecorded for key, job in occupancy.items() if job.unrecorded})
        for job_key, _ in counts.items() ^ self.unrecorded_work.items():
            self.queues.job_statuses.add(job_key, after=1)
        self.unrecorded_work = counts

    async def _commit(self, runs: list[Candidate], workers: dict[str, ObjectKey]) -> None:
        claims = {key: self.workers.sessions[key].claim for key in workers.values()}
        by_worker: dict[ObjectKey, list[tuple[Run, Grant]]] = defaultdict(list)
        for run, grant in await self.semaphore.grant(runs):
            if run.id in workers:
                by_worker[workers[run.id]].append((run, grant))
            else:
                self.queues.runs.add(run.id)
        for key, grants in by_worker.items():
            if self.workers.sessions[key].give(claims[key], grants):
                self.queues.workers.add(key)
            else:
                for _, grant in grants:
                    self.semaphore.withdraw(grant)
                self.queues.wake_scheduler()
