"""The pass that frees and grants holds. It is the only writer of the ledger."""

from collections.abc import Callable

from jobgate.controller import recovery
from jobgate.controller.door import Requests
from jobgate.controller.handout import Handout
from jobgate.controller.state import State
from jobgate.core import evidence
from jobgate.core.ledger import Holder, Ledger
from jobgate.core.planning import Plan
from jobgate.core.ports import StoreUnavailable, UnusableStore
from jobgate.core.records import Run


class Gate:
    def __init__(self, state: State, after_recovery: Callable[[bool], None]) -> None:
        self._state = state
        self._after_recovery = after_recovery
        self.requests = Requests(state)

    async def reconcile(self, _: str) -> None:
        state = self._state
        try:
            await self._trust_store()
            await self.requests.admit()
            await self._free_and_grant()
        except (StoreUnavailable, UnusableStore) as error:
            state.ledger, state.problem = None, str(error)
            for key, request in state.world.requests.items.items():
                if not request.status:
                    state.queues.run_statuses.add(key)
            raise

    async def _trust_store(self) -> None:
        state = self._state
        if state.ledger and await state.store.ledger_version() != state.ledger.version:
            state.ledger = None
        if state.ledger is None or state.recovery_wanted:
            state.recovery_wanted = False
            try:
                in_doubt = await recovery.recover(state)
            except BaseException:
                state.recovery_wanted = True
                raise
            state.problem, state.has_recovered = None, True
            self._after_recovery(in_doubt)

    async def _free_and_grant(self) -> None:
        state = self._state
        assert state.ledger
        before = state.ledger
        runs = await state.records.get_many({holder.run for holder in before.holders.values()})
        ledger = before.without(
            key for key, holder in before.holders.items() if self._is_spent(holder, runs.get(holder.run))
        )

        active = state.records.active.values()
        # After a hold is freed a grant is likely, so a first plan on the cached rules would be wasted.
        handover = len(ledger.holders) < len(before.holders) and any(run.waiting for run in active)
        plan = None if handover else state.plan(active, ledger.holders)
        if plan is None or plan.grants:
            await state.world.refresh_rules()
            plan = state.plan(active, ledger.holders)
        if any(before.lacks_hold_of(run) for run in active):
            state.want_recovery()  # An adoption that seemed to fail was stored after all.
        if state.recovery_wanted:
            return  # Work may have been adopted since this pass began, and the ledger lacks it.
        if plan.grants or len(ledger.holders) != len(before.holders):
            await self._commit(ledger.granting(plan.grants, state.now()), plan)

        previous, state.waits = state.waits, plan.waits
        for run_id, wait in plan.waits.items():
            if previous.get(run_id) != wait and (run := state.records.active.get(run_id)):
                # Most waits are over in a moment, and need never be written.
                state.queues.runs.add(run_id, after=0.1 if run.job_run_uid else 2)
        state.wake_at(state.queues.gate, "", plan.review_at)

    async def _commit(self, ledger: Ledger, plan: Plan) -> None:
        state = self._state
        try:
            with Handout(state, plan) as handout:
                await recovery.commit(state, ledger)
                await handout.bind(ledger)
        finally:
            for run in plan.grants:
                state.queues.runs.add(run.id)

    def _is_spent(self, holder: Holder, run: Run | None) -> bool:
        if run and not holder.is_spent(run):
            return False
        world, now = self._state.world, self._state.now()
        pods = world.pods_of(holder.job.partition("/")[0], holder.run)
        return not any(evidence.is_unaccounted(pod, run, world.node(pod.node), now) for pod in pods)
