"""Signal handlers that forked children do not inherit. With them, a Pool could not terminate its children."""

import os
import signal
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

_forking = threading.local()


@dataclass(frozen=True)
class _Handler:
    call: Callable[[int, Any], object]
    replaced: Any

    def __call__(self, number: int, frame: object) -> None:
        self.call(number, frame)


def on_stop(call: Callable[[int, Any], object]) -> None:
    """Handles SIGINT and SIGTERM. Call this on the main thread."""
    for number in _STOP_SIGNALS:
        signal.signal(number, _Handler(call, signal.getsignal(number) or signal.SIG_DFL))


def restore() -> None:
    """Restores the program's earlier handlers. If the program has set a handler since then, that handler stays."""
    for number in _STOP_SIGNALS:
        while isinstance(handler := signal.getsignal(number), _Handler):
            signal.signal(number, handler.replaced)


def _block() -> None:
    """Without this, a signal that reached the child before `restore` would be lost."""
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)


def _unblock() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=restore)
    os.register_at_fork(before=_block, after_in_parent=_unblock, after_in_child=_unblock)
