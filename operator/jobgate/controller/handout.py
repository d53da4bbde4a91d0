"""Gives granted runs to the workers that claim them."""

from contextlib import suppress
from typing import Self

from jobgate.controller.queue import Conflict, together
from jobgate.controller.state import State
from jobgate.core import adoption, claims
from jobgate.core.ledger import Ledger
from jobgate.core.planning import Plan
from jobgate.core.records import Run, key_of


class Handout:
    """While it is open, the plan's claims stay unanswered and the driver leaves their runs alone."""

    def __init__(self, state: State, plan: Plan) -> None:
        self._state, self._plan = state, plan
        self._takers = {key: (state.fleet.workers[key], state.fleet.claims[key]) for key in plan.workers.values()}

    def __enter__(self) -> Self:
        for _, open_claim in self._takers.values():
            open_claim.taken = True
        self._state.being_claimed = set(self._plan.workers)
        return self

    def __exit__(self, *_: object) -> None:
        state = self._state
        state.being_claimed = set()
        for key, (_worker, open_claim) in self._takers.items():
            open_claim.answered.set()
            if state.fleet.claims.get(key) is open_claim:
                del state.fleet.claims[key]

    async def bind(self, ledger: Ledger) -> None:
        await together(*(self._bind(run, ledger) for run in self._plan.grants if run.id in self._plan.workers))

    async def _bind(self, run: Run, ledger: Ledger) -> None:
        state = self._state
        worker, open_claim = self._takers[self._plan.workers[run.id]]
        latest, holder = state.records.active.get(run.id), ledger.holder(run)
        # After a restore the driver may not have got to it yet.
        over = adoption.shown_outcome(run, state.world.requests.items.get(key_of(run.namespace, run.name)))
        if holder and latest and latest.waiting and latest.launch == run.launch and not (latest.orders.abort or over):
            with suppress(Conflict):
                await state.records.save(
                    claims.bind(latest, worker, open_claim.claim.number, holder.token, state.now())
                )
