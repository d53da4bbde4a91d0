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
        self._open: tuple[list[Item], asyncio.Task[list[Result | Exception]]] | None = None

    async def add(self, item: Item) -> Result:
        if self._open is None:
            gathered: list[Item] = []
            self._open = (gathered, asyncio.create_task(self._flush(gathered)))
        items, task = self._open
        position = len(items)
        items.append(item)
        # If one caller is cancelled, the writes of the other callers must continue.
        result = (await asyncio.shield(task))[position]
        if isinstance(result, Exception):
            raise result
        return result

    async def _flush(self, items: list[Item]) -> list[Result | Exception]:
        self._open = None
        return await self._send(items)
