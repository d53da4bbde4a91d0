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
    constraint: ObjectKey | None = None
    """The constraint under which it waits."""


class Limit(NamedTuple):
    """A constraint or a job's slots, as it applies to one run."""

    key: ObjectKey
    title: str
    max_running: int | None
    exclusive: bool = False
    """Runs of different jobs exclude each other, unless both are shared."""
    shared: bool = False
    parameter: str | None = None
    """The concurrencyKey."""
    value: str = ""
    """The run's value of that parameter. If it is empty, the run counts under every value."""

    def width(self) -> tuple[bool, int, str]:
        """Every run reserves its constraints in this one order, so no two runs can wait for each other."""
        return (self.parameter is None, 1 if self.exclusive else self.max_running or 1, self.key)

    def with_value(self, value: str) -> "Limit":
        return Limit(*self[:-1], value) if value else self

    def after_failure(self) -> "Limit":
        """As it applies to a hold after a failure, which takes no place and only keeps other jobs out."""
        alone = self.max_running == 1
        return self._replace(max_running=None, exclusive=self.exclusive or alone, shared=self.shared and not alone)


class Candidate(NamedTuple):
    """A run that waits for a hold."""

    id: str
    job: JobKey
    name: str
    priority: int
    age: tuple[datetime, int]
    slots: Limit
    limits: Sequence[Limit] = ()
    """Its constraints, from narrowest to widest."""
    keeps_hold: bool = False
    not_before: datetime | None = None
    pause: Wait | None = None
    pool_exclusions: Exclusions | None = None
    """Set if the run needs a place in the WorkerPool. It has the nodes that the run must avoid."""
    key: str = ""
    """Its value under the narrowest limit that has one. Values take turns."""
    turn_at: datetime | None = None
    """Set if its value has had a turn since the run was created. The run then counts as created at this time."""

    def queue_order(self) -> tuple[int, datetime, tuple[datetime, int], str]:
        return (-self.priority, self.turn_at or self.age[0], self.age, self.id)


class OnWorker(NamedTuple):
    id: str
    host: str
    doubt: str | None = None
    """Why no report is expected from the worker."""


class Usage(NamedTuple):
    """A hold or a reservation. It takes a place under each of its limits."""

    run: str
    job: JobKey
    name: str
    limits: Sequence[Limit]
    places: int = 1
    kept: bool = False
    reservation: bool = False
    worker: OnWorker | None = None
    after_failure: bool = False


class _Users:
    """The usages of one limit for one value, in the order in which they were added."""

    __slots__ = ("last_of_job", "last_unshared", "places")

    def __init__(self) -> None:
        self.places: list[Usage] = []
        self.last_of_job: dict[JobKey, Usage] = {}
        self.last_unshared: dict[JobKey, Usage] = {}

    def add(self, usage: Usage, limit: Limit) -> None:
        self.places += [usage] * usage.places
        if limit.exclusive:
            for last in (self.last_of_job,) if limit.shared else (self.last_of_job, self.last_unshared):
                last.pop(usage.job, None)
                last[usage.job] = usage

    def rival(self, job: JobKey, limit: Limit) -> Usage | None:
        last = self.last_unshared if limit.shared else self.last_of_job
        return next((each for each in reversed(last.values()) if each.job != job), None)


_NOBODY = _Users()


class Snapshot:
    """Who uses each limit."""

    def __init__(self, usages: Iterable[Usage] = ()) -> None:
        self._users: dict[ObjectKey, dict[str, _Users]] = defaultdict(lambda: defaultdict(_Users))
        for usage in usages:
            self.add(usage)

    def __bool__(self) -> bool:
        return bool(self._users)

    def add(self, usage: Usage) -> None:
        for limit in usage.limits if usage.places else ():
            self._users[limit.key][limit.value].add(usage, limit)

    def blocker(self, job: JobKey, limit: Limit) -> Usage | None:
        """A usage that keeps a run of the job from taking a place under the limit."""
        if (by_value := self._users.get(limit.key)) is None:
            return None
        of_all = by_value.get("", _NOBODY)
        if limit.value:
            return _blocker(job, limit, by_value.get(limit.value, _NOBODY), of_all)
        if found := _blocker(job, limit, _NOBODY, of_all):
            return found
        return next(filter(None, (_blocker(job, limit, own, of_all) for value, own in by_value.items() if value)), None)


def _blocker(job: JobKey, limit: Limit, own: _Users, of_all: _Users) -> Usage | None:
    """`own` use one value, and `of_all` use every value."""
    if limit.exclusive and (rival := own.rival(job, limit) or of_all.rival(job, limit)):
        return rival
    if not limit.max_running or len(own.places) + len(of_all.places) < limit.max_running:
        return None
    # If each run names the one just ahead of it, and not the holder, few statuses change when the holder ends.
    for places in (own.places, of_all.places):
        if places and places[-1].reservation:
            return places[-1]
    return (own.places or of_all.places)[0]
