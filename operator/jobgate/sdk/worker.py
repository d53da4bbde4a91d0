"""Claims runs, runs them on threads, and reports on them."""

import asyncio
import contextvars
import logging
import random
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from queue import SimpleQueue

from jobgate.client.errors import InvalidRequest, JobError
from jobgate.protocol.reports import JobResult
from jobgate.protocol.workers import (
    HEARTBEAT,
    MAX_SLOTS,
    Assignment,
    Assignments,
    Claim,
    Identity,
    NewJob,
    Registration,
    Reports,
    Totals,
)
from jobgate.resources.base import format_duration
from jobgate.sdk import publishing
from jobgate.sdk.active_runs import ActiveRun, ActiveRuns
from jobgate.sdk.async_bridge import THREAD_PREFIX
from jobgate.sdk.job import Job
from jobgate.sdk.runner import Runner
from jobgate.sdk.worker_api import WorkerApi

log = logging.getLogger("jobgate.worker")

_IDLE_SECONDS = 10
# How long a worker that has drained tries to say so. It tries longer if it has verdicts to deliver.
_GOODBYE_SECONDS, _VERDICT_SECONDS = 2, 60


async def _wait(event: asyncio.Event, seconds: float | None = None) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    was_set = event.is_set()
    event.clear()
    return was_set


async def _pause() -> None:
    await asyncio.sleep(random.uniform(0.4, 0.9))


class WorkerLoop:
    """All of it runs on one loop, except `_serve_slot`."""

    def __init__(
        self, link: WorkerApi, identity: Identity, jobs: Mapping[str, Job], definitions: Iterable[NewJob]
    ) -> None:
        self.publisher = publishing.from_other_threads(link.publish)
        self._link, self._identity, self._jobs = link, identity, jobs
        self._registration = Registration(jobs=list(definitions))
        self._loop = asyncio.get_running_loop()
        self._held = ActiveRuns()
        self._running: set[ActiveRun] = set()
        self._inbox: SimpleQueue[ActiveRun | None] = SimpleQueue()
        self._news, self._room, self._introduced = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._totals = Totals()
        self._contact = 0.0
        """When the latest report that was answered had been sent."""
        self._trouble: str | None = None
        self._asking: asyncio.Task[Assignments] | None = None
        self._claiming = self._disabled = self._draining = self._aborting = False

    def drain(self, abort: bool = False) -> None:
        self._draining = True
        self._aborting |= abort
        if self._running and not abort:
            log.info("stopping: waiting for %d run(s) to end", len(self._running))
        for held in self._running if abort else ():
            held.runner.stop.request("the worker was stopped")
        self._news.set()
        self._room.set()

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
                await _wait(self._room)
            for _ in range(self._identity.slots):
                self._inbox.put(None)

    async def _register(self) -> bool:
        while not self._draining:
            try:
                reply = await self._link.register(self._registration)
            except InvalidRequest:
                raise
            except JobError as error:
                self._note_trouble(error)
                await _pause()
                continue
            for job, fields in reply.differences.items():
                log.warning("%s: the stored definition stands, though it differs in %s", job, ", ".join(fields))
            for job, cause in reply.refused.items():
                log.warning("%s was not registered: %s", job, cause)
            return True
        return False

    def _note_trouble(self, error: JobError | None) -> None:
        trouble = str(error) if error else None
        if trouble and trouble != self._trouble:
            log.warning("%s; trying again", trouble)
        elif self._trouble and not trouble:
            log.info("the operator answers again")
        self._trouble = trouble

    async def _keep_claiming(self) -> None:
        while not self._draining:
            await self._introduced.wait()
            free = min(self._identity.slots - len(self._running), MAX_SLOTS - len(self._held))
            if free > 0 and not self._draining:
                await self._claim(self._held.claim(self._identity, free))
            else:
                await _wait(self._room, HEARTBEAT)
        self._news.set()

    async def _claim(self, claim: Claim) -> None:
        self._claiming, answer = True, None
        while answer is None and self._held.is_open(claim) and not self._draining:
            try:
                answer = await self._ask(claim)
            except JobError as error:
                self._note_trouble(error)
                # It may be a new operator that answers next, and that one waits to hear what we have.
                self._introduced.clear()
                self._news.set()
                await _pause()
                await self._introduced.wait()
        for assignment in self._held.settle(claim, answer):
            self._start(assignment)
        self._claiming = False

    async def _ask(self, claim: Claim) -> Assignments | None:
        """None if a new epoch has ended the claim, which the last operator may never answer."""
        self._asking = asking = asyncio.create_task(self._link.claim(claim))
        try:
            await asyncio.wait([asking])
        finally:
            asking.cancel()
        return None if asking.cancelled() else asking.result()

    def _start(self, assignment: Assignment) -> None:
        held = ActiveRun(assignment, Runner(self._jobs[assignment.context.job], assignment.context, self.publisher))
        self._held.add(held)
        self._running.add(held)
        if self._aborting:
            held.runner.stop.request("the worker was stopped")
        self._inbox.put(held)
        self._watch_contact(held, time.monotonic())

    def _watch_contact(self, held: ActiveRun, received: float) -> None:
        limit = held.assignment.release_after
        if limit is None or held.verdict:
            return
        left = max(self._contact, received) + limit.total_seconds() - time.monotonic()
        if left > 0:
            self._loop.call_later(min(left, _IDLE_SECONDS), self._watch_contact, held, received)
        else:
            held.runner.stop.request(f"no contact with the operator for {format_duration(limit)} (releaseAfter)")

    def _serve_slot(self) -> None:
        while held := self._inbox.get():
            began = time.monotonic()
            # A context of its own, or one run's context variables would be the next one's.
            verdict = contextvars.Context().run(held.runner.run)
            self._loop.call_soon_threadsafe(self._end, held, verdict, time.monotonic() - began)

    def _end(self, held: ActiveRun, verdict: JobResult, seconds: float) -> None:
        held.verdict = verdict
        self._running.remove(held)
        totals, name = self._totals, held.assignment.context.run
        self._totals = Totals(
            runs=totals.runs + 1,
            errors=totals.errors + (verdict.result == "Failed"),
            items=min(totals.items + (verdict.items or 0), 2**53),
            seconds=totals.seconds + seconds,
        )
        if held.runner.stop.reason is not None and verdict.result == "Failed":
            log.warning("%s stopped: %s", name, verdict.message)
        else:
            log.debug("%s ended %s after %.3f s", name, verdict.result, seconds)
        self._news.set()
        self._room.set()

    async def _keep_reporting(self) -> None:
        failing_since: float | None = None
        while True:
            last = self._draining and not self._running and not self._claiming
            epoch = self._held.epoch
            self._news.clear()
            answered = await self._report()
            # A report from before a new epoch tells that operator nothing.
            if answered and last and not self._held and epoch == self._held.epoch:
                return
            if answered and not self._held.has_unsaved:
                failing_since = None
            elif self._draining and not self._running:
                failing_since = failing_since or time.monotonic()
                patience = _VERDICT_SECONDS if self._held and not self._aborting else _GOODBYE_SECONDS
                if time.monotonic() >= failing_since + patience:
                    log.warning("leaving without the operator's answer; %d result(s) undelivered", len(self._held))
                    return
            await (self._wait_for_news() if answered else _pause())

    async def _wait_for_news(self) -> None:
        while not await _wait(self._news, HEARTBEAT):
            if self._held or self._draining or time.monotonic() >= self._contact + _IDLE_SECONDS:
                return

    async def _report(self) -> bool:
        snapshot, sent = self._held.snapshot(), time.monotonic()
        reports = Reports(
            worker=self._identity,
            epoch=self._held.epoch,
            settled=self._held.settled,
            runs=[report for _, report in snapshot],
            totals=self._totals,
            draining=self._draining,
        )
        try:
            reply = await self._link.report(reports)
        except JobError as error:
            self._note_trouble(error)
            return False
        self._note_trouble(None)
        self._contact = sent
        self._introduced.set()
        for held, report in snapshot:
            if (problem := reply.problems.get(report.run_id)) and problem != held.problem:
                held.problem = problem
                log.warning("%s: %s", held.assignment.context.run, problem)
        if self._held.hear(snapshot, reply):
            self._news.set()
        if reply.epoch != reports.epoch and self._asking:
            self._asking.cancel()
        if reply.disabled != self._disabled:
            self._disabled = reply.disabled
            log.info("this worker has been %s", "disabled" if reply.disabled else "enabled")
        return True
