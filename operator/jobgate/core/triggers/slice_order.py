"""Keeps a slice from starting before its job's cursor has it, and from running beside an overlapping slice of its
own job or its parent, or on data that the parent is replacing.

The parent goes first, unless the child's slice already has a hold, or awaits its result.
"""

from bisect import insort
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import datetime

from jobgate.core.model import spans
from jobgate.core.model.records import Run
from jobgate.core.scheduling.holds import Hold
from jobgate.core.scheduling.scheduler import Plan
from jobgate.core.scheduling.snapshot import Wait
from jobgate.core.scheduling.why_waiting import stuck
from jobgate.core.triggers.slice_parents import SliceProgress, describe
from jobgate.resources.base import Span
from jobgate.resources.keys import JobKey
from jobgate.resources.reasons import Reason

_Slices = list[tuple[Run, Span]]
_RANGE_IS_TAKEN = Wait(Reason.NO_FREE_SLOT, "waiting for another run of its range")


def awaits_cursor(run: Run, progress: SliceProgress) -> bool:
    """If it started now, it could end before the cursor knows of it, and its result would never count."""
    if not run.slice or run.keeps_hold or not progress.rules.graph.is_sliced(run.job_key):
        return False
    cursor = progress.cursor(run.job_key)
    return run.id not in cursor.open if cursor else not progress.cursors(run.job_key).damage


def waits_for_stuck_cursors(
    waiting: Iterable[Run], problem_of: Callable[[JobKey], str | None], progress: SliceProgress
) -> dict[str, Wait]:
    """A slice keeps its place while its cursor is saved. If that cannot be done, it must not keep other jobs out."""
    return {
        run.id: wait
        for run in waiting
        if run.slice
        and (wait := stuck(problem_of(run.job_key), "save its job's cursor"))
        and awaits_cursor(run, progress)
    }


def without_overlapping_grants(planned: Plan, waiting: Iterable[Run], now: datetime) -> Plan:
    """Of a job's slices that overlap and could all start, only the first does.

    This is decided after planning, so that a slice which cannot start keeps no other from starting.
    """
    if len(planned.grants) < 2:
        return planned
    span_of = {run.id: run.slice for run in waiting}
    granted, deferred = defaultdict[JobKey, list[Span]](list), {}
    for run in planned.grants:
        if span := span_of[run.id]:
            if spans.touches(granted[run.job], span):
                deferred[run.id] = _RANGE_IS_TAKEN
            else:
                insort(granted[run.job], span)
    return planned.deferring(deferred, now)


def waits(waiting: Iterable[Run], holds: Collection[Hold], progress: SliceProgress) -> dict[str, Wait]:
    """By run id."""
    graph, new, retries = progress.rules.graph, defaultdict[JobKey, _Slices](list), defaultdict[JobKey, _Slices](list)
    for run in waiting:
        if run.slice:
            (retries if run.keeps_hold else new)[run.job_key].append((run, run.slice))
    found: dict[str, Wait] = {}
    # A run that has kept its hold waits only for running work, or two such runs would wait for each other forever.
    working = {hold.run for hold in holds if not hold.kept}
    for job_key, runs in retries.items():
        found.update(_for_own_job(runs, progress.sliced_runs(job_key), working))
    holding = {hold.run for hold in holds}
    for job_key, runs in new.items():
        found.update(_for_own_job(runs, progress.sliced_runs(job_key), holding))
        if not graph.is_sliced(job_key):
            continue
        for child in graph.children(job_key):
            found.update(_for_child(runs, child, holding, progress))
        for parent in graph.parents(job_key):
            found.update(_for_parent(runs, parent, progress))
    return found


def _with_overlap(runs: _Slices, others: _Slices) -> Iterator[tuple[Run, Span, Run | None]]:
    """Each run and its range, with the first of `others` that overlaps it."""
    busy = spans.union(span for _, span in others)
    for run, span in runs:
        overlapping = (other for other, its in others if spans.overlap(its, span))
        yield run, span, next(overlapping) if spans.touches(busy, span) else None


def _started(runs: _Slices, holding: Collection[str]) -> _Slices:
    """A slice that awaits its result counts too. Its success could otherwise be recorded after its data was changed."""
    return [(run, span) for run, span in runs if run.id in holding or run.awaits_result]


def _for_own_job(runs: _Slices, others: _Slices, holding: Collection[str]) -> Iterator[tuple[str, Wait]]:
    """If two runs wrote one range at once, the success of one would say nothing about the data."""
    for run, _, other in _with_overlap(runs, _started(others, holding)):
        # If the run has a hold itself, the scheduler lets it wait for that earlier start, and says how to end it.
        if other and run.id not in holding:
            what = f"the result of {other.name}, which has run" if other.awaits_result else f"{other.name}, which holds"
            yield run.id, Wait(Reason.NO_FREE_SLOT, f"waiting for {what} its range", other.id)


def _for_parent(runs: _Slices, parent: JobKey, progress: SliceProgress) -> Iterator[tuple[str, Wait]]:
    lacking = spans.subtract((span for _, span in runs), progress.finished(parent))
    for run, span, other in _with_overlap(runs, progress.sliced_runs(parent)):
        if other:
            yield run.id, Wait(Reason.WAITING_FOR_PARENT, f"waiting for {other.name}, a slice of its parent", other.id)
        elif spans.touches(lacking, span):
            first = describe(spans.clip(lacking, *span)[0])
            yield run.id, Wait(Reason.WAITING_FOR_PARENT, f"waiting for {parent.name} to succeed for {first}")


def _for_child(
    runs: _Slices, child: JobKey, holding: Collection[str], progress: SliceProgress
) -> Iterator[tuple[str, Wait]]:
    others = progress.sliced_runs(child)
    unfinished = {run.id for run, _ in others}
    done: list[Span] = []
    ended: list[Span] = []
    if (cursor := progress.cursor(child)) and cursor.slices:
        done = spans.union(cursor.done, (each.span for id_, each in cursor.open.items() if id_ not in unfinished))
        ended = spans.union(done, cursor.gaps)
    for run, span, other in _with_overlap(runs, _started(others, holding)):
        if other:
            yield run.id, Wait(Reason.WAITING_FOR_CHILD, f"waiting for {other.name}, which reads its range", other.id)
        elif spans.touches(ended if run.downstream else done, span):
            message = f"waiting until the slices of its child {child.name} are marked as out of date"
            yield run.id, Wait(Reason.WAITING_FOR_CHILD, message)
