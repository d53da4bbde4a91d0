"""Makes it safe to cancel a call to MongoDB on Python 3.11.

There, `asyncio.wait_for` runs the driver's wait for a server or a connection in a task of its own. If the call is
cancelled just as that wait times out, the task takes the driver's lock and never releases it. Every later call hangs.
"""

import asyncio
import sys
from collections.abc import Awaitable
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
