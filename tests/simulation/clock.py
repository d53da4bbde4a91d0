"""An event loop that jumps to its next timer where a real one would sleep."""

import asyncio
import selectors
from datetime import UTC, datetime, timedelta

# Just before the clocks go back in Europe.
EPOCH = datetime(2026, 10, 25, 0, 56, tzinfo=UTC)
_MOST_STEPS_WITHOUT_WAITING = 200_000


class _Jumping(selectors.SelectSelector):
    time = 0.0
    steps = 0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits for ever"
        self.steps = 0 if timeout else self.steps + 1
        assert self.steps < _MOST_STEPS_WITHOUT_WAITING, "some loop never waits"
        self.time += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._jumping = _Jumping()
        super().__init__(self._jumping)

    def time(self):
        return self._jumping.time


def now():
    return EPOCH + timedelta(milliseconds=int(asyncio.get_running_loop().time() * 1000))
