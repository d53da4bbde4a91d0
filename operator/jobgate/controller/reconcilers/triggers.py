"""Turns one job's ticks, slices and messages into records. The record is stored first; then the cursor moves."""

import logging
from datetime import datetime, timedelta

from jobgate.controller.reconcilers import admission as admitter
from jobgate.controller.runtime.failures import Conflict
from jobgate.controller.runtime.workqueue import together
from jobgate.controller.services import failed_batches
from jobgate.controller.state import State
from jobgate.core.model.cursors import SliceCursor, TickCursor
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.records import Run
from jobgate.core.scheduling import admission
from jobgate.core.scheduling.admission import Admission
from jobgate.core.triggers import cursor_ahead, messages, slices, ticks
from jobgate.resources.triggers import Messages, Slices

log = logging.getLogger(__name__)

_MOST_MESSAGES_READ = 2000
# While a job cannot take its slices, only its status changes, and that need not be every second.
_BLOCKED_PAUSE = timedelta(seconds=10)


class TriggerReconciler:
    def __init__(self, state: State) -> None:
        self._state = state
        self._refused_ticks: dict[str, datetime] = {}
        self._cursors_ahead: set[str] = set()

    async def reconcile(self, job_key: str) -> None:
        async with self._state.cursors.lock(job_key):
            await self._follow(job_key)

    async def _follow(self, job_key: str) -> None:
        state = self._state
        job = state.cache.jobs.items.get(job_key)
        if not state.semaphore.ready:
            return
        if job and job.spec and ticks.is_outdated(job, state.cursors.of(job_key).ticks):
            job = await state.cache.jobs.fetch(job_key)
        if job is None or job.spec is None:
            self._refused_ticks.pop(job_key, None)
            self._cursors_ahead.discard(job_key)
            await self._follow_slices(job_key, None, None)
            return
        await self._follow_schedule(job)
        await self._follow_slices(job_key, job, job.spec.slices)
        if job.spec.messages:
            await self._follow_topic(job, job.spec.messages)
        self._note_cursor_ahead(job)

    def _note_cursor_ahead(self, job: JobDefinition) -> None:
        state, key = self._state, job.meta.key
        ahead = cursor_ahead.cursor_ahead(job, state.cursors.of(key), state.now())
        if bool(ahead) == (key in self._cursors_ahead):
            return
        self._cursors_ahead ^= {key}
        state.queues.job_statuses.add(key)
        if ahead:
            log.warning("%s: %s", key, ahead.message)

    def _wake_at(self, job: JobDefinition, time: datetime | None) -> None:
        self._state.wake_at(self._state.queues.triggers, job.meta.key, time)

    async def _store(self, decision: Admission) -> Run:
        """The record with this id: ours, or the one that was there first."""
        records = self._state.records
        if existing := records.peek(decision.run.id):
            return existing
        if decision.displaced and (existing := await records.get(decision.run.id)):
            return existing
        try:
            return await admitter.enter(self._state, decision)
        except Conflict:
            if existing := await records.get(decision.run.id):
                return existing
            raise

    async def _store_skipped(self, stretch: Run) -> Run:
        """A change of schedule moves the cursor with no record, so a stale cursor could skip ticks that have run."""
        await self._state.cursors.confirm(stretch.job_key)
        return await self._store(Admission(stretch))

    async def _save_ticks(self, job: JobDefinition, cursor: TickCursor | None) -> None:
        await self._state.cursors.save(self._state.cursors.of(job.meta.key).but(ticks=cursor))

    async def _follow_schedule(self, job: JobDefinition) -> None:
        state, key = self._state, job.meta.key
        aligned = ticks.align(state.cursors.of(key).ticks, job, state.now())
        while aligned.cursor and aligned.skipped:
            moved = ticks.moved_past(aligned.cursor, await self._store_skipped(aligned.skipped))
            aligned = ticks.align(moved, job, state.now())
        cursor = aligned.cursor
        await self._save_ticks(job, cursor)
        if cursor is None:
            return

        now = state.now()
        if self._refused_ticks.get(key, now) > now:
            del self._refused_ticks[key]  # By a clock that was ahead.
        due = ticks.next_due(cursor.schedule, key, now)
        if owed := ticks.owed(cursor, job, now, self._refused_ticks.get(key)):
            state.queues.job_statuses.add(key, after=1.5)  # By then it shows as owed, if it still is.
            if settled := await self._settle_owed(job, cursor, owed):
                await self._save_ticks(job, settled)
                return
            self._refused_ticks[key] = owed.newest
            self._wake_at(job, state.cache.rules.next_change(key, now))
        self._wake_at(job, due)

    async def _settle_owed(self, job: JobDefinition, cursor: TickCursor, owed: ticks.Owed) -> TickCursor | None:
        """Stores nothing until the job can take a run, so that one stretch of skipped ticks gets one record."""
        state, first = self._state, owed.skipped or owed.run
        assert first
        if existing := state.records.peek(first.id):
            return ticks.moved_past(cursor, existing)
        decision = admitter.decide(state, owed.run or ticks.tick_run(job, owed.newest, state.now()))
        if not admission.takes_tick(decision, state.records.of_job(job.meta.key), newest=owed.newest):
            return None
        if owed.skipped:
            stored = await self._store_skipped(owed.skipped)
            if owed.run is None or stored.skipped_through != owed.skipped.skipped_through:
                return ticks.moved_past(cursor, stored)
        return ticks.moved_past(cursor, await self._store(decision))

    def _room(self, job: JobDefinition) -> int:
        state = self._state
        if job.spec is None or state.cache.rules.pause(job.meta.key, state.now()):
            self._wake_at(job, state.cache.rules.next_change(job.meta.key, state.now()))
            return 0
        return admission.free_slots(job.spec, state.records.of_job(job.meta.key))

    async def _follow_slices(self, job_key: str, job: JobDefinition | None, spec: Slices | None) -> None:
        state = self._state
        cursors = state.cursors.of(job_key)
        cursor = cursors.slices or (slices.new_cursor(job, spec) if job and spec else None)
        if cursor is None or cursors.damage:
            return
        # Reruns are requests, and come in by the other door.
        for run in state.records.of_job(job_key):
            if run.slice and run.definition and run.id not in cursor.open:
                cursor = slices.watching(cursor, run)
        if job and spec:
            cursor = await self._cut_slices(cursor, job, spec)
            due = slices.next_due(spec, state.now())
            self._wake_at(job, due if self._room(job) or not due else max(due, state.now() + _BLOCKED_PAUSE))
            state.queues.job_statuses.add(job_key, after=1)
        records = await state.records.get_many(list(cursor.open))
        for run_id in list(cursor.open):
            if run_id not in records or records[run_id].phase.final:
                cursor = slices.settle(cursor, run_id, records.get(run_id))
        await state.cursors.save(cursors.but(slices=cursor))

    async def _cut_slices(self, cursor: SliceCursor, job: JobDefinition, spec: Slices) -> SliceCursor:
        """Stored in order, so that what a crash leaves behind is an unbroken chain from the stored cursor."""
        records = self._state.records
        for _ in range(2 * admission.MAX_CUT_AT_ONCE):
            expected = slices.next_ids(cursor, job)
            if record := next(filter(None, map(records.peek, expected)), None):
                # One that was rebuilt after a restore does not know its backfill.
                cursor = slices.moved_past(cursor, record.but(backfill=expected[record.id]))
            elif chain := self._next_slices(cursor, job, spec):
                await records.save_chain(chain)
            else:
                break
        return cursor

    def _next_slices(self, cursor: SliceCursor, job: JobDefinition, spec: Slices) -> list[Run]:
        state, chain = self._state, []
        for _ in range(min(self._room(job), admission.MAX_CUT_AT_ONCE)):
            draft = slices.next_slice(cursor, job, spec, state.now())
            if draft is None or (run := admitter.decide(state, draft).run).phase.final:
                break
            chain.append(run)
            cursor = slices.moved_past(cursor, run)
        return chain

    async def _follow_topic(self, job: JobDefinition, spec: Messages) -> None:
        state, namespace = self._state, job.meta.namespace
        room = min(self._room(job), admission.MAX_CUT_AT_ONCE)
        if not room:
            return
        now, limit = state.now(), min(room * spec.batch_size, _MOST_MESSAGES_READ)
        due = await state.store.pending_messages(namespace, spec.topic, limit, due_by=now)
        if await failed_batches.take_damaged(state, job, due):
            return
        batches = list(messages.pack(due, spec.batch_size))
        if len(due) < limit:
            self._wake_at(job, await state.store.next_message_time(namespace, spec.topic, after=now))
        elif len(batches) > 1 and len(batches[-1]) < spec.batch_size:
            batches.pop()  # Cut short by the read, not by the topic.

        decisions = [admitter.decide(state, messages.batch_run(job, batch, now)) for batch in batches[:room]]
        runs = [decision.run for decision in decisions if not decision.run.phase.final]
        ids = [message.id for run in runs for message in run.messages]
        if not ids:
            return
        try:
            await together(*map(state.records.save, runs))
        except Conflict:
            # Another job, or an earlier try, has some of them. Only those that are in a record may go.
            await state.store.delete_messages(await state.store.taken_messages(ids))
            raise
        await state.store.delete_messages(ids)
        state.topic_changed(namespace, spec.topic)
