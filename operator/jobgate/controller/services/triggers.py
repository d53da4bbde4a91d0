"""What people and running jobs ask of cursors and topics."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from jobgate.controller.reconcilers.activity import ActivityRecorder
from jobgate.controller.runtime import (
    Clock,
    ClusterCache,
    CursorCache,
    RecordCache,
    new_version,
    retrying,
    slice_progress,
)
from jobgate.controller.semaphore import Semaphore
from jobgate.core import activity
from jobgate.core.model.activity import Activity
from jobgate.core.model.cursors import SliceCursor
from jobgate.core.ports import Store
from jobgate.core.triggers import coverage, messages, slice_parents, slices
from jobgate.core.triggers.registry import trigger_of
from jobgate.protocol.activity import Person
from jobgate.protocol.errors import Denied, Missing
from jobgate.protocol.messages import Publication, Published
from jobgate.protocol.slices import (
    BackfillCancel,
    BackfillRequest,
    BackfillView,
    Coverage,
    CursorMove,
    CursorTarget,
    MovePreview,
)
from jobgate.resources.keys import JobKey, ObjectKey
from jobgate.resources.triggers import Slices


@dataclass(eq=False)
class TriggerService:
    store: Store
    cache: ClusterCache
    records: RecordCache
    cursors: CursorCache
    semaphore: Semaphore
    activity: ActivityRecorder
    on_publish: Callable[[ObjectKey], None]
    now: Clock
    _message_order: int = 0

    @property
    def _progress(self) -> slice_parents.SliceProgress:
        return slice_progress(self.cache, self.records, self.cursors)

    async def publish(self, namespace: str, topic: str, publication: Publication) -> Published:
        self.semaphore.require_ready()
        now = self.now()
        order = max(self._message_order, int(now.timestamp() * 1_000_000))
        self._message_order = order + len(publication.messages)
        pending = messages.to_store(publication, namespace, topic, new_version(), order, now)
        repeatable = [each.id for each in pending if each.key or publication.request_id]
        taken = set(await self.store.taken_messages(repeatable)) if repeatable else set()
        try:
            stored = await self.store.add_messages([each for each in pending if each.id not in taken])
        finally:
            self.on_publish(ObjectKey.of(namespace, topic))
        return Published(stored=stored, duplicates=len(publication.messages) - stored)

    async def coverage(self, job_key: JobKey) -> Coverage:
        return await self._change(job_key, lambda cursor, _: cursor)

    async def backfill(self, job_key: JobKey, request: BackfillRequest, by: Person) -> BackfillView:
        planned: list[BackfillView] = []
        id_ = coverage.backfill_id(request.request_id or new_version())

        def change(cursor: SliceCursor, spec: Slices) -> SliceCursor:
            if not request.dry_run and (first := cursor.backfill(id_)):
                planned.append(coverage.view(cursor, first))
                return cursor
            backfill = coverage.plan_backfill(cursor, spec, request, id_, by.label, self.now())
            counts = slice_parents.downstream_slices(job_key, backfill.remaining, self._progress, self.now())
            view = coverage.view(cursor, backfill).but(downstream_slices=counts)
            plan = coverage.plan_of_backfill(view)
            coverage.check_plan(request.plan, plan)
            planned.append(view.but(plan=plan) if request.dry_run else view)
            return coverage.add_backfill(cursor, backfill) if backfill.remaining and not request.dry_run else cursor

        def entry(*_: SliceCursor) -> Activity:
            return activity.of_backfill(job_key, planned[-1], by, request.reason, self.now())

        await self._change(job_key, change, entry)
        return planned[-1]

    async def cancel_backfills(self, job_key: JobKey, request: BackfillCancel, by: Person) -> Coverage:
        entry = partial(activity.of_cancelled_backfills, job_key, by, request.reason, self.now())
        return await self._change(job_key, lambda cursor, _: coverage.cancel_backfills(cursor, request.id), entry)

    async def preview_move(self, job_key: JobKey, target: CursorTarget) -> MovePreview:
        previews: list[MovePreview] = []

        def look(cursor: SliceCursor, spec: Slices) -> SliceCursor:
            previews.append(self._preview_move(job_key, cursor, spec, target))
            return cursor

        await self._change(job_key, look)
        return previews[-1]

    async def move_cursor(self, job_key: JobKey, request: CursorMove, by: Person) -> Coverage:
        epoch, entry = new_version(), partial(activity.of_cursor_move, job_key, by, request, self.now())

        def change(cursor: SliceCursor, spec: Slices) -> SliceCursor:
            if request.request_id in cursor.moves:
                return cursor
            if request.plan is not None:
                coverage.check_plan(request.plan, self._preview_move(job_key, cursor, spec, request).plan)
            return coverage.move(cursor, request, epoch)

        return await self._change(job_key, change, entry, moves=True)

    def _preview_move(self, job_key: JobKey, cursor: SliceCursor, spec: Slices, target: CursorTarget) -> MovePreview:
        preview = coverage.preview_move(cursor, spec, target, self.now())
        counts = slice_parents.downstream_slices(job_key, preview.rerun.ranges, self._progress, self.now())
        preview = preview.but(downstream_slices=counts)
        return preview.but(plan=coverage.plan_of_move(preview))

    async def _change(
        self,
        job_key: JobKey,
        change: Callable[[SliceCursor, Slices], SliceCursor],
        entry: Callable[[SliceCursor, SliceCursor], Activity] | None = None,
        *,
        moves: bool = False,
    ) -> Coverage:
        """If the cursor changes, `entry` gets it as it is before and after that."""
        self.semaphore.require_ready()
        job = await self.cache.jobs.fetch(job_key)
        if job is None:
            raise Missing(f"there is no JobDefinition {job_key}")
        if job.spec is None or (spec := job.spec.slices) is None:
            cause = f"is invalid: {job.problem}" if job.problem else "has no slices"
            raise Denied(f"JobDefinition {job.meta.name} {cause}")

        async def attempt() -> Coverage:
            # Take the lock. A busy job's cursor changes so often that this write would always conflict.
            async with self.cursors.lock(job_key):
                cursors = self.cursors.of(job_key)
                before = cursors.slices or slices.new_cursor(job, spec)
                cursor = change(before, spec)
                if moves or not cursors.damage:
                    if entry and cursor != before:
                        await self.activity.record(entry(before, cursor))
                    await self.cursors.save(cursors.but(slices=cursor, damage=None))
                elif cursor != before:
                    problem = trigger_of(job.spec).cursor_problem(job, cursors, None)
                    raise Denied(f"{job.meta.name} is blocked: {problem}")
            view = coverage.coverage(cursor, spec, self.now())
            return slice_parents.with_parents(view, job_key, spec, self._progress, self.now())

        return await retrying(attempt)
