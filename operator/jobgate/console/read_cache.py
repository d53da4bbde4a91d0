"""A brief memory of reads, so that live updates neither wait for a long list nor keep asking for it."""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from cachetools import TTLCache

T = TypeVar("T")

_FRESH_SECONDS = 1
# A read rests for this many times as long as it took.
_REST = 4
_LONGEST_REST = 20
# How long to hope for a new answer when an older one is at hand, and how long if that is known to be outdated.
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
        """Errors are remembered like values."""
        with self._lock:
            read, hope = self._reads.get(key), 0.0
            if read is None or read.outdated or read.fresh_until <= self._clock():
                hope = _LONGER_WAIT if read and read.outdated else _BRIEF_WAIT
                read = self._reads[key] = _Read(before=read.latest if read else None)
                threading.Thread(target=self._load, args=(read, load), daemon=True).start()
        before = read.before
        return cast(T, (before if before and not wait([read.answer], hope).done else read.answer).result(timeout))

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
        read.fresh_until = now + min(max(_FRESH_SECONDS, _REST * (now - start)), _LONGEST_REST)
        if error:
            read.answer.set_exception(error)
        else:
            read.answer.set_result(value)
        read.before = None
