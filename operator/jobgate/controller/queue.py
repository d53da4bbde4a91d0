"""A queue of keys to look at again. One key is never worked on twice at once."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from jobgate.core.ports import Refused, Unavailable, UnusableStore

log = logging.getLogger(__name__)

T = TypeVar("T")

_LONGEST_BACKOFF = 5.0
_TRIES = 30


class Conflict(Exception):
    """Someone else wrote first. What was read is out of date, so start again."""


class _PutOff(Exception):
    pass


class WorkQueue:
    def __init__(self, name: str) -> None:
        self.name = name
        self.on_done: Callable[[float, Exception | None], None] = lambda seconds, error: None
        self._ready: asyncio.Queue[str] = asyncio.Queue()
        self._wanted: set[str] = set()
        self._working: dict[str, float] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._failures: Counter[str] = Counter()
        self._put_off_since: dict[str, float] = {}

    def add(self, key: str = "", after: float = 0) -> None:
        """Of several times for one key, the earliest counts: the handler sets its next one each time it runs."""
        if key in self._wanted:
            return
        loop, timer = asyncio.get_running_loop(), self._timers.get(key)
        if timer and after > 0 and timer.when() <= loop.time() + after:
            return
        if timer:
            self._timers.pop(key).cancel()
        if after > 0:
            self._timers[key] = loop.call_later(after, self.add, key)
            return
        self._wanted.add(key)
        if key not in self._working:
            self._ready.put_nowait(key)

    def put_off(self, key: str, at_most: float) -> None:
        """For a handler: ends this turn and takes another shortly, unless the key has waited long enough."""
        now = asyncio.get_running_loop().time()
        if now < self._put_off_since.setdefault(key, now) + at_most:
            raise _PutOff

    def busiest_seconds(self) -> float:
        """How long the slowest handler under way has taken."""
        now = asyncio.get_running_loop().time()
        return now - min(self._working.values(), default=now)

    async def run(self, handle: Callable[[str], Awaitable[None]], workers: int = 1) -> None:
        # Cancelled with this task. A worker's own cancellation can be swallowed by a call that is just ending.
        running = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.TaskGroup() as tasks:
                for _ in range(workers):
                    tasks.create_task(self._work(handle, running))
                await running
        finally:
            for timer in self._timers.values():
                timer.cancel()

    async def _work(self, handle: Callable[[str], Awaitable[None]], running: asyncio.Future[None]) -> None:
        loop = asyncio.get_running_loop()
        while not running.done():
            key = await self._ready.get()
            self._wanted.discard(key)
            self._working[key] = loop.time()
            failure = None
            try:
                await handle(key)
                self._failures.pop(key, None)
                self._put_off_since.pop(key, None)
            except _PutOff:
                self.add(key, after=1)
            except Exception as error:
                failure = error
                self._retry(key, error)
            self.on_done(loop.time() - self._working.pop(key), failure)
            if key in self._wanted:
                self._ready.put_nowait(key)
            # A handler that never had to wait must not starve the others.
            await asyncio.sleep(0)

    def _retry(self, key: str, error: Exception) -> None:
        self._failures[key] += 1
        if isinstance(error, Refused | Unavailable | UnusableStore):
            log.warning("%s %s will be tried again: %s", self.name, key, error)
        elif not isinstance(error, Conflict):
            log.error("%s %s failed", self.name, key, exc_info=error)
        self.add(key, min(0.02 * 2 ** min(self._failures[key], 10), _LONGEST_BACKOFF))


async def together(*work: Awaitable[object]) -> None:
    """Lets all finish before it raises the first failure, so that nothing is still writing during the retry."""
    for result in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result


async def retrying(attempt: Callable[[], Awaitable[T]], tries: int = _TRIES) -> T:
    """For a caller who waits for the answer, and so cannot be put back in a queue."""
    for _ in range(tries):
        with suppress(Conflict):
            return await attempt()
    return await attempt()
