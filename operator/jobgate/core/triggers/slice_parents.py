"""Slices that have `after`: which are ready, and which are out of date because a parent runs their range again.

A child is marked out of date before the parent's slice may start (slice_order.py). So nothing has to be remembered
after that slice has ended, and no crash can lose a repair.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import datetime

from jobgate.core.model import spans
from jobgate.core.model.cursors import Cursors, Repair, SliceCursor
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.records import Run
from jobgate.core.model.stored import LATEST
from jobgate.core.scheduling.rules import Rules
from jobgate.core.triggers import slices as slicing
from jobgate.core.triggers.grid import Grid
from jobgate.protocol.runs import Explanation
from jobgate.protocol.slices import Coverage, MissingRange
from jobgate.resources.base import Span, format_time
from jobgate.resources.keys import JobKey
from jobgate.resources.triggers import Slices


@dataclass(frozen=True)
class SliceProgress:
    """The slices of all jobs, at one moment."""

    rules: Rules
    cursors: Callable[[JobKey], Cursors]
    unfinished: Callable[[JobKey], Collection[Run]]

    def cursor(self, key: JobKey) -> SliceCursor | None:
        """A cursor outlives its job, and then counts for nothing."""
        return self.cursors(key).slices if self.rules.graph.is_sliced(key) else None

    def sliced_runs(self, key: JobKey) -> list[tuple[Run, Span]]:
        return [(run, run.slice) for run in self.unfinished(key) if run.slice]

    def finished(self, key: JobKey) -> list[Span]:
        """What the job has succeeded for, and is not about to run again."""
        if (cursor := self.cursor(key)) is None:
            return []
        again = (span for _, span in self.sliced_runs(key))
        return spans.subtract(cursor.done, cursor.running, cursor.backfilling, again)

    def ready(self, key: JobKey) -> list[Span] | None:
        """What all the job's parents have finished. None if it has no parents."""
        ready = None
        for parent in self.rules.graph.parents(key):
            ready = self.finished(parent) if ready is None else spans.intersect(ready, self.finished(parent))
        return ready

    def needed(self, key: JobKey) -> list[Span]:
        """The ranges for which the job's children have yet to run."""
        cursors = filter(None, map(self.cursor, self.rules.graph.children(key)))
        return spans.union(
            *((*each.waiting, *each.backfilling, *each.running, (each.position, LATEST)) for each in cursors)
        )


def updated(cursor: SliceCursor, job_key: JobKey, progress: SliceProgress, id_: str) -> SliceCursor:
    """Marks the slices whose input is changing. `id_` is for a new repair, and must be stored before it is used."""
    to_repeat: list[Span] = []
    to_leave: list[Span] = []
    for parent in progress.rules.graph.parents(job_key):
        for run, span in progress.sliced_runs(parent):
            (to_repeat if run.downstream else to_leave).append(span)
        if above := progress.cursor(parent):
            to_repeat += above.repairing
            to_leave += above.outdated
    if cursor.slices is None or not (to_repeat or to_leave) or not progress.rules.graph.is_sliced(job_key):
        return cursor
    grid = Grid(cursor.slices)
    if changed := spans.intersect(grid.widened(to_repeat), cursor.issued):
        # An open slice that has not started waits for the parent. One that has is looked at again when it ends.
        due = spans.subtract(changed, cursor.running)
        cursor = cursor.but(
            done=spans.subtract(cursor.done, changed),
            issued=spans.subtract(cursor.issued, due),
            outdated=spans.subtract(cursor.outdated, due),
            repairs=_with_repair(cursor.repairs, spans.clip(due, end=cursor.position), id_),
        )
    if changed := spans.intersect(grid.widened(to_leave), cursor.done):
        cursor = cursor.but(done=spans.subtract(cursor.done, changed), outdated=spans.union(cursor.outdated, changed))
    return cursor


def _with_repair(repairs: list[Repair], due: list[Span], id_: str) -> list[Repair]:
    """The slices join an earlier repair if they can, so that a long backfill of the parent makes only one."""
    if not due:
        return repairs
    joined = next((each for each in repairs if not spans.intersect(each.ranges, due)), None)
    if joined is None:
        return [*repairs, Repair(id=id_, ranges=due, remaining=due)]
    wider = joined.but(ranges=spans.union(joined.ranges, due), remaining=spans.union(joined.remaining, due))
    return [wider if each is joined else each for each in repairs]


def _due(cursor: SliceCursor, slices: Slices, now: datetime) -> list[Span]:
    return spans.union(slicing.unissued(cursor, slices, now), cursor.repairing, cursor.backfilling)


def missing(
    cursor: SliceCursor, job_key: JobKey, slices: Slices, progress: SliceProgress, now: datetime
) -> list[MissingRange]:
    due, parents = _due(cursor, slices, now), progress.rules.graph.parents(job_key)
    lacking = ((parent.name, spans.subtract(due, progress.finished(parent))) for parent in parents)
    return [MissingRange(parent=name, ranges=ranges) for name, ranges in lacking if ranges]


def with_parents(view: Coverage, job_key: JobKey, slices: Slices, progress: SliceProgress, now: datetime) -> Coverage:
    if (cursor := progress.cursor(job_key)) is None:
        return view
    lacking = missing(cursor, job_key, slices, progress, now)
    blocked = Grid(slices).widened(span for each in lacking for span in each.ranges)
    return view.but(missing=lacking, blocked=spans.intersect(blocked, _due(cursor, slices, now)))


def downstream_slices(job_key: JobKey, ranges: list[Span], progress: SliceProgress, now: datetime) -> dict[str, int]:
    """By job, how many slices depend on these ranges of the job, and are due or have run."""
    affected, counts, queue = {job_key: ranges}, {}, [job_key]
    for parent in queue:
        for child in progress.rules.graph.children(parent):
            job, cursor = progress.rules.jobs.get(child), progress.cursor(child)
            if not (job and job.spec and (spec := job.spec.slices) and cursor) or progress.rules.graph.problem(child):
                continue
            grid, known = Grid(spec), affected.get(child, [])
            reached = spans.intersect(grid.widened(affected[parent]), [*cursor.issued, *_due(cursor, spec, now)])
            if (wider := spans.union(known, reached)) != known:
                affected[child], counts[child.name] = wider, grid.count(wider)
                queue.append(child)
    return counts


def describe(span: Span) -> str:
    return f"{format_time(span[0])} to {format_time(span[1])}"


def explain(job: JobDefinition, progress: SliceProgress, now: datetime) -> Explanation | None:
    """For a job that has no run, if a parent blocks one of its slices."""
    if not (job.spec and job.spec.slices and (cursor := progress.cursor(job.key))):
        return None
    if not (lacking := missing(cursor, job.key, job.spec.slices, progress, now)):
        return None
    parent, ranges = min(((each.parent, each.ranges) for each in lacking), key=lambda each: each[1][0])
    more = f", and for {len(ranges) - 1} more ranges" if len(ranges) > 1 else ""
    summary = f"{job.meta.name} waits for {parent} to succeed for {describe(ranges[0])}{more}"
    where, above = f"{parent} -n {job.meta.namespace}", progress.cursor(JobKey.of(job.meta.namespace, parent))
    coming = above and [*above.running, *above.backfilling, *above.waiting, (above.position, LATEST)]
    if coming and (left := spans.subtract(ranges, coming)):
        span = f"--from {format_time(left[0][0])} --to {format_time(left[-1][1])}"
        return Explanation(summary=summary, commands=[f"jobgate backfill {where} {span}"])
    return Explanation(summary=summary, commands=[f"jobgate why {where}"])
