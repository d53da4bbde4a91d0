"""The cursor of a sliced job: which slice is next, and what has been covered.

A slice's id comes from its start, and the cursor moves to the end of the record that was stored with that id. So each
slice begins where the last one ended, even if the job is edited in between.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime

from jobgate.core.model import spans
from jobgate.core.model.cursors import Backfill, Cursors, OpenSlice, SliceCursor
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.records import Run
from jobgate.core.run import lifecycle
from jobgate.core.triggers import drafts
from jobgate.core.triggers.base import BrokenSequence, CursorAhead, Trigger, consecutive, unsaved_cursor
from jobgate.core.triggers.grid import Grid
from jobgate.protocol.slices import BackfillView
from jobgate.resources.base import Json, Span, format_duration, format_time
from jobgate.resources.definition import JobSpec, JobStatus
from jobgate.resources.keys import JobKey
from jobgate.resources.run import Phase
from jobgate.resources.triggers import Slices, SlicesStatus

# Limits the size of the cursor. Above it, the shortest successful range between two gaps becomes part of one gap.
MAX_DONE_SPANS = 2000
# Up to this size, no range is given up that a child still waits for.
MAX_NEEDED_SPANS = 20_000


def _slices(job: JobDefinition) -> Slices:
    assert job.spec and job.spec.slices
    return job.spec.slices


class SliceTrigger(Trigger):
    names = ("Slice", "Backfill", "Repair")

    def is_set(self, spec: JobSpec) -> bool:
        return spec.slices is not None

    def status(self, view: JobStatus, job: JobDefinition, cursors: Cursors, now: datetime) -> JobStatus:
        slices = _slices(job)
        shown = status(cursors.slices or new_cursor(job, slices), slices, now)
        after = f" after {', '.join(job.parents)}" if job.parents else ""
        return view.but(trigger=f"slices of {slices.step}{after}", slices=shown)

    def next_run(self, job: JobDefinition, now: datetime) -> str:
        slices, cursor = _slices(job), job.status.get("slices", {}).get("cursor")
        start = datetime.fromisoformat(cursor) if cursor else slices.start
        due = next_due(slices, max(now, start + slices.offset))
        return f"its next slice is due at {format_time(due)}" if due else "its slices have reached their end"

    def cursor_ahead(self, job: JobDefinition, cursors: Cursors, now: datetime) -> CursorAhead | None:
        # The position is not used here, since a person may have moved it into the future.
        issued = [*cursors.slices.done, *cursors.slices.running] if cursors.slices else []
        if (end := max((end for _, end in issued), default=now)) <= now + lifecycle.CLOCK_SKEW:
            return None
        start = Grid(_slices(job)).floor(now - _slices(job).offset)
        return CursorAhead(
            f"the slices up to {format_time(end)} were run early, while a clock was ahead. "
            "If the clock is correct now, move the cursor back to run them at their times",
            f"jobgate cursor {job.meta.name} -n {job.meta.namespace} --set {format_time(start)}",
        )

    def cursor_problem(self, job: JobDefinition, cursors: Cursors, refusal: str | None) -> str | None:
        if refusal or not cursors.damage:
            return unsaved_cursor(refusal)
        command = f"jobgate cursor {job.meta.name} -n {job.meta.namespace} --set TIME"
        shown = job.status.get("slices", {}).get("cursor")
        last = f" It was last seen at {shown}." if shown else ""
        return f"{cursors.damage}.{last} No slice is issued until you set where the next one begins: {command}"

    def context_fields(self, run: Run) -> Json:
        return {"batch_size": run.spec.slices and run.spec.slices.batch_size}

    def audit(self, job: JobDefinition, runs: list[Run], complete_from: datetime) -> Iterator[BrokenSequence]:
        unmoved = sorted((run for run in _live(runs) if not _follows_move(run)), key=lambda run: _span(run)[0])
        for earlier, later in consecutive(unmoved, complete_from):
            end, start = _span(earlier)[1], _span(later)[0]
            # A slice that waits for a parent has no record yet.
            if end < start and not _may_have_waited(job, later):
                yield BrokenSequence("Gap", later, f"leaves {format_time(end)} to {format_time(start)} with no record")
            elif start < end:
                yield BrokenSequence("Repeat", later, f"and {earlier.name} both have {format_time(start)}")

    def unchecked(self, job: JobDefinition, runs: list[Run]) -> str | None:
        return f"the slices of {job.key} since its cursor was moved" if any(map(_follows_move, _live(runs))) else None


def _live(runs: list[Run]) -> list[Run]:
    return [run for run in runs if run.trigger == "Slice" and run.slice]


def _span(run: Run) -> Span:
    assert run.slice
    return run.slice


def _may_have_waited(job: JobDefinition, run: Run) -> bool:
    return bool(
        job.parents
        or job.status.get("slices", {}).get("waiting")
        or (run.definition and run.definition.slices and run.definition.slices.after)
    )


def _follows_move(run: Run) -> bool:
    """Moving a cursor skips or repeats slices on purpose. It shows only in the ids of the records that follow."""
    return run.id != drafts.run_id(run.job_key, "slice", "", format_time(_span(run)[0]))


def new_cursor(job: JobDefinition, slices: Slices) -> SliceCursor:
    # If the store was wiped, the job's status still has the watermark.
    shown = job.status.get("slices", {}).get("watermark")
    position = datetime.fromisoformat(shown) if shown else slices.start
    done = spans.union([(slices.start, position)])
    return SliceCursor(origin=min(slices.start, position), position=position, issued=done, done=done)


def due_through(slices: Slices, now: datetime) -> datetime:
    """The end of the last slice that is due."""
    horizon = now - slices.offset
    return slices.end if slices.end and slices.end <= horizon else Grid(slices).floor(horizon)


def next_due(slices: Slices, now: datetime) -> datetime | None:
    horizon = now - slices.offset
    if slices.end and slices.end <= horizon:
        return None
    boundary = Grid(slices).after(horizon)
    return min(boundary, slices.end or boundary) + slices.offset


def _live_id(cursor: SliceCursor, job_key: JobKey, start: datetime) -> str:
    return drafts.run_id(job_key, "slice", cursor.epoch, format_time(start))


def _backfill_id(backfill: Backfill, job_key: JobKey, start: datetime) -> str:
    return drafts.run_id(job_key, "backfill", backfill.id, format_time(start))


def next_ids(cursor: SliceCursor, job: JobDefinition) -> dict[str, str | None]:
    """The ids of records that may exist already if a crash came before the cursor moved, each with its backfill."""
    backfills = {
        _backfill_id(each, job.key, each.remaining[0][0]): each.id for each in cursor.backfills if each.remaining
    }
    return {_live_id(cursor, job.key, cursor.position): None, **backfills}


def _first_ready(grid: Grid, wanted: list[Span], ready: list[Span] | None) -> Span | None:
    """The first slice of `wanted` that lies wholly in `ready`. Only at the edges of `wanted` may a slice be short."""
    starts, ends = {span[0] for span in wanted}, {span[1] for span in wanted}
    for first, last in wanted[:1] if ready is None else spans.intersect(wanted, ready):
        if last - first < grid.least_length and first not in starts and last not in ends:
            continue  # A parent can have thousands of short stretches, and finding a boundary is slow.
        start = first if first in starts else grid.ceiling(first)
        end = min(grid.after(start), last) if last in ends else grid.after(start)
        if start < end <= last:
            return start, end
    return None


def unissued(cursor: SliceCursor, slices: Slices, now: datetime) -> list[Span]:
    """The slices that are due for the first time, and have no record yet."""
    return spans.union([(cursor.position, due_through(slices, now))], cursor.blocked)


def next_slice(
    cursor: SliceCursor, job: JobDefinition, slices: Slices, now: datetime, ready: list[Span] | None = None
) -> Run | None:
    """Live slices come first, then repairs, then backfills. The next slice never overlaps one that is still open.

    `ready` is what all parents have succeeded for. It is None for a job that has no parents.
    """
    grid = Grid(slices)

    def first_of(wanted: list[Span]) -> Span | None:
        span = _first_ready(grid, wanted, ready)
        return None if span and any(spans.overlap(span, each.span) for each in cursor.open.values()) else span

    # These two are not merged, so that no slice crosses the position.
    for wanted in (cursor.blocked, spans.union([(cursor.position, due_through(slices, now))])):
        if span := first_of(wanted):
            return drafts.draft(job, "Slice", _live_id(cursor, job.key, span[0]), span[0], now, slice=span)
    for repair in cursor.repairs:
        # A backfill of the same slice repairs it too.
        if span := first_of(spans.subtract(repair.remaining, cursor.backfilling)):
            id_ = drafts.run_id(job.key, "repair", repair.id, format_time(span[0]))
            return drafts.draft(job, "Repair", id_, span[0], now, slice=span)
    for backfill in cursor.backfills:
        if span := first_of(backfill.remaining):
            asked = {"backfill": backfill.id, "requested_by": backfill.requested_by, "downstream": backfill.downstream}
            id_ = _backfill_id(backfill, job.key, span[0])
            return drafts.draft(job, "Backfill", id_, span[0], now, slice=span, **asked)
    return None


def watching(cursor: SliceCursor, run: Run) -> SliceCursor:
    span = [_span(run)]
    repairs = (each.but(remaining=spans.subtract(each.remaining, span)) for each in cursor.repairs)
    return cursor.but(
        open=cursor.open | {run.id: OpenSlice(span=span[0], backfill=run.backfill)},
        issued=spans.union(cursor.issued, span),
        blocked=spans.subtract(cursor.blocked, span),
        repairs=[each for each in repairs if each.remaining],
        outdated=spans.subtract(cursor.outdated, span),
    )


def moved_past(cursor: SliceCursor, record: Run) -> SliceCursor:
    """`record` is the stored record. Its end may differ from the end of this operator's draft."""
    start, end = _span(record)
    cursor = watching(cursor, record)
    if backfill := cursor.backfill(record.backfill):
        return cursor.with_backfill(backfill.but(remaining=spans.subtract(backfill.remaining, [(start, end)])))
    if record.trigger == "Repair":
        return cursor
    return cursor.but(
        position=max(cursor.position, end), blocked=spans.union(cursor.blocked, [(cursor.position, start)])
    )


def noting(cursor: SliceCursor, run: Run, has_parents: bool) -> SliceCursor:
    """For an unfinished record that the cursor lacks: a rerun, or a slice that was stored just before a crash."""
    start = _span(run)[0]
    if not has_parents:
        return watching(cursor, run)  # Its slices are issued in order, so `next_ids` finds them.
    for backfill in cursor.backfills:
        if run.id == _backfill_id(backfill, run.job_key, start):
            return moved_past(cursor, run.but(backfill=backfill.id))
    return moved_past(cursor, run) if run.id == _live_id(cursor, run.job_key, start) else watching(cursor, run)


def ended(cursor: SliceCursor, records: Mapping[str, Run]) -> list[str]:
    """The ids of the open slices that have ended, in the order of their last attempts, since the last result counts.

    Those that have lost their records come last, because their ranges must not count as done.
    """
    final = [run for id_ in cursor.open if (run := records.get(id_)) and run.phase.final]
    final.sort(key=lambda run: run.attempts[-1].token if run.attempts else 0)
    return [*(run.id for run in final), *(id_ for id_ in cursor.open if id_ not in records)]


def settle(cursor: SliceCursor, run_id: str, run: Run | None, needed: Sequence[Span] = ()) -> SliceCursor:
    """Records how an open slice ended. If its record is gone, it does not count as a success.

    `needed` are the ranges that children still wait for.
    """
    entry, succeeded = cursor.open[run_id], run is not None and run.phase == Phase.SUCCEEDED
    if succeeded:
        done = spans.union(cursor.done, [entry.span])
    else:
        # A second run that fails part way may have damaged what the first run wrote.
        done = spans.subtract(cursor.done, [entry.span]) if run is None or run.started_at else cursor.done
    if len(done) > MAX_DONE_SPANS:
        spare = [span for span in done[1:-1] if len(done) > MAX_NEEDED_SPANS or not spans.touches(needed, span)]
        done = spans.subtract(done, sorted(spare, key=lambda span: span[1] - span[0])[:1])
    still_open = {key: each for key, each in cursor.open.items() if key != run_id}
    # A move of the cursor may have taken the open slice out of `issued`.
    cursor = cursor.but(done=done, issued=spans.union(cursor.issued, done), open=still_open)
    if backfill := cursor.backfill(entry.backfill):
        counted = backfill.but(succeeded=backfill.succeeded + succeeded, failed=backfill.failed + (not succeeded))
        cursor = cursor.with_backfill(counted)
    return cursor


def pending(backfills: Iterable[Backfill | BackfillView]) -> list[Span]:
    return spans.union(*(each.remaining for each in backfills))


def status(cursor: SliceCursor, slices: Slices, now: datetime) -> SlicesStatus:
    grid, watermark = Grid(slices), cursor.watermark
    lag = max(due_through(slices, now), watermark) - watermark
    return SlicesStatus(
        cursor=cursor.position,
        watermark=watermark,
        lag=format_duration(lag),
        lag_seconds=int(lag.total_seconds()),
        gaps=grid.count(cursor.gaps),
        backfilling=sum(grid.count(each.remaining) for each in cursor.backfills) or None,
        waiting=grid.count(cursor.waiting) or None,
    )
