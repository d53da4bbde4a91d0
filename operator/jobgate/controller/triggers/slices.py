"""Turns a job's slices into records, and notes how each has ended."""

from dataclasses import dataclass
from datetime import timedelta

from jobgate.controller.runtime import CursorCache
from jobgate.controller.triggers.base import TriggerDriver
from jobgate.core.model.cursors import SliceCursor
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.records import Run
from jobgate.core.scheduling import admission
from jobgate.core.triggers import slices
from jobgate.resources.keys import JobKey
from jobgate.resources.triggers import Slices

# While a job cannot take its slices, only its status changes, and that need not be every second.
_BLOCKED_PAUSE = timedelta(seconds=10)


@dataclass(eq=False)
class SliceDriver(TriggerDriver):
    cursors: CursorCache

    async def reconcile(self, job_key: JobKey, job: JobDefinition | None) -> None:
        cursors, spec = self.cursors.of(job_key), job.spec.slices if job and job.spec else None
        cursor = cursors.slices or (slices.new_cursor(job, spec) if job and spec else None)
        if cursor is None or cursors.damage:
            return
        # A rerun of a slice is requested by a JobRun, so the cursor learns of it only here.
        for run in self.records.of_job(job_key):
            if run.slice and run.definition and run.id not in cursor.open:
                cursor = slices.watching(cursor, run)
        if job and spec:
            cursor = await self._cut_slices(cursor, job, spec)
            due = slices.next_due(spec, self.now())
            if not self._free_slots(job) and due:
                due = max(due, self.now() + _BLOCKED_PAUSE)
            self.queues.triggers.add_at(job.key, due)
            self.queues.job_statuses.add(job_key, after=1)
        records = await self.records.get_many(list(cursor.open))
        for run_id in list(cursor.open):
            if run_id not in records or records[run_id].phase.final:
                cursor = slices.settle(cursor, run_id, records.get(run_id))
        await self.cursors.save(cursors.but(slices=cursor))

    async def _cut_slices(self, cursor: SliceCursor, job: JobDefinition, spec: Slices) -> SliceCursor:
        """Stores the slices in order, so that after a crash they continue from the stored cursor without a gap."""
        for _ in range(2 * admission.MAX_CUT_AT_ONCE):
            expected = slices.next_ids(cursor, job)
            if record := next(filter(None, map(self.records.peek, expected)), None):
                # A record that was rebuilt after a restore does not know its backfill.
                cursor = slices.moved_past(cursor, record.but(backfill=expected[record.id]))
            elif chain := self._next_slices(cursor, job, spec):
                await self.records.save_chain(chain)
            else:
                break
        return cursor

    def _next_slices(self, cursor: SliceCursor, job: JobDefinition, spec: Slices) -> list[Run]:
        chain = []
        for _ in range(self._free_slots(job)):
            draft = slices.next_slice(cursor, job, spec, self.now())
            if draft is None or (run := self.admitter.decide(draft).run).phase.final:
                break
            chain.append(run)
            cursor = slices.moved_past(cursor, run)
        return chain
