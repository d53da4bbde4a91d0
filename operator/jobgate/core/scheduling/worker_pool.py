"""Which workers could take a run."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from jobgate.core.scheduling.affinity import Exclusions
from jobgate.core.scheduling.policies import node_name
from jobgate.resources.keys import JobKey, ObjectKey


@dataclass(frozen=True)
class WorkerCapacity:
    worker: ObjectKey
    jobs: tuple[JobKey, ...]
    node: str
    free: int
    """0 for a connected worker that has no open claim."""
    node_labels: Mapping[str, str] = field(default_factory=dict)
    problem: str | None = None
    """Why the worker cannot be given any run."""

    def is_excluded(self, exclusions: Exclusions) -> bool:
        return exclusions.excludes(node_name(self.node), self.node_labels)


class WorkerPool:
    """The free capacity of the workers, for one pass of the scheduler."""

    def __init__(self, capacities: Iterable[WorkerCapacity]) -> None:
        self.by_job: dict[JobKey, list[WorkerCapacity]] = defaultdict(list)
        self._free: dict[ObjectKey, int] = {}
        self._allowed: dict[JobKey, list[WorkerCapacity]] = {}
        for each in capacities:
            self._free[each.worker] = each.free
            for job in each.jobs:
                self.by_job[job].append(each)

    def allowed(self, job: JobKey, exclusions: Exclusions) -> list[WorkerCapacity]:
        """The job's workers that are not on an excluded node."""
        if job not in self._allowed:
            self._allowed[job] = [each for each in self.by_job[job] if not each.is_excluded(exclusions)]
        return self._allowed[job]

    def take(self, job: JobKey, exclusions: Exclusions) -> ObjectKey | None:
        """Takes a slot on the worker that has the most free slots. None if all are busy."""
        usable = (each.worker for each in self.allowed(job, exclusions) if not each.problem)
        worker = max(usable, key=self._free.__getitem__)
        if not self._free[worker]:
            return None
        self._free[worker] -= 1
        return worker
