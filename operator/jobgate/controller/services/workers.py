"""What workers ask of the controller, to claim runs and report on them, and what people ask of workers."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from jobgate.controller.runtime.workqueue import retrying
from jobgate.controller.services.runs import RunService
from jobgate.controller.state import State
from jobgate.controller.workers.job_workers import JobWorkerWriter
from jobgate.controller.workers.registry import OpenClaim, WorkerSession
from jobgate.controller.workers.reports import ReportHandler
from jobgate.core.executors.freeing_holds import SILENCE
from jobgate.core.executors.worker import executor as worker_executor
from jobgate.core.executors.worker import limits as worker_limits
from jobgate.core.model.bodies import body_of
from jobgate.core.model.records import key_of
from jobgate.core.model.workers import Worker
from jobgate.core.ports import Unavailable
from jobgate.protocol.errors import Denied, Missing
from jobgate.protocol.workers import Assignment, Assignments, Claim, Identity, Instructions, Reports, WorkerBody
from jobgate.resources import kinds, names

log = logging.getLogger(__name__)

_SAVE_EVERY = timedelta(seconds=60)


@dataclass(frozen=True)
class WorkerAccount:
    """What Kubernetes vouches for, as against what a worker says of itself."""

    user: str
    pod: str | None = None
    pod_uid: str | None = None


class WorkerService:
    def __init__(self, state: State, namespace: str) -> None:
        state.semaphore.require_ready()
        self._state, self._workers, self._namespace = state, state.workers, namespace

    async def claim(self, claim: Claim, credentials: WorkerAccount) -> Assignments:
        session = await self._heartbeat(claim.worker, credentials)
        if claim.epoch is None:
            self._refuse_old_protocol(session)
        await self._save_if_due(session)
        while session.claim and session.claim.grants:
            await session.claim.answered.wait()
        if not self._assignments(session, claim):
            await self._wait_for_grant(session, claim)
        return Assignments(runs=self._assignments(session, claim))

    def _refuse_old_protocol(self, session: WorkerSession) -> None:
        problem = (
            f"worker {session.worker.identity.host} speaks an older protocol, and gets no new runs. "
            "Upgrade its jobgate package and restart it"
        )
        if session.problem != problem:
            session.problem = problem
            self._state.queues.scheduler.add()
        raise Denied(problem)

    async def _wait_for_grant(self, session: WorkerSession, claim: Claim) -> None:
        session.close_idle_claim()
        mine = session.claim = OpenClaim(claim)
        self._state.queues.scheduler.add()
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(mine.answered.wait(), claim.wait_seconds)
            if mine.grants:
                await mine.answered.wait()
        finally:
            if not mine.grants:
                session.close(mine)

    def _assignments(self, session: WorkerSession, claim: Claim) -> list[Assignment]:
        """Only what this operator has handed out in this epoch, and never what a record alone says."""
        self._state.semaphore.require_ready()
        if claim.epoch != self._state.semaphore.epoch.value:
            raise Unavailable("the operator has begun a new epoch, and needs a report before the next claim")
        given = session.holds.sent_with(claim.number)
        runs = self._state.records.of_worker(session.worker.key)
        return [worker_executor.assignment(run) for run in runs if (run.id, run.attempts[-1].token) in given]

    async def report(self, reports: Reports, credentials: WorkerAccount) -> Instructions:
        busy = sum(each.verdict is None for each in reports.runs)
        session = await self._heartbeat(
            reports.worker, credentials, busy=busy, totals=reports.totals, draining=reports.draining
        )
        # Runs that are bound under a claim after it was given up would stay held, if this is the last report.
        while (claim := session.claim) and (reports.draining or claim.claim.number <= reports.settled):
            session.close_idle_claim()
            await claim.answered.wait()
        self._state.semaphore.require_ready()
        reply = await ReportHandler(self._state, session).take(reports)
        await self._save_if_due(session)
        if reports.draining and not session.holds:
            # This may be its last report. Once it has gone, only evidence could tell another operator that it is idle.
            self._state.semaphore.require_ready()
            await retrying(JobWorkerWriter(self._state, session).bring_up_to_date, tries=3)
        return reply

    async def _heartbeat(self, identity: Identity, credentials: WorkerAccount, **news: object) -> WorkerSession:
        state, key = self._state, key_of(self._namespace, identity.id)
        session = self._workers.sessions.get(key)
        if session is None or not session.worker.user:
            met = await self._register(identity, credentials)
            state.semaphore.require_ready()
            if key not in self._workers.sessions and (refusal := self._refusal(identity)):
                raise Denied(refusal)
            session = self._workers.session(met)
            if not session.worker.user and session.worker.pod_uid == met.pod_uid:
                session.worker = met.but(identity=session.worker.identity)
        worker, now = session.worker, state.now()
        if (worker.user, worker.pod_uid) != (credentials.user, credentials.pod_uid):
            raise Denied(f"the worker id {identity.id} belongs to another account or pod")
        if len(identity.jobs) > len(worker.identity.jobs) and (refusal := self._refusal(identity)):
            if not self._workers.listing(session):
                raise Denied(refusal)
            # Its results must get through.
            identity = identity.but(jobs=worker.identity.jobs)
        session.worker = worker.but(identity=identity, last_seen=now, **news)
        if now >= worker.last_seen + SILENCE or session.worker.draining:
            state.worker_holds_changed(session)
            state.queues.workers.add(key)
        return session

    def _refusal(self, identity: Identity) -> str | None:
        workers = (session.worker for session in self._workers.sessions.values())
        others = [w.identity for w in workers if w.namespace == self._namespace and w.identity.id != identity.id]
        return worker_limits.refusal(self._namespace, others, identity)

    async def _register(self, identity: Identity, credentials: WorkerAccount) -> Worker:
        state, node, grace = self._state, identity.host, None
        if credentials.pod:
            pod = await state.cache.pods.find(credentials.pod, credentials.pod_uid)
            if pod is None or pod.node is None:
                raise Denied(f"pod {credentials.pod}, which the token is bound to, is not running")
            node, grace = pod.node, pod.grace_seconds
            if names.ROLE_LABEL not in pod.meta.labels:
                # This brings it into the watch, which is how its death is seen at once.
                state.cache.pods.observe(
                    await state.cluster.mark(kinds.POD, pod.meta, labels={names.ROLE_LABEL: "worker"})
                )
        return Worker(
            namespace=self._namespace,
            identity=identity,
            node=node,
            grace_seconds=grace,
            last_seen=state.now(),
            **vars(credentials),
        )

    async def _save_if_due(self, session: WorkerSession) -> None:
        worker, saved = session.worker, session.saved
        if (
            saved is None
            or saved.last_seen + _SAVE_EVERY <= worker.last_seen
            or (worker.draining and saved.busy != worker.busy)
            or (saved.draining, saved.disabled) != (worker.draining, worker.disabled)
        ):
            await self._state.store.save_worker(worker)
            session.saved = worker

    def workers(self) -> list[WorkerBody]:
        sessions = self._workers.sessions.values()
        found = [self._describe(each) for each in sessions if self._namespace in ("", each.worker.namespace)]
        return sorted(
            found, key=lambda each: (each.namespace, each.identity.app, each.identity.host, each.identity.started_at)
        )

    def _describe(self, session: WorkerSession) -> WorkerBody:
        on_record = {run.job for run in self._state.records.of_worker(session.worker.key)}
        return body_of(WorkerBody, session.worker).but(
            holding=sorted(on_record | session.holds.jobs()),
            no_evidence=self._workers.doubt(session),
            problem=session.problem,
        )

    def _find(self, worker_id: str) -> WorkerSession:
        if session := self._workers.sessions.get(key_of(self._namespace, worker_id)):
            return session
        raise Missing(f"there is no worker {worker_id} in namespace {self._namespace}")

    async def switch(self, worker_id: str, disabled: bool) -> WorkerBody:
        session = self._find(worker_id)
        session.worker = session.worker.but(disabled=disabled)
        self._state.queues.scheduler.add()
        await self._save_if_due(session)
        return self._describe(session)

    async def release(self, worker_id: str, reason: str) -> WorkerBody:
        """On a person's word that its work has stopped. Returns the worker as it was before."""
        state, session = self._state, self._find(worker_id)
        before = self._describe(session)
        if not before.no_evidence:
            cause = "is in contact" if before.holding else "holds nothing"
            raise Denied(f"worker {worker_id} {cause}; only a worker that shows NoEvidence can be released")
        log.warning("worker %s was released without evidence: %s", before.key, reason)
        # Before any await: the person's word does not cover what the worker may be given if it comes back meanwhile.
        silent = state.now() >= self._workers.heard_at(session) + SILENCE
        runs = list(state.records.of_worker(before.key)) if silent else []
        session.holds.clear()
        state.worker_holds_changed(session)
        state.queues.workers.add(before.key)
        for run in runs:
            with suppress(Denied):
                await RunService(state).release_with_worker(run, reason)
        return before
