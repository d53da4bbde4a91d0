"""The geometry of the charts. Positions are percentages, so that a chart fits any window."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from jobgate.client import states
from jobgate.console.job_holds import state_of
from jobgate.core.model import spans
from jobgate.core.model.records import Run, RunWait
from jobgate.protocol.slices import Coverage

# Narrower marks could not be seen or clicked.
_NARROWEST = 0.25
_MOST_TRACKS = 5
# A JobRun's creation is known only to the second, so a shorter gap before its start may be no wait at all.
_SHORTEST_GAP = timedelta(seconds=2)


@dataclass(frozen=True)
class Bar:
    kind: str
    start: datetime
    end: datetime
    x: float
    width: float
    cause: RunWait | None = None


@dataclass(frozen=True)
class Scale:
    start: datetime
    end: datetime

    def x(self, time: datetime) -> float:
        return round(100 * min(max((time - self.start) / (self.end - self.start), 0), 1), 3)

    def bar(self, kind: str, start: datetime, end: datetime, cause: RunWait | None = None) -> Bar:
        width = round(max(self.x(end) - self.x(start), _NARROWEST), 3)
        return Bar(kind, start, end, min(self.x(start), 100 - width), width, cause)

    def ticks(self, step: timedelta) -> list[tuple[float, datetime]]:
        """Multiples of `step`, except near the edges, where their labels would not fit."""
        first = self.start - (self.start - datetime(1970, 1, 1, tzinfo=UTC)) % step
        times = (first + step * number for number in range((self.end - first) // step + 1))
        return [(self.x(time), time) for time in times if 4 < self.x(time) < 92]


@dataclass(frozen=True)
class Trace:
    run: Run
    track: int
    bars: list[Bar]


class Stretch(NamedTuple):
    kind: str
    start: datetime
    end: datetime
    cause: RunWait | None = None


def _waiting(run: Run, start: datetime, end: datetime) -> Iterator[Stretch]:
    """One stretch for each recorded wait in this time, and one for each gap that no wait explains."""
    for wait in run.waits:
        since, until = max(wait.from_, start), min(wait.until or end, end)
        if since < until:
            if since - start >= _SHORTEST_GAP:
                yield Stretch("Waiting", start, since)
            yield Stretch("Waiting", since, until, wait)
            start = until
    if end - start >= _SHORTEST_GAP:
        yield Stretch("Waiting", start, end)


def stretches(run: Run, now: datetime) -> Iterator[Stretch]:
    """Splits a run into waits and attempts. An attempt starts at its grant, when it begins to block other runs."""
    since = run.created_at
    for attempt in run.attempts:
        yield from _waiting(run, since, attempt.bound_at)
        # A pod's end is known only to the second.
        since = max(attempt.finished_at or now, attempt.bound_at)
        open_kind = state_of(run) if state_of(run) != run.phase else "Running"
        yield Stretch(attempt.outcome.phase if attempt.outcome else open_kind, attempt.bound_at, since)
    # A record ends a little after its last pod did. That time is no wait.
    last = run.attempts[-1].outcome if run.attempts else None
    if run.current or (last and (last.phase, last.reason) == (run.phase, run.reason)):
        return
    end = run.finished_at or now
    yield from _waiting(run, since, end)
    if run.phase.final:
        yield Stretch(run.phase, end, end)


def traces(runs: Iterable[Run], scale: Scale) -> list[Trace]:
    """Runs that overlap in time go on different tracks."""
    placed: list[Trace] = []
    free_from: list[datetime] = []
    for run in sorted(runs, key=lambda run: (run.created_at, run.sequence)):
        track = next((track for track, time in enumerate(free_from) if time <= run.created_at), len(free_from))
        track = min(track, _MOST_TRACKS - 1)
        free_from[track : track + 1] = [max([run.finished_at or scale.end, *free_from[track : track + 1]])]
        bars = [scale.bar(*each) for each in stretches(run, scale.end) if each.end >= scale.start]
        placed.append(Trace(run, track, bars))
    return placed


@dataclass(frozen=True)
class Column:
    run: Run
    value: float
    x: float
    width: float
    height: float


def columns(newest_first: Sequence[Run], measure: Callable[[Run], float | None]) -> list[Column]:
    """Oldest on the left. Runs that have no value are left out."""
    measured = [(run, value) for run in reversed(newest_first) if (value := measure(run)) is not None]
    top, slot = max((value for _, value in measured), default=0) or 1, 100 / max(len(measured), 20)
    return [
        Column(run, value, round(slot * place, 3), round(slot * 0.75, 3), round(max(100 * value / top, 1), 2))
        for place, (run, value) in enumerate(measured)
    ]


def coverage_map(coverage: Coverage) -> list[Bar]:
    """The most important bars come last, so that they are drawn on top."""
    by_state = states.slices_by_state(coverage)
    blocked = spans.intersect(coverage.blocked, by_state["waiting"])
    by_state = {"gap": [], "blocked": blocked, **by_state, "waiting": spans.subtract(by_state["waiting"], blocked)}
    times = [time for each in by_state.values() for span in each for time in span]
    if not times:
        return []
    scale = Scale(min(times), max(times))
    return [scale.bar(kind, *span) for kind, each in reversed(by_state.items()) for span in each]
