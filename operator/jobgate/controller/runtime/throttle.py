"""Shares the API server between namespaces, and puts launches and results before other writes."""

import asyncio
import math
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field

from jobgate.controller.runtime.workqueue import K, WorkQueue
from jobgate.core.status import ROUTINE_DELAY

_CALLS_AT_ONCE = 4
# A call that takes longer is waiting for something, such as a webhook, and is no load on the API server.
_LONGEST_TURN = 2.0
# The API server keeps working on a large object after it has answered, to tell its watchers.
_REST_PER_SECOND_OF_LARGE_CALL = 2
_LONGEST_REST = 5.0

_USE_FADES_IN = 5.0
_HEAVY_USE = 1.5
_HEAVIER_BY = 3
# A launch is several calls with short gaps, so a namespace counts as active for a little longer than each call.
_ACTIVE_AFTER_START, _ACTIVE_AFTER_END = 0.3, 0.1
# The wait is limited, so that many light users can slow a heavy user down but cannot stop it.
_LONGEST_WAIT, _WAIT_STEP = 0.4, 0.02
_DEFER_AFTER_BUSY = 0.5


def _now() -> float:
    return asyncio.get_running_loop().time()


@dataclass
class _User:
    """One namespace, as a user of the API server."""

    turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_CALLS_AT_ONCE))
    large_turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    active_until: float = 0
    used: float = 0
    used_at: float = 0

    @property
    def use(self) -> float:
        """The seconds that its recent calls have taken."""
        return self.used * math.exp((self.used_at - _now()) / _USE_FADES_IN)


class WriteThrottle:
    """Each namespace may make a few calls at once, and a heavy user waits for a light one."""

    def __init__(self) -> None:
        self._users: dict[str, _User] = {}
        self._calls: Counter[str] = Counter()
        """By namespace, the calls that are running or waiting for their turn."""
        self._deferring_until: dict[str, float] = {}
        self._forgotten_at = 0.0

    def defer(self, queue: WorkQueue[K], key: K, at_most: float = ROUTINE_DELAY) -> None:
        """Requeues the key while urgent calls need the API server. Many deferred writes then become unnecessary."""
        namespace = queue.namespace_of(key)
        if self._is_busy(namespace) or _now() < self._deferring_until.get(namespace, 0) or self._must_wait(namespace):
            queue.requeue_after(key, at_most)

    @asynccontextmanager
    async def urgent(self, namespace: str, *, large: bool = False) -> AsyncIterator[None]:
        """Wraps a call that launches a pod or shows a result. A `large` call sends or receives a large object."""
        self._forget_idle()
        user = self._users.setdefault(namespace, _User())
        self._calls[namespace] += 1
        try:
            async with _large_turn(user.large_turn) if large else nullcontext(), _turn(user.turns):
                latest = _now() + _LONGEST_WAIT
                while self._must_wait(namespace) and _now() < latest:  # noqa: ASYNC110
                    await asyncio.sleep(_WAIT_STEP)
                began = _now()
                user.active_until = began + _ACTIVE_AFTER_START
                try:
                    yield
                finally:
                    user.used, user.used_at = user.use + min(_now() - began, _LONGEST_TURN), _now()
                    user.active_until = _now() + _ACTIVE_AFTER_END
        finally:
            if self._is_busy(namespace):
                self._deferring_until = {each: time for each, time in self._deferring_until.items() if _now() < time}
                self._deferring_until[namespace] = _now() + _DEFER_AFTER_BUSY
            self._calls[namespace] -= 1
            if not self._calls[namespace]:
                del self._calls[namespace]

    def _is_busy(self, namespace: str) -> bool:
        """Whether this namespace makes many calls, or many namespaces make calls. One busy neighbour is not enough."""
        return max(self._calls[namespace], len(self._calls)) >= _CALLS_AT_ONCE

    def _must_wait(self, namespace: str) -> bool:
        """Whether the namespace is a heavy user, and a much lighter user is active."""
        use, now = user.use if (user := self._users.get(namespace)) else 0, _now()
        return use > _HEAVY_USE and any(
            now < other.active_until and other.use * _HEAVIER_BY < use for other in self._users.values()
        )

    def _forget_idle(self) -> None:
        if _now() > self._forgotten_at + 60:
            self._forgotten_at = _now()
            self._users = {name: user for name, user in self._users.items() if self._calls[name] or user.use > 0.01}


@asynccontextmanager
async def _turn(turns: asyncio.Semaphore) -> AsyncIterator[None]:
    await turns.acquire()
    over = asyncio.get_running_loop().create_future()
    over.add_done_callback(lambda _: turns.release())
    timer = asyncio.get_running_loop().call_later(_LONGEST_TURN, over.cancel)
    try:
        yield
    finally:
        timer.cancel()
        over.cancel()


@asynccontextmanager
async def _large_turn(lock: asyncio.Lock) -> AsyncIterator[None]:
    await lock.acquire()
    began = _now()
    try:
        yield
    finally:
        rest = min((_now() - began) * _REST_PER_SECOND_OF_LARGE_CALL, _LONGEST_REST)
        asyncio.get_running_loop().call_later(rest, lock.release)
