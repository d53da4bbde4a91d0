"""What people and running jobs ask of the controller directly."""

from collections.abc import Awaitable, Callable

from jobgate.controller.queue import Conflict
from jobgate.controller.state import State
from jobgate.core import judging, planning, reports, why
from jobgate.core.ports import StoreUnavailable
from jobgate.core.records import Run, key_of
from jobgate.core.reports import Update

_TRIES = 20


class Denied(Exception):
    """The request does not fit the state that things are in."""


class Desk:
    def __init__(self, state: State) -> None:
        self._state = state

    def _check_store(self) -> None:
        if self._state.ledger is None:
            raise StoreUnavailable(self._state.problem or "the operator is catching up with its store")

    async def run_of_pod(self, namespace: str, name: str, uid: str) -> Run:
        """The run whose open launch is bound to this pod."""
        self._check_store()
        pod = await self._state.world.pods.find(key_of(namespace, name), uid)
        run = await self._state.records.get(pod.run_id) if pod and pod.run_id else None
        if run is None or run.current is None or run.current.pod_uid != uid:
            raise Denied("this pod is not the current attempt of any run")
        return run

    async def report(self, run: Run, update: Update) -> Run:
        state, launch = self._state, run.launch
        for _ in range(_TRIES):
            report = reports.merge(run.report, update, launch, state.now())
            if await state.store.save_report(run.id, report):
                state.records.note_report(run.id, report)
                return state.records.peek(run.id) or run
            fresh = (await state.records.reload([run.id])).get(run.id)
            if fresh is None or fresh.is_closed(launch):
                raise Denied("this attempt is over")
            run = fresh
        raise StoreUnavailable("too many reports on one run at once")

    async def abort(self, run_id: str, reason: str) -> Run:
        def change(run: Run) -> Run:
            if run.current and not run.spec.abortable:
                raise Denied(f"{run.name} cannot be aborted: its job has abortable: false")
            return run.but(orders=run.orders.but(abort=reason))

        return await self._change(run_id, change)

    async def release(self, run_id: str, reason: str) -> Run:
        def change(run: Run) -> Run:
            if run.reason != judging.NO_EVIDENCE:
                raise Denied(
                    f"{run.name} is {run.phase} ({run.reason}); only a hold that shows NoEvidence can be released"
                )
            return judging.release(run, reason, self._state.now())

        return await self._change(run_id, change)

    async def _change(self, run_id: str, change: Callable[[Run], Run]) -> Run:
        self._check_store()
        for _ in range(_TRIES):
            run = await self._state.records.get(run_id)
            if run is None or run.phase.final:
                raise Denied(f"{run.name} has already ended {run.phase}" if run else "its record is gone")
            try:
                return await self._state.records.save(change(run))
            except Conflict:
                continue
        raise StoreUnavailable("the run is changing too fast; try again")

    async def explain_run(self, run: Run, may_read: Callable[[str], Awaitable[bool]]) -> why.Explanation:
        self._check_store()
        state = self._state
        chain = why.chain_of(state.records.peek(run.id) or run, state.records.active, state.waits)
        readable = {namespace for namespace in {each.namespace for each in chain} if await may_read(namespace)}
        return why.explain_run(chain, readable, state.world.rules, state.now())

    async def explain_job(self, job_key: str, may_read: Callable[[str], Awaitable[bool]]) -> why.Explanation:
        self._check_store()
        state = self._state
        runs = sorted(
            state.records.of_job(job_key), key=lambda run: (run.current is not None, planning.queue_order(run))
        )
        if runs:
            return await self.explain_run(runs[0], may_read)
        await state.world.refresh_rules()
        await state.world.jobs.fetch(job_key)
        return why.explain_idle_job(job_key, state.world.rules, state.now())
