"""Writes the status of JobDefinitions."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from jobgate.controller.executors.base import ExecutorDrivers
from jobgate.controller.reconcilers.problems import Problems
from jobgate.controller.reconcilers.scheduler import SchedulerLoop
from jobgate.controller.runtime.clock import Clock
from jobgate.controller.runtime.cluster_cache import ClusterCache
from jobgate.controller.runtime.cursors import CursorCache
from jobgate.controller.runtime.records import RecordCache
from jobgate.controller.runtime.throttle import WriteThrottle
from jobgate.controller.runtime.workqueue import WorkQueue
from jobgate.controller.semaphore import Semaphore
from jobgate.controller.triggers.base import TriggerDriver
from jobgate.core import status
from jobgate.core.executors.registry import executor_of
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.records import RunQuery
from jobgate.core.ports import Store
from jobgate.core.run import damage
from jobgate.resources.definition import JobStatus
from jobgate.resources.keys import JobKey
from jobgate.resources.reasons import Reason
from jobgate.resources.run import RESULTS, Phase


@dataclass(eq=False)
class JobStatusReconciler:
    store: Store
    cache: ClusterCache
    records: RecordCache
    cursors: CursorCache
    semaphore: Semaphore
    scheduler: SchedulerLoop
    problems: Problems
    drivers: ExecutorDrivers
    triggers: Sequence[TriggerDriver]
    throttle: WriteThrottle
    queue: WorkQueue[JobKey]
    now: Clock
    new_results: dict[JobKey, str] = field(default_factory=dict)
    """The id of a run that has ended, and may not be in its job's status yet."""

    async def reconcile(self, key: JobKey) -> None:
        job = self.cache.jobs.items.get(key)
        if job is None:
            self.new_results.pop(key, None)
        if job is None or not self.semaphore.ready:
            return
        if status.is_routine(job, self.cache.rules, self.now()):
            self.throttle.defer(self.queue, key)
        refusal = await self.drivers[executor_of(job.spec)].check(job) if job.spec else None
        if refusal and refusal.reason is Reason.POD_REFUSED:
            self.queue.add_at(key, status.next_check(job, self.now()))
        now, active = self.now(), self.records.of_job(key)
        view = status.job_status(job, refusal, active, self.cache.rules, now, self.scheduler.unrecorded_work[key])
        newest = self.new_results.get(key)
        if newest or not job.status:
            view = await self._with_results(view, job)
        for driver in self.triggers:
            view = await driver.add_status(view, job)
        view = status.with_trigger(view, job, self.cursors.of(key), now)
        if stuck := self.problems.of_job(key):
            view = view.but(message=stuck.message)
        view = damage.in_status(view, job, self.problems.of_cursor(key), self.records.damaged_of_job(key), self.now())
        await self.cache.jobs.write_status(job.meta, job.status, view)
        if self.new_results.get(key) == newest:
            self.new_results.pop(key, None)

    async def _with_results(self, view: JobStatus, job: JobDefinition) -> JobStatus:
        store, query = self.store, RunQuery(namespace=job.meta.namespace, job=job.meta.name)
        recent = await store.find_runs(query.but(phases=RESULTS, limit=10))
        successes = [run for run in recent if run.phase == Phase.SUCCEEDED]
        if recent and not successes:
            successes = await store.find_runs(query.but(phases=(Phase.SUCCEEDED,), limit=1))
        return status.with_results(view, recent, next(iter(successes), None))

    async def recover(self) -> None:
        """The last operator may have died before it wrote the latest results into their jobs' statuses."""
        latest, jobs = await self.store.find_runs(RunQuery(phases=RESULTS, limit=500)), self.cache.jobs.items.values()
        busy = [job.key for job in jobs if job.status.get("running") or job.status.get("queued")]
        self.new_results |= {run.job_key: run.id for run in latest} | dict.fromkeys(busy, "unknown")
