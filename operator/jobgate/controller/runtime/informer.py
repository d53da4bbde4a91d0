"""The objects of one kind, kept current by watch events, listings and the replies to our own writes."""

import asyncio
import logging
from collections.abc import Callable, Container
from contextlib import suppress
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from jobgate.controller.runtime.failures import Conflict, describe
from jobgate.core.model.objects import Meta
from jobgate.core.ports import Cluster, Refused, Unavailable
from jobgate.resources.base import Json, Model
from jobgate.resources.keys import ObjectKey
from jobgate.resources.kinds import Kind

log = logging.getLogger(__name__)

# A kind whose listing would take more than this share of the time is listed less often, up to a limit.
_LISTING_SHARE = 0.05
_LONGEST_STRETCH = 5


class Object(Protocol):
    @property
    def meta(self) -> Meta: ...


T = TypeVar("T", bound=Object)


class UnreadableObject(Exception):
    """The object exists, so it must not be treated as deleted."""


class Entry(NamedTuple, Generic[T]):
    key: ObjectKey
    version: int
    item: T | None
    problem: str | None


def _key(raw: Json) -> ObjectKey:
    return ObjectKey.of(raw["metadata"].get("namespace", ""), raw["metadata"]["name"])


def _version(item: Object | None) -> int | None:
    return item.meta.version if item else None


def unindex(index: dict[Any, dict[str, Any]], group: str | None, key: str) -> None:
    """Removes the key from its group, and removes the group if it is then empty."""
    if group is not None and group in index:
        index[group].pop(key, None)
        if not index[group]:
            del index[group]


class Informer(Generic[T]):
    """The three sources arrive in any order, so each is ignored unless it is newer than what is known."""

    def __init__(
        self,
        cluster: Cluster,
        kind: Kind,
        read: Callable[[Json], T | None],
        group_of: Callable[[T], str] | None = None,
        read_safely: Callable[[Json], T] | None = None,
    ) -> None:
        """`read` returns None for an object that is of no interest.

        `read_safely` is for an object that `read` fails on. It leaves out what could free a hold.
        """
        self.kind = kind
        self.items: dict[ObjectKey, T] = {}
        self.listeners: list[Callable[[T | None, T | None], None]] = []
        self.unreadable: dict[ObjectKey, str] = {}
        """By key, why the latest version could not be read or processed."""
        self._cluster, self._read, self._group_of, self._read_safely = cluster, read, group_of, read_safely
        self._groups: dict[str, dict[str, T]] = {}
        # Deleted objects stay here until a listing covers their deletion.
        self._versions: dict[ObjectKey, int] = {}
        self._listed_version = 0
        # A status write that got no answer may have succeeded, so the cached status of these is in doubt.
        self._unanswered: set[ObjectKey] = set()
        self._listing = asyncio.Lock()
        self._listings_begun = self._last_listing_done = 0
        self._listing_seconds = 0.0
        self.unannounced = 0
        """Listings in a row that found changes, with no watch event in between."""

    @property
    def was_listed(self) -> bool:
        return self._last_listing_done > 0

    def group(self, name: str) -> list[T]:
        return list(self._groups.get(name, {}).values())

    def observe(self, raw: Json | None, deleted: bool = False) -> None:
        if raw is None:
            return
        key, version = _key(raw), int(raw["metadata"]["resourceVersion"])
        known = self._versions.get(key, self._listed_version)
        if version > known or (deleted and version == known):
            self._versions[key] = version
            self._put(key, *((None, None) if deleted else self._try_read(raw)))

    async def fetch(self, key: ObjectKey) -> T | None:
        """Reads from the API server. Use this when a stale answer would do harm."""
        known = self._versions.get(key)
        raw = await self._cluster.get(self.kind, key.namespace, key.name)
        if raw is None:
            if self._versions.get(key) == known:
                self._put(key, None)
            return self.items.get(key)
        version = int(raw["metadata"]["resourceVersion"])
        # At the same version it can be missing only because it lost the label that the watch selects by.
        if version > self._versions.get(key, 0) or (version == self._versions.get(key) and key not in self.items):
            self._versions[key] = version
            self._put(key, *self._try_read(raw))
        if key in self.unreadable and key not in self.items:
            raise UnreadableObject(f"{self.kind.name} {key.name}: {self.unreadable[key]}")
        return self.items.get(key)

    async def find(self, key: ObjectKey, uid: str | None = None) -> T | None:
        """Uses the cache if the object is there. Returns None only if the API server says that it is gone."""
        found = self.items.get(key)
        if found is None or (uid and found.meta.uid != uid):
            found = await self.fetch(key)
        return found if found and (not uid or found.meta.uid == uid) else None

    async def create(self, manifest: Json) -> Json:
        self.observe(created := await self._cluster.create(self.kind, manifest))
        return created

    async def mark(self, meta: Meta, **metadata: dict[str, str]) -> Json | None:
        """Adds labels or annotations. None if the object is gone."""
        self.observe(marked := await self._cluster.mark(self.kind, meta, **metadata))
        return marked

    async def write_status(self, meta: Meta, old: Json, new: Model) -> Json | None:
        """The one place that writes a status. Returns the object, or None if no write was needed."""
        if (body := new.to_json()) == old and meta.key not in self._unanswered:
            return None
        try:
            written = await self._cluster.write_status(self.kind, meta, body)
        except Unavailable:
            self._unanswered.add(meta.key)
            raise
        self._unanswered.discard(meta.key)
        if written is None:
            await self.fetch(meta.key)
            raise Conflict
        self.observe(written)
        return written

    async def catch_up(self) -> None:
        """Afterwards, the cache has every change that was made before the call."""
        await self.relist()

    async def relist(self) -> None:
        """Callers share a listing, but never one that was begun before they called."""
        wanted = self._listings_begun + 1
        async with self._listing:
            if self._last_listing_done < wanted:
                self._listings_begun += 1
                await self._relist()
                self._last_listing_done = self._listings_begun

    async def _relist(self) -> None:
        began = asyncio.get_running_loop().time()
        listed, version = await self._cluster.list_all(self.kind, self._entry)
        self._listing_seconds = asyncio.get_running_loop().time() - began
        # A listing older than the last one means that etcd was restored.
        rewound = version < self._listed_version
        newer = {} if rewound else {key: known for key, known in self._versions.items() if known > version}
        self._listed_version = version
        self._versions = {each.key: each.version for each in listed} | newer
        self.unannounced += self._apply(listed, [*self.items, *self.unreadable], newer)

    async def relist_in(self, namespace: str) -> None:
        listed, version = await self._cluster.list_all(self.kind, self._entry, namespace)
        if version < self._listed_version:
            # Either a newer listing of all namespaces has finished meanwhile, or etcd was restored.
            await self.relist()
            return
        self._apply_in(namespace, listed, version)

    def _apply_in(self, namespace: str, listed: list[Entry[T]], version: int) -> bool:
        """An empty namespace means all."""
        known = [key for key in self._versions if not namespace or key.namespace == namespace]
        newer = {key: self._versions[key] for key in known if self._versions[key] > version}
        self._versions |= dict.fromkeys(known, version) | {each.key: each.version for each in listed} | newer
        return self._apply(listed, known, newer)

    def _apply(self, listed: list[Entry[T]], known: list[ObjectKey], newer: Container[str]) -> bool:
        """Updates the cache from a listing, except for the `newer` keys. Returns whether anything changed."""
        current = dict.fromkeys(each.key for each in listed)
        before = {key: _version(self.items.get(key)) for key in (*known, *current) if key not in newer}
        for key in before:
            if key not in current:
                self._put(key, None)
        for key, _, item, problem in listed:
            if key in before and (before[key] != _version(item) or problem != self.unreadable.get(key)):
                self._put(key, item, problem)
        return any(version != _version(self.items.get(key)) for key, version in before.items())

    def _entry(self, raw: Json) -> Entry[T]:
        """Converts each object as it arrives, or reuses the known one. A long raw listing would not fit in memory."""
        key, version = _key(raw), int(raw["metadata"]["resourceVersion"])
        known = self.items.get(key)
        if known and known.meta.version == version:
            return Entry(key, version, known, self.unreadable.get(key))
        return Entry(key, version, *self._try_read(raw))

    async def resync(self, every: float) -> None:
        """Lists regularly, in case the watch missed events."""
        while True:
            await asyncio.sleep(every)
            await asyncio.sleep(min(self._listing_seconds / _LISTING_SHARE, every * _LONGEST_STRETCH) - every)
            try:
                if not self._listing.locked():
                    await self._repair()
            except (Refused, Unavailable) as error:
                log.warning("cannot list %s: %s", self.kind.plural, error)
            except Exception:
                log.exception("cannot list %s", self.kind.plural)

    async def _repair(self) -> None:
        await self.relist()

    def _try_read(self, raw: Json) -> tuple[T | None, str | None]:
        """One strange object must not stop the work on all the others."""
        try:
            return self._read(raw), None
        except Exception as error:
            log.exception("cannot read %s %s", self.kind.name, _key(raw))
            with suppress(Exception):
                if self._read_safely:
                    return self._read_safely(raw), describe(error)
            # Keep the last version that could be read.
            return self.items.get(_key(raw)), describe(error)

    def _put(self, key: ObjectKey, new: T | None, problem: str | None = None) -> None:
        self.unreadable.pop(key, None)
        self._unanswered.discard(key)
        if problem:
            self.unreadable[key] = problem
        old = self.items.pop(key, None)
        if old and self._group_of:
            unindex(self._groups, self._group_of(old), key)
        if new:
            self.items[key] = new
            if self._group_of:
                self._groups.setdefault(self._group_of(new), {})[key] = new
        if old or new:
            for listener in self.listeners:
                try:
                    listener(old, new)
                except Exception as error:
                    log.exception("cannot process %s %s", self.kind.name, key)
                    self.unreadable |= {key: describe(error)} if new else {}
