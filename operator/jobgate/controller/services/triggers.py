"""What people and running jobs ask of cursors and topics."""

from collections.abc import Callable

from jobgate.controller.runtime.records import new_version
from jobgate.controller.runtime.workqueue import retrying
from jobgate.controller.state import State
from jobgate.core.model.cursors import SliceCursor
from jobgate.core.run import damage
from jobgate.core.triggers import coverage, messages, slices
from jobgate.protocol.errors import Denied, Missing
from jobgate.protocol.messages import Publication, Published
from jobgate.protocol.slices import BackfillRequest, BackfillView, Coverage, CursorMove
from jobgate.resources.triggers import Slices


class TriggerService:
    def __init__(self, state: State) -> None:
        state.semaphore.require_ready()
        self._state = state

    async def publish(self, namespace: str, topic: str, publication: Publication) -> Published:
        state, now = self._state, self._state.now()
        order = max(state.message_order, int(now.timestamp() * 1_000_000))
        state.message_order = order + len(publication.messages)
        pending = messages.to_store(publication, namespace, topic, new_version(), order, now)
        repeatable = [each.id for each in pending if each.key or publication.request_id]
        taken = set(await state.store.taken_messages(repeatable)) if repeatable else set()
        try:
            stored = await state.store.add_messages([each for each in pending if each.id not in taken])
        finally:
            state.topic_changed(namespace, topic)
        return Published(stored=stored, duplicates=len(publication.messages) - stored)

    async def coverage(self, job_key: str) -> Coverage:
        return await self._change(job_key, lambda cursor, _: cursor)

    async def backfill(self, job_key: str, request: BackfillRequest, by: str) -> BackfillView:
        planned: list[BackfillView] = []

        def change(cursor: SliceCursor, spec: Slices) -> SliceCursor:
            backfill = coverage.plan_backfill(cursor, spec, request, new_version()[:8], by, self._state.now())
            planned.append(coverage.view(cursor, backfill))
            return coverage.add_backfill(cursor, backfill) if backfill.remaining and not request.dry_run else cursor

        await self._change(job_key, change)
        return planned[-1]

    async def cancel_backfills(self, job_key: str, id_: str | None) -> Coverage:
        return await self._change(job_key, lambda cursor, _: coverage.cancel_backfills(cursor, id_))

    async def move_cursor(self, job_key: str, request: CursorMove) -> Coverage:
        return await self._change(job_key, lambda cursor, _: coverage.move(cursor, request, new_version()), moves=True)

    async def _change(
        self, job_key: str, change: Callable[[SliceCursor, Slices], SliceCursor], *, moves: bool = False
    ) -> Coverage:
        state = self._state
        job = await state.cache.jobs.fetch(job_key)
        if job is None:
            raise Missing(f"there is no JobDefinition {job_key}")
        if job.spec is None or (spec := job.spec.slices) is None:
            raise Denied(
                f"JobDefinition {job.meta.name} {f'is invalid: {job.problem}' if job.problem else 'has no slices'}"
            )

        async def attempt() -> Coverage:
            # With the lock, since a busy job's cursor changes faster than anyone else could get a write in.
            async with state.cursors.lock(job_key):
                cursors = state.cursors.of(job_key)
                before = cursors.slices or slices.new_cursor(job, spec)
                cursor = change(before, spec)
                if moves or not cursors.damage:
                    await state.cursors.save(cursors.but(slices=cursor, damage=None))
                elif cursor != before:
                    raise Denied(f"{job.meta.name} is held up: {damage.cursor_problem(job, cursors.damage)}")
            return coverage.coverage(cursor, spec, state.now())

        return await retrying(attempt)
