"""Keeps a slice from starting before its job's cursor has it, and from running beside an overlapping slice of its
parent, or on data that the parent is replacing.

The parent goes first, unless the child's slice already has a hold, or awaits its result.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from jobgate.core.model import spans
from jobgate.core.model.records import Run
from jobgate.core.scheduling.snapshot import Wait
from jobgate.core.triggers.slice_parents import SliceProgress, describe
from jobgate.resources.base import Span
from jobgate.resources.keys import JobKey
from jobgate.resources.reasons import Reason

_Slices = list[tuple[Run, Span]]


def awaits_cursor(run: Run, progress: SliceProgress) -> bool:
    """If it started now, it could end before the cursor knows of it, and its result would never count."""
    if not run.slice or run.keeps_hold or not progress.rules.graph.is_sliced(run.job_key):
        return False
    cursor = progress.cursor(run.job_key)
    return run.id not in cursor.open if cursor else not progress.cursors(run.job_key).damage


def waits_for_refused_cursors(
    waiting: Iterable[Run], refusals: Mapping[JobKey, str], progress: SliceProgress
) -> dict[str, Wait]:
    """A slice keeps its place while its cursor is saved. If that cannot be done, it must not keep other jobs out."""
    return {
        run.id: Wait(Reason.STUCK, f"jobgate cannot save its job's cursor, and keeps trying: {refusals[run.job_key]}")
        for run in waiting
        if run.job_key in refusals and awaits_cursor(run, progress)
    }


def waits(waiting: Iterable[Run], holding: Collection[str], progress: SliceProgress) -> dict[str, Wait]:
    """By run id. `holding` has the ids of the runs that have a hold."""
    graph, by_job = progress.rules.graph, defaultdict[JobKey, _Slices](list)
    for run in waiting:
        if run.slice and not run.keeps_hold:
            by_job[run.job_key].append((run, run.slice))
    found: dict[str, Wait] = {}
    for job_key, runs in by_job.items():
        found.update(_for_own_results(runs, progress.sliced_runs(job_key)))
        if not graph.is_sliced(job_key):
            continue
        for child in graph.children(job_key):
            found.update(_for_child(runs, child, holding, progress))
        for parent in graph.parents(job_key):
            found.update(_for_parent(runs, parent, progress))
    return found


def _overlapping(runs: _Slices, span: Span) -> Run:
    return next(run for run, other in runs if spans.overlap(other, span))


def _for_own_results(runs: _Slices, others: _Slices) -> Iterator[tuple[str, Wait]]:
    """Otherwise an earlier success could be recorded after a rerun of its range has failed."""
    for other, ended in (each for each in others if each[0].awaits_result):
        wait = Wait(Reason.NO_FREE_SLOT, f"waiting for the result of {other.name}, which has run its range", other.id)
        yield from ((run.id, wait) for run, span in runs if spans.overlap(span, ended))


def _for_parent(runs: _Slices, parent: JobKey, progress: SliceProgress) -> Iterator[tuple[str, Wait]]:
    others = progress.sliced_runs(parent)
    busy = spans.union(span for _, span in others)
    lacking = spans.subtract((span for _, span in runs), progress.finished(parent))
    for run, span in runs:
        if spans.touches(busy, span):
            other = _overlapping(others, span)
            yield run.id, Wait(Reason.WAITING_FOR_PARENT, f"waiting for {other.name}, a slice of its parent", other.id)
        elif spans.touches(lacking, span):
            first = describe(spans.clip(lacking, *span)[0])
            yield run.id, Wait(Reason.WAITING_FOR_PARENT, f"waiting for {parent.name} to succeed for {first}")


def _for_child(
    runs: _Slices, child: JobKey, holding: Collection[str], progress: SliceProgress
) -> Iterator[tuple[str, Wait]]:
    others = progress.sliced_runs(child)
    # A slice that awaits its result would otherwise count as done with data that the parent has replaced since.
    started = [(run, span) for run, span in others if run.id in holding or run.awaits_result]
    busy, unfinished = spans.union(span for _, span in started), {run.id for run, _ in others}
    done: list[Span] = []
    ended: list[Span] = []
    if (cursor := progress.cursor(child)) and cursor.slices:
        done = spans.union(cursor.done, (each.span for id_, each in cursor.open.items() if id_ not in unfinished))
        ended = spans.union(done, cursor.gaps)
    for run, span in runs:
        if spans.touches(busy, span):
            other = _overlapping(started, span)
            yield run.id, Wait(Reason.WAITING_FOR_CHILD, f"waiting for {other.name}, which reads its range", other.id)
        elif spans.touches(ended if run.downstream else done, span):
            message = f"waiting until the slices of its child {child.name} are marked as out of date"
            yield run.id, Wait(Reason.WAITING_FOR_CHILD, message)
