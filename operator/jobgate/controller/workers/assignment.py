"""The launch of runs on a worker: list their jobs in its JobWorker, confirm the epoch, bind them, and answer."""

from jobgate.controller.runtime.workqueue import retrying, together
from jobgate.controller.state import State
from jobgate.controller.workers.job_workers import JobWorkerWriter
from jobgate.controller.workers.registry import OpenClaim, WorkerSession
from jobgate.core.executors.worker import executor as worker_executor
from jobgate.core.model.records import key_of
from jobgate.core.ports import Unavailable
from jobgate.core.run import job_runs
from jobgate.core.scheduling.ledger import Grant


class RunAssigner:
    def __init__(self, state: State, session: WorkerSession, claim: OpenClaim) -> None:
        self._state, self._session, self._claim = state, session, claim
        self._epoch, self._holds = state.semaphore.epoch.value, session.holds
        self._bound: set[str] = set()

    async def run(self) -> None:
        state = self._state
        state.semaphore.require_ready()
        writer = JobWorkerWriter(state, self._session)
        await retrying(writer.list_before_grant, tries=3)
        await state.semaphore.confirm(self._epoch)
        await together(*(self._bind(grant) for _, grant in self._claim.grants))

    def answer(self) -> None:
        """Call this however `run` has ended. A run whose bind may have failed is never sent, so it holds nothing."""
        state = self._state
        for _, grant in self._claim.grants:
            if grant.run not in self._bound:
                state.semaphore.withdraw(grant)
                self._holds.drop([(grant.run, grant.token)])
                state.queues.runs.add(grant.run)
                state.queues.scheduler.add()
        self._session.close(self._claim)

    async def _bind(self, grant: Grant) -> None:
        state = self._state

        async def attempt() -> None:
            run = state.records.active.get(grant.run)
            if run is None or state.semaphore.grant_of(run) != grant or run.user_requests.abort:
                return
            # After a restore the driver may not have got to it yet.
            over = job_runs.shown_outcome(run, state.cache.job_runs.items.get(key_of(run.namespace, run.name)))
            if over or state.cache.rules.pause(run.job_key, state.now()):
                return
            run, number = state.semaphore.with_later_labels(run), self._claim.claim.number
            try:
                await state.records.save(
                    worker_executor.bind(run, self._session.worker, number, grant.token, state.now())
                )
            except Unavailable:
                self._holds.unsent.add((run.id, grant.token))
                raise
            self._bound.add(run.id)

        await retrying(attempt)
