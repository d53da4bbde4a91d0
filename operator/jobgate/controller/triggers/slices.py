"""Turns a job's slices into records, and notes how each has ended."""

from dataclasses import dataclass
from datetime import timedelta
from itertools import takewhile

from jobgate.controller.runtime import CursorCache, new_version, slice_progress
from jobgate.controller.triggers.base import TriggerDriver
from jobgate.core.model.cursors import SliceCursor
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.records import Run
from jobgate.core.scheduling import admission
from jobgate.core.triggers import slice_parents, slices
from jobgate.resources.definition import JobStatus
from jobgate.resources.keys import JobKey
from jobgate.resources.triggers import Slices

# While a job cannot take its slices, only its status changes, and that need not be every second.
_BLOCKED_PAUSE = timedelta(seconds=10)


@dataclass(eq=False)
class SliceDriver(TriggerDriver):
    cursors: CursorCache

    @property
    def _progress(self) -> slice_parents.SliceProgress:
        return slice_progress(self.cache, self.records, self.cursors)

    async def reconcile(self, job_key: JobKey, job: JobDefinition | None) -> None:
        cursors, spec = self.cursors.of(job_key), job.spec.slices if job and job.spec else None
        cursor = cursors.slices or (slices.new_cursor(job, spec) if job and spec else None)
        if cursor is None or cursors.damage:
            return
        # A rerun of a slice is requested by a JobRun, so the cursor learns of it only here.
        for run in await self._not_in_cursor(job_key, cursor):
            cursor = slices.noting(cursor, run, has_parents=bool(self.cache.graph.parents(job_key)))
        if job and spec:
            cursor = await self._cut_slices(cursor, job, spec)
            due = slices.next_due(spec, self.now())
            if not self._free_slots(job) and due:
                due = max(due, self.now() + _BLOCKED_PAUSE)
            self.queues.triggers.add_at(job.key, due)
            self.queues.job_statuses.add(job_key, after=1)
        records = await self.records.get_many(list(cursor.open))
        needed = self._progress.needed(job_key)
        for run_id in slices.ended(cursor, records):
            cursor = slices.settle(cursor, run_id, records.get(run_id), needed)
        cursor = slice_parents.updated(cursor.but(slices=spec or cursor.slices), job_key, self._progress, new_version())
        await self.cursors.save(cursors.but(slices=cursor))

    async def _not_in_cursor(self, job_key: JobKey, cursor: SliceCursor) -> list[Run]:
        by_span = sorted(self._progress.sliced_runs(job_key), key=lambda each: each[1])
        runs = [run for run, _ in by_span if run.definition and run.id not in cursor.open]
        # A slice starts only once the cursor has it. So if it has run, another operator has settled it, and its result
        # must not count again after later ones.
        stored = await self.records.reload([run.id for run in runs]) if runs else {}
        return [run for run in runs if (now := stored.get(run.id)) and not (now.phase.final and now.attempts)]

    def needs_resync(self, job: JobDefinition) -> bool:
        return job.sliced and bool(job.parents)

    async def add_status(self, view: JobStatus, job: JobDefinition) -> JobStatus:
        blocked = job.parents and slice_parents.explain(job, self._progress, self.now())
        lateness = self.cursors.of(job.key).lateness
        # The message of a late job has this cause too.
        return (
            view.but(message=view.message or blocked.summary) if blocked and not (lateness and lateness.late) else view
        )

    async def _cut_slices(self, cursor: SliceCursor, job: JobDefinition, spec: Slices) -> SliceCursor:
        """Stores the slices in order, so that after a crash they continue from the stored cursor without a gap."""
        for _ in range(2 * admission.MAX_CUT_AT_ONCE):
            expected = slices.next_ids(cursor, job)
            if record := next(filter(None, map(self.records.peek, expected)), None):
                # A record that was rebuilt after a restore does not know its backfill.
                cursor = slices.moved_past(cursor, record.but(backfill=expected[record.id]))
                continue
            if not (chain := self._next_slices(cursor, job, spec)):
                break
            if not self.records.peek(chain[0].id):
                await self.records.save_chain(list(takewhile(lambda run: not self.records.peek(run.id), chain)))
            for run in chain:
                if (record := self.records.peek(run.id)) is None:
                    break
                cursor = slices.moved_past(cursor, record.but(backfill=run.backfill))
                if record.slice != run.slice:
                    break
        return cursor

    def _next_slices(self, cursor: SliceCursor, job: JobDefinition, spec: Slices) -> list[Run]:
        chain, ready = [], self._progress.ready(job.key)
        for _ in range(self._free_slots(job)):
            draft = slices.next_slice(cursor, job, spec, self.now(), ready)
            if draft is None or (run := self.admitter.decide(draft).run).phase.final:
                break
            chain.append(run)
            cursor = slices.moved_past(cursor, run)
        return chain
