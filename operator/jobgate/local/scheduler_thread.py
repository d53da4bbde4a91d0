"""The thread on which a Scheduler's worker runs, and in local mode its controller."""

import asyncio
import logging
import threading
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import wait
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar

from jobgate.client.errors import InvalidRequest, WrongState
from jobgate.local import orphans
from jobgate.local.locking import RecordsLock
from jobgate.local.operator import as_job_errors, controlling
from jobgate.protocol.workers import Identity, NewJob
from jobgate.resources.constraint import ConstraintSpec
from jobgate.sdk.async_bridge import THREAD_PREFIX
from jobgate.sdk.job import Job
from jobgate.sdk.worker import WorkerLoop
from jobgate.sdk.worker_api import HttpWorkerApi, WorkerApi

log = logging.getLogger("jobgate.worker")

T = TypeVar("T")

_POLL_SECONDS = 0.2


class SchedulerThread:
    def __init__(
        self,
        target: Path | HttpWorkerApi,
        identity: Identity,
        jobs: Mapping[str, Job],
        definitions: Sequence[NewJob],
        constraints: Mapping[str, ConstraintSpec],
    ) -> None:
        self.thread = threading.Thread(target=self._main, name=f"{THREAD_PREFIX}scheduler", daemon=True)
        self.started = threading.Event()
        """Set once the thread runs jobs, waits for the lock, or has ended."""
        self.failure: BaseException | None = None
        self._target, self._identity, self._jobs = target, identity, jobs
        self._definitions, self._constraints = definitions, constraints
        self._worker: WorkerLoop | None = None
        self._stopping = self._aborting = False

    def stop(self, abort: bool) -> None:
        """Safe to call from any thread, and from a signal handler."""
        self._stopping = True
        self._aborting |= abort
        if worker := self._worker:
            with suppress(RuntimeError):  # The loop has just closed.
                worker.loop.call_soon_threadsafe(worker.drain, abort)

    def call(self, ask: Callable[[Any], Coroutine[Any, Any, T]]) -> T:
        """Calls `ask` with the WorkerApi, on this thread's event loop."""
        if worker := self._worker:
            answer = asyncio.run_coroutine_threadsafe(ask(worker.api), worker.loop)
            # If the loop is closing, the answer never comes.
            while self.thread.is_alive() and not answer.done():
                wait([answer], _POLL_SECONDS)
            if answer.done() and not answer.cancelled():
                with as_job_errors():
                    return answer.result()
        if self._stopping or not self.thread.is_alive():
            raise WrongState("the Scheduler has stopped")
        raise WrongState(f"another process is running the jobs in {self._target}, and this one only stands by")

    def _main(self) -> None:
        try:
            asyncio.run(self._serve())
        except BaseException as error:
            self.failure = error
            if self.started.is_set():
                log.error("the Scheduler has stopped: %s", error)
        finally:
            self.started.set()

    async def _serve(self) -> None:
        target = self._target
        if isinstance(target, HttpWorkerApi):
            # Fail now if the token file is wrong. Once the worker runs, it retries after such errors.
            target.client.read_token()
            async with target.client as client:
                where = f"as worker {self._identity.id} of {client.url}, in namespace {target.namespace}"
                await self._work(target, where)
            return
        self._identity = orphans.marked(self._identity)
        with closing(RecordsLock(target)) as lock:
            if await self._stand_by(lock, target):
                async with controlling(target, self._definitions, self._constraints) as api:
                    await self._work(api, f"locally, with records in {target}")

    async def _work(self, api: WorkerApi, where: str) -> None:
        self._worker = worker = WorkerLoop(api, self._identity, self._jobs, self._definitions)
        if self._stopping:
            worker.drain(self._aborting)
        log.info("running %s %s", ", ".join(self._jobs), where)
        self.started.set()
        try:
            await worker.run()
        finally:
            self._worker = None

    async def _stand_by(self, lock: RecordsLock, path: Path) -> bool:
        """Returns whether it got the lock before it was told to stop."""
        while not self._stopping:
            try:
                if lock.acquire():
                    return True
            except OSError as error:
                raise InvalidRequest(f"cannot keep records in {path}: {error}") from None
            if not self.started.is_set():
                log.info("standing by: another process is running the jobs in %s", path)
                self.started.set()
            await asyncio.sleep(_POLL_SECONDS)
        return False
