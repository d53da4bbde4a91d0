"""Draws a job's slices as one line of characters."""

from datetime import datetime
from itertools import pairwise

from jobgate.core.model import spans
from jobgate.core.triggers import slices as slicing
from jobgate.core.triggers.grid import Grid
from jobgate.protocol.slices import Coverage
from jobgate.resources.base import Span
from jobgate.resources.triggers import Slices

WIDTH = 60
# A character that stands for several slices shows the first of these that applies, so that no gap is hidden.
MARKS = {"gap": "x", "running": ">", "waiting": "-", "done": "#", "not yet due": "."}


class Timeline:
    def __init__(self, coverage: Coverage, slices: Slices, start: datetime | None, end: datetime | None) -> None:
        self._grid = grid = Grid(slices)
        cursor, pending = coverage.status.cursor, slicing.pending(coverage.backfills)
        self._front = front = max(cursor, coverage.due_through)
        known = spans.union(coverage.done, coverage.running, coverage.gaps, pending)
        following = grid.after(front)
        self.start = start or min([coverage.origin, *(span[0] for span in known)])
        self.end = end or max(front, min(following, slices.end or following))
        waiting = spans.subtract(spans.union(pending, [(cursor, coverage.due_through)]), coverage.running)
        states = {
            "gap": spans.subtract(coverage.gaps, waiting),
            "running": coverage.running,
            "waiting": waiting,
            "done": spans.subtract(coverage.done, waiting),
            "not yet due": [(front, min(self.end, slices.end or self.end))],
        }
        self.states = {name: spans.clip(each, self.start, self.end) for name, each in states.items()}

    def count(self, state: str) -> int:
        return self._grid.count(self.states[state])

    def line(self) -> str:
        return "".join(map(self._mark, pairwise(self._edges())))

    def _edges(self) -> list[datetime]:
        # Two samples a character, so that with few slices each gets a character, however their lengths differ.
        samples = WIDTH * 2 if self._grid.count([(self.start, self.end)]) <= WIDTH else WIDTH
        inner = [self._grid.floor(self.start + (self.end - self.start) * step / samples) for step in range(samples)]
        return sorted({edge for edge in (self.start, *inner, self._front, self.end) if self.start <= edge <= self.end})

    def _mark(self, cell: Span) -> str:
        found = (name for name, group in self.states.items() if any(spans.overlap(cell, each) for each in group))
        return MARKS.get(next(found, ""), " ")
