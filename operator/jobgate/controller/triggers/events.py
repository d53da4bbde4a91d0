"""Stores events for their subscribers, and turns a job's events into batches, as for messages."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime

from jobgate.controller.runtime import Conflict
from jobgate.controller.triggers.base import TriggerDriver
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.records import Run, RunQuery, UnsentEvent
from jobgate.core.ports import Store
from jobgate.core.scheduling import admission
from jobgate.core.triggers import events
from jobgate.protocol.context import JobEvent
from jobgate.resources.definition import JobStatus
from jobgate.resources.keys import JobKey
from jobgate.resources.reasons import Reason
from jobgate.resources.triggers import EventsStatus

_RECENT_RUNS = 5


@dataclass(eq=False)
class EventDriver(TriggerDriver):
    store: Store
    _with_events: set[JobKey] = field(default_factory=set)
    """The jobs for which events may be stored, whether or not they still subscribe."""

    async def send(self, namespace: str, unsent: Collection[UnsentEvent]) -> None:
        """It can be repeated. An event that is stored already, or that a run has taken, is left out."""
        pending = events.to_store(namespace, unsent)
        taken = set(await self.store.taken_messages([each.id for each in pending]))
        try:
            await self.store.add_messages([each for each in pending if each.id not in taken])
        finally:
            for name in sorted({name for each in unsent for name in each.subscribers}):
                self._wake(JobKey.of(namespace, name), after=0.2)

    def _wake(self, job_key: JobKey, after: float = 0) -> None:
        self._with_events.add(job_key)
        self.queues.triggers.add(job_key, after)
        self.queues.job_statuses.add(job_key, after=1)

    async def reconcile(self, job_key: JobKey, job: JobDefinition | None) -> None:
        if job and job.events:
            if self._free_slots(job) and (waiting := await self._waiting(job_key)):
                await self._run_if_due(job, waiting)
        elif job_key in self._with_events:
            await self._reject_leftovers(job_key)

    async def _waiting(self, job_key: JobKey) -> list[JobEvent]:
        topic = events.topic_name(job_key.name)
        stored = await self.store.pending_messages(job_key.namespace, topic, events.MAX_BATCH + 1)
        return [events.read(each, self.now()) for each in stored]

    async def _run_if_due(self, job: JobDefinition, waiting: list[JobEvent]) -> None:
        assert job.events
        batch = events.first_batch(waiting, job.spec)
        if len(batch) == len(waiting):
            due = events.due_at(job.events, batch[0], await self._last_run_at(job.key), self.now())
            if self.now() < due:
                self.queues.triggers.add_at(job.key, due)
                return
        run = self.admitter.decide(events.batch_run(job.key, batch, self.now())).run
        if not run.phase.final:
            await self._take(run)

    async def _last_run_at(self, job_key: JobKey) -> datetime | None:
        recent = await self.store.find_runs(RunQuery(namespace=job_key.namespace, job=job_key.name, limit=_RECENT_RUNS))
        return max((run.created_at for run in recent if run.trigger == "Events"), default=None)

    async def _reject_leftovers(self, job_key: JobKey) -> None:
        """The events of a job that is gone, or that no longer subscribes, end in a record too."""
        job = await self.cache.jobs.fetch(job_key)
        if job and (job.problem or job.events):
            return
        self._with_events.discard(job_key)
        try:
            if waiting := await self._waiting(job_key):
                draft = events.batch_run(job_key, events.first_batch(waiting, None), self.now())
                reason, cause = (
                    (Reason.INVALID_REQUEST, "no longer has events") if job else (Reason.JOB_NOT_FOUND, "was deleted")
                )
                await self._take(admission.reject(draft, reason, f"JobDefinition {job_key.name} {cause}", self.now()))
        except Exception:
            self._with_events.add(job_key)
            raise

    async def _take(self, run: Run) -> None:
        ids = [each.id for each in run.events]
        try:
            await self.records.save(run)
        except Conflict:
            # An earlier try has some of them. Delete only those that are in a record.
            await self.store.delete_messages(await self.store.taken_messages(ids))
            raise
        await self.store.delete_messages(ids)
        self._wake(run.job_key)

    async def recover(self) -> None:
        self._with_events |= set(filter(None, (events.subscriber_of(*each) for each in await self.store.topics())))

    def after_resync(self) -> None:
        for job_key in sorted(self._with_events):
            self.queues.triggers.add(job_key)

    def needs_resync(self, job: JobDefinition) -> bool:
        return job.events is not None

    async def add_status(self, view: JobStatus, job: JobDefinition) -> JobStatus:
        if job.events is None:
            return view
        backlog = await self.store.backlog(job.meta.namespace, events.topic_name(job.meta.name))
        return view.but(events=EventsStatus(backlog=backlog))
