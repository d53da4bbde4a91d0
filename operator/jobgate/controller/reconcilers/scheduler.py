"""The pass that admits requests and grants holds. Nothing else asks the semaphore to write its ledger."""

from collections import Counter, defaultdict
from collections.abc import Callable

from jobgate.controller.reconcilers.job_runs import JobRunAdmission
from jobgate.controller.recovery import Recovery
from jobgate.controller.runtime.failures import Conflict
from jobgate.controller.semaphore import SemaphoreState
from jobgate.controller.state import State
from jobgate.core.model.records import Run
from jobgate.core.ports import StoreUnavailable, UnusableStore
from jobgate.core.scheduling.admission_order import is_outranked
from jobgate.core.scheduling.holds import Hold
from jobgate.core.scheduling.ledger import Grant
from jobgate.core.scheduling.scheduler import Plan

_LOOK_AGAIN_SECONDS = 1
_RETRY_SECONDS = 0.05


class SchedulerLoop:
    def __init__(self, state: State, after_recovery: Callable[[bool], None]) -> None:
        self._state, self._semaphore = state, state.semaphore
        self._after_recovery = after_recovery
        self._recovery = Recovery(state)
        self.requests = JobRunAdmission(state)

    async def reconcile(self, _: str) -> None:
        state = self._state
        try:
            # Taken first, so that a pass that fails leaves no old reading for a later one.
            fresh = state.refresher.take()
            await self._get_ready()
            if self._semaphore.ready:
                await self._admit(fresh)
                await self._grant(fresh)
            else:
                state.queues.scheduler.add(after=_LOOK_AGAIN_SECONDS)
        except (StoreUnavailable, UnusableStore) as error:
            if self._semaphore.state is not SemaphoreState.SUPERSEDED:
                self._semaphore.interrupt(str(error))
            for key, request in state.cache.job_runs.items.items():
                if not request.status:
                    state.queues.run_statuses.add(key)
            raise

    async def _get_ready(self) -> None:
        state, semaphore = self._state, self._semaphore
        await semaphore.check_ledger()
        if not semaphore.ready:
            await self._recovery.run()
            if semaphore.ready:
                state.has_recovered, state.resync_wanted = True, False
                self._after_recovery(True)
        elif state.resync_wanted:
            await self._recovery.resync()
            state.resync_wanted = False
            self._after_recovery(False)

    async def _admit(self, fresh: set[str]) -> None:
        try:
            await self.requests.admit(fresh)
        except Conflict:
            # It concerns one record, so the grants go ahead.
            self._state.queues.scheduler.add(after=_RETRY_SECONDS)

    async def _grant(self, fresh: set[str]) -> None:
        state = self._state
        plan = await self._plan()
        # The plan has seated all of them, so one that waits for its rules to be read loses its place to no other.
        due = [run for run in plan.grants if not is_outranked(run, self.requests.pending, state.cache.rules)]
        for each in due:
            if each.id not in fresh:
                state.refresher.ask(each.namespace, each.id)
        if runs := [run for run in due if run.id in fresh]:
            await self._commit(runs, plan.workers)
        previous, state.waits = state.waits, plan.waits
        for run_id, wait in plan.waits.items():
            if previous.get(run_id) != wait and (run := state.records.active.get(run_id)):
                # Most waits are over in a moment, and need never be written.
                state.queues.runs.add(run_id, after=0.1 if run.job_run_uid else 2)
        state.wake_at(state.queues.scheduler, "", plan.review_at)

    async def _plan(self) -> Plan:
        semaphore, active = self._semaphore, self._state.records.active.values()
        await semaphore.look_up_pods()
        holds = semaphore.holds()
        self._note_unrecorded_work(holds)
        return semaphore.within_limits(semaphore.plan(active, holds))

    def _note_unrecorded_work(self, holds: list[Hold]) -> None:
        """For the jobs' statuses: people start maintenance once a paused job shows no runs."""
        state = self._state

        def is_on_record(hold: Hold) -> bool:
            run = state.records.active.get(hold.run)
            return run is not None and bool(run.current or hold.kept or self._semaphore.grant_of(run))

        before, state.unrecorded_work = (
            state.unrecorded_work,
            Counter(each.job for each in holds if not is_on_record(each)),
        )
        for job_key, _ in before.items() ^ state.unrecorded_work.items():
            state.queues.job_statuses.add(job_key, after=1)

    async def _commit(self, runs: list[Run], workers: dict[str, str]) -> None:
        state = self._state
        claims = {key: state.workers.sessions[key].claim for key in workers.values()}
        by_worker: dict[str, list[tuple[Run, Grant]]] = defaultdict(list)
        granted = await self._semaphore.grant(runs)
        for run, grant in granted:
            if run.id in workers:
                by_worker[workers[run.id]].append((run, grant))
            else:
                state.queues.runs.add(run.id)
        for key, grants in by_worker.items():
            if state.workers.sessions[key].give(claims[key], grants):
                state.queues.workers.add(key)
            else:
                for _, grant in grants:
                    self._semaphore.withdraw(grant)
                state.queues.scheduler.add()
