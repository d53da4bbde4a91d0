"""The plain values that the scheduler works on. It knows no record, definition, executor or trigger."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from jobgate.core.scheduling.affinity import Exclusions
from jobgate.resources.keys import JobKey, ObjectKey
from jobgate.resources.reasons import Reason


class Wait(NamedTuple):
    """Why a run may not start now."""

    reason: Reason
    message: str
    blocker: str | None = None
    """The id of the run that it waits for."""
    worker: ObjectKey | None = None
    """The worker that it waits for."""


class Limit(NamedTuple):
    """A constraint, as it applies to one of its members."""

    key: ObjectKey
    title: str
    max_running: int | None
    """Without it, runs of different jobs exclude each other."""


class Candidate(NamedTuple):
    """A run that waits for a hold."""

    id: str
    job: JobKey
    name: str
    priority: int
    age: tuple[datetime, int]
    max_concurrent: int
    limits: Sequence[Limit] = ()
    keeps_hold: bool = False
    not_before: datetime | None = None
    pause: Wait | None = None
    pool_exclusions: Exclusions | None = None
    """Set if the run needs a place in the WorkerPool. It has the nodes that the run must avoid."""

    def queue_order(self) -> tuple[int, tuple[datetime, int], str]:
        return (-self.priority, self.age, self.id)


class OnWorker(NamedTuple):
    id: str
    host: str
    doubt: str | None = None
    """Why no report is expected from the worker."""


class Usage(NamedTuple):
    """A hold or a reservation. It takes a slot of its job, and a place under each of its limits."""

    run: str
    job: JobKey
    name: str
    limits: Sequence[Limit]
    places: int = 1
    kept: bool = False
    reservation: bool = False
    worker: OnWorker | None = None


class Snapshot:
    """The usages of each job's slots and of each limit, in the order in which they were added."""

    def __init__(self, usages: Iterable[Usage] = ()) -> None:
        self.by_job: dict[JobKey, list[Usage]] = defaultdict(list)
        self.by_limit: dict[ObjectKey, list[Usage]] = defaultdict(list)
        for usage in usages:
            self.add(usage)

    def add(self, usage: Usage) -> None:
        self.by_job[usage.job] += [usage] * usage.places
        for limit in usage.limits:
            self.by_limit[limit.key] += [usage] * usage.places
