"""Makes it safe to cancel a call to MongoDB on Python 3.11.

There, `asyncio.wait_for` runs the driver's wait for a server or a connection in a task of its own. If the call is
cancelled just as that wait times out, the task takes the driver's lock and never releases it. Every later call hangs.
And if a call is cancelled just as a write to the socket ends, `wait_for` drops the cancellation and the call goes on.
"""

import asyncio
import sys
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import pymongo.lock

T = TypeVar("T")


async def _wait_for(waiting: Awaitable[T], seconds: float | None) -> T:
    """As in Python 3.12, it waits in the caller's task."""
    async with asyncio.timeout(seconds):
        return await waiting


def make_cancellation_safe() -> None:
    if sys.version_info < (3, 12):
        vars(pymongo.lock)["wait_for"] = _wait_for


@contextmanager
def keeping_cancellation() -> Iterator[None]:
    """Raises a cancellation that the driver has dropped. Otherwise its loop, and so the operator, would never stop."""
    task = asyncio.current_task()
    assert task
    requested = task.cancelling()
    try:
        yield
    finally:
        if task.cancelling() > requested:
            raise asyncio.CancelledError
