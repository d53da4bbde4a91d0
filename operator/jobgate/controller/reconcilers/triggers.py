"""Lets each trigger make the runs that are due for one job."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

from jobgate.controller.runtime import Clock, ClusterCache, CursorCache, WorkQueue
from jobgate.controller.semaphore import Semaphore
from jobgate.controller.triggers.base import TriggerDriver
from jobgate.core.model.objects import JobDefinition
from jobgate.core.triggers.registry import trigger_of
from jobgate.resources.keys import JobKey

log = logging.getLogger(__name__)


@dataclass(eq=False)
class TriggerReconciler:
    cache: ClusterCache
    cursors: CursorCache
    semaphore: Semaphore
    drivers: Sequence[TriggerDriver]
    statuses: WorkQueue[JobKey]
    now: Clock
    _cursors_ahead: set[JobKey] = field(default_factory=set)

    async def reconcile(self, job_key: JobKey) -> None:
        async with self.cursors.lock(job_key):
            if not self.semaphore.ready:
                return
            job = self.cache.jobs.items.get(job_key)
            if job and job.spec and self.cursors.of(job_key).has_seen_later(job.meta):
                job = await self.cache.jobs.fetch(job_key)
            valid = job if job and job.spec else None
            for driver in self.drivers:
                await driver.reconcile(job_key, valid)
            self._note_cursor_ahead(job_key, valid)

    def _note_cursor_ahead(self, job_key: JobKey, job: JobDefinition | None) -> None:
        ahead = job and trigger_of(job.spec).cursor_ahead(job, self.cursors.of(job_key), self.now())
        if bool(ahead) != (job_key in self._cursors_ahead):
            self._cursors_ahead ^= {job_key}
            self.statuses.add(job_key)
            if ahead:
                log.warning("%s: %s", job_key, ahead.message)
