"""How long a caller waits."""

import math
import time
from datetime import timedelta

Timeout = float | timedelta | None
# How long a running operator may take to react to a change.
ANSWER_SECONDS = 30
# How long a waiting call tolerates an outage, such as a restart of the API server or of the operator.
OUTAGE_SECONDS = 120


class WaitLimit:
    def __init__(self, timeout: Timeout) -> None:
        seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        self._at = math.inf if seconds is None else time.monotonic() + seconds

    @property
    def left(self) -> float:
        return max(0, self._at - time.monotonic())
