"""Serves /metrics, and defines the metrics of the operator itself."""

import asyncio
import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from aiohttp import web
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from jobgate.controller.manager import Manager
from jobgate.controller.runtime.failures import Conflict
from jobgate.controller.semaphore import SemaphoreState
from jobgate.server.job_metrics import JobMetrics, Tallies, gauge

_PASS_BUCKETS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        counter, histogram = partial(Counter, registry=registry), partial(Histogram, registry=registry)
        self._passes = histogram("jobgate_pass_seconds", "One pass of a loop.", ["loop"], buckets=_PASS_BUCKETS)
        self._failures = counter("jobgate_pass_failures", "Passes that failed and will be retried.", ["loop"])
        self.mongodb_errors = counter("jobgate_mongodb_errors", "Calls to MongoDB that failed.")
        self.api_errors = counter("jobgate_kubernetes_errors", "Calls to the API server that failed.")
        self._leading: tuple[Manager, Tallies] | None = None
        self._one_scrape = asyncio.Lock()

    def follow(self, manager: Manager | None) -> None:
        """Only the leader exports metrics of jobs, so that a sum over all replicas counts each job once."""
        self._leading = (manager, Tallies(manager)) if manager else None
        for queue in manager.queues.all() if manager else []:
            queue.on_done = partial(_pass_done, self._passes.labels(queue.name), self._failures.labels(queue.name))

    async def serve(self, _: web.Request) -> web.Response:
        # Anyone in the cluster can scrape. So only one scrape runs at a time, even if its caller has disconnected.
        await self._one_scrape.acquire()
        rendering = asyncio.create_task(self._render())
        rendering.add_done_callback(lambda _: self._one_scrape.release())
        return web.Response(body=await asyncio.shield(rendering), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    async def _render(self) -> bytes:
        own = generate_latest(self.registry) + generate_latest(self)
        # Use a thread, because the metrics of thousands of jobs would block the event loop for too long.
        return await asyncio.to_thread(_with_jobs, own, JobMetrics(*self._leading)) if self._leading else own

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("jobgate_leader", "1 on the replica that leads.", self._leading is not None)
        if self._leading:
            manager, _ = self._leading
            superseded = manager.semaphore.state is SemaphoreState.SUPERSEDED
            usable = superseded or manager.semaphore.problem is None
            yield GaugeMetricFamily("jobgate_mongodb_up", "0 while the leader cannot use MongoDB.", usable)
            yield GaugeMetricFamily("jobgate_superseded", "1 while a second leader has taken over.", superseded)
            failing = (([queue.name], queue.failures.failing_seconds()) for queue in manager.queues.all())
            yield gauge("loop_failing_seconds", "For how long every pass of a loop has failed.", ["loop"], failing)
            stuck = (([namespace], count) for namespace, count in sorted(manager.problems.by_namespace().items()))
            yield gauge("stuck_objects", "Objects and records that cannot be read or processed.", ["namespace"], stuck)


@dataclass(frozen=True)
class _Part:
    family: Metric

    def collect(self) -> Iterator[Metric]:
        yield self.family


def _with_jobs(own: bytes, jobs: JobMetrics) -> bytes:
    """Renders part by part, since samples need much more memory than their text. A family's header appears once."""
    text, last_name = io.BytesIO(), None
    text.write(own)
    for family in jobs.collect():
        part = generate_latest(_Part(family))
        text.write(part.split(b"\n", 2)[2] if family.name == last_name else part)
        last_name = family.name
    return text.getvalue()


def _pass_done(passes: Histogram, failures: Counter, seconds: float, error: Exception | None) -> None:
    passes.observe(seconds)
    if error and not isinstance(error, Conflict):
        failures.inc()
