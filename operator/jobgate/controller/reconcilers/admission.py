"""Admits runs, whatever asked for them."""

from collections.abc import Callable

from jobgate.controller.state import State
from jobgate.core.model.records import Run
from jobgate.core.scheduling import admission
from jobgate.core.scheduling.admission import Admission


def decide(state: State, draft: Run, unsaved: dict[str, Run] | None = None) -> Admission:
    """`unsaved` holds what was decided earlier in the same pass, which this decision must see."""
    unsaved = unsaved or {}
    known = {run.id: run for run in state.records.of_job(draft.job_key)}
    known |= {run.id: run for run in unsaved.values() if run.job_key == draft.job_key}
    siblings = [run for run in known.values() if not run.phase.final and run.id != draft.id]
    return admission.admit(draft, siblings, _grant_forecast(state, unsaved), state.cache.rules, state.now())


def _grant_forecast(state: State, unsaved: dict[str, Run]) -> Callable[[Run], bool]:
    """Plans only if asked, since most requests meet no waiting run of their own job."""
    granted: set[str] | None = None

    def forecast(run: Run) -> bool:
        nonlocal granted
        if granted is None:
            runs = (state.records.active | unsaved).values()
            holds = state.semaphore.holds(runs)
            granted = {each.id for each in state.semaphore.plan(runs, holds).grants} | {hold.run for hold in holds}
        return run.id in granted

    return forecast


async def enter(state: State, decision: Admission) -> Run:
    # The displaced go first: after a crash here the request is simply decided again.
    for run in decision.displaced:
        await state.records.save(run)
    return await state.records.save(decision.run)
