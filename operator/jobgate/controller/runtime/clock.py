"""Notices when the clock is set, or the machine has slept. Timers count elapsed time, so they are then all wrong."""

import asyncio
import logging
from collections.abc import Callable
from datetime import timedelta

from jobgate.controller.state import Clock
from jobgate.resources.base import format_duration

log = logging.getLogger(__name__)

_LOOK_EVERY_SECONDS = 5
_SMALLEST_STEP = timedelta(seconds=2)


async def watch_for_steps(now: Clock, on_step: Callable[[], None]) -> None:
    loop = asyncio.get_running_loop()
    origin = now() - timedelta(seconds=loop.time())
    while True:
        await asyncio.sleep(_LOOK_EVERY_SECONDS)
        step = now() - timedelta(seconds=loop.time()) - origin
        origin += step
        if abs(step) >= _SMALLEST_STEP:
            direction = "forward" if step > timedelta(0) else "back"
            log.warning("the clock has jumped %s by %s", direction, format_duration(abs(step)))
            on_step()
