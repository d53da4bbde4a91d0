"""What people and running jobs ask of the controller directly."""

from collections import ChainMap
from collections.abc import Awaitable, Callable

from jobgate.controller.reconcilers.damage import cursor_problem
from jobgate.controller.reconcilers.pausing import save_judged
from jobgate.controller.runtime.failures import Conflict
from jobgate.controller.runtime.workqueue import retrying
from jobgate.controller.state import State
from jobgate.core.executors import freeing_holds, remote
from jobgate.core.model.records import Run, key_of
from jobgate.core.ports import Refused, Unavailable
from jobgate.core.run import damage, reports
from jobgate.core.scheduling import explanation, scheduler
from jobgate.protocol.errors import Denied
from jobgate.protocol.remote import AdapterInstructions, AdapterReport
from jobgate.protocol.reports import Update
from jobgate.protocol.runs import Explanation
from jobgate.resources import kinds
from jobgate.resources.reasons import Reason


class RunService:
    def __init__(self, state: State) -> None:
        self._state = state

    async def run_of_pod(self, namespace: str, name: str, uid: str) -> Run:
        """The run whose open launch is bound to this pod."""
        self._state.semaphore.require_ready()
        pod = await self._state.cache.pods.find(key_of(namespace, name), uid)
        run = await self._state.records.get(pod.run_id) if pod and pod.run_id else None
        if run and run.damage and not run.phase.final:
            # It may be repaired, and a refusal would send the pod away.
            raise Unavailable("this pod's record is damaged")
        if pod and pod.attempt and (run is None or (run.waiting and not run.is_closed(pod.attempt.launch))):
            # MongoDB was wiped or restored. A refusal would send away the very pod that is about to be adopted.
            raise Unavailable("this pod's record is being rebuilt")
        if run is None or run.current is None or run.current.pod_uid != uid:
            raise Denied("this pod is not the current attempt of any run")
        return run

    async def report(self, run_id: str, launch: int, update: Update) -> Run:
        records = self._state.records

        async def attempt() -> Run:
            run = await records.get(run_id)
            if run is None or run.is_closed(launch) or run.damage:
                raise Denied("this attempt is over")
            report = reports.merge(run.report, update, launch, self._state.now())
            if not await self._state.store.save_report(run_id, report):
                await records.reload([run_id])
                raise Conflict
            records.note_report(run_id, report)
            return records.peek(run_id) or run

        with self._state.workers.listening([run_id]):
            return await retrying(attempt)

    async def hear_adapter(self, pod: tuple[str, str, str], news: AdapterReport) -> AdapterInstructions:
        async def attempt() -> AdapterInstructions:
            epoch = self._state.semaphore.epoch.value
            run = await self.run_of_pod(*pod)
            if not run.spec.remote:
                raise Denied(f"{run.job} is not a remote job")
            heard, orders = remote.apply_report(run, news, self._state.now())
            try:
                await self._leave_trace(heard, *pod)
            except (Refused, Unavailable) as error:
                # No job may start without a trace. Other news must not wait for one, and the adapter repeats it.
                if orders.may_start:
                    raise Unavailable(f"the start cannot be noted on this pod: {error}") from error
            if orders.may_start:
                await self._state.semaphore.confirm(epoch)
            if heard != run:
                await save_judged(self._state, heard)
            return orders

        return await retrying(attempt)

    async def _leave_trace(self, run: Run, namespace: str, name: str, uid: str) -> None:
        pods = self._state.cache.pods
        pod = await pods.find(key_of(namespace, name), uid)
        if pod and (trace := remote.missing_trace(run, pod)):
            pods.observe(marked := await self._state.cluster.mark(kinds.POD, pod.meta, annotations=trace))
            pod = pod if marked else None
        if pod is None:
            raise Unavailable("it is gone")

    async def abort(self, run_id: str, reason: str) -> Run:
        def change(run: Run) -> Run:
            if run.damage:
                return damage.abort(run, reason, self._state.now())
            if run.current and not run.spec.abortable:
                raise Denied(f"{run.name} cannot be aborted: its job has abortable: false")
            return run.but(user_requests=run.user_requests.but(abort=reason))

        return await self._change(run_id, change)

    async def release(self, run_id: str, reason: str) -> Run:
        def change(run: Run) -> Run:
            if run.damage:
                return damage.release(run, reason, self._state.cache.pods_of(run.namespace, run.id), self._state.now())
            if run.waiting and run.reason == Reason.NO_EVIDENCE:
                raise Denied(f"{run.name} holds nothing, and waits for a worker: {run.message}")
            if run.reason != Reason.NO_EVIDENCE:
                raise Denied(
                    f"{run.name} is {run.phase} ({run.reason}); only a hold that shows NoEvidence can be released"
                )
            return freeing_holds.release(run, reason, self._state.now())

        return await self._change(run_id, change)

    async def release_with_worker(self, bound: Run, reason: str) -> Run:
        """For a run whose worker is being released, and which may not show NoEvidence yet."""

        def change(run: Run) -> Run:
            if run.current is None or run.current.token != bound.attempts[-1].token:
                raise Denied("this attempt is over")
            return freeing_holds.release(run, reason, self._state.now())

        return await self._change(bound.id, change)

    async def _change(self, run_id: str, change: Callable[[Run], Run]) -> Run:
        self._state.semaphore.require_ready()

        async def attempt() -> Run:
            run = await self._state.records.get(run_id)
            if run is None or run.phase.final:
                raise Denied(f"{run.name} has already ended {run.phase}" if run else "its record is gone")
            return await self._state.records.save(change(run))

        return await retrying(attempt)

    async def explain_run(self, run: Run, may_read: Callable[[str], Awaitable[bool]]) -> Explanation:
        self._state.semaphore.require_ready()
        state = self._state
        chain = explanation.chain_of(
            state.records.peek(run.id) or run, ChainMap(state.records.active, state.records.damaged), state.waits
        )
        worker = wait.worker if (wait := state.waits.get(chain[-1].id)) and chain[-1].waiting else None
        namespaces = {each.namespace for each in chain} | ({worker.partition("/")[0]} if worker else set())
        readable = {namespace for namespace in namespaces if await may_read(namespace)}
        return explanation.explain_run(chain, readable, state.cache.rules, state.now(), worker)

    async def explain_job(self, job_key: str, may_read: Callable[[str], Awaitable[bool]]) -> Explanation:
        self._state.semaphore.require_ready()
        state = self._state
        runs = sorted(
            state.records.of_job(job_key), key=lambda run: (run.current is not None, scheduler.queue_order(run))
        )
        if runs := runs or state.records.damaged_of_job(job_key):
            return await self.explain_run(runs[0], may_read)
        if state.unrecorded_work[job_key]:
            return explanation.explain_unrecorded_work(job_key)
        await state.cache.refresh_rules(job_key.partition("/")[0])
        await state.cache.jobs.fetch(job_key)
        if problem := cursor_problem(state, job_key):
            return Explanation(summary=f"{job_key.partition('/')[2]} is held up: {problem}")
        return explanation.explain_idle_job(job_key, state.cache.rules, state.now(), state.cursors.of(job_key))
