"""When policies make jobs wait, by the clock and the calendar."""

from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from jobgate.core.scheduling.quiet_times import QuietTimes
from jobgate.resources.policy import PolicySpec, QuietHours

# Policies can take turns for ever, so the search for the end of a pause looks at a policy only about this often.
_MAX_LOOKS = 1000
_MIN_ROUNDS = 10


def has_expired(spec: PolicySpec, now: datetime) -> bool:
    return spec.lifted or (spec.until is not None and spec.until <= now)


def is_scheduled(spec: PolicySpec, now: datetime) -> bool:
    return not spec.lifted and spec.from_ is not None and now < spec.from_


def in_force(spec: PolicySpec, now: datetime) -> bool:
    return not (is_scheduled(spec, now) or has_expired(spec, now))


def quiet_window(hours: QuietHours | None, now: datetime) -> str | None:
    """The date or else the first window that applies now, as the user wrote it."""
    return QuietTimes.of(hours).cause(now) if hours else None


def next_change(policies: Iterable[PolicySpec], now: datetime) -> datetime | None:
    """When one of these policies next starts or ends, or enters or leaves a window or a date."""
    times = []
    for spec in policies:
        if is_scheduled(spec, now):
            times.append(spec.from_)
        elif not has_expired(spec, now):
            times += [spec.until, QuietTimes.of(spec.quiet_hours).next_change(now) if spec.quiet_hours else None]
    return min(filter(None, times), default=None)


class _Pause(NamedTuple):
    """The part of a policy that makes runs wait."""

    start: datetime | None
    end: datetime | None
    quiet: QuietTimes | None
    """None if it suspends."""

    def lasts_until(self, time: datetime) -> datetime | None:
        """`time` if runs may start then. Otherwise a later time before which none may, or None if none ever may."""
        if (self.start and time < self.start) or (self.end and self.end <= time):
            return time
        return min(filter(None, (self.end, self.quiet.lasts_until(time) if self.quiet else None)), default=None)


def resumes_at(policies: Iterable[PolicySpec], now: datetime) -> datetime | None:
    """The first time, from `now` on, at which none of these policies suspends or is in quiet hours.

    None if there is no such time, or if too many windows and dates follow each other before it.
    """
    pauses = tuple(
        _Pause(
            spec.from_, spec.until, QuietTimes.of(spec.quiet_hours) if spec.quiet_hours and not spec.suspend else None
        )
        for spec in policies
        if (spec.suspend or spec.quiet_hours) and not has_expired(spec, now)
    )
    # Nothing has changed since this time. Searching from it lets all jobs and passes of a minute share one search.
    started = (each.start for each in pauses if each.start and each.start <= now)
    free = _first_free(pauses, max([now.replace(second=0, microsecond=0), *started])) if pauses else now
    return free and max(free, now)


@lru_cache(maxsize=4096)
def _first_free(pauses: tuple[_Pause, ...], time: datetime) -> datetime | None:
    for _ in range(max(_MIN_ROUNDS, _MAX_LOOKS // len(pauses))):
        before = time
        for pause in pauses:
            if (later := pause.lasts_until(time)) is None:
                return None
            time = later
        if time == before:
            return time
    return None
