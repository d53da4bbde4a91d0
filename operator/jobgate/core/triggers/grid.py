"""The boundaries between slices."""

import calendar
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from jobgate.core.model.spans import union
from jobgate.resources.base import EARLIEST, Span, parse_duration
from jobgate.resources.triggers import Slices

_MEAN_MONTH = timedelta(days=365.2425 / 12)


class Grid:
    """Every boundary is counted from `start`, so that a short month or a clock change does not shift later ones."""

    def __init__(self, slices: Slices) -> None:
        self._start, self._zone = slices.start, ZoneInfo(slices.time_zone)
        calendar_step = re.fullmatch(r"(\d+)(d|mo)", slices.step)
        self._months = int(calendar_step[1]) if calendar_step and calendar_step[2] == "mo" else 0
        self._length = self._months * _MEAN_MONTH if self._months else parse_duration(slices.step)
        self._fixed = calendar_step is None
        self.least_length = self._length if self._fixed else self._length / 2
        """No whole slice is shorter, whatever the month or the clock change."""

    def _boundary(self, index: int) -> datetime:
        if self._fixed or index == 0:
            return self._start + index * self._length
        local = self._start.astimezone(self._zone).replace(fold=0)
        if self._months:
            year, month = divmod(local.year * 12 + local.month - 1 + index * self._months, 12)
            last_day = calendar.monthrange(year, month + 1)[1]
            local = local.replace(year=year, month=month + 1, day=min(local.day, last_day))
        else:
            local += index * self._length
        return local.astimezone(UTC)

    def _index(self, time: datetime) -> int:
        index = (time - self._start) // self._length
        while self._boundary(index) > time:
            index -= 1
        while self._boundary(index + 1) <= time:
            index += 1
        return index

    def floor(self, time: datetime) -> datetime:
        """No earlier than the first time that can be stored."""
        return max(self._boundary(self._index(time)), EARLIEST)

    def after(self, time: datetime) -> datetime:
        return self._boundary(self._index(time) + 1)

    def ceiling(self, time: datetime) -> datetime:
        return time if self.floor(time) == time else self.after(time)

    def widened(self, spans: Iterable[Span]) -> list[Span]:
        """The whole slices that overlap the spans."""
        return union((self.floor(start), self.ceiling(end)) for start, end in spans)

    def count(self, spans: Iterable[Span]) -> int:
        """How many slices are needed to cover the spans."""
        return sum(self._index(end - timedelta.resolution) - self._index(start) + 1 for start, end in spans)
