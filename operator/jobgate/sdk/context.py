"""The Context that a job's steps are given, and the ways in which a step is stopped early."""

import logging
import math
import operator
import threading
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from datetime import datetime, timedelta
from typing import NamedTuple, NoReturn

from jobgate.client.checks import seconds_of
from jobgate.protocol.context import ParentRun, RunContext
from jobgate.sdk import publishing
from jobgate.sdk.job import JobRef
from jobgate.sdk.names import is_job, job_name
from jobgate.sdk.report_buffer import ReportBuffer, sendable

log = logging.getLogger("jobgate.job")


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


class Slice(NamedTuple):
    start: datetime
    end: datetime
    """Not included."""


class Parents(Mapping[JobRef, ParentRun]):
    """By the name of their job. A job's class or an instance of it finds the same run."""

    def __init__(self, runs: Mapping[str, ParentRun]) -> None:
        self._runs = dict(runs)

    def __getitem__(self, job: JobRef) -> ParentRun:
        name = job_name(job) if is_job(job) else str(job)
        if name not in self._runs:
            others = f"it follows {', '.join(self._runs)}" if self._runs else "it has none, as when it is requested"
            raise KeyError(f"this run has no parent {name}; {others}")
        return self._runs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._runs)

    def __len__(self) -> int:
        return len(self._runs)

    def __repr__(self) -> str:
        return repr(self._runs)


def item_count(value: object) -> int | None:
    """Returns None unless the value is a count that a record can store."""
    try:
        count = operator.index(value)  # type: ignore[arg-type]
    except TypeError:
        return None
    return count if 0 <= count < 2**53 and not isinstance(value, bool) else None


class Context:
    """One attempt of one run. Any thread may use it."""

    def __init__(self, run: RunContext, buffer: ReportBuffer, stop: Stop, publisher: publishing.Publisher) -> None:
        self.job = run.job
        self.run_name = run.run
        self.run_id = run.run_id
        self.attempt = run.attempt
        self.priority = run.priority
        self.fencing_token = run.fencing_token
        self.trigger = run.trigger
        self.parameters = dict(run.parameters)
        self.scheduled_time = run.scheduled_time
        self.slice = Slice(run.slice_start, run.slice_end) if run.slice_start and run.slice_end else None
        self.batch_size = run.batch_size
        self.messages = list(run.messages or ())
        self.parents = Parents(run.parents or {})
        self.root = run.root
        """The id of the run that began the chain."""
        self.events = list(run.events or ())
        self.step = "prepare"
        """The name of the method that is running, or that has just raised."""
        self._buffer, self._stop, self._publisher = buffer, stop, publisher

    @property
    def data(self) -> MutableMapping[str, str]:
        """Text by key, which the record keeps and the next attempt gets back."""
        return self._buffer.data

    def log(self, *values: object) -> None:
        """Writes, as `print` would, to the run's record and to the process's log."""
        text = " ".join(map(str, values))
        self._buffer.log(text)
        log.info("%s: %s", self.run_name, text, extra={"run_id": self.run_id})

    def progress(self, percent: float | None = None, message: str | None = None, *, items: int | None = None) -> None:
        """Reports how far the run is, what it is doing, and how many items it has processed so far."""
        self._buffer.note(
            progress=None if percent is None or math.isnan(percent) else float(min(max(percent, 0), 100)),
            message=None if message is None else sendable(str(message)),
            items=item_count(items),
        )

    def result(self, text: str) -> None:
        """Describes the outcome. The text becomes the run's message if the run succeeds or is skipped."""
        self._buffer.result = sendable(str(text))
        self._buffer.note(result=self._buffer.result)

    def publish(self, topic: str, *bodies: str, key: str | None = None, delay: str | float | timedelta = 0) -> int:
        """Blocks until the messages are stored, or raises a JobError. Returns how many were not duplicates."""
        return publishing.publish(self._publisher, topic, bodies, key, delay)

    @property
    def aborted(self) -> bool:
        return self._stop.reason is not None

    def check_abort(self) -> None:
        """Raises Aborted if the run has been aborted or has timed out."""
        self._stop.check()

    def sleep(self, seconds: float) -> None:
        """Like `time.sleep`, but raises Aborted as soon as the run is told to stop."""
        self._stop.requested.wait(seconds)
        self._stop.check()

    def delay(self, duration: str | float | timedelta, message: str = "") -> NoReturn:
        """Leaves the step and puts the run back in the queue, without using up an attempt."""
        raise Delayed(seconds_of("delay", duration), sendable(str(message)))
