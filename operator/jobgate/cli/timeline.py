"""Draws a job's slices as one line of characters."""

from datetime import datetime
from itertools import pairwise

from jobgate.client.states import slices_by_state
from jobgate.core.model import spans
from jobgate.core.triggers.grid import Grid
from jobgate.core.triggers.slices import pending
from jobgate.protocol.slices import Coverage
from jobgate.resources.base import Span
from jobgate.resources.triggers import Slices

WIDTH = 60
# A character that covers several slices shows the first of these states that applies, so that no gap is hidden.
MARKS = {"gap": "x", "blocked": "!", "running": ">", "waiting": "-", "done": "#", "not yet due": "."}


class Timeline:
    def __init__(self, coverage: Coverage, slices: Slices, start: datetime | None, end: datetime | None) -> None:
        self._grid = grid = Grid(slices)
        self._due_until = due_until = max(coverage.status.cursor, coverage.due_through)
        states = slices_by_state(coverage)
        blocked = spans.intersect(states["waiting"], coverage.blocked)
        states |= {"blocked": blocked, "waiting": spans.subtract(states["waiting"], blocked)}
        known = spans.union(
            coverage.done, coverage.running, coverage.gaps, coverage.waiting, pending(coverage.backfills)
        )
        following = grid.after(due_until)
        self.start = start or min([coverage.origin, *(span[0] for span in known)])
        self.end = end or max(due_until, min(following, slices.end or following))
        states["not yet due"] = [(due_until, min(self.end, slices.end or self.end))]
        self.states = {name: spans.clip(each, self.start, self.end) for name, each in states.items()}

    def count(self, state: str) -> int:
        return self._grid.count(self.states[state])

    def line(self) -> str:
        return "".join(map(self._mark, pairwise(self._edges())))

    def _edges(self) -> list[datetime]:
        # With few slices, take two samples for each character, so that even a short slice gets a character.
        samples = WIDTH * 2 if self._grid.count([(self.start, self.end)]) <= WIDTH else WIDTH
        inner = [self._grid.floor(self.start + (self.end - self.start) * step / samples) for step in range(samples)]
        edges = {self.start, *inner, self._due_until, self.end}
        return sorted(edge for edge in edges if self.start <= edge <= self.end)

    def _mark(self, cell: Span) -> str:
        found = (name for name in MARKS if any(spans.overlap(cell, each) for each in self.states[name]))
        return MARKS.get(next(found, ""), " ")
