"""Runs one attempt's steps, in the same way in a pod, a worker or a test."""

import inspect
import logging
import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from jobgate.protocol.base import StepName
from jobgate.protocol.context import RunContext
from jobgate.protocol.reports import JobResult
from jobgate.resources.run import Priority
from jobgate.sdk import async_bridge
from jobgate.sdk.context import Context, Delayed, Stop, item_count
from jobgate.sdk.job import Job
from jobgate.sdk.publishing import Publisher
from jobgate.sdk.report_buffer import ReportBuffer, sendable

log = logging.getLogger("jobgate.job")

_STEP_NAMES: dict[str, StepName] = {"prepare": "prepare", "execute": "main", "after_execution": "afterExecution"}
_OWN_MODULES = (__package__, "concurrent.futures")


class Runner:
    def __init__(self, job: Job, run: RunContext, publisher: Publisher) -> None:
        self.buffer, self.stop = ReportBuffer(run.data, run.log_bytes), Stop()
        self.error: BaseException | None = None
        """The exception that failed the run."""
        self._job, self._run = job, run
        self._ctx = Context(run, self.buffer, self.stop, publisher)
        self._step = "prepare"
        self._items: int | None = None

    def run(self) -> JobResult:
        """Blocks until the work has ended, and never raises."""
        try:
            result = self._run_steps()
        except BaseException as error:
            result = self._result_of_error(error)
        return result.but(by_itself=self.stop.reason is None)

    def _run_steps(self) -> JobResult:
        wanted = self._run_step("prepare", lambda answer: answer is None or bool(answer))
        if wanted is False and self._run.priority == Priority.CHECK_PRECONDITIONS:
            return JobResult(result="Skipped", step="prepare", message=self.buffer.result)
        self._items = self._run_step("execute", self._count)
        self._run_step("after_execution", lambda _: None)
        return JobResult(result="Succeeded", items=self._items, message=self.buffer.result)

    def _run_step(self, step: str, read: Callable[[object], Any]) -> Any:
        """What the step returned, or None if `on_error` recovered from it."""
        self.stop.check()
        self._step = self._ctx.step = step
        try:
            return read(self._call(getattr(self._job, step)))
        except Exception as error:
            if self.stop.reason is not None or self._call(self._job.on_error, error) is not True:
                raise
            self._write_traceback(error, logging.WARNING, f"on_error recovered from an error in {step}")
            return None

    def _call(self, method: Callable[..., object], *more: object) -> object:
        """An exit with code 0 ends only the step, as it does for a step that is a container."""
        pid = os.getpid()
        try:
            answer = method(self._ctx, *more)
            return async_bridge.wait_for(answer, self.stop) if inspect.isawaitable(answer) else answer
        except SystemExit as error:
            if os.getpid() != pid:
                _end_forked_child(error)
            if _exit_code(error):
                raise
            return None

    def _count(self, answer: object) -> int | None:
        count = item_count(answer)
        if count is None and answer is not None:
            # The work is done, and failing it would only repeat it.
            self._ctx.log(f"execute returned a {type(answer).__name__} that is not a count of items, so it is ignored")
        return count

    def _result_of_error(self, error: BaseException) -> JobResult:
        step = _STEP_NAMES[self._step]
        if self.stop.reason is not None:
            if isinstance(error, Exception):
                self._write_traceback(error, logging.WARNING, f"{self._step} raised while it was stopping")
            return JobResult(result="Failed", step=step, items=self._items, message=sendable(self.stop.reason))
        # A TaskGroup wraps what its tasks raise.
        first, *rest = _leaves(error)
        if isinstance(first, Delayed) and all(isinstance(each, Delayed) for each in rest):
            return JobResult(result="Delayed", step=step, delay=first.delay, message=first.message)
        self.error = error
        self._write_traceback(error, logging.ERROR, f"{self._step} failed")
        message = _exit_summary(self._step, error) if isinstance(error, SystemExit) else summary(error)
        return JobResult(result="Failed", step=step, items=self._items, message=message)

    def _write_traceback(self, error: BaseException, level: int, title: str) -> None:
        frames = error.__traceback__
        while frames and str(frames.tb_frame.f_globals.get("__name__")).startswith(_OWN_MODULES):
            frames = frames.tb_next
        self.buffer.log("".join([f"{title}\n", *traceback.format_exception(type(error), error, frames)]))
        details = (type(error), error, frames)
        log.log(level, "%s: %s", self._run.run, title, exc_info=details, extra={"run_id": self._run.run_id})


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for each in error.exceptions for leaf in _leaves(each)]
    return [error]


def _exit_code(error: SystemExit) -> int:
    """Follows the rules of the Python interpreter."""
    return int(error.code) if isinstance(error.code, int) else int(error.code is not None)


def _exit_summary(step: str, error: SystemExit) -> str:
    text = "" if isinstance(error.code, int) else summary(error).removeprefix(type(error).__name__)
    return sendable(f"{step} exited with code {_exit_code(error)}{text}")


def _end_forked_child(error: SystemExit) -> None:
    """A forked child has a copy of the run, and must not continue with the next step."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    os._exit(_exit_code(error) % 256)


def summary(error: BaseException) -> str:
    """Uses the traceback module, which handles a __str__ that raises."""
    return sendable(f"{type(error).__name__}: {traceback.TracebackException(type(error), error, None)}".rstrip(": "))
