"""The objects of one kind, kept current by watch events, listings and the replies to our own writes."""

import asyncio
import logging
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from jobgate.core.objects import Meta
from jobgate.core.ports import Cluster, Refused, Unavailable
from jobgate.core.records import key_of
from jobgate.resources.base import Json
from jobgate.resources.kinds import Kind

log = logging.getLogger(__name__)

# A kind whose listing would take more than this share of the time is repaired less often, up to a point.
_LISTING_SHARE = 0.05
_LONGEST_STRETCH = 5


class Object(Protocol):
    @property
    def meta(self) -> Meta: ...


T = TypeVar("T", bound=Object)


def _key(raw: Json) -> str:
    return key_of(raw["metadata"].get("namespace", ""), raw["metadata"]["name"])


def _version(item: Object | None) -> int | None:
    return item.meta.version if item else None


class Cache(Generic[T]):
    """The three sources arrive in any order, so each is ignored unless it is newer than what is known."""

    def __init__(
        self, cluster: Cluster, kind: Kind, read: Callable[[Json], T], group_of: Callable[[T], str] | None = None
    ) -> None:
        self.kind = kind
        self.items: dict[str, T] = {}
        self.listeners: list[Callable[[T | None, T | None], None]] = []
        self._cluster, self._read, self._group_of = cluster, read, group_of
        self._groups: dict[str, dict[str, T]] = {}
        # Deleted objects stay here until a listing covers their deletion.
        self._versions: dict[str, int] = {}
        self._listed_version = 0
        self._listing = asyncio.Lock()
        self._listing_seconds = 0.0
        self.unannounced = 0
        """Listings in a row that found changes, with no word from the watch in between."""

    def group(self, name: str) -> list[T]:
        return list(self._groups.get(name, {}).values())

    def observe(self, raw: Json | None, deleted: bool = False) -> None:
        if raw is None:
            return
        key, version = _key(raw), int(raw["metadata"]["resourceVersion"])
        known = self._versions.get(key, self._listed_version)
        if version > known or (deleted and version == known):
            self._versions[key] = version
            self._put(key, None if deleted else self._try_read(raw))

    async def fetch(self, key: str) -> T | None:
        """Asks the API server, for when a stale answer would do harm."""
        known = self._versions.get(key)
        namespace, _, name = key.partition("/")
        raw = await self._cluster.get(self.kind, namespace, name)
        if raw is None:
            if self._versions.get(key) == known:
                self._put(key, None)
            return self.items.get(key)
        version = int(raw["metadata"]["resourceVersion"])
        # At the same version it can be missing only because it lost the label that the watch selects by.
        if version > self._versions.get(key, 0) or (version == self._versions.get(key) and key not in self.items):
            self._versions[key] = version
            self._put(key, self._try_read(raw))
        return self.items.get(key)

    async def find(self, key: str, uid: str | None = None) -> T | None:
        """From the cache if it is there. None only if the API server says that it is gone."""
        found = self.items.get(key)
        if found is None or (uid and found.meta.uid != uid):
            found = await self.fetch(key)
        return found if found and (not uid or found.meta.uid == uid) else None

    async def relist(self) -> None:
        async with self._listing:
            began = asyncio.get_running_loop().time()
            listed, version = await self._cluster.list_all(self.kind, self._entry)
            self._listing_seconds = asyncio.get_running_loop().time() - began
            # A listing older than the last one means that etcd was restored.
            rewound = version < self._listed_version
            newer = {} if rewound else {key: known for key, known in self._versions.items() if known > version}
            current = {key: item for key, _, item in listed}
            self._listed_version = version
            self._versions = {key: own_version for key, own_version, _ in listed} | newer
            gone = [key for key in self.items if key not in current and key not in newer]
            changed = [
                key
                for key, item in current.items()
                if key not in newer and _version(self.items.get(key)) != _version(item)
            ]
            self.unannounced += bool(gone or changed)
            for key in gone:
                self._put(key, None)
            for key in changed:
                self._put(key, current[key])

    def _entry(self, raw: Json) -> tuple[str, int, T | None]:
        """A long listing would not fit in memory as it comes, and most of it is known already."""
        key, version = _key(raw), int(raw["metadata"]["resourceVersion"])
        known = self.items.get(key)
        return key, version, known if known and known.meta.version == version else self._try_read(raw)

    async def keep_repaired(self, every: float) -> None:
        """Makes up for events that the watch missed."""
        while True:
            await asyncio.sleep(every)
            await asyncio.sleep(min(self._listing_seconds / _LISTING_SHARE, every * _LONGEST_STRETCH) - every)
            try:
                if not self._listing.locked():
                    await self.relist()
            except (Refused, Unavailable) as error:
                log.warning("cannot list %s: %s", self.kind.plural, error)
            except Exception:
                log.exception("cannot list %s", self.kind.plural)

    def _try_read(self, raw: Json) -> T | None:
        try:
            return self._read(raw)
        except Exception:
            # One strange object must not stop the work on all the others. What was last known of it stands.
            log.exception("cannot read %s %s", self.kind.name, _key(raw))
            return self.items.get(_key(raw))

    def _put(self, key: str, new: T | None) -> None:
        old = self.items.pop(key, None)
        if old and self._group_of:
            group = self._group_of(old)
            del self._groups[group][key]
            if not self._groups[group]:
                del self._groups[group]
        if new:
            self.items[key] = new
            if self._group_of:
                self._groups.setdefault(self._group_of(new), {})[key] = new
        if old or new:
            for listener in self.listeners:
                listener(old, new)
