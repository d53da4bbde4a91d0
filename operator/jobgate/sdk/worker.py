"""Claims runs, runs them on threads, and reports on them."""

import asyncio
import contextvars
import logging
import math
import random
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from queue import SimpleQueue

from jobgate.client.errors import InvalidRequest, JobError
from jobgate.protocol.reports import JobResult
from jobgate.protocol.workers import HEARTBEAT, MAX_SLOTS, Assignment, Identity, NewJob, Registration, Reports, Totals
from jobgate.resources.base import format_duration
from jobgate.sdk import publishing
from jobgate.sdk.active_runs import ActiveRun, ActiveRuns
from jobgate.sdk.async_bridge import THREAD_PREFIX
from jobgate.sdk.job import Job
from jobgate.sdk.runner import Runner
from jobgate.sdk.worker_api import WorkerApi

log = logging.getLogger("jobgate.worker")

_IDLE_SECONDS = 10
_STOPPED = "the worker was stopped"
# How long a drained worker tries to send its last report. It tries longer if the report has results.
_LAST_REPORT_SECONDS, _RESULT_SECONDS = 2, 60
# For this long after a claim's runs have begun, a report waits for the rest of them, so that they are saved together.
_GATHER_SECONDS = 0.02
_SMALLEST_CLAIM_LIMIT = 16


def _claim_limit(slots: int) -> int:
    """With half of the slots in each claim, the operator grants one half while MongoDB saves the other."""
    return max(_SMALLEST_CLAIM_LIMIT, math.ceil(slots / 2))


async def _wait(event: asyncio.Event, seconds: float | None = None) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    was_set = event.is_set()
    event.clear()
    return was_set


async def _back_off() -> None:
    await asyncio.sleep(random.uniform(0.4, 0.9))


class WorkerLoop:
    """Every method runs on one event loop, except `_serve_slot`."""

    def __init__(
        self, api: WorkerApi, identity: Identity, jobs: Mapping[str, Job], definitions: Iterable[NewJob]
    ) -> None:
        self._publisher = publishing.from_other_threads(api.publish)
        self.api, self._identity, self._jobs = api, identity, jobs
        self._registration = Registration(jobs=list(definitions))
        self.loop = asyncio.get_running_loop()
        self._active = ActiveRuns()
        self._running: set[ActiveRun] = set()
        self._newest: set[ActiveRun] = set()
        """The runs that have not ended, of the last claim that got any."""
        self._gather_until = 0.0
        self._queue: SimpleQueue[ActiveRun | None] = SimpleQueue()
        self._report_now, self._slot_freed, self._reported = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._totals = Totals()
        self._last_contact = 0.0
        """When the worker sent the latest report that got an answer."""
        self._last_error: str | None = None
        self._claim_call: asyncio.Task[object] | None = None
        self._claiming = self._disabled = self._draining = self._aborting = False

    def drain(self, abort: bool = False) -> None:
        self._draining = True
        self._aborting |= abort
        if self._running and not abort:
            log.info("stopping: waiting for %d run(s) to end", len(self._running))
        for run in self._running if abort else ():
            run.runner.stop.request(_STOPPED)
        self._report_now.set()
        self._slot_freed.set()

    async def run(self) -> None:
        """Returns after `drain`. However it ends, no work is left running."""
        if not await self._register():
            return
        for slot in range(self._identity.slots):
            threading.Thread(target=self._serve_slot, name=f"{THREAD_PREFIX}slot-{slot}", daemon=True).start()
        try:
            async with asyncio.TaskGroup() as tasks:
                claiming = tasks.create_task(self._keep_claiming())
                await self._keep_reporting()
                claiming.cancel()
        finally:
            self.drain(abort=True)
            while self._running:
                await _wait(self._slot_freed)
            for _ in range(self._identity.slots):
                self._queue.put(None)

    async def _register(self) -> bool:
        while not self._draining:
            try:
                reply = await self.api.register(self._registration)
            except InvalidRequest:
                raise
            except JobError as error:
                self._log_once(error)
                await _back_off()
                continue
            for job, fields in reply.differences.items():
                log.warning("%s: using the stored definition; the class differs in %s", job, ", ".join(fields))
            for job, cause in reply.refused.items():
                log.warning("%s was not registered: %s", job, cause)
            return True
        return False

    def _log_once(self, error: JobError | None) -> None:
        text = str(error) if error else None
        if text and text != self._last_error:
            log.warning("%s; trying again", text)
        elif self._last_error and not text:
            log.info("the operator answers again")
        self._last_error = text

    async def _keep_claiming(self) -> None:
        while not self._draining:
            await self._reported.wait()
            slots = self._identity.slots
            free = min(slots - len(self._running), MAX_SLOTS - len(self._active), _claim_limit(slots))
            if free > 0 and not self._draining:
                await self._claim(free)
            else:
                await _wait(self._slot_freed, HEARTBEAT)
        self._report_now.set()

    async def _claim(self, free: int) -> None:
        claim = self._active.claim(self._identity, free)
        self._claiming, answer = True, None
        while answer is None and self._active.is_open(claim) and not self._draining:
            # A new epoch cancels this call, because the previous operator may never answer it.
            self._claim_call = call = asyncio.create_task(self.api.claim(claim))
            try:
                await asyncio.wait([call])
                answer = None if call.cancelled() else call.result()
            except JobError as error:
                self._log_once(error)
                # The next answer may come from a new operator, which first needs a report of our runs.
                self._reported.clear()
                self._report_now.set()
                await _back_off()
                await self._reported.wait()
            finally:
                call.cancel()
        if started := {self._start(assignment) for assignment in self._active.settle(claim, answer)}:
            self._newest, self._gather_until = started, time.monotonic() + _GATHER_SECONDS
        self._claiming = False

    def _start(self, assignment: Assignment) -> ActiveRun:
        run = ActiveRun(assignment, Runner(self._jobs[assignment.context.job], assignment.context, self._publisher))
        self._active.add(run)
        self._running.add(run)
        if self._aborting:
            run.runner.stop.request(_STOPPED)
        self._queue.put(run)
        self._watch_contact(run, time.monotonic())
        return run

    def _watch_contact(self, run: ActiveRun, received: float) -> None:
        limit = run.assignment.release_after
        if limit is None or run.result:
            return
        left = max(self._last_contact, received) + limit.total_seconds() - time.monotonic()
        if left > 0:
            self.loop.call_later(min(left, _IDLE_SECONDS), self._watch_contact, run, received)
        else:
            run.runner.stop.request(f"no contact with the operator for {format_duration(limit)} (releaseAfter)")

    def _serve_slot(self) -> None:
        while run := self._queue.get():
            began = time.monotonic()
            # Use a new context, so that a run does not see the context variables of the previous run.
            result = contextvars.Context().run(run.runner.run)
            self.loop.call_soon_threadsafe(self._end, run, result, time.monotonic() - began)

    def _end(self, run: ActiveRun, result: JobResult, seconds: float) -> None:
        run.result = result
        self._running.remove(run)
        self._newest.discard(run)
        totals, name = self._totals, run.assignment.context.run
        self._totals = Totals(
            runs=totals.runs + 1,
            errors=totals.errors + (result.result == "Failed"),
            items=min(totals.items + (result.items or 0), 2**53),
            seconds=totals.seconds + seconds,
        )
        if run.runner.stop.reason is not None and result.result == "Failed":
            log.warning("%s stopped: %s", name, result.message)
        else:
            log.debug("%s ended %s after %.3f s", name, result.result, seconds)
        self._report_now.set()
        self._slot_freed.set()

    async def _keep_reporting(self) -> None:
        failing_since: float | None = None
        while True:
            last = self._draining and not self._running and not self._claiming
            epoch = self._active.epoch
            self._report_now.clear()
            answered = await self._report()
            # If the epoch has changed, the operator needs another report, with the new epoch.
            if answered and last and not self._active and epoch == self._active.epoch:
                return
            if answered and not self._active.has_unsaved:
                failing_since = None
            elif self._draining and not self._running:
                failing_since = failing_since or time.monotonic()
                limit = _RESULT_SECONDS if self._active and not self._aborting else _LAST_REPORT_SECONDS
                if time.monotonic() >= failing_since + limit:
                    log.warning("exiting without the operator's answer; %d result(s) undelivered", len(self._active))
                    return
            await (self._wait_until_report_is_due() if answered else _back_off())
            await self._gather_results()

    async def _gather_results(self) -> None:
        until = self._gather_until
        while self._newest and (left := until - time.monotonic()) > 0:
            await _wait(self._report_now, left)

    async def _wait_until_report_is_due(self) -> None:
        while not await _wait(self._report_now, HEARTBEAT):
            if self._active or self._draining or time.monotonic() >= self._last_contact + _IDLE_SECONDS:
                return

    async def _report(self) -> bool:
        snapshot, sent = self._active.snapshot(), time.monotonic()
        reports = Reports(
            worker=self._identity,
            epoch=self._active.epoch,
            settled=self._active.settled,
            runs=[report for _, report in snapshot],
            totals=self._totals,
            draining=self._draining,
        )
        try:
            reply = await self.api.report(reports)
        except JobError as error:
            self._log_once(error)
            return False
        self._log_once(None)
        self._last_contact = sent
        self._reported.set()
        for run, report in snapshot:
            if (problem := reply.problems.get(report.run_id)) and problem != run.problem:
                run.problem = problem
                log.warning("%s: %s", run.assignment.context.run, problem)
        if self._active.apply_reply(snapshot, reply):
            self._report_now.set()
        if reply.epoch != reports.epoch and self._claim_call:
            self._claim_call.cancel()
        if reply.disabled != self._disabled:
            self._disabled = reply.disabled
            log.info("this worker has been %s", "disabled" if reply.disabled else "enabled")
        return True
