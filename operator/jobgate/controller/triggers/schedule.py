"""Turns a job's ticks into records."""

from dataclasses import dataclass, field
from datetime import datetime

from jobgate.controller.runtime import Conflict, CursorCache
from jobgate.controller.triggers.base import TriggerDriver
from jobgate.core.model.cursors import TickCursor
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.records import Run
from jobgate.core.scheduling.admission import Admission
from jobgate.core.triggers import ticks
from jobgate.core.triggers.schedule import takes_tick
from jobgate.resources.keys import JobKey


@dataclass(eq=False)
class ScheduleDriver(TriggerDriver):
    cursors: CursorCache
    _refused_ticks: dict[JobKey, datetime] = field(default_factory=dict)

    async def reconcile(self, job_key: JobKey, job: JobDefinition | None) -> None:
        if job is None:
            self._refused_ticks.pop(job_key, None)
            return
        aligned = ticks.align(self.cursors.of(job_key).ticks, job, self.now())
        while aligned.cursor and aligned.skipped:
            moved = ticks.moved_past(aligned.cursor, await self._store_skipped(aligned.skipped))
            aligned = ticks.align(moved, job, self.now())
        cursor = aligned.cursor
        await self._save_ticks(job, cursor)
        if cursor is None:
            return

        now = self.now()
        if self._refused_ticks.get(job_key, now) > now:
            del self._refused_ticks[job_key]  # It was set while the clock was ahead.
        due = ticks.next_due(cursor.schedule, job_key, now)
        if owed := ticks.owed(cursor, job, now, self._refused_ticks.get(job_key)):
            self.queues.job_statuses.add(job_key, after=1.5)  # By then it shows as owed, if it still is.
            if settled := await self._settle_owed(job, cursor, owed):
                await self._save_ticks(job, settled)
                return
            self._refused_ticks[job_key] = owed.newest
            self.queues.triggers.add_at(job.key, self.cache.rules.next_change(job_key, now))
        self.queues.triggers.add_at(job.key, due)

    async def _settle_owed(self, job: JobDefinition, cursor: TickCursor, owed: ticks.Owed) -> TickCursor | None:
        """Stores nothing until the job can take a run, so that one stretch of skipped ticks gets one record."""
        first = owed.skipped or owed.run
        assert first
        if existing := self.records.peek(first.id):
            return ticks.moved_past(cursor, existing)
        decision = self.admitter.decide(owed.run or ticks.tick_run(job, owed.newest, self.now()))
        if not takes_tick(decision.run, decision.displaced, self.records.of_job(job.key), newest=owed.newest):
            return None
        if owed.skipped:
            stored = await self._store_skipped(owed.skipped)
            if owed.run is None or stored.skipped_through != owed.skipped.skipped_through:
                return ticks.moved_past(cursor, stored)
        return ticks.moved_past(cursor, await self._store(decision))

    async def _store(self, decision: Admission) -> Run:
        """Returns the saved record, or the record with this id that already existed."""
        if existing := self.records.peek(decision.run.id):
            return existing
        if decision.displaced and (existing := await self.records.get(decision.run.id)):
            return existing
        try:
            return await self.admitter.save(decision)
        except Conflict:
            if existing := await self.records.get(decision.run.id):
                return existing
            raise

    async def _store_skipped(self, stretch: Run) -> Run:
        """A change of schedule moves the cursor with no record, so a stale cursor could skip ticks that have run."""
        await self.cursors.confirm(stretch.job_key)
        return await self._store(Admission(stretch))

    async def _save_ticks(self, job: JobDefinition, cursor: TickCursor | None) -> None:
        await self.cursors.save(self.cursors.of(job.key).but(ticks=cursor))
