"""What the controller's loops share."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from jobgate.controller.queue import WorkQueue
from jobgate.controller.records import Records
from jobgate.controller.world import World
from jobgate.core.ledger import Ledger
from jobgate.core.ports import Cluster, Store
from jobgate.core.rules import Wait

Clock = Callable[[], datetime]


def wall_clock() -> datetime:
    now = datetime.now(UTC)
    return now.replace(microsecond=now.microsecond // 1000 * 1000)


@dataclass(frozen=True)
class Options:
    api_url: str | None = None
    """How pods reach the HTTP API."""
    take_over_from: str | None = None
    resync_seconds: float = 60


class Queues:
    def __init__(self) -> None:
        self.gate = WorkQueue("gate")
        self.runs = WorkQueue("run")
        self.pods = WorkQueue("pod")
        self.run_statuses = WorkQueue("run status")
        self.job_statuses = WorkQueue("job status")
        self.rule_statuses = WorkQueue("rule status")
        self.pruning = WorkQueue("pruning")

    def all(self) -> list[WorkQueue]:
        return list(vars(self).values())


class State:
    def __init__(self, store: Store, cluster: Cluster, clock: Clock, options: Options) -> None:
        self.store, self.cluster, self.now, self.options = store, cluster, clock, options
        self.world = World(cluster)
        self.records = Records(store)
        self.queues = Queues()
        self.ledger: Ledger | None = None
        """As this operator last wrote it. While it is None, the store is in doubt and only recovery may act."""
        self.problem: str | None = None
        """Why the store cannot be used."""
        self.waits: dict[str, Wait] = {}
        self.recovery_wanted = False

    def wake_at(self, queue: WorkQueue, key: str, time: datetime | None) -> None:
        if time:
            queue.add(key, after=max((time - self.now()).total_seconds(), 0) + 0.001)

    def want_recovery(self) -> None:
        self.recovery_wanted = True
        self.queues.gate.add()
