"""Launches runs on a worker: list their jobs in its JobWorker, confirm the epoch, bind them, and answer the claim."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from jobgate.controller.runtime.clock import Clock
from jobgate.controller.runtime.cluster_cache import ClusterCache
from jobgate.controller.runtime.queues import Queues
from jobgate.controller.runtime.records import RecordCache
from jobgate.controller.runtime.workqueue import retrying, together
from jobgate.controller.semaphore import Semaphore
from jobgate.controller.workers.job_workers import JobWorkerWriter
from jobgate.controller.workers.registry import OpenClaim, WorkerSession
from jobgate.core.executors.worker import executor as worker_executor
from jobgate.core.model.records import Run
from jobgate.core.ports import Unavailable
from jobgate.core.run import job_runs
from jobgate.core.scheduling import why_waiting
from jobgate.core.scheduling.ledger import Grant


@dataclass(eq=False)
class RunAssigner:
    cache: ClusterCache
    records: RecordCache
    semaphore: Semaphore
    queues: Queues
    new_writer: Callable[[WorkerSession], JobWorkerWriter]
    now: Clock

    async def assign(self, session: WorkerSession, claim: OpenClaim) -> None:
        epoch, holds, bound = self.semaphore.epoch.value, session.holds, set[str]()

        async def bind(grant: Grant) -> None:
            if (run := self._still_wanted(grant)) is None:
                return
            try:
                await self.records.save(
                    worker_executor.bind(run, session.worker, claim.claim.number, grant.token, self.now())
                )
            except Unavailable:
                holds.unsent.add((run.id, grant.token))
                raise
            bound.add(run.id)

        try:
            self.semaphore.require_ready()
            await retrying(self.new_writer(session).list_before_grant, tries=3)
            await self.semaphore.confirm(epoch)
            await together(*(retrying(partial(bind, grant)) for _, grant in claim.grants))
        finally:
            # A run whose bind may have failed is never sent to the worker, so it holds nothing.
            for _, grant in claim.grants:
                if grant.run not in bound:
                    self.semaphore.withdraw(grant)
                    holds.drop([(grant.run, grant.token)])
                    self.queues.runs.add(grant.run)
                    self.queues.wake_scheduler()
            session.close(claim)

    def _still_wanted(self, grant: Grant) -> Run | None:
        run = self.records.active.get(grant.run)
        if run is None or self.semaphore.grant_of(run) != grant or run.user_requests.abort:
            return None
        # After a restore, the run's JobRun may show an end that the record has not been given yet.
        ended = job_runs.shown_outcome(run, self.cache.job_run_of(run))
        if ended or why_waiting.pause(self.cache.rules, run.job_key, self.now()):
            return None
        return self.semaphore.with_later_labels(run)
