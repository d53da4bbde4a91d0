"""/metrics, and the series of the operator itself."""

import asyncio
from collections.abc import Iterator
from functools import partial

from aiohttp import web
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from jobgate.controller.manager import Manager
from jobgate.controller.runtime.failures import Conflict
from jobgate.controller.semaphore import SemaphoreState
from jobgate.server.job_metrics import JobMetrics, Tallies

_PASS_BUCKETS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._passes = Histogram(
            "jobgate_pass_seconds", "One pass of a loop.", ["loop"], buckets=_PASS_BUCKETS, registry=registry
        )
        self._failures = Counter("jobgate_pass_failures", "Passes to be tried again.", ["loop"], registry=registry)
        self.mongodb_errors = Counter("jobgate_mongodb_errors", "Calls to MongoDB that failed.", registry=registry)
        self.api_errors = Counter(
            "jobgate_kubernetes_errors", "Calls to the API server that failed.", registry=registry
        )
        self._leading: tuple[Manager, Tallies] | None = None
        self._one_scrape = asyncio.Lock()

    def follow(self, manager: Manager | None) -> None:
        """Only the leader speaks of jobs, so that a sum over replicas counts each once."""
        self._leading = (manager, Tallies(manager)) if manager else None
        for queue in manager.queues.all() if manager else []:
            queue.on_done = partial(_pass_done, self._passes.labels(queue.name), self._failures.labels(queue.name))

    async def serve(self, _: web.Request) -> web.Response:
        # Anyone in the cluster may ask, so scrapes take turns, even when a caller hangs up on one under way.
        await self._one_scrape.acquire()
        rendering = asyncio.create_task(self._render())
        rendering.add_done_callback(lambda _: self._one_scrape.release())
        return web.Response(body=await asyncio.shield(rendering), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def _render(self) -> bytes:
        own = generate_latest(self._registry) + generate_latest(self)
        # Thousands of jobs take too long to write out between two passes.
        return own + (await asyncio.to_thread(generate_latest, JobMetrics(*self._leading)) if self._leading else b"")

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("jobgate_leader", "1 on the replica that leads.", self._leading is not None)
        if self._leading:
            semaphore = self._leading[0].semaphore
            superseded = semaphore.state is SemaphoreState.SUPERSEDED
            usable = superseded or semaphore.problem is None
            yield GaugeMetricFamily("jobgate_mongodb_up", "0 while the leader cannot use MongoDB.", usable)
            yield GaugeMetricFamily("jobgate_superseded", "1 while a leader yields to a second leader.", superseded)
            yield from _failures(self._leading[0])


def _failures(manager: Manager) -> Iterator[Metric]:
    failing = GaugeMetricFamily(
        "jobgate_loop_failing_seconds", "For how long every pass of a loop has failed.", labels=["loop"]
    )
    for queue in manager.queues.all():
        failing.add_metric([queue.name], queue.failures.failing_seconds())
    yield failing
    stuck = GaugeMetricFamily(
        "jobgate_stuck_objects", "Objects and records that jobgate cannot read or process.", labels=["namespace"]
    )
    for namespace, count in sorted(manager.problems.by_namespace().items()):
        stuck.add_metric([namespace], count)
    yield stuck


def _pass_done(passes: Histogram, failures: Counter, seconds: float, error: Exception | None) -> None:
    passes.observe(seconds)
    if error and not isinstance(error, Conflict):
        failures.inc()
