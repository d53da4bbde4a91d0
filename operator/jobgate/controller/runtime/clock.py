"""The time, and a watch for jumps in it. Timers count elapsed time, so they are all wrong after a jump."""

import asyncio
import logging
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from jobgate.resources.base import format_duration

log = logging.getLogger(__name__)

_CHECK_EVERY_SECONDS = 5
_SMALLEST_STEP = timedelta(seconds=2)

Clock = Callable[[], datetime]


def wall_clock() -> datetime:
    now = datetime.now(UTC)
    return now.replace(microsecond=now.microsecond // 1000 * 1000)


async def watch_for_steps(now: Clock, on_step: Callable[[], None]) -> None:
    loop = asyncio.get_running_loop()
    origin = now() - timedelta(seconds=loop.time())
    while True:
        await asyncio.sleep(_CHECK_EVERY_SECONDS)
        step = now() - timedelta(seconds=loop.time()) - origin
        origin += step
        if abs(step) >= _SMALLEST_STEP:
            direction = "forward" if step > timedelta(0) else "back"
            log.warning("the clock has jumped %s by %s", direction, format_duration(abs(step)))
            on_step()
