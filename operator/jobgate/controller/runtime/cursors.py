"""Every job's cursors, in memory. Like records, they are written only if unchanged since they were read."""

import asyncio
from collections.abc import Callable
from weakref import WeakValueDictionary

from jobgate.controller.runtime.cluster_cache import ClusterCache
from jobgate.controller.runtime.failures import Conflict
from jobgate.controller.runtime.records import RecordCache, new_version
from jobgate.core.model.compaction import compacted
from jobgate.core.model.cursors import Cursors
from jobgate.core.ports import Store, Unavailable
from jobgate.core.triggers.slice_parents import SliceProgress
from jobgate.protocol.errors import Unstorable
from jobgate.resources.keys import JobKey


class CursorCache:
    def __init__(self, store: Store) -> None:
        self.listeners: list[Callable[[JobKey], None]] = []
        self.refused: dict[JobKey, str] = {}
        """By job, why the store refused the last write."""
        self._store = store
        self._known: dict[JobKey, Cursors] = {}
        self._unanswered: set[JobKey] = set()
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def lock(self, job_key: JobKey) -> asyncio.Lock:
        return self._locks.setdefault(job_key, asyncio.Lock())

    def of(self, job_key: JobKey) -> Cursors:
        return self._known.get(job_key) or Cursors(job=job_key)

    async def reload_all(self) -> None:
        self._known = {each.job: each for each in await self._store.cursors()}

    def damaged(self) -> list[JobKey]:
        return [key for key, cursors in self._known.items() if cursors.damage]

    async def reload_doubtful(self) -> None:
        """Someone may have repaired a damaged one in the store, and a write that timed out may have succeeded."""
        for job_key in sorted({*self.damaged(), *self._unanswered}):
            before = self.of(job_key)
            stored = await self._read(job_key)
            self._unanswered.discard(job_key)
            if self.of(job_key) is before and stored != before:
                self._note(stored)

    async def save(self, cursors: Cursors) -> Cursors:
        return cursors if cursors == self.of(cursors.job) else await self._write(cursors)

    async def confirm(self, job_key: JobKey) -> None:
        """Fails if another operator has moved the cursors. If one is about to move them, its write will fail."""
        await self._write(self.of(job_key))

    async def _read(self, job_key: JobKey) -> Cursors:
        return next(iter(await self._store.cursors(job_key)), Cursors(job=job_key))

    async def _write(self, cursors: Cursors) -> Cursors:
        saved = cursors.but(revision=new_version())
        try:
            written = await self._store.save_cursors(saved, cursors.revision)
        except Unavailable:
            self._unanswered.add(cursors.job)
            raise
        except Unstorable as error:
            if self.refused.get(cursors.job) != str(error):
                self.refused[cursors.job] = str(error)
                self._note(self.of(cursors.job))
            raise
        self.refused.pop(cursors.job, None)
        if not written:
            self._note(await self._read(cursors.job))
            raise Conflict
        self._note(saved)
        return saved

    def _note(self, cursors: Cursors) -> None:
        self._known[cursors.job] = compacted(cursors)
        for listener in self.listeners:
            listener(cursors.job)


def slice_progress(cache: ClusterCache, records: RecordCache, cursors: CursorCache) -> SliceProgress:
    return SliceProgress(cache.rules, cursors.of, records.of_job)
