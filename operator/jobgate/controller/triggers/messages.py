"""Turns a topic's messages into batches. The record is stored first, and the messages are deleted afterwards."""

from contextlib import suppress
from dataclasses import dataclass

from jobgate.controller.runtime import Conflict, together
from jobgate.controller.triggers.base import TriggerDriver
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.records import PendingMessage
from jobgate.core.ports import Store
from jobgate.core.triggers import messages
from jobgate.resources.definition import JobStatus
from jobgate.resources.keys import JobKey, ObjectKey
from jobgate.resources.triggers import MessagesStatus

_MOST_MESSAGES_READ = 2000


@dataclass(eq=False)
class MessageDriver(TriggerDriver):
    store: Store

    async def reconcile(self, job_key: JobKey, job: JobDefinition | None) -> None:
        if not (job and job.spec and (spec := job.spec.messages) and (room := self._free_slots(job))):
            return
        namespace = job_key.namespace
        now, limit = self.now(), min(room * spec.batch_size, _MOST_MESSAGES_READ)
        due = await self.store.pending_messages(namespace, spec.topic, limit, due_by=now)
        if damaged := [each for each in due if each.damage]:
            await self._fail_damaged(job, damaged)
            return
        batches = list(messages.pack(due, spec.batch_size))
        if len(due) < limit:
            self.queues.triggers.add_at(job.key, await self.store.next_message_time(namespace, spec.topic, after=now))
        elif len(batches) > 1 and len(batches[-1]) < spec.batch_size:
            batches.pop()  # The last batch is short only because of the read's limit.

        decisions = [self.admitter.decide(messages.batch_run(job, batch, now)) for batch in batches[:room]]
        runs = [decision.run for decision in decisions if not decision.run.phase.final]
        ids = [message.id for run in runs for message in run.messages]
        if not ids:
            return
        try:
            await together(*map(self.records.save, runs))
        except Conflict:
            # Another job, or an earlier try, has some of them. Delete only those that are in a record.
            await self.store.delete_messages(await self.store.taken_messages(ids))
            raise
        await self.store.delete_messages(ids)
        self.topic_changed(messages.topic_of(job))

    async def _fail_damaged(self, job: JobDefinition, damaged: list[PendingMessage]) -> None:
        """Each becomes a failed batch of its own, so that it does not block the topic."""
        for message in damaged:
            with suppress(Conflict):
                await self.records.save(messages.damaged_run(job, message, self.now()))
        taken = await self.store.taken_messages([each.id for each in damaged])
        await self.store.delete_messages(taken)
        if not taken:
            raise Conflict
        self.topic_changed(messages.topic_of(job))

    def topic_changed(self, topic: ObjectKey) -> None:
        for job in self.cache.jobs.group(topic):
            self.queues.triggers.add(job.key)
            self.queues.job_statuses.add(job.key, after=1)

    async def recover(self) -> None:
        ids = [id_ for run in self.records.active.values() for id_ in messages.owned_message_ids(run)]
        await self.store.delete_messages(ids)

    def needs_resync(self, job: JobDefinition) -> bool:
        return bool(messages.topic_of(job))

    async def add_status(self, view: JobStatus, job: JobDefinition) -> JobStatus:
        if not (topic := messages.topic_of(job)):
            return view
        return view.but(messages=MessagesStatus(backlog=await self.store.backlog(topic.namespace, topic.name)))
