"""Admits runs, whatever asked for them."""

from collections.abc import Callable

from jobgate.controller.queue import together
from jobgate.controller.state import State
from jobgate.core import admission, lifecycle
from jobgate.core.admission import Admission
from jobgate.core.objects import Request
from jobgate.core.records import Run

# Bounds a pass, so that a flood of requests does not hold up handovers.
_BATCH = 100


def decide(state: State, draft: Run, unsaved: dict[str, Run] | None = None) -> Admission:
    """`unsaved` holds what was decided earlier in the same pass, which this decision must see."""
    unsaved = unsaved or {}
    known = {run.id: run for run in state.records.of_job(draft.job_key)}
    known |= {run.id: run for run in unsaved.values() if run.job_key == draft.job_key}
    siblings = [run for run in known.values() if not run.phase.final and run.id != draft.id]
    return admission.admit(draft, siblings, _grant_forecast(state, unsaved), state.world.rules, state.now())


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


def _first_batch(requests: list[Request]) -> list[Request]:
    """Ends before a request that outranks an earlier one of its job, which must get its grant first."""
    lowest: dict[str, int] = {}
    for position, request in enumerate(requests[:_BATCH]):
        rank = request.spec.priority.rank if request.spec else 0
        if rank > lowest.get(request.job_key, rank):
            return requests[:position]
        lowest[request.job_key] = rank
    return requests[:_BATCH]


class Requests:
    """JobRuns that have yet to be admitted."""

    def __init__(self, state: State) -> None:
        self._state = state
        self.keys: set[str] = set()

    async def admit(self) -> None:
        state = self._state
        drafts = await self._drafts()
        if not drafts:
            return
        # A definition or a policy applied just before the run must count, though its watch event may lag.
        await together(
            state.world.refresh_rules(), *map(state.world.jobs.fetch, sorted({run.job_key for _, run in drafts}))
        )

        originals = await state.records.get_many({run.rerun_of for _, run in drafts if run.rerun_of})

        unsaved: dict[str, Run] = {}
        displaced: set[str] = set()
        for request, draft in drafts:
            run = self._complete(request, draft, originals.get(draft.rerun_of or ""))
            decision = Admission(run) if run.phase.final else decide(state, run, unsaved)
            displaced |= {run.id for run in decision.displaced}
            unsaved |= {run.id: run for run in (*decision.displaced, decision.run)}
        await together(*(state.records.save(unsaved.pop(run_id)) for run_id in sorted(displaced)))
        await together(*(state.records.save(run) for run in unsaved.values() if run != state.records.peek(run.id)))

    def _complete(self, request: Request, draft: Run, original: Run | None) -> Run:
        """The draft as it goes to the door, or already ended."""
        now, job = self._state.now(), self._state.world.jobs.items.get(draft.job_key)
        if request.spec is None:
            return admission.reject(draft, "InvalidRequest", request.problem or "", now)
        if request.spec.abort:
            return lifecycle.finish(draft, lifecycle.aborted("AbortRequested", "aborted on request"), now)
        return admission.repeating(draft, original, job.spec, now) if draft.rerun_of and job else draft

    async def _drafts(self) -> list[tuple[Request, Run]]:
        """The oldest requests that can be decided now."""
        state, due = self._state, []
        for key in sorted(self.keys):
            request = state.world.requests.items.get(key)
            record = state.records.peek(request.run_id) if request else None
            if request is None or not request.may_be_admitted or (record and (record.definition or record.phase.final)):
                self.keys.discard(key)
                continue
            last_chance = request.meta.created_at + admission.DEFINITION_PATIENCE
            if record is None or request.job_key in state.world.jobs.items or last_chance <= state.now():
                due.append(request)
            else:
                state.wake_at(state.queues.gate, "", last_chance)
        due.sort(key=lambda request: (request.meta.created_at, request.meta.version))
        batch = _first_batch(due)
        if len(due) > len(batch):
            state.queues.gate.add()
        records = await state.records.get_many([request.run_id for request in batch])
        drafts = [(request, records.get(request.run_id) or request.draft()) for request in batch]
        return [(request, run) for request, run in drafts if run.definition is None and not run.phase.final]
