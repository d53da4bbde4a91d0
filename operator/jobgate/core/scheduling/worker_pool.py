"""Which workers could take a run."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from jobgate.core.scheduling.affinity import Exclusions
from jobgate.core.scheduling.policies import node_name
from jobgate.core.scheduling.rules import Wait
from jobgate.resources.reasons import Reason


@dataclass(frozen=True)
class WorkerCapacity:
    worker: str
    jobs: tuple[str, ...]
    """namespace/name"""
    node: str
    free: int
    """0 for a live worker that is not claiming just now."""
    node_labels: Mapping[str, str] = field(default_factory=dict)
    problem: str | None = None
    """Why the worker can be given nothing."""


class WorkerPool:
    def __init__(self, capacities: Iterable[WorkerCapacity]) -> None:
        self._by_job: dict[str, list[WorkerCapacity]] = defaultdict(list)
        self._free: dict[str, int] = {}
        self._eligible: dict[str, list[WorkerCapacity]] = {}
        for offer in capacities:
            self._free[offer.worker] = offer.free
            for job in offer.jobs:
                self._by_job[job].append(offer)

    def lack(self, job_key: str, exclusions: Exclusions) -> Wait | None:
        """Call this once for a job before `take`."""
        capacities = self._by_job[job_key]
        allowed = [each for each in capacities if not exclusions.bar(node_name(each.node), each.node_labels)]
        self._eligible[job_key] = [each for each in allowed if not each.problem]
        if not capacities:
            return Wait(Reason.NO_WORKER, "no worker that has this job is connected and enabled")
        if not allowed:
            return Wait(Reason.NO_WORKER, "every worker that has this job is on an excluded node")
        return None if self._eligible[job_key] else Wait(Reason.NO_WORKER, allowed[0].problem or "")

    def take(self, job_key: str) -> str | None:
        worker = max((each.worker for each in self._eligible[job_key]), key=self._free.__getitem__)
        if not self._free[worker]:
            return None
        self._free[worker] -= 1
        return worker
