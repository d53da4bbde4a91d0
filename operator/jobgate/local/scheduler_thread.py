"""The thread on which a Scheduler's worker runs, and in local mode its controller."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from concurrent.futures import wait
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from jobgate.client.errors import InvalidRequest, WrongState
from jobgate.local import operator as local_operator
from jobgate.local import orphans
from jobgate.local.locking import RecordsLock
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
        """It serves, stands by, or has ended."""
        self.failure: BaseException | None = None
        self._target, self._identity, self._jobs = target, identity, jobs
        self._definitions, self._constraints = definitions, constraints
        self._serving: tuple[asyncio.AbstractEventLoop, WorkerApi, WorkerLoop] | None = None
        self._stopping = self._aborting = False

    def stop(self, abort: bool) -> None:
        """For any thread, and for signal handlers."""
        self._stopping = True
        self._aborting |= abort
        if serving := self._serving:
            loop, _, worker = serving
            with suppress(RuntimeError):  # It has just ended.
                loop.call_soon_threadsafe(worker.drain, abort)

    def call(self, ask: Callable[[Any], Coroutine[Any, Any, T]]) -> T:
        """Passes the api to `ask`, on the service's loop."""
        if serving := self._serving:
            loop, api, _ = serving
            answer = asyncio.run_coroutine_threadsafe(ask(api), loop)
            # A loop that ends just now never answers.
            while self.thread.is_alive() and not answer.done():
                wait([answer], _POLL_SECONDS)
            if answer.done() and not answer.cancelled():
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
                await self._work(
                    target, f"as worker {self._identity.id} of {client.url}, in namespace {target.namespace}"
                )
            return
        self._identity = orphans.marked(self._identity)
        async with self._locked(target) as locked:
            if locked:
                async with local_operator.controlling(target, self._definitions, self._constraints) as api:
                    await self._work(api, f"locally, with records in {target}")

    async def _work(self, api: WorkerApi, where: str) -> None:
        worker = WorkerLoop(api, self._identity, self._jobs, self._definitions)
        self._serving = asyncio.get_running_loop(), api, worker
        if self._stopping:
            worker.drain(self._aborting)
        log.info("running %s %s", ", ".join(self._jobs), where)
        self.started.set()
        try:
            await worker.run()
        finally:
            self._serving = None

    @asynccontextmanager
    async def _locked(self, path: Path) -> AsyncIterator[bool]:
        lock = RecordsLock(path)
        try:
            yield await self._stand_by(lock, path)
        finally:
            lock.release()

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
