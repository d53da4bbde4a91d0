"""What happens at start, and after MongoDB was wiped or restored, or another operator has taken over?

The operator checks the ledger's version with each grant or soon after each pass, and its epoch in every launch. If
either is not the one that it wrote, no run gets a hold until the following steps are done. It first waits while
another operator is still granting holds, and it refuses a database of another cluster. If only a call to MongoDB has
failed, step 4 is enough.

1. Begin a new epoch in Kubernetes, so that no earlier operator can start any more work.
2. List the pods and the JobWorkers. They show all work that may be running, whatever MongoDB has lost.
   Bring the other caches up to date too, since an earlier operator may have seen later rules and labels.
3. Count each worker as running every job that its JobWorker lists, until it reports what it runs.
4. Read the records again. Rebuild the missing ones from their pods, and bind outdated ones to their newest pod.
5. Close the launches that the stored ledger had granted, and write a new ledger.

Later, when a worker reports a run that no record shows, `rebind` binds that run to its record again. Running work is
counted by its pod or its JobWorker even if these repairs fail. A hold between two attempts is lost with its record.
"""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from jobgate.controller.options import Options
from jobgate.controller.reconcilers.pruning import WHOLE_STORE
from jobgate.controller.runtime import Clock, ClusterCache, CursorCache, RecordCache, ReportListener, WorkQueue
from jobgate.controller.runtime.failures import Conflict
from jobgate.controller.semaphore import Semaphore, SemaphoreState
from jobgate.controller.workers.registry import WorkerRegistry
from jobgate.core.executors.pod import adoption
from jobgate.core.executors.worker import executor as worker_executor
from jobgate.core.model.pods import Pod
from jobgate.core.model.records import Run
from jobgate.core.model.workers import Worker
from jobgate.core.ports import Cluster, Refused, Store, StoreUnavailable, Unavailable, UnusableStore
from jobgate.core.run import damage, lifecycle
from jobgate.core.scheduling.ledger import Ledger
from jobgate.core.triggers.messages import owned_message_ids
from jobgate.protocol.errors import Unstorable
from jobgate.protocol.workers import RunReport
from jobgate.resources import kinds
from jobgate.resources.keys import JobKey
from jobgate.resources.reasons import Reason
from jobgate.resources.worker import ListedJob

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Recovery:
    store: Store
    cluster: Cluster
    cache: ClusterCache
    records: RecordCache
    cursors: CursorCache
    semaphore: Semaphore
    workers: WorkerRegistry
    listener: ReportListener
    pruning: WorkQueue[JobKey]
    options: Options
    now: Clock
    after_reload: list[Callable[[], Awaitable[None]]] = field(default_factory=list)
    """What other parts of the controller do once the records have been read again."""
    _successor_seen: tuple[object, datetime] | None = None
    """The other operator's epoch and ledger version, and since when they have not changed."""

    async def run(self) -> None:
        try:
            await self._recover()
        except (StoreUnavailable, UnusableStore):
            # The work that waits must show this cause, even if it was requested before this operator began to lead.
            with suppress(Refused, Unavailable):
                await self.cache.list_work_once()
            raise

    async def _recover(self) -> None:
        if self.semaphore.state is SemaphoreState.INTERRUPTED:
            await self._reload_store()
            self.semaphore.resume()
            return
        stored = await self.store.read_ledger()
        stored = stored.but(cluster=await self._own_cluster(stored))
        if await self._yields_to_successor(stored):
            return
        await self.semaphore.begin_epoch()
        await self.store.prepare()
        await self.cache.catch_up()
        await self.workers.begin_epoch()
        await self._reload_store()
        await self._void_grants(stored)
        await self.semaphore.open(stored)

    async def resync(self) -> None:
        """Reads the store again, since a write that seemed to fail may have succeeded."""
        await self.records.reload_all()
        await self._replace_lost_definitions()
        await self.cursors.reload_doubtful()
        await self._adopt_pods()
        self.listener.keep_only(self.records.active)
        await self.workers.forget_departed()
        self.semaphore.forget_ended()
        self.pruning.add(WHOLE_STORE, after=1)

    async def _replace_lost_definitions(self) -> None:
        """A backup that was not taken at one instant can have a record without its definition."""
        lacking = [run for run in self.records.damaged.values() if damage.lacks_definition(run)]
        for job in filter(None, map(self.cache.jobs.items.get, {run.job_key for run in lacking})):
            if job.spec:
                # Records refer to a definition by its digest, so this repairs them only if it is identical.
                with suppress(Unstorable):
                    await self.store.save_definition(job.spec)
        if lacking:
            await self.records.reload([run.id for run in lacking])

    async def _own_cluster(self, stored: Ledger) -> str:
        cluster = await self.cluster.identity()
        if stored.cluster not in ("", cluster, self.options.take_over_from):
            raise UnusableStore(
                f"this database belongs to another cluster. If that one runs no jobs any more, "
                f"set JOBGATE_TAKE_OVER_FROM (the chart's takeOverFrom) to {stored.cluster}"
            )
        return cluster

    async def _yields_to_successor(self, stored: Ledger) -> bool:
        """Two leaders that kept taking the epoch from each other would be safe, but would start nothing."""
        other, now = await self.semaphore.epoch.successor(), self.now()
        if other is None:
            return False
        if self._successor_seen is None or self._successor_seen[0] != (other.epoch, stored.version):
            self._successor_seen = ((other.epoch, stored.version), now)
        if now >= self._successor_seen[1] + self.options.takeover_delay:
            return False
        self.semaphore.yield_to(other.operator)
        return True

    async def _reload_store(self) -> None:
        await self.resync()
        await self.cursors.reload_all()
        for hook in self.after_reload:
            await hook()

    async def _void_grants(self, stored: Ledger) -> None:
        """Closes the granted launches, so that the operator that granted them cannot bind them."""
        message = "the operator that granted it was replaced; waiting for a new grant"
        for run in list(self.records.active.values()):
            if run.waiting and stored.grant_for(run):
                await self._save(lifecycle.requeue(run, Reason.GRANT_LAPSED, message, self.now()))

    async def _save(self, run: Run) -> None:
        """Skips a record that the store refuses, or whose messages were just taken. The next resync tries again."""
        try:
            await self.records.save(run)
        except (Conflict, Unstorable):
            if (stored := self.records.peek(run.id)) and not stored.damage:
                raise

    async def _adopt_pods(self) -> None:
        """Brings the records up to date with the pods. A pod counts as a holder whether or not this succeeds."""
        pods = self.cache.unsettled_pods()
        runs = await self.records.get_many({pod.run_id for pod in pods})
        for pod in pods:
            run = self.records.peek(pod.run_id) or runs.get(pod.run_id)
            if run and (run.namespace != pod.meta.namespace or (run.damage and not run.phase.final)):
                continue
            if (run is None and not pod.gated) or (run and adoption.is_beyond_repair(run, pod, self.now())):
                rebuilt = await self._rebuild(pod)
                if rebuilt and run is None:
                    rebuilt = await self._without_taken_messages(rebuilt)
                run = rebuilt and rebuilt.but(revision=run.revision if run else None)
            if run is None:
                continue
            caught_up = adoption.catch_up(run, self.cache.pods_of(run.namespace, run.id), self.now())
            if caught_up != run or run.revision is None:
                log.warning("adopted pod %s, which its record did not show", pod.meta.key, extra={"run_id": run.id})
                await self._save(caught_up)

    async def _rebuild(self, pod: Pod) -> Run | None:
        raw = await self.cluster.get(kinds.POD, pod.meta.namespace, pod.meta.name)
        run = adoption.rebuild(raw, self.cache.jobs.items.get(pod.job_key)) if raw else None
        if raw and run is None:
            log.warning("pod %s has jobgate's labels, but jobgate did not build it", pod.meta.key)
        return run

    async def _without_taken_messages(self, run: Run) -> Run:
        """The store refuses a new record with a message that another record has."""
        ids = owned_message_ids(run)
        taken = await self.store.taken_messages(ids) if ids else []
        return adoption.without_messages(run, taken) if taken else run

    def record_for(self, record: Run | None, worker: Worker, report: RunReport, listed: ListedJob) -> Run | None:
        """The record that a reported run could be bound to. A worker's report alone never creates one."""
        job_key = JobKey.of(worker.namespace, listed.name)
        record = record or self._from_job_run(job_key, report.run_id)
        return record if record and record.job_key == job_key and worker_executor.can_take(record, report) else None

    def _from_job_run(self, job_key: JobKey, run_id: str) -> Run | None:
        job, of_job = self.cache.jobs.items.get(job_key), self.cache.job_runs.group(job_key)
        job_run = next((each for each in of_job if each.run_id == run_id and each.status), None)
        if job is None or job.spec is None or job_run is None or job_run.phase.final:
            return None
        draft = job_run.draft()
        run = draft.but(definition=job.spec, labels=dict(job.meta.labels), queued_at=draft.created_at)
        return run.with_parameters(job.spec.parameters | draft.parameters, job.spec)

    async def rebind(self, record: Run, worker: Worker, report: RunReport, listed: ListedJob) -> Run | None:
        held = report.assignment
        assert held
        if held.context.fencing_token != report.token or not worker_executor.has_same_work(record, held.context):
            return None
        adopted = worker_executor.adopt(record.with_labels(listed.labels), held, worker, self.now())
        run = await self.records.save(adopted)
        log.warning("adopted %s from worker %s", run.name, worker.identity.host, extra={"run_id": run.id})
        return run
