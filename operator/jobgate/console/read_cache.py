"""A short-lived cache, so that live updates do not wait for a long list, and do not request it too often."""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from cachetools import TTLCache

T = TypeVar("T")

_MIN_FRESH_SECONDS = 1
# An answer stays fresh for this many times as long as the read took.
_FRESH_FACTOR = 4
_MAX_FRESH_SECONDS = 20
# Seconds to wait for a new answer before using the previous one. It is longer if that one is old or outdated.
_BRIEF_WAIT = 0.2
_LONGER_WAIT = 2
# An answer is old if it has not been fresh for this long, for example because no page was open.
_OLD_AFTER = 5
_OLDEST_SECONDS = 300


class Cached(NamedTuple, Generic[T]):
    value: T
    age: float | None = None
    """For an old answer, how many seconds ago it was read."""


@dataclass
class _Read:
    before: "_Read | None"
    """The last read that has ended, until this one has."""
    began: float
    answer: Future[Any] = field(default_factory=Future)
    fresh_until: float = float("inf")
    outdated: bool = False

    @property
    def latest(self) -> "_Read | None":
        before = self.before
        return self if self.answer.done() else before

    def is_old(self, now: float) -> bool:
        return now > self.fresh_until + _OLD_AFTER


class ReadCache:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._reads: TTLCache[Hashable, _Read] = TTLCache(32, _OLDEST_SECONDS, clock)
        self._lock = threading.Lock()

    def get(self, key: Hashable, load: Callable[[], T], timeout: float | None = None) -> Cached[T]:
        """Errors are cached like values."""
        with self._lock:
            read, wait_seconds, now = self._reads.get(key), 0.0, self._clock()
            if read is None or read.outdated or read.fresh_until <= now:
                wait_seconds = _LONGER_WAIT if read and (read.outdated or read.is_old(now)) else _BRIEF_WAIT
                read = self._reads[key] = _Read(before=read.latest if read else None, began=now)
                threading.Thread(target=self._load, args=(read, load), daemon=True).start()
        before = read.before
        if before and not wait([read.answer], wait_seconds).done:
            return Cached(before.answer.result(), now - before.began if before.is_old(now) else None)
        return Cached(read.answer.result(timeout))

    def invalidate(self) -> None:
        with self._lock:
            for read in self._reads.values():
                read.outdated = True

    def _load(self, read: _Read, load: Callable[[], object]) -> None:
        value, error = None, None
        try:
            value = load()
        except Exception as raised:
            error = raised
        now = self._clock()
        read.fresh_until = now + min(max(_MIN_FRESH_SECONDS, _FRESH_FACTOR * (now - read.began)), _MAX_FRESH_SECONDS)
        if error:
            read.answer.set_exception(error)
        else:
            read.answer.set_result(value)
        read.before = None
