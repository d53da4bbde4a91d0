"""What the controller's loops share."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from jobgate.controller.cursors import CursorBook
from jobgate.controller.fleet import Fleet
from jobgate.controller.queue import WorkQueue
from jobgate.controller.records import Records
from jobgate.controller.rush import Rush
from jobgate.controller.world import World
from jobgate.core.ledger import Holder, Ledger
from jobgate.core.planning import Plan, plan
from jobgate.core.pod_template import Installation
from jobgate.core.ports import Cluster, Store, StoreUnavailable
from jobgate.core.records import Run, key_of
from jobgate.core.rules import Wait

Clock = Callable[[], datetime]


def wall_clock() -> datetime:
    now = datetime.now(UTC)
    return now.replace(microsecond=now.microsecond // 1000 * 1000)


@dataclass(frozen=True)
class Options:
    installation: Installation = field(default_factory=Installation)
    take_over_from: str | None = None
    resync_seconds: float = 60
    roll_call: timedelta = timedelta(seconds=20)
    """The longest wait for workers to report their runs, when the store may have lost some."""


class Queues:
    def __init__(self) -> None:
        self.gate = WorkQueue("gate")
        self.runs = WorkQueue("run")
        self.triggers = WorkQueue("trigger")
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
        self.cursors = CursorBook(store)
        self.fleet = Fleet(store, self.world, clock, options.roll_call)
        self.queues = Queues()
        self.rush = Rush()
        self.ledger: Ledger | None = None
        """As this operator last wrote it. While it is None, the store is in doubt and only recovery may act."""
        self.own_versions: set[str | None] = set()
        """The last version that this operator wrote, and any that it has tried to write since."""
        self.problem: str | None = None
        """Why the store cannot be used."""
        self.waits: dict[str, Wait] = {}
        self.being_claimed: set[str] = set()
        """Runs that the gate is granting to workers, and will bind itself."""
        self.new_results: dict[str, str] = {}
        """By job, a run that has ended and may not be in the job's status yet."""
        self.has_recovered = False
        self.recovery_wanted = False
        self.message_order = 0

    def plan(self, runs: Collection[Run], holders: Mapping[str, Holder]) -> Plan:
        waiting, fleet = [run for run in runs if run.waiting], self.fleet
        strays = {run.stray_of: run for run in runs if run.stray_of and run.current}
        return plan(
            waiting,
            holders,
            self.world.rules,
            self.now(),
            fleet.offers(),
            fleet.roll_call.until(),
            fleet.roll_call.recorded_jobs,
            strays,
        )

    def require_store(self) -> Ledger:
        if self.ledger is None:
            raise StoreUnavailable(self.problem or "the operator is catching up with its store")
        return self.ledger

    def topic_changed(self, namespace: str, topic: str) -> None:
        for job in self.world.jobs.group(key_of(namespace, topic)):
            self.queues.triggers.add(job.meta.key)
            self.queues.job_statuses.add(job.meta.key, after=1)

    def wake_at(self, queue: WorkQueue, key: str, time: datetime | None) -> None:
        if time:
            queue.add(key, after=max((time - self.now()).total_seconds(), 0) + 0.001)

    def want_recovery(self) -> None:
        self.recovery_wanted = True
        self.queues.gate.add()
