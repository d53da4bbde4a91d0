"""What the controller's loops share."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from jobgate.controller.epoch import Epoch
from jobgate.controller.reconcilers.rule_refresh import RuleRefresher
from jobgate.controller.runtime.cluster_cache import ClusterCache
from jobgate.controller.runtime.cursors import CursorCache
from jobgate.controller.runtime.records import RecordCache
from jobgate.controller.runtime.throttle import WriteThrottle
from jobgate.controller.runtime.workqueue import WorkQueue
from jobgate.controller.semaphore import Semaphore
from jobgate.controller.workers.registry import WorkerRegistry, WorkerSession
from jobgate.core.executors.pod.template import Installation
from jobgate.core.model.objects import namespace_of
from jobgate.core.model.records import key_of
from jobgate.core.ports import Cluster, Store
from jobgate.core.scheduling.rules import Wait

Clock = Callable[[], datetime]


def wall_clock() -> datetime:
    now = datetime.now(UTC)
    return now.replace(microsecond=now.microsecond // 1000 * 1000)


@dataclass(frozen=True)
class Options:
    installation: Installation = field(default_factory=Installation)
    take_over_from: str | None = None
    resync_seconds: float = 60
    namespaces: tuple[str, ...] = ()
    """Those that the operator serves. Without any, it serves all."""
    operator_name: str = "unnamed"
    """How another operator's messages name this one."""
    rival_patience: timedelta = timedelta(seconds=15)
    """How long another operator that has taken over must have granted nothing, before this one takes over again."""


class Queues:
    def __init__(self, records: RecordCache) -> None:
        self.scheduler = WorkQueue("gate")
        self.refresh = WorkQueue("refresh", namespace_of)
        self.runs = WorkQueue("run", lambda run_id: run.namespace if (run := records.peek(run_id)) else "")
        self.triggers = WorkQueue("trigger", namespace_of)
        self.pods = WorkQueue("pod", namespace_of)
        self.workers = WorkQueue("worker", namespace_of)
        self.run_statuses = WorkQueue("run status", namespace_of)
        self.job_statuses = WorkQueue("job status", namespace_of)
        self.rule_statuses = WorkQueue("rule status", lambda key: namespace_of(key.partition(":")[2]))
        self.worker_statuses = WorkQueue("worker status", namespace_of)
        self.pruning = WorkQueue("pruning", namespace_of)

    def all(self) -> list[WorkQueue]:
        return list(vars(self).values())


class State:
    def __init__(self, store: Store, cluster: Cluster, clock: Clock, options: Options) -> None:
        self.store, self.cluster, self.now, self.options = store, cluster, clock, options
        self.cache = ClusterCache(cluster, clock)
        self.records = RecordCache(store)
        self.cursors = CursorCache(store)
        self.workers = WorkerRegistry(store, self.cache, self.records, clock)
        epoch = Epoch(cluster, options.namespaces, options.operator_name)
        self.queues = Queues(self.records)
        self.throttle = WriteThrottle()
        self.refresher = RuleRefresher(self.cache, self.throttle, self.queues.refresh, self.queues.scheduler.add)
        self.unadmitted: dict[str, str] = {}
        """By the key of a JobRun, why the last try to admit it failed."""
        self.semaphore = Semaphore(
            store, epoch, self.records, self.cache, self.workers, clock, self.queues.scheduler.add
        )
        self.waits: dict[str, Wait] = {}
        self.unrecorded_work: Counter[str] = Counter()
        """By job, the holds of work that may be running although no record shows it."""
        self.new_results: dict[str, str] = {}
        """By job, a run that has ended and may not be in the job's status yet."""
        self.failed_messages: dict[tuple[str, str], int] = {}
        """By namespace and topic, as of the last resync."""
        self.has_recovered = False
        self.resync_wanted = False
        self.message_order = 0

    def worker_holds_changed(self, session: WorkerSession) -> None:
        """Also when the worker has fallen silent, or is heard again."""
        self.queues.scheduler.add()
        self.queues.worker_statuses.add(session.worker.key, after=1)

    def topic_changed(self, namespace: str, topic: str) -> None:
        for job in self.cache.jobs.group(key_of(namespace, topic)):
            self.queues.triggers.add(job.meta.key)
            self.queues.job_statuses.add(job.meta.key, after=1)

    def wake_at(self, queue: WorkQueue, key: str, time: datetime | None) -> None:
        if time:
            queue.add(key, after=max((time - self.now()).total_seconds(), 0) + 0.001)

    def want_resync(self) -> None:
        self.resync_wanted = True
        self.queues.scheduler.add()
