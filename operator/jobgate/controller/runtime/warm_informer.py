"""The informer of the JobDefinitions, which can be too many to list at each takeover.

It lives as long as the process does. It is filled from the API server's cache, which may be out of date, and then gets
each watch's events in order and without a gap. To prove that it is current, a new leader changes one object and waits
until the watch delivers that change. Every earlier change has then been delivered too.
"""

import asyncio
import heapq
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress

from jobgate.controller.runtime.informer import Entry, Informer
from jobgate.controller.runtime.records import new_version
from jobgate.controller.runtime.workqueue import together
from jobgate.core.model.objects import JobDefinition
from jobgate.core.ports import Cluster, Refused
from jobgate.resources import kinds
from jobgate.resources.base import Json

log = logging.getLogger(__name__)

_PROBE_TRIES = 3
# Long enough for a broken watch to be opened again.
_PROBE_SECONDS = 10


class WarmInformer(Informer[JobDefinition]):
    few = 20
    """This many are simply listed, since that takes no longer than a write and its event."""

    def __init__(self, cluster: Cluster, group_of: Callable[[JobDefinition], str], watches: Sequence[str]) -> None:
        """`watches` has the namespace of each watch, or "" for a watch of all."""
        super().__init__(cluster, kinds.JOB_DEFINITION, JobDefinition.read, group_of)
        self.watches = watches
        self.started = asyncio.Event()
        """Set once the first listing of each watch has succeeded or failed."""
        self._not_started = set(watches)
        self._positions: dict[str, int] = {}
        """By watch, the version up to which it has delivered every change."""
        self._moved = asyncio.Event()
        self._listed_in: dict[str, int] = {}
        """By watch, the version of the newest listing."""

    async def begin_watch(self, namespace: str, on_object: Callable[[Json], None]) -> int:
        """Lists from the API server's cache. Returns the version at which the watch must begin."""

        def keep(raw: Json) -> Entry[JobDefinition]:
            on_object(raw)
            return self._entry(raw)

        try:
            async with self._listing:
                listed, version = await self._cluster.list_cached(self.kind, keep, namespace)
                # After an older listing, the watch only repeats changes that are known already.
                if version >= self._last_listed(namespace):
                    self._take(namespace, listed, version)
        finally:
            self._not_started.discard(namespace)
            if not self._not_started:
                self.started.set()
        self._move(namespace, version)
        return version

    def follow(self, namespace: str, raw: Json, deleted: bool) -> None:
        """Handles the next event of a watch. None may have been left out since `begin_watch`."""
        version = int(raw["metadata"]["resourceVersion"])
        if version > self._last_listed(namespace):
            self.observe(raw, deleted)
        self._move(namespace, version)

    def _move(self, namespace: str, version: int) -> None:
        self._positions[namespace], self.unannounced = version, 0
        self._moved.set()

    async def catch_up(self) -> None:
        if self._is_worth_keeping:
            with suppress(_Unproven):
                await together(*map(self._catch_up_in, self.watches))
                return
            log.warning("cannot confirm that the watch on %s is current; listing them", self.kind.plural)
        await self.relist()

    @property
    def _is_worth_keeping(self) -> bool:
        return len(self.items) > self.few

    async def _catch_up_in(self, namespace: str) -> None:
        jobs = [job for job in self.items.values() if namespace in ("", job.meta.namespace)]
        if len(jobs) <= self.few:
            async with self._listing:
                listed, version = await self._cluster.list_all(self.kind, self._entry, namespace)
                if version < self._last_listed(namespace):
                    raise _Unproven
                self._take(namespace, listed, version)
            return
        if namespace not in self._positions:
            raise _Unproven
        known = max(self._positions[namespace], self._last_listed(namespace))
        version = await self._write_probe(jobs)
        if version <= known:
            raise _Unproven  # etcd was restored.
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                while self._positions[namespace] < version:
                    self._moved.clear()
                    await self._moved.wait()
        except TimeoutError:
            raise _Unproven from None

    async def _write_probe(self, jobs: list[JobDefinition]) -> int:
        """Returns the version of the change. The job's next status does not have the field."""
        # The jobs that have not changed for longest are the least likely to change now.
        for job in heapq.nsmallest(
            _PROBE_TRIES, (each for each in jobs if each.status), lambda each: each.meta.version
        ):
            patch = {"status": {"watchProbe": new_version()}}
            with suppress(Refused):
                written = await self._cluster.patch_if_unchanged(self.kind, job.meta, patch, "status")
                # An outdated CRD drops the field, and then nothing has changed.
                if written and (version := int(written["metadata"]["resourceVersion"])) != job.meta.version:
                    return version
        raise _Unproven

    async def _repair(self) -> None:
        if not (self._is_worth_keeping and await self._repair_from_cache()):
            await self.relist()

    async def _repair_from_cache(self) -> bool:
        """False if the API server's cache is behind, which it also seems to be after etcd was restored."""
        async with self._listing:
            began, changed = asyncio.get_running_loop().time(), False
            for namespace in self.watches:
                listed, version = await self._cluster.list_cached(self.kind, self._entry, namespace)
                if version < self._last_listed(namespace):
                    return False
                changed |= self._take(namespace, listed, version)
            self._listing_seconds = asyncio.get_running_loop().time() - began
            self.unannounced += changed
        return True

    async def _relist(self) -> None:
        await super()._relist()
        self._listed_in.clear()

    def _last_listed(self, namespace: str) -> int:
        return max(self._listed_version, self._listed_in.get(namespace, 0))

    def _take(self, namespace: str, listed: list[Entry[JobDefinition]], version: int) -> bool:
        changed = self._apply_in(namespace, listed, version)
        self._listed_in[namespace] = version
        self._listed_version = covered = min(map(self._last_listed, self.watches))
        kept = self.items.keys() | self.unreadable.keys()
        self._versions = {key: known for key, known in self._versions.items() if key in kept or known > covered}
        return changed


class _Unproven(Exception):
    """Only a listing can show that the cache is current."""
