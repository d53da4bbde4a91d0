"""Tracks failures, to tell whether one key keeps failing or a whole loop does."""

from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from jobgate.core.ports import Refused, Unavailable, UnusableStore
from jobgate.resources.base import Json

_STUCK_AFTER = 3


class Conflict(Exception):
    """Someone else wrote first. What was read is out of date, so start again."""


class Stuck(NamedTuple):
    namespace: str
    problem: str


def is_outage(error: BaseException) -> bool:
    """Whether the cause is the API server or the store, and not the object that was being worked on."""
    return isinstance(error, Unavailable | UnusableStore)


def describe(error: BaseException) -> str:
    return (str(error) if isinstance(error, Refused) else f"{type(error).__name__}: {error}")[:500]


async def unless_exists(create: Awaitable[Json]) -> Json | None:
    """Returns the created object, or None if the name is taken."""
    try:
        return await create
    except Refused as refusal:
        if refusal.status != 409:
            raise
        return None


class Failures:
    def __init__(self, *, shared: bool) -> None:
        """A `shared` loop works for all namespaces in each pass."""
        self.stuck: dict[str, Stuck] = {}
        """The keys whose last few passes failed because of the object itself."""
        self.on_change: Callable[[Any], None] = lambda key: None
        self._shared = shared
        self._in_a_row: Counter[str] = Counter()
        self._failing: dict[str, tuple[float, float]] = {}
        """By namespace, the times of the first and the last failure since any pass had another result."""

    def clear(self, key: str) -> None:
        self._failing.clear()
        self._in_a_row.pop(key, None)
        if self.stuck.pop(key, None):
            self.on_change(key)

    def note(self, namespace: str, key: str, error: Exception, time: float) -> int:
        """Returns how often the key has now failed in a row."""
        self._in_a_row[key] += 1
        # A refusal or a conflict concerns only one object, except in a shared loop, where it blocks every namespace.
        if is_outage(error) or (isinstance(error, Refused | Conflict) and not self._shared):
            self._failing.clear()
        else:
            self._failing[namespace] = (self._failing.get(namespace, (time,))[0], time)
        caused_by_object = not (self._shared or is_outage(error) or isinstance(error, Conflict))
        if caused_by_object and self._in_a_row[key] >= _STUCK_AFTER:
            before, self.stuck[key] = self.stuck.get(key), Stuck(namespace, describe(error))
            if before is None:
                self.on_change(key)
        return self._in_a_row[key]

    def problem(self, key: str) -> str | None:
        return stuck.problem if (stuck := self.stuck.get(key)) else None

    def failing_seconds(self) -> float:
        """How long every pass has failed. One namespace alone does not count: it could get the operator restarted."""
        spans = sorted((last - first for first, last in self._failing.values()), reverse=True)
        return next(iter(spans if self._shared else spans[1:]), 0.0)
