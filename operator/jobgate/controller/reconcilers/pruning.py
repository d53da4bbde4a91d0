"""Applies a job's `history` to its pods, JobRuns and records."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from jobgate.controller.reconcilers.activity import ActivityRecorder
from jobgate.controller.runtime import Clock, ClusterCache, WorkQueue, WriteThrottle
from jobgate.controller.semaphore import Semaphore
from jobgate.controller.services.failed_batches import review_batches
from jobgate.core.model.objects import JobRun
from jobgate.core.model.records import RunQuery
from jobgate.core.ports import Cluster, Store, Unavailable
from jobgate.core.run.job_runs import beyond_history, finished_at
from jobgate.resources import kinds, names
from jobgate.resources.definition import History
from jobgate.resources.keys import JobKey
from jobgate.resources.run import RESULTS, Phase

# Long enough for `kubectl wait` to see the end of a run that is not to be kept.
SETTLE = timedelta(seconds=5)
WHOLE_STORE = JobKey("/")
"""The key for maintenance that belongs to no single job."""
_PRUNE_EVERY_SECONDS = 3600
_DEFINITIONS_EVERY = timedelta(hours=1)
# Longer than clocks differ, and than a replaced operator takes to notice it.
_FOLLOWERS_KEPT = timedelta(hours=1)


@dataclass(eq=False)
class Pruner:
    store: Store
    cluster: Cluster
    cache: ClusterCache
    semaphore: Semaphore
    activity: ActivityRecorder
    throttle: WriteThrottle
    queue: WorkQueue[JobKey]
    resync_seconds: float
    now: Clock
    failed_messages: dict[tuple[str, str], int] = field(default_factory=dict)
    """How many failed messages each topic had at the last resync."""
    _definitions_due: datetime | None = None

    async def reconcile(self, job_key: JobKey) -> None:
        if not self.semaphore.ready:
            self.queue.add(job_key, after=self.resync_seconds)
            return
        self.throttle.defer(self.queue, job_key)
        if job_key == WHOLE_STORE:
            await self._maintain_store()
            return
        query = RunQuery.model_construct(namespace=job_key.namespace, job=job_key.name, limit=1)
        history = await self._history(job_key, query)
        job_runs = self.cache.job_runs.group(job_key)
        for job_run in beyond_history(job_runs, history):
            await self._prune(job_run)

        # Keep the last success, and the records needed to remove a pod's finalizer or to stop a JobRun running again.
        keep = {run.id for run in await self.store.find_runs(query.but(phases=(Phase.SUCCEEDED,)))}
        keep |= {job_run.run_id for job_run in job_runs if not job_run.phase.final}
        keep |= {pod.run_id for pod in self.cache.pods.items.values() if pod.has_finalizer or not pod.terminal}
        await self.store.delete_runs(job_key, await self._expired_before(job_key, history), keep)

    async def _expired_before(self, job_key: JobKey, history: History) -> datetime:
        """The record of a child, or of a batch of events, is what stops an outbox from making it a second time.

        A parent's record is kept too, since one that a late write made again would run its children again.
        """
        job = self.cache.jobs.items.get(job_key)
        if not (job and (job.parents or job.events or self.cache.graph.children(job_key))):
            return self.now() - history.records
        unfinished = (await self.store.outboxes(job_key.namespace)).values()
        return min(self.now() - history.records, min(unfinished, default=self.now()) - _FOLLOWERS_KEPT)

    async def prune_regularly(self) -> None:
        """Old records must be deleted even if their job never runs again."""
        pause = self.resync_seconds
        while True:
            await asyncio.sleep(pause)
            with suppress(Unavailable):
                keys = await self.store.job_keys()
                for position, key in enumerate(keys):
                    self.queue.add(key, after=_PRUNE_EVERY_SECONDS * position / len(keys))
                pause = _PRUNE_EVERY_SECONDS

    async def _maintain_store(self) -> None:
        await review_batches(self.store, None)
        self.failed_messages = await self.store.failed_messages()
        if self._definitions_due is None or self._definitions_due <= self.now():
            await self.store.prune_definitions()
            await self.activity.prune()
            self._definitions_due = self.now() + _DEFINITIONS_EVERY

    async def _history(self, job_key: JobKey, query: RunQuery) -> History:
        if (job := self.cache.jobs.items.get(job_key)) and job.spec:
            return job.spec.history
        # The definition is gone or unreadable. Use the last known one, so that records are not deleted early.
        latest = await self.store.find_runs(query.but(phases=RESULTS, limit=20))
        return next((run.definition.history for run in latest if run.definition), History())

    async def _prune(self, job_run: JobRun) -> None:
        pods = self.cache.pods_of(job_run.meta.namespace, job_run.run_id)
        if self.now() < finished_at(job_run) + SETTLE or any(pod.has_finalizer for pod in pods):
            self.queue.add(job_run.job_key, after=SETTLE.total_seconds())
            return
        for pod in pods:
            if not pod.meta.deleting and not pod.governed:
                await self.cluster.delete(kinds.POD, pod.meta)
        # A JobRun that someone else applied would be applied, and run, again.
        if names.CREATED_BY_LABEL in job_run.meta.labels and not job_run.meta.deleting:
            await self.activity.save()
            await self.cluster.delete(kinds.JOB_RUN, job_run.meta)
