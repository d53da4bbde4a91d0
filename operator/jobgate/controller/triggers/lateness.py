"""Applies a job's `lateAfter`."""

from dataclasses import dataclass
from datetime import timedelta

from jobgate.controller.runtime import Clock, ClusterCache, CursorCache, RecordCache, WorkQueue
from jobgate.controller.semaphore import Semaphore
from jobgate.controller.services.explanations import ExplanationService
from jobgate.controller.triggers.events import EventDriver
from jobgate.core.model.cursors import Lateness
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.records import RunQuery
from jobgate.core.ports import Store
from jobgate.core.run.lifecycle import CLOCK_SKEW
from jobgate.core.triggers import lateness
from jobgate.resources.keys import JobKey
from jobgate.resources.run import RESULTS, Phase

_MOST_READ = 100
# While a job is late, the cause can change without a change of its own records.
_REVIEW_CAUSE = timedelta(minutes=1)


@dataclass(eq=False)
class LatenessReconciler:
    store: Store
    cache: ClusterCache
    records: RecordCache
    cursors: CursorCache
    semaphore: Semaphore
    explanations: ExplanationService
    events: EventDriver
    queue: WorkQueue[JobKey]
    now: Clock

    async def reconcile(self, job_key: JobKey) -> None:
        async with self.cursors.lock(job_key):
            if not self.semaphore.ready:
                return
            await self._send(job_key)
            job, state = self.cache.jobs.items.get(job_key), self.cursors.of(job_key).lateness
            if job and job.spec:
                state = await self._advanced(job, state) if job.spec.late_after else None
            await self._save(job_key, await self._judged(job, state) if job and state else None)
            await self._send(job_key)

    async def _save(self, job_key: JobKey, state: Lateness | None) -> None:
        await self.cursors.save(self.cursors.of(job_key).but(lateness=state))

    async def _send(self, job_key: JobKey) -> None:
        if (state := self.cursors.of(job_key).lateness) and state.unsent:
            await self.events.send(job_key.namespace, state.unsent)
            await self._save(job_key, state.but(unsent=[]))

    async def _advanced(self, job: JobDefinition, state: Lateness | None) -> Lateness:
        cursors, root_key = self.cursors.of(job.key), next(iter(self.cache.graph.roots(job.key)), job.key)
        root = self.cache.jobs.items.get(root_key)
        state = lateness.begun(state, job, cursors, root)
        if job.sliced:
            return lateness.of_slices(state, job, cursors)
        query = RunQuery(
            namespace=job.meta.namespace, since=min(state.through, self.now()) - CLOCK_SKEW, limit=_MOST_READ
        )
        results = await self.store.find_runs(query.but(job=job.meta.name, phases=(Phase.SUCCEEDED, Phase.SKIPPED)))
        state = lateness.with_schedule(lateness.with_results(state, results, self.now()), job, root, self.now())
        if state.expected or state.schedule:
            return state
        # In this order, a run that ends meanwhile is in one of the two.
        unfinished = list(self.records.of_job(root_key))
        finished = await self.store.find_runs(query.but(job=root_key.name, phases=RESULTS))
        return lateness.with_root_runs(state, [*unfinished, *finished])

    async def _judged(self, job: JobDefinition, state: Lateness) -> Lateness:
        now, deadline, cause = self.now(), lateness.deadline(state, job), None
        if state.expected and lateness.is_overdue(state, job, now):
            cause = await self.explanations.delay_of(job, state.expected)
        self.queue.add_at(job.key, now + _REVIEW_CAUSE if cause else deadline)
        return lateness.judged(state, job, cause, self.cache.graph, now)
