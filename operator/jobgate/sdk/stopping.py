"""How a run is told to stop, and how it leaves its steps early."""

import threading
from collections.abc import Callable
from datetime import timedelta


class Aborted(BaseException):
    """The run has been told to stop. Like KeyboardInterrupt, it passes through `except Exception`."""


class Delayed(BaseException):
    def __init__(self, delay: timedelta, message: str) -> None:
        super().__init__(delay, message)
        self.delay, self.message = delay, message


class Stop:
    def __init__(self) -> None:
        self.reason: str | None = None
        self.interrupt: Callable[[], object] | None = None
        """Cancels the async step that is running."""
        self.requested = threading.Event()

    def request(self, reason: str) -> None:
        # Set the reason first, so that a signal handler that interrupts this call does not wait for the event's lock.
        if self.reason is None:
            self.reason = reason
            self.requested.set()
            if interrupt := self.interrupt:
                interrupt()

    def check(self) -> None:
        if self.reason is not None:
            raise Aborted(self.reason)
