"""Runs a program's jobs: by itself, or as a worker of an operator."""

import asyncio
import atexit
import os
import secrets
import socket
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from jobgate.client.checks import listed, valid
from jobgate.client.deadline import Timeout, WaitLimit
from jobgate.client.errors import InvalidRequest, JobNotFound, WaitTimeout, WrongState, rejection_of
from jobgate.client.views import ChainView, JobView, RunView
from jobgate.client.words import some_of
from jobgate.controller.services import failed_batches
from jobgate.core.model.records import Run, RunQuery
from jobgate.local.cluster import NAMESPACE, PERSON
from jobgate.local.constraints import GivenConstraint, read_constraint
from jobgate.local.dependencies import check_dependencies
from jobgate.protocol.activity import ActionRequest
from jobgate.protocol.messages import Discard, FailedBatch
from jobgate.protocol.runs import Justification
from jobgate.protocol.slices import BackfillMode, BackfillRequest, BackfillView, Coverage, CursorMove
from jobgate.protocol.workers import MAX_SLOTS, Identity, NewJob
from jobgate.resources.keys import JobKey
from jobgate.resources.run import JobRunSpec, Phase, Priority
from jobgate.sdk import loading, logs, publishing, settings, signals
from jobgate.sdk.async_bridge import THREAD_PREFIX
from jobgate.sdk.definition import definition_of
from jobgate.sdk.job import Job, JobRef
from jobgate.sdk.names import job_name
from jobgate.sdk.settings import FilePath

if TYPE_CHECKING:
    from jobgate.local.operator import LocalOperator

T = TypeVar("T")

# A job can have any number of keys, and each slot is a thread. By default, there are slots for this many keys.
_KEYS_AT_ONCE = 10


class Scheduler:
    """Runs jobs locally unless it is given an operator's URL. It starts once, and any thread may call it."""

    def __init__(
        self,
        jobs: Iterable[Job],
        *,
        path: FilePath | None = None,
        constraints: Mapping[str, GivenConstraint] | None = None,
        slots: int | None = None,
        url: str | None = None,
        token_file: FilePath | None = None,
        namespace: str | None = None,
        container: str | None = None,
        ca_file: FilePath | None = None,
        app: str | None = None,
        version: str = "",
    ) -> None:
        if not isinstance(jobs, Iterable) or not (jobs := list(jobs)):
            raise InvalidRequest("a Scheduler needs a list of jobs, such as Scheduler([Hello()])")
        definitions = list(map(definition_of, jobs))
        self._names = [each.name for each in definitions]
        name, count = Counter(self._names).most_common(1)[0]
        if count > 1:
            raise InvalidRequest(f"{count} jobs are called {name}; give each a name of its own")
        if path is not None and url:
            raise InvalidRequest("path is for local mode and url is for a worker; give one of them")

        remote = settings.remote_api(url, token_file, namespace, ca_file) if path is None else None
        caller = sys._getframe(1).f_globals
        self._target = remote or Path(settings.default_path(caller, self._names) if path is None else path).resolve()
        if remote and constraints:
            raise InvalidRequest("constraints= is for local mode; on a cluster, apply JobConstraints")
        check_dependencies(definitions, complete=not remote)
        identity = valid(
            Identity,
            id=secrets.token_hex(6),
            app=app or settings.program_name(),
            host=socket.gethostname(),
            pid=os.getpid(),
            version=version,
            started_at=datetime.now(UTC),
            container=container or os.environ.get("JOBGATE_CONTAINER") or None,
            jobs=self._names,
            slots=_default_slots(definitions) if slots is None else slots,
        )
        rules = {name: read_constraint(name, given, definitions) for name, given in (constraints or {}).items()}
        # The controller takes longer to import than all the rest.
        from jobgate.local.scheduler_thread import SchedulerThread

        by_name = dict(zip(self._names, jobs, strict=True))
        self._background = SchedulerThread(self._target, identity, by_name, definitions, rules)
        self._starting, self._signal_count = threading.Lock(), 0

    def run(self) -> None:
        """Blocks until `stop`, or a signal. The first signal drains, a second aborts the runs, and a third kills."""
        on_main_thread = threading.current_thread() is threading.main_thread()
        try:
            if on_main_thread:
                signals.on_stop(self._on_signal)
            self.start()
            self._join()
        finally:
            if on_main_thread:
                signals.restore()
        self._raise_failure()

    def start(self) -> Self:
        """Runs in the background until `stop`, or until the program ends."""
        if loading.importing.get():
            raise InvalidRequest('its module starts a Scheduler; put that under `if __name__ == "__main__":`')
        with self._starting:
            if self._background.thread.ident is None:
                logs.set_up()
                self._background.thread.start()
                atexit.register(self.stop)
        self._background.started.wait()
        self._raise_failure()
        return self

    def stop(self, *, abort: bool = False) -> None:
        """Starts no more runs, and waits for the running ones. When a job calls this, it does not wait."""
        self._background.stop(abort)
        if not threading.current_thread().name.startswith(THREAD_PREFIX):
            self._join()
            atexit.unregister(self.stop)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.stop(abort=kind is KeyboardInterrupt)

    def publish(self, topic: str, *bodies: str, key: str | None = None, delay: str | float | timedelta = 0) -> int:
        """The same as `Context.publish`."""
        return publishing.publish(
            lambda *args: self.start()._background.call(lambda api: api.publish(*args)), topic, bodies, key, delay
        )

    def submit(
        self,
        job: JobRef,
        *,
        priority: Priority | str = Priority.CHECK_PRECONDITIONS,
        parameters: Mapping[str, str] | None = None,
        reason: str | None = None,
    ) -> Run:
        """Requests a run, and returns its record. Raises JobRejected if it is refused."""
        return self._submit(job, priority=priority, parameters=parameters or {}, reason=reason)

    def wait(self, run: Run, timeout: Timeout = None) -> Run:
        """The run's final record. A failed run is a result, not an exception."""
        for _ in _polls(timeout):
            if (latest := self._ask(lambda local: local.record(run))).phase.final:
                return latest
        raise WaitTimeout(f"{latest.name} is still {latest.phase}: {latest.message}")

    def chain(self, run: Run) -> ChainView:
        """The same as `Client.chain`."""
        return self._ask(lambda local: local.chain(run))

    def wait_chain(self, run: Run, timeout: Timeout = None) -> ChainView:
        """Returns once the run and all runs after it have ended, with any result."""
        for _ in _polls(timeout):
            if (chain := self.chain(run)).result:
                return chain
        left = [each.name for each in chain.runs if not each.phase.final] or chain.waiting
        raise WaitTimeout(f"stopped waiting; the chain continues with {some_of(left)}")

    def job(self, job: JobRef) -> JobView:
        """The job with its status, which says for example whether it is late."""
        key = self._key(job)
        return self._ask(lambda local: local.job(key))

    def abort(self, run: Run, *, reason: str | None = None) -> None:
        """Tells the run to stop. Use `wait` to know when it has stopped."""
        if run.hold:
            raise WrongState(f"{run.name} is a hold after a failure; end it with release, which takes a reason")
        reason = valid(ActionRequest, reason=reason).reason
        self._ask(lambda local: local.runs.abort(run.id, PERSON, reason))

    def holds(self) -> list[Run]:
        """The records of the holds that jobs with hold_after_failure have left, oldest first."""
        return self._ask(lambda local: local.holds.listing())

    def release(self, run: Run | str, reason: str) -> None:
        """Ends a hold after a failure, given as its record or its name. `reason` says why that is safe.

        It also frees the hold of a run whose record is damaged.
        """
        reason = valid(Justification, reason=reason).reason
        if isinstance(run, str) or run.hold:
            name = run if isinstance(run, str) else run.name
            self._ask(lambda local: local.holds.release(name, reason))
        else:
            self._ask(lambda local: local.runs.release(run.id, PERSON, reason))

    def failed_batches(self, topic: str, limit: int = 50) -> list[FailedBatch]:
        """The oldest batches that ended without success, with their messages."""
        return self._ask(lambda local: failed_batches.listing(local.store, NAMESPACE, topic, limit)).batches

    def rerun(self, run: Run | FailedBatch) -> Run:
        """Requests a new run with the parameters, tick, slice, messages, parents and events of one that has ended."""
        return self._submit(run.job, rerun_of=run.id if isinstance(run, Run) else run.run_id)

    def discard_failed(self, topic: str, runs: str | Iterable[str] = (), *, all: bool = False) -> int:
        """The same as `Client.discard_failed`."""
        request = valid(Discard, runs=listed(runs), all=all)
        return self._ask(
            lambda local: failed_batches.discard(local.activity, NAMESPACE, topic, request, PERSON)
        ).batches

    def coverage(self, job: JobRef) -> Coverage:
        """The same as `Client.coverage`."""
        key = self._key(job)
        return self._ask(lambda local: local.triggers.coverage(key))

    def move_cursor(
        self, job: JobRef, to: datetime | str, *, restart: bool = False, reason: str | None = None
    ) -> Coverage:
        """The same as `Client.move_cursor`."""
        key, request = self._key(job), valid(CursorMove, to=to, restart=restart, reason=reason)
        return self._ask(lambda local: local.triggers.move_cursor(key, request, PERSON))

    def backfill(
        self,
        job: JobRef,
        start: datetime | str | None = None,
        end: datetime | str | None = None,
        *,
        mode: BackfillMode = "Missing",
        downstream: bool = True,
        reason: str | None = None,
    ) -> BackfillView:
        """Runs the slices of a range behind the cursor: by default, all that have not succeeded.

        The slices of other jobs that depend on them run again too. Without `downstream`, those become gaps.
        """
        key, request = (
            self._key(job),
            valid(BackfillRequest, start=start, end=end, mode=mode, downstream=downstream, reason=reason),
        )
        return self._ask(lambda local: local.triggers.backfill(key, request, PERSON))

    def history(self, job: JobRef | None = None, *, phases: Iterable[Phase | str] = (), limit: int = 50) -> list[Run]:
        """Records, newest first. It only reads the file, so it works whichever process runs the jobs, or none."""
        from jobgate.local.operator import read_history

        name = job and _name_of(job)
        query = valid(RunQuery, namespace=NAMESPACE, job=name, phases=listed(phases) or list(Phase), limit=limit)
        if not (path := self._path()).exists():
            return []
        # Use another thread, because the caller's thread may be running an event loop.
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(asyncio.run, read_history(path, query)).result()

    def _submit(self, job: JobRef, **fields: object) -> Run:
        request = valid(JobRunSpec, job=self._key(job).name, **fields)
        run = self._ask(lambda local: local.submit(request))
        if run.phase == Phase.REJECTED:
            raise rejection_of(RunView.of_record(run))
        return run

    def _path(self) -> Path:
        if not isinstance(self._target, Path):
            raise WrongState("this Scheduler is a worker; ask the operator with jobgate.Client")
        return self._target

    def _key(self, job: JobRef) -> JobKey:
        if (name := _name_of(job)) not in self._names:
            raise JobNotFound(f"there is no job {name!r}; this Scheduler has {', '.join(self._names)}")
        return JobKey.of(NAMESPACE, name)

    def _ask(self, ask: Callable[["LocalOperator"], Coroutine[Any, Any, T]]) -> T:
        self._path()  # Raises an error if this Scheduler is a worker.
        return self.start()._background.call(ask)

    def _raise_failure(self) -> None:
        if self._background.failure:
            raise self._background.failure

    def _join(self) -> None:
        # Wait in short steps, because Windows runs no signal handler during a wait.
        while self._background.thread.is_alive():
            self._background.thread.join(0.2)

    def _on_signal(self, number: int, _: object) -> None:
        self._signal_count += 1
        if self._signal_count > 2:
            # An exception would free the file's lock while a job's thread is still running.
            os._exit(128 + number)
        self._background.stop(abort=self._signal_count == 2)


def _name_of(job: JobRef) -> str:
    try:
        return job_name(job)
    except ValueError as error:
        raise InvalidRequest(str(error)) from None


def _polls(timeout: Timeout) -> Iterator[None]:
    """Yields at least once, and then less and less often until the time is over."""
    began, deadline = time.monotonic(), WaitLimit(timeout)
    yield
    while deadline.left:
        time.sleep(min(0.002 + (time.monotonic() - began) / 10, 0.2))
        yield


def _default_slots(jobs: Iterable[NewJob]) -> int:
    wanted = (job.spec.max_concurrent * (_KEYS_AT_ONCE if job.spec.concurrency_key else 1) for job in jobs)
    return min(sum(wanted), MAX_SLOTS)
