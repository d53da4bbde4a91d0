"""One adapter's part in an attempt: it starts the job unless an earlier adapter did, and polls until the job ends."""

import json
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from jobgate.adapter.executor import ExecutorClient, ExecutorError, NotStarted, Outage
from jobgate.adapter.output import Log, note, one_line
from jobgate.adapter.status import Result, Status
from jobgate.client.errors import InvalidRequest, JobError, Unreachable, WrongState
from jobgate.client.operator_client import M, OperatorClient
from jobgate.protocol.context import RunContext
from jobgate.protocol.remote import AdapterInstructions, AdapterReport, AdapterSettings
from jobgate.protocol.reports import JobResult, ReportReply, Update
from jobgate.resources.base import Model

# The operator has refused the call, for example because a newer adapter exists. After other errors, a retry may work.
REFUSED = (InvalidRequest, WrongState)
ADOPTED_KEY = "resumedAlreadyRunningJob"
# Report this often even if polls are rare, so that the adapter learns of an abort soon.
_REPORT_SECONDS = 2.0
_POLL_RETRY_SECONDS, _OPERATOR_RETRY_SECONDS = 5.0, 1.0
_FAILED_POLLS_BEFORE_TROUBLE = 6
_BUSY_DELAY = timedelta(seconds=30)
_TRIGGER_VARIABLES = ("JOBGATE_SCHEDULED_TIME", "JOBGATE_SLICE_START", "JOBGATE_SLICE_END", "JOBGATE_BATCH_SIZE")


class RemoteAttempt:
    def __init__(
        self, settings: AdapterSettings, context: RunContext, operator: OperatorClient, executor: ExecutorClient
    ) -> None:
        self._settings, self._context, self._operator, self._executor = settings, context, operator, executor
        self._log = Log()
        self._message = ""
        self._unreported: Update | None = None
        self._failed_polls = 0
        self._stop_sent = self._stop_confirmed = self._operator_down = False
        self._noted: set[str] = set()

    def run(self) -> JobResult | None:
        """Returns None if it cannot be known whether the job is running."""
        with _sigterm_deferred():
            report = AdapterReport(uri=self._settings.uri) if self._settings.uri else self._start()
            stop = self._send(report, retry=True)
        uri, polled_at, pause = report.uri, 0.0, 0.0
        # An earlier adapter may have sent the stop.
        self._stop_sent = stop and self._settings.uri is not None
        while uri and not report.verdict:
            if stop and not self._stop_sent:
                # A job that has ended since the last poll keeps its own result.
                report = self._poll(uri, report)
            if stop and not report.verdict:
                self._stop(uri)
            if not report.verdict and (stop or time.monotonic() >= polled_at + pause):
                report, polled_at = self._poll(uri, report), time.monotonic()
                interval = self._settings.remote.poll_interval.total_seconds()
                pause = min(interval, _POLL_RETRY_SECONDS) if self._failed_polls else interval
            # Keep polling while the operator is down. Otherwise it would later see an empty log, and an idle job.
            with suppress(Unreachable):
                stop = self._send(report, retry=report.verdict is not None)
            if not report.verdict:
                time.sleep(max(0, min(_REPORT_SECONDS, polled_at + pause - time.monotonic())))
        return report.verdict

    def _start(self) -> AdapterReport:
        context = self._context
        instructions = self._post(AdapterInstructions, "/v1/remote", AdapterReport(starting=True), retry=True)
        if not instructions.may_start:
            return _failed("stopped before the start") if instructions.stop else _trouble("the start was sent earlier")
        try:
            job = self._executor.start(self._settings.remote.name or context.job, context.run_id, parameters(context))
        except NotStarted as error:
            return _failed(str(error))
        except ExecutorError as error:
            return _trouble(str(error))
        if job.already_running and (context.parameters or context.slice_start or context.messages):
            # That job may have other data, so its success would not mean that this run's work is done.
            busy = "the executor is busy with another run of the job; waiting"
            return AdapterReport(verdict=JobResult(result="Delayed", message=busy, delay=_BUSY_DELAY))
        note(f"{'adopted' if job.already_running else 'started'} {job.uri}")
        if job.already_running or ADOPTED_KEY in context.data:
            self._unreported = Update(data={ADOPTED_KEY: job.uri if job.already_running else None})
        return AdapterReport(uri=job.uri)

    def _poll(self, uri: str, last: AdapterReport) -> AdapterReport:
        try:
            status, dropped = self._executor.status(uri)
            logged = self._log.show(status.log_lines or [], dropped)
            if status.is_guess and not self._stop_confirmed:
                raise Outage(f"the executor gives exit code -1 and no finish time for {uri}; the job may still run")
        except ExecutorError as error:
            self._failed_polls += 1
            temporary = isinstance(error, Outage) and self._failed_polls < _FAILED_POLLS_BEFORE_TROUBLE
            return last if temporary else _trouble(str(error)).but(uri=uri)
        self._failed_polls, self._stop_confirmed = 0, False
        message = one_line(status.message or "", 1000)
        if status.status == "FINISHED":
            return _ending(status, by_itself=not self._stop_sent).but(uri=uri)
        if logged or message != self._message:
            # The update also resets the idle timeout. Unlike the log, it survives the loss of this pod.
            self._message, self._unreported = message, Update(message=message)
        return AdapterReport(uri=uri)

    def _stop(self, uri: str) -> None:
        self._note_once("stopping the job")
        self._stop_sent = True
        try:
            self._stop_confirmed |= self._executor.stop(uri)
        except ExecutorError as error:
            self._note_once(one_line(str(error), 500))

    def _send(self, report: AdapterReport, retry: bool) -> bool:
        """Returns whether the operator wants the job stopped."""
        if text := report.trouble or (report.verdict and not report.uri and report.verdict.message):
            self._note_once(text)
        if self._unreported:
            # If the update is refused, the operator must still learn the job's address and result.
            with suppress(*REFUSED):
                self._post(ReportReply, "/v1/report", self._unreported, retry)
            self._unreported = None
        return self._post(AdapterInstructions, "/v1/remote", report, retry).stop

    def _post(self, result: type[M], path: str, body: Model, retry: bool) -> M:
        """Every call is safe to repeat. With `retry`, it is repeated until the operator answers."""
        while True:
            try:
                answer = self._operator.post(result, path, body)
            except REFUSED:
                raise
            except JobError as error:
                if isinstance(error.__cause__, REFUSED):
                    raise error.__cause__ from None  # A proxy has refused this call, and would do so again.
                if not self._operator_down:
                    note(f"waiting for the operator ({one_line(str(error), 300)})")
                self._operator_down = True
                if not retry:
                    raise Unreachable(str(error)) from error
                time.sleep(_OPERATOR_RETRY_SECONDS)
            else:
                self._operator_down = False
                return answer

    def _note_once(self, text: str) -> None:
        """Any line in the pod's log counts as activity, so repeated lines would prevent the idle timeout."""
        if text not in self._noted and len(self._noted) < 100:
            self._noted.add(text)
            note(text)


def parameters(context: RunContext) -> dict[str, str]:
    """Adds the trigger's values, because the executor's protocol has no other place for them."""
    extra = {name: value for name, value in context.variables().items() if name in _TRIGGER_VARIABLES}
    if context.messages is not None:
        extra["JOBGATE_MESSAGES"] = json.dumps([message.to_json() for message in context.messages])
    return context.parameters | extra


def _ending(status: Status, by_itself: bool) -> AdapterReport:
    result = status.result or Result(ok=False, message="the executor reported the end, but no result")
    message = one_line(result.message or status.message or "", 1000)
    fits = result.exit_code is not None and -(2**31) <= result.exit_code < 2**31
    ending = JobResult(result="Succeeded" if result.ok else "Failed", message=message, by_itself=by_itself)
    return AdapterReport(verdict=ending, exit_code=result.exit_code if fits else None)


def _failed(message: str) -> AdapterReport:
    return AdapterReport(verdict=JobResult(result="Failed", message=one_line(message, 1000)))


def _trouble(message: str) -> AdapterReport:
    return AdapterReport(trouble=one_line(message, 500))


@contextmanager
def _sigterm_deferred() -> Iterator[None]:
    """If the adapter exited after the start but before reporting it, the run would keep its hold forever."""
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
