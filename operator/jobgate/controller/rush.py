"""When the API server is the limit, launches and results go before the rest."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from jobgate.controller.queue import WorkQueue
from jobgate.core.status import ROUTINE_PATIENCE

T = TypeVar("T")

_CALLS_AT_ONCE = 4
_LULL_SECONDS = 0.5


class Rush:
    def __init__(self) -> None:
        self._under_way = 0
        self._ends_at = 0.0

    async def urgent(self, call: Awaitable[T]) -> T:
        self._under_way += 1
        try:
            return await call
        finally:
            if self._under_way >= _CALLS_AT_ONCE:
                self._ends_at = asyncio.get_running_loop().time() + _LULL_SECONDS
            self._under_way -= 1

    def give_way(self, queue: WorkQueue, key: str, at_most: float = ROUTINE_PATIENCE) -> None:
        """Ends the key's turn if there is a rush. Much of what waits is overtaken, and need never be written."""
        if self._under_way >= _CALLS_AT_ONCE or asyncio.get_running_loop().time() < self._ends_at:
            queue.put_off(key, at_most)
