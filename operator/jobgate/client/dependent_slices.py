"""How far the slices are that depend on some ranges of a job."""

from collections.abc import Iterable, Mapping, Sequence

from jobgate.client.states import slices_by_state
from jobgate.core.model import spans
from jobgate.core.model.stored import LATEST
from jobgate.core.triggers.grid import Grid
from jobgate.protocol.slices import Coverage
from jobgate.resources.base import EARLIEST, Model, Span
from jobgate.resources.triggers import Slices

_ALWAYS = [(EARLIEST, LATEST)]
Sliced = Mapping[str, tuple[Slices, Coverage]]


class DependentSlices(Model):
    """The numbers of one job's dependent slices. Slices that are not due yet do not count."""

    job: str
    done: int
    left: int
    """They are running, or will run with no help."""
    gaps: int
    blocked: int
    """They wait for a range that a parent will not run with no help."""


def dependent_slices(job: str, ranges: Sequence[Span], sliced: Sliced) -> list[DependentSlices]:
    """`sliced` has the valid jobs, with parents before their children."""
    changed, found, out_of_reach = {job: list(ranges)}, [], _out_of_reach(sliced)
    for name, (slices, coverage) in sliced.items():
        if name == job or changed.keys().isdisjoint(slices.after):
            continue
        grid, states = Grid(slices), slices_by_state(coverage)
        of_parents = (span for parent in slices.after for span in changed.get(parent, ()))
        changed[name] = wanted = spans.intersect(_widened(of_parents, slices), spans.union(*states.values()))
        done, gaps = spans.intersect(wanted, states["done"]), spans.intersect(wanted, states["gap"])
        unfinished = spans.subtract(wanted, done, gaps)
        blocked = spans.intersect(unfinished, out_of_reach[name])
        counts = {"done": done, "left": spans.subtract(unfinished, blocked), "gaps": gaps, "blocked": blocked}
        found.append(DependentSlices(job=name, **{state: grid.count(each) for state, each in counts.items()}))
    return found


def _out_of_reach(sliced: Sliced) -> dict[str, list[Span]]:
    """By job, the times for which it will not succeed unless a person acts."""
    found: dict[str, list[Span]] = {}
    for name, (slices, coverage) in sliced.items():
        states = slices_by_state(coverage)
        # A slice counts as running as soon as it has a record, even if that run waits for a parent.
        to_run = spans.union(states["waiting"], states["running"], [(coverage.status.cursor, slices.end or LATEST)])
        of_parents = spans.union(*(found.get(parent, _ALWAYS) for parent in slices.after))
        will_run = spans.subtract(to_run, _widened(spans.intersect(to_run, of_parents), slices))
        found[name] = spans.subtract(_ALWAYS, states["done"], will_run)
    return found


def _widened(ranges: Iterable[Span], slices: Slices) -> list[Span]:
    return spans.clip(Grid(slices).widened(ranges), end=slices.end)
