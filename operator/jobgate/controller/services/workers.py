"""What workers ask of the controller, to claim runs and report on them, and what people ask about workers."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from operator import attrgetter

from jobgate.controller.reconcilers.activity import ActivityRecorder
from jobgate.controller.runtime import Clock, Informer, Queues, RecordCache, new_version, retrying
from jobgate.controller.semaphore import Semaphore
from jobgate.controller.services.runs import RunService
from jobgate.controller.workers.job_workers import JobWorkerWriter
from jobgate.controller.workers.registry import OpenClaim, WorkerRegistry, WorkerSession
from jobgate.controller.workers.reports import ReportHandler
from jobgate.core import activity
from jobgate.core.executors.freeing_holds import SILENCE
from jobgate.core.executors.worker import executor as worker_executor, limits as worker_limits
from jobgate.core.model.bodies import body_of
from jobgate.core.model.pods import Pod
from jobgate.core.model.workers import Worker
from jobgate.core.ports import Store, Unavailable
from jobgate.protocol.activity import Action, Person
from jobgate.protocol.errors import Denied, Missing
from jobgate.protocol.workers import Assignment, Assignments, Claim, Identity, Instructions, Reports, WorkerBody
from jobgate.resources import kinds, names
from jobgate.resources.keys import ObjectKey

log = logging.getLogger(__name__)

_SAVE_EVERY = timedelta(seconds=60)


@dataclass(frozen=True)
class WorkerAccount:
    """The identity that Kubernetes has verified, not the one that the worker reports."""

    user: str
    pod: ObjectKey | None = None
    pod_uid: str | None = None


@dataclass(eq=False)
class WorkerService:
    store: Store
    pods: Informer[Pod]
    records: RecordCache
    semaphore: Semaphore
    workers: WorkerRegistry
    queues: Queues
    run_service: RunService
    activity: ActivityRecorder
    new_writer: Callable[[WorkerSession], JobWorkerWriter]
    new_report_handler: Callable[[WorkerSession], ReportHandler]
    now: Clock

    async def claim(self, namespace: str, claim: Claim, account: WorkerAccount) -> Assignments:
        session = await self._heartbeat(namespace, claim.worker, account)
        if claim.epoch is None:
            self._refuse_old_protocol(session)
        await self._save_if_due(session)
        while session.claim and session.claim.grants:
            await session.claim.answered.wait()
        if not self._assignments(session, claim):
            await self._wait_for_grant(session, claim)
        return Assignments(runs=self._assignments(session, claim))

    def _refuse_old_protocol(self, session: WorkerSession) -> None:
        host, remedy = session.worker.identity.host, "Upgrade its jobgate package and restart it"
        problem = f"worker {host} uses an older protocol, and gets no new runs. {remedy}"
        if session.problem != problem:
            session.problem = problem
            self.queues.wake_scheduler()
        raise Denied(problem)

    async def _wait_for_grant(self, session: WorkerSession, claim: Claim) -> None:
        session.close_idle_claim()
        mine = session.claim = OpenClaim(claim)
        self.queues.wake_scheduler()
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(mine.answered.wait(), claim.wait_seconds)
            if mine.grants:
                await mine.answered.wait()
        finally:
            if not mine.grants:
                session.close(mine)

    def _assignments(self, session: WorkerSession, claim: Claim) -> list[Assignment]:
        """Only what this operator has assigned in this epoch, and never what a record alone says."""
        self.semaphore.require_ready()
        if claim.epoch != self.semaphore.epoch.value:
            raise Unavailable("the operator has begun a new epoch, and needs a report before the next claim")
        given = session.holds.sent_with(claim.number)
        runs = self.records.of_worker(session.worker.key)
        return [worker_executor.assignment(run) for run in runs if (run.id, run.attempts[-1].token) in given]

    async def report(self, namespace: str, reports: Reports, account: WorkerAccount) -> Instructions:
        busy = sum(each.verdict is None for each in reports.runs)
        state = {"busy": busy, "totals": reports.totals, "draining": reports.draining}
        session = await self._heartbeat(namespace, reports.worker, account, **state)
        # If this is the last report, runs that are bound later under an abandoned claim would keep their holds.
        while (claim := session.claim) and (reports.draining or claim.claim.number <= reports.settled):
            session.close_idle_claim()
            await claim.answered.wait()
        self.semaphore.require_ready()
        reply = await self.new_report_handler(session).handle(reports)
        await self._save_if_due(session)
        if reports.draining and not session.holds:
            # This may be the last report. After the worker exits, another operator would need evidence that it is idle.
            self.semaphore.require_ready()
            await retrying(self.new_writer(session).bring_up_to_date, tries=3)
        return reply

    async def _heartbeat(
        self, namespace: str, identity: Identity, account: WorkerAccount, **state: object
    ) -> WorkerSession:
        self.semaphore.require_ready()
        key = ObjectKey.of(namespace, identity.id)
        session = self.workers.sessions.get(key)
        if session is None or not session.worker.user:
            new = await self._register(namespace, identity, account)
            self.semaphore.require_ready()
            if key not in self.workers.sessions and (refusal := self._refusal(namespace, identity)):
                raise Denied(refusal)
            session = self.workers.session(new)
            if not session.worker.user and session.worker.pod_uid == new.pod_uid:
                session.worker = new.but(identity=session.worker.identity)
        worker, now = session.worker, self.now()
        if (worker.user, worker.pod_uid) != (account.user, account.pod_uid):
            raise Denied(f"the worker id {identity.id} belongs to another account or pod")
        if len(identity.jobs) > len(worker.identity.jobs) and (refusal := self._refusal(namespace, identity)):
            if not self.workers.listing(session):
                raise Denied(refusal)
            # Accept the report without the new jobs, so that the worker's results are saved.
            identity = identity.but(jobs=worker.identity.jobs)
        session.worker = worker.but(identity=identity, last_seen=now, **state)
        if now >= worker.last_seen + SILENCE or session.worker.draining:
            self.workers.holds_changed(session)
            self.queues.workers.add(key)
        return session

    def _refusal(self, namespace: str, identity: Identity) -> str | None:
        workers = (session.worker for session in self.workers.sessions.values())
        others = [w.identity for w in workers if w.namespace == namespace and w.identity.id != identity.id]
        return worker_limits.refusal(namespace, others, identity)

    async def _register(self, namespace: str, identity: Identity, account: WorkerAccount) -> Worker:
        node, grace = identity.host, None
        if account.pod:
            pod = await self.pods.find(account.pod, account.pod_uid)
            if pod is None or pod.node is None:
                raise Denied(f"pod {account.pod}, which the token is bound to, is not running")
            node, grace = pod.node, pod.grace_seconds
            if names.ROLE_LABEL not in pod.meta.labels:
                # The label adds the pod to the watch, so that its end is seen at once.
                await self.pods.mark(pod.meta, labels={names.ROLE_LABEL: "worker"})
        now, verified = self.now(), vars(account)
        return Worker(namespace=namespace, identity=identity, node=node, grace_seconds=grace, last_seen=now, **verified)

    async def _save_if_due(self, session: WorkerSession) -> None:
        worker, saved = session.worker, session.saved
        if (
            saved is None
            or saved.last_seen + _SAVE_EVERY <= worker.last_seen
            or (worker.draining and saved.busy != worker.busy)
            or (saved.draining, saved.disabled) != (worker.draining, worker.disabled)
        ):
            await self.store.save_worker(worker)
            session.saved = worker

    def list_workers(self, namespace: str) -> list[WorkerBody]:
        self.semaphore.require_ready()
        sessions = self.workers.sessions.values()
        found = [self._describe(each) for each in sessions if namespace in ("", each.worker.namespace)]
        return sorted(found, key=attrgetter("namespace", "identity.app", "identity.host", "identity.started_at"))

    def _describe(self, session: WorkerSession) -> WorkerBody:
        holding = sorted({run.job for run in self.records.of_worker(session.worker.key)} | session.holds.jobs())
        body = body_of(WorkerBody, session.worker)
        return body.but(holding=holding, no_evidence=self.workers.no_evidence(session), problem=session.problem)

    def _find(self, key: ObjectKey) -> WorkerSession:
        self.semaphore.require_ready()
        if session := self.workers.sessions.get(key):
            return session
        raise Missing(f"there is no worker {key.name} in namespace {key.namespace}")

    async def set_disabled(self, key: ObjectKey, disabled: bool, by: Person, reason: str | None) -> WorkerBody:
        session = self._find(key)
        if disabled != session.worker.disabled:
            await self._record("DisableWorker" if disabled else "EnableWorker", session, by, reason)
        session.worker = session.worker.but(disabled=disabled)
        self.queues.wake_scheduler()
        await self._save_if_due(session)
        return self._describe(session)

    async def release(self, key: ObjectKey, by: Person, reason: str) -> WorkerBody:
        """Frees the holds because a person says that the work has stopped. Returns the worker as it was before."""
        session = self._find(key)
        if self.workers.no_evidence(session):
            await self._record("Release", session, by, reason)
            await self.run_service.results.note_unrecorded_failures(key.namespace, session.holds.possible_runs())
        before = self._describe(session)
        if not before.no_evidence:
            cause = "is in contact" if before.holding else "holds nothing"
            raise Denied(f"worker {key.name} {cause}; only a worker that shows NoEvidence can be released")
        log.warning("worker %s was released without evidence: %s", before.key, reason)
        # Before any await: the release must not cover runs that the worker gets if it comes back meanwhile.
        silent = self.now() >= self.workers.last_contact(session) + SILENCE
        runs = list(self.records.of_worker(before.key)) if silent else []
        session.holds.clear()
        self.workers.holds_changed(session)
        self.queues.workers.add(before.key)
        for run in runs:
            with suppress(Denied):
                await self.run_service.release_with_worker(run, by, reason)
        return before

    async def _record(self, action: Action, session: WorkerSession, by: Person, reason: str | None) -> None:
        worker, kind = session.worker, kinds.JOB_WORKER.name
        detail = f"{worker.identity.app} on {worker.identity.host}"
        entry = activity.entry(new_version(), action, kind, worker.key, by, self.now(), detail, reason=reason)
        await self.activity.record(entry)
