"""Queues of keys to reconcile. One key is never handled twice at once, and namespaces take turns."""

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from datetime import datetime
from operator import attrgetter
from typing import Any, Generic, TypeVar

from jobgate.controller.runtime.clock import Clock, wall_clock
from jobgate.controller.runtime.failures import Conflict, Failures
from jobgate.controller.runtime.records import RecordCache
from jobgate.core.ports import Refused, Unavailable, UnusableStore
from jobgate.resources.keys import JobKey, ObjectKey

log = logging.getLogger(__name__)

T = TypeVar("T")
K = TypeVar("K", bound=str)

_LONGEST_BACKOFF = 5.0
_TRIES = 30
# It takes this many namespaces whose calls hang to keep every worker of a queue busy.
_NAMESPACES_AT_ONCE = 4


class _Deferred(Exception):
    pass


class _Turns(Generic[K]):
    """Returns each namespace's keys in order, and rotates between the namespaces that are below their limit."""

    def __init__(self) -> None:
        self.limit = 1
        self._keys: dict[str, deque[K]] = {}
        self._busy: Counter[str] = Counter()
        self._next: asyncio.Queue[str] = asyncio.Queue()
        self._in_line: set[str] = set()

    def put(self, namespace: str, key: K) -> None:
        self._keys.setdefault(namespace, deque()).append(key)
        self._line_up(namespace)

    async def take(self) -> tuple[str, K]:
        namespace = await self._next.get()
        self._in_line.remove(namespace)
        key = self._keys[namespace].popleft()
        if not self._keys[namespace]:
            del self._keys[namespace]
        self._busy[namespace] += 1
        self._line_up(namespace)
        return namespace, key

    def done(self, namespace: str) -> None:
        self._busy[namespace] -= 1
        if not self._busy[namespace]:
            del self._busy[namespace]
        self._line_up(namespace)

    def _line_up(self, namespace: str) -> None:
        if namespace in self._keys and namespace not in self._in_line and self._busy[namespace] < self.limit:
            self._in_line.add(namespace)
            self._next.put_nowait(namespace)


class WorkQueue(Generic[K]):
    def __init__(self, name: str, namespace_of: Callable[[K], str] | None = None, now: Clock = wall_clock) -> None:
        """Without `namespace_of`, it is one loop that serves every namespace."""
        self.name = name
        self.namespace_of = namespace_of or (lambda key: "")
        self.failures = Failures(shared=namespace_of is None)
        self.on_done: Callable[[float, Exception | None], None] = lambda seconds, error: None
        self._now = now
        self._ready = _Turns[K]()
        self._wanted: set[str] = set()
        self._backlog = _Turns[K]()
        self._in_backlog: set[str] = set()
        self._working: dict[str, float] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._deferred_since: dict[str, float] = {}

    def add(self, key: K, after: float = 0) -> None:
        """If a key is added with several delays, the earliest time counts. Each pass sets its own next time."""
        if key in self._wanted:
            return
        loop, timer = asyncio.get_running_loop(), self._timers.get(key)
        if timer and after > 0 and timer.when() <= loop.time() + after:
            return
        if timer:
            self._timers.pop(key).cancel()
        if after > 0:
            self._timers[key] = loop.call_later(after, self.add, key)
            return
        self._wanted.add(key)
        if key not in self._working:
            self._ready.put(self.namespace_of(key), key)

    def add_to_backlog(self, keys: Iterable[K], after: float = 0) -> None:
        """For passes that will probably find nothing to do. No key from `add` waits behind them."""
        if after > 0:
            asyncio.get_running_loop().call_later(after, self.add_to_backlog, keys)
            return
        for key in keys:
            if key not in self._in_backlog:
                self._in_backlog.add(key)
                self._backlog.put(self.namespace_of(key), key)

    def add_at(self, key: K, time: datetime | None) -> None:
        if time:
            self.add(key, after=max((time - self._now()).total_seconds(), 0) + 0.001)

    def requeue_after(self, key: K, at_most: float) -> None:
        """Called by a handler. Ends the pass and requeues the key, unless the key has waited `at_most` seconds."""
        now = asyncio.get_running_loop().time()
        if now < self._deferred_since.setdefault(key, now) + at_most:
            raise _Deferred

    def busiest_seconds(self) -> float:
        """How long the slowest running handler has taken so far."""
        now = asyncio.get_running_loop().time()
        return now - min(self._working.values(), default=now)

    async def run(self, handle: Callable[[K], Awaitable[None]], per_namespace: int = 1) -> None:
        """Works on up to `per_namespace` keys of one namespace at once."""
        self._ready.limit = per_namespace
        # Cancelled with this task. A worker's own cancellation can be swallowed by a call that is just ending.
        running = asyncio.get_running_loop().create_future()
        try:
            async with asyncio.TaskGroup() as tasks:
                for _ in range(per_namespace * _NAMESPACES_AT_ONCE):
                    tasks.create_task(self._work(handle, running))
                for _ in range(_NAMESPACES_AT_ONCE):
                    tasks.create_task(self._work_off_backlog(handle, running))
                await running
        finally:
            for timer in self._timers.values():
                timer.cancel()

    async def _work(self, handle: Callable[[K], Awaitable[None]], running: asyncio.Future[None]) -> None:
        while not running.done():
            namespace, key = await self._ready.take()
            self._wanted.discard(key)
            await self._make_pass(handle, namespace, key)
            # A handler that never had to wait must not starve the others.
            await asyncio.sleep(0)
            self._ready.done(namespace)

    async def _work_off_backlog(self, handle: Callable[[K], Awaitable[None]], running: asyncio.Future[None]) -> None:
        while not running.done():
            namespace, key = await self._backlog.take()
            if key in self._in_backlog and (key in self._working or key in self._wanted):
                self.add(key)
            elif key in self._in_backlog:
                await self._make_pass(handle, namespace, key)
            await asyncio.sleep(0)
            self._backlog.done(namespace)

    async def _make_pass(self, handle: Callable[[K], Awaitable[None]], namespace: str, key: K) -> None:
        loop = asyncio.get_running_loop()
        self._in_backlog.discard(key)
        self._working[key] = loop.time()
        failure = None
        try:
            await handle(key)
            self.failures.clear(key)
            self._deferred_since.pop(key, None)
        except _Deferred:
            self.add(key, after=1)
        except Exception as error:
            failure = error
            self._retry(namespace, key, error)
        self.on_done(loop.time() - self._working.pop(key), failure)
        if key in self._wanted:
            self._ready.put(namespace, key)

    def _retry(self, namespace: str, key: K, error: Exception) -> None:
        if isinstance(error, Refused | Unavailable | UnusableStore):
            log.warning("%s %s will be tried again: %s", self.name, key, error)
        elif not isinstance(error, Conflict):
            log.error("%s %s failed", self.name, key, exc_info=error)
        in_a_row = self.failures.note(namespace, key, error, asyncio.get_running_loop().time())
        self.add(key, min(0.02 * 2 ** min(in_a_row, 10), _LONGEST_BACKOFF))


async def together(*work: Awaitable[object]) -> None:
    """Lets all finish before it raises the first failure, so that nothing is still writing during the retry."""
    for result in await asyncio.gather(*work, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result


async def retrying(attempt: Callable[[], Awaitable[T]], tries: int = _TRIES) -> T:
    """Retries after a Conflict, for a caller that waits for the answer and so cannot be requeued."""
    for _ in range(tries):
        with suppress(Conflict):
            return await attempt()
    return await attempt()


def _namespace_after_kind(key: str) -> str:
    return ObjectKey(key.partition(":")[2]).namespace


class Queues:
    """The work queue of each loop. One loop wakes another by adding a key to its queue."""

    def __init__(self, records: RecordCache, now: Clock) -> None:
        namespace = attrgetter("namespace")
        # The names are the values of the label `loop` in the metrics.
        self.scheduler = WorkQueue[str]("gate", None, now)
        self.refresh = WorkQueue[str]("refresh", str, now)
        self.runs = WorkQueue[str]("run", lambda run_id: run.namespace if (run := records.peek(run_id)) else "", now)
        self.triggers = WorkQueue[JobKey]("trigger", namespace, now)
        self.outbox = WorkQueue[ObjectKey]("outbox", namespace, now)
        self.lateness = WorkQueue[JobKey]("lateness", namespace, now)
        self.pods = WorkQueue[ObjectKey]("pod", namespace, now)
        self.workloads = WorkQueue[ObjectKey]("workload", namespace, now)
        self.notices = WorkQueue[ObjectKey]("workload events", namespace, now)
        self.discovery = WorkQueue[str]("discovery", str, now)
        self.workers = WorkQueue[ObjectKey]("worker", namespace, now)
        self.run_statuses = WorkQueue[ObjectKey]("run status", namespace, now)
        self.job_statuses = WorkQueue[JobKey]("job status", namespace, now)
        self.rule_statuses = WorkQueue[str]("rule status", _namespace_after_kind, now)
        self.worker_statuses = WorkQueue[ObjectKey]("worker status", namespace, now)
        self.activity = WorkQueue[str]("activity", None, now)
        self.activity_objects = WorkQueue[str]("activity object", _namespace_after_kind, now)
        self.pruning = WorkQueue[JobKey]("pruning", namespace, now)

    def all(self) -> list[WorkQueue[Any]]:
        return list(vars(self).values())

    def wake_scheduler(self, after: float = 0) -> None:
        """The scheduler's queue has only one key, since each pass is for all namespaces."""
        self.scheduler.add("", after)
