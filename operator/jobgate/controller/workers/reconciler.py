"""Moves one worker forward: hands out its grants, looks for evidence of its end, and keeps its JobWorker true."""

import asyncio
from datetime import timedelta

from jobgate.controller.runtime.failures import Conflict
from jobgate.controller.state import State
from jobgate.controller.workers.assignment import RunAssigner
from jobgate.controller.workers.job_workers import JobWorkerWriter
from jobgate.controller.workers.registry import OpenClaim, WorkerSession
from jobgate.core.executors import freeing_holds
from jobgate.core.executors.freeing_holds import SILENCE
from jobgate.core.executors.worker import executor as worker_executor
from jobgate.core.executors.worker import job_workers
from jobgate.core.model.pods import Node

_PAUSE_AFTER_FAILURE = timedelta(seconds=2)


class WorkerReconciler:
    def __init__(self, state: State) -> None:
        self._state, self._workers = state, state.workers

    async def reconcile(self, key: str) -> None:
        state, session = self._state, self._session(key)
        if session is None:
            return
        if session.claim and session.claim.grants:
            await self._hand_out(session, session.claim)
        if not state.semaphore.ready:
            return
        for run in list(state.records.of_worker(key)):
            if (run.id, run.attempts[-1].token) in session.holds.unsent:
                await state.records.save(worker_executor.never_arrived(run, state.now()))
        node = await self._look_at_pod(session)
        if not state.semaphore.ready:
            return
        self._free(session)
        self._wake_later(session, node)
        state.queues.worker_statuses.add(key, after=1)
        await JobWorkerWriter(state, session).bring_up_to_date()

    def _session(self, key: str) -> WorkerSession | None:
        state = self._state
        if key in self._workers.sessions or not state.semaphore.ready:
            return self._workers.sessions.get(key)
        # One that appeared after this epoch began is an earlier operator's late write, which no grant can follow.
        if stored := state.cache.job_workers.items.get(key):
            return self._workers.session(job_workers.worker_of(stored))
        return next(map(self._workers.session_of, state.records.of_worker(key)), None)

    async def _hand_out(self, session: WorkerSession, claim: OpenClaim) -> None:
        handout = RunAssigner(self._state, session, claim)
        try:
            await handout.run()
        except Exception as error:
            if not isinstance(error, Conflict):
                self._pause(session, f"worker {session.worker.identity.host} cannot be given runs: {error}"[:1000])
            raise
        finally:
            handout.answer()

    def _pause(self, session: WorkerSession, problem: str) -> None:
        """Or the gate would grant the same runs to it again at once, and never try another worker."""

        def resume() -> None:
            if session.problem == problem:
                session.problem = None
                self._state.queues.scheduler.add()

        session.problem = problem
        asyncio.get_running_loop().call_later(_PAUSE_AFTER_FAILURE.total_seconds(), resume)

    async def _look_at_pod(self, session: WorkerSession) -> Node | None:
        """Returns the pod's node. A worker outside the cluster has neither, and so leaves no evidence."""
        state, worker = self._state, session.worker
        if not worker.pod or not worker.pod_uid:
            return None
        pod = None if session.pod.gone_at else await state.cache.pods.find(worker.pod, worker.pod_uid)
        node = await state.cache.node_as_evidence(worker.node, pod, state.now(), suspect=pod is None)
        session.pod = session.pod.seeing(pod, node, state.now())
        if pod and session.worker.grace_seconds is None:
            # A worker that was stored in format 1 has none.
            session.worker = session.worker.but(grace_seconds=pod.grace_seconds)
        heard_at = self._workers.heard_at(session)
        session.end = freeing_holds.worker_end(session.worker, session.pod, node, heard_at, state.now())
        return node

    def _free(self, session: WorkerSession) -> None:
        state, holds, key = self._state, session.holds, session.worker.key
        before = (len(holds.unanswered), len(holds.runs))
        if session.end:
            holds.clear()
            for run in state.records.of_worker(key):
                state.queues.runs.add(run.id)
        holds.expire(self._workers.heard_at(session), state.now())
        if before != (len(holds.unanswered), len(holds.runs)) or self._workers.doubt(session):
            state.worker_holds_changed(session)

    def _wake_later(self, session: WorkerSession, node: Node | None) -> None:
        state, heard_at, key = self._state, self._workers.heard_at(session), session.worker.key
        if not self._workers.listing(session) and key not in state.cache.job_workers.items:
            return
        silent_at = [heard_at + SILENCE, session.worker.last_seen + SILENCE, session.holds.began + SILENCE]
        times = [
            *silent_at,
            *session.holds.review_at(heard_at),
            *freeing_holds.worker_review_at(session.worker, session.pod, node),
        ]
        state.wake_at(state.queues.workers, key, min((time for time in times if time > state.now()), default=None))
