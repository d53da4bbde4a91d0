"""The work queue of each loop. Adding a key to one is how a loop wakes another."""

from operator import attrgetter
from typing import Any

from jobgate.controller.runtime.clock import Clock
from jobgate.controller.runtime.records import RecordCache
from jobgate.controller.runtime.workqueue import WorkQueue
from jobgate.resources.keys import JobKey, ObjectKey


class Queues:
    def __init__(self, records: RecordCache, now: Clock) -> None:
        namespace = attrgetter("namespace")
        # The names are the values of the label `loop` in the metrics.
        self.scheduler = WorkQueue[str]("gate", None, now)
        self.refresh = WorkQueue[str]("refresh", str, now)
        self.runs = WorkQueue[str]("run", lambda run_id: run.namespace if (run := records.peek(run_id)) else "", now)
        self.triggers = WorkQueue[JobKey]("trigger", namespace, now)
        self.pods = WorkQueue[ObjectKey]("pod", namespace, now)
        self.workers = WorkQueue[ObjectKey]("worker", namespace, now)
        self.run_statuses = WorkQueue[ObjectKey]("run status", namespace, now)
        self.job_statuses = WorkQueue[JobKey]("job status", namespace, now)
        self.rule_statuses = WorkQueue[str]("rule status", lambda key: ObjectKey(key.partition(":")[2]).namespace, now)
        self.worker_statuses = WorkQueue[ObjectKey]("worker status", namespace, now)
        self.pruning = WorkQueue[JobKey]("pruning", namespace, now)

    def all(self) -> list[WorkQueue[Any]]:
        return list(vars(self).values())

    def wake_scheduler(self, after: float = 0) -> None:
        """It has only one key, since each pass is for all namespaces."""
        self.scheduler.add("", after)
