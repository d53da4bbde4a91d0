"""Runs a class once, as the container of a job pod."""

import asyncio
import logging
import os
import signal
from contextlib import suppress
from pathlib import Path

from jobgate.client.errors import InvalidRequest, JobError
from jobgate.client.operator_client import OperatorClient
from jobgate.core.executors.pod.template import ROOT
from jobgate.protocol.context import RunContext
from jobgate.protocol.messages import Publication, Published
from jobgate.protocol.reports import RESULT_PREFIX, JobResult, ReportReply
from jobgate.protocol.workers import HEARTBEAT
from jobgate.sdk import logs, publishing, signals
from jobgate.sdk.definition import definition_of
from jobgate.sdk.job import Job
from jobgate.sdk.loading import load
from jobgate.sdk.report_buffer import sendable
from jobgate.sdk.runner import Runner

log = logging.getLogger("jobgate.pod")

# The kubelet keeps only the last bytes of a longer message.
_TERMINATION_BYTES = 4096
_LAST_REPORT_SECONDS = 5
_TERMINATED = "the pod was told to stop"


def termination_message(ending: JobResult) -> bytes:
    while len(text := (RESULT_PREFIX + ending.model_dump_json(exclude_none=True)).encode()) >= _TERMINATION_BYTES:
        ending = ending.but(message=sendable(ending.message, len(ending.message) * 3 // 4))
    return text


def main(target: str, root: Path = Path(ROOT), termination_log: Path = Path("/dev/termination-log")) -> int:
    """Returns the exit code."""
    try:
        context = RunContext.model_validate_json((root / "context.json").read_bytes())
    except (OSError, ValueError) as error:
        raise InvalidRequest(f"this runs only in a job's pod, where it can read its context: {error}") from None
    # Process 1 ignores a signal that it has no handler for, and the import may be slow.
    signals.on_stop(signal.default_int_handler)
    try:
        job = load(target)
        definition_of(job)
        logs.set_up()
        client = OperatorClient(os.environ.get("JOBGATE_URL", ""), root / "token", os.environ.get("JOBGATE_CA_FILE"))
        ending = asyncio.run(_run(job, context, client))
    except InvalidRequest as error:
        log.error("%s", error, exc_info=error.__cause__)
        ending = JobResult(result="Failed", message=sendable(str(error)))
    except KeyboardInterrupt:
        ending = JobResult(result="Failed", message=_TERMINATED)
    try:
        termination_log.write_bytes(termination_message(ending))
    except OSError as error:
        log.error("cannot write the result %s to %s: %s", ending.result, termination_log, error)
        # Exiting with 0 would make a delayed run look finished.
        return int(ending.result in ("Failed", "Delayed"))
    return int(ending.result == "Failed")


async def _run(job: Job, context: RunContext, client: OperatorClient) -> JobResult:
    async with client:

        async def publish(topic: str, publication: Publication) -> Published:
            if not client.url:
                raise InvalidRequest("cannot publish: the operator has given this pod no JOBGATE_URL")
            return await client.post_async(Published, f"/v1/topics/{topic}/messages", publication)

        runner = Runner(job, context, publishing.from_other_threads(publish))
        signals.on_stop(lambda *_: runner.stop.request(_TERMINATED))
        work = asyncio.create_task(asyncio.to_thread(runner.run))
        reporting = asyncio.create_task(_keep_reporting(client, runner, work)) if client.url else None
        ending = await work
        if reporting:
            with suppress(TimeoutError):
                await asyncio.wait_for(reporting, _LAST_REPORT_SECONDS)
        return ending


async def _keep_reporting(client: OperatorClient, runner: Runner, work: asyncio.Task[JobResult]) -> None:
    """Reports only when there is an update, because every report resets the idle timeout."""
    warned = False
    while True:
        await asyncio.wait([work], timeout=HEARTBEAT)
        last = work.done()
        try:
            while update := runner.buffer.next_update():
                reply = await client.post_async(ReportReply, "/v1/report", update)
                runner.buffer.confirm()
                if reply.stop:
                    runner.stop.request(_TERMINATED)
                if not last:
                    break
        except JobError as error:
            if not warned:
                log.warning("the job continues, but cannot report: %s", error)
            warned = True
        if last:
            return
