"""A short-lived cache, so that live updates do not wait for a long list, and do not request it too often."""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from cachetools import TTLCache

T = TypeVar("T")

_MIN_FRESH_SECONDS = 1
# An answer stays fresh for this many times as long as the read took.
_FRESH_FACTOR = 4
_MAX_FRESH_SECONDS = 20
# Seconds to wait for a new answer before using the previous one. The wait is longer after `invalidate`.
_BRIEF_WAIT = 0.2
_LONGER_WAIT = 2
_OLDEST_SECONDS = 300


@dataclass
class _Read:
    before: Future[Any] | None
    answer: Future[Any] = field(default_factory=Future)
    fresh_until: float = float("inf")
    outdated: bool = False

    @property
    def latest(self) -> Future[Any] | None:
        before = self.before
        return self.answer if self.answer.done() else before


class ReadCache:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._reads: TTLCache[Hashable, _Read] = TTLCache(32, _OLDEST_SECONDS, clock)
        self._lock = threading.Lock()

    def get(self, key: Hashable, load: Callable[[], T], timeout: float | None = None) -> T:
        """Errors are cached like values."""
        with self._lock:
            read, wait_seconds = self._reads.get(key), 0.0
            if read is None or read.outdated or read.fresh_until <= self._clock():
                wait_seconds = _LONGER_WAIT if read and read.outdated else _BRIEF_WAIT
                read = self._reads[key] = _Read(before=read.latest if read else None)
                threading.Thread(target=self._load, args=(read, load), daemon=True).start()
        before = read.before
        answer = before if before and not wait([read.answer], wait_seconds).done else read.answer
        return cast(T, answer.result(timeout))

    def invalidate(self) -> None:
        with self._lock:
            for read in self._reads.values():
                read.outdated = True

    def _load(self, read: _Read, load: Callable[[], object]) -> None:
        start, value, error = self._clock(), None, None
        try:
            value = load()
        except Exception as raised:
            error = raised
        now = self._clock()
        read.fresh_until = now + min(max(_MIN_FRESH_SECONDS, _FRESH_FACTOR * (now - start)), _MAX_FRESH_SECONDS)
        if error:
            read.answer.set_exception(error)
        else:
            read.answer.set_result(value)
        read.before = None
