"""Combines calls that are made at the same moment, so that MongoDB needs one round trip and one write to disk."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Batcher(Generic[Item, Result]):
    """Never waits for more items, so a single call is no slower. A result that is an exception fails only its call."""

    def __init__(self, send: Callable[[list[Item]], Awaitable[list[Result | Exception]]]) -> None:
        self._send = send
        self._waiting: list[Item] = []

    async def add(self, item: Item) -> Result:
        position = len(self._waiting)
        self._waiting.append(item)
        if position == 0:
            self._next_batch = asyncio.create_task(self._flush())
        # If one caller is cancelled, the writes of the other callers must continue.
        result = (await asyncio.shield(self._next_batch))[position]
        if isinstance(result, Exception):
            raise result
        return result

    async def _flush(self) -> list[Result | Exception]:
        items, self._waiting = self._waiting, []
        return await self._send(items)
