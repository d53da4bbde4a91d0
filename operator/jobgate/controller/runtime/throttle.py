"""When the API server is the limit, a namespace's launches and results go before the rest of its writes."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from jobgate.controller.runtime.pacing import CALLS_AT_ONCE, Pacer
from jobgate.controller.runtime.workqueue import K, WorkQueue
from jobgate.core.status import ROUTINE_PATIENCE

_LULL_SECONDS = 0.5


class WriteThrottle:
    def __init__(self) -> None:
        self._pacer = Pacer()
        self._calls: Counter[str] = Counter()
        self._ends_at: dict[str, float] = {}

    @asynccontextmanager
    async def urgent(self, namespace: str, *, large: bool = False) -> AsyncIterator[None]:
        """Around a call that launches a pod or shows a result. A `large` one sends or gets a large object."""
        self._calls[namespace] += 1
        try:
            async with self._pacer.turn(namespace, large=large):
                yield
        finally:
            now = asyncio.get_running_loop().time()
            if self._is_busy(namespace):
                self._ends_at = {each: time for each, time in self._ends_at.items() if now < time}
                self._ends_at[namespace] = now + _LULL_SECONDS
            self._calls[namespace] -= 1
            if not self._calls[namespace]:
                del self._calls[namespace]

    def _is_busy(self, namespace: str) -> bool:
        """By its own calls, or by those of many namespaces. One neighbour alone puts off nothing."""
        return max(self._calls[namespace], len(self._calls)) >= CALLS_AT_ONCE

    def defer(self, queue: WorkQueue[K], key: K, at_most: float = ROUTINE_PATIENCE) -> None:
        """Ends the key's turn if there is a throttle. Much of what waits is overtaken, and need never be written."""
        namespace, now = queue.namespace_of(key), asyncio.get_running_loop().time()
        if self._is_busy(namespace) or now < self._ends_at.get(namespace, 0) or self._pacer.should_wait(namespace):
            queue.requeue_after(key, at_most)
