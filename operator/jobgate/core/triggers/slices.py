"""The cursor of a sliced job: which slice is next, and what has been covered.

A slice's id comes from its start, and the cursor moves to the end of the record that was stored with that id. So each
slice begins where the last one ended, even if the job is edited in between.
"""

from collections.abc import Iterable, Iterator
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
from jobgate.resources.run import Phase
from jobgate.resources.triggers import Slices, SlicesStatus

# Limits the size of the cursor. Above it, the shortest successful range between two gaps becomes part of one gap.
MAX_DONE_SPANS = 2000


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
        return view.but(trigger=f"slices of {slices.step}", slices=shown)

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
            if end < start:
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


def live_id(cursor: SliceCursor, job: JobDefinition) -> str:
    return drafts.run_id(job.key, "slice", cursor.epoch, format_time(cursor.position))


def backfill_id(backfill: Backfill, job: JobDefinition) -> str:
    return drafts.run_id(job.key, "backfill", backfill.id, format_time(backfill.remaining[0][0]))


def next_ids(cursor: SliceCursor, job: JobDefinition) -> dict[str, str | None]:
    """The ids of records that may exist already if a crash came before the cursor moved, each with its backfill."""
    backfills = {backfill_id(each, job): each.id for each in cursor.backfills if each.remaining}
    return {live_id(cursor, job): None, **backfills}


def next_slice(cursor: SliceCursor, job: JobDefinition, slices: Slices, now: datetime) -> Run | None:
    """Live slices come before backfills. The next slice never overlaps one that is still open."""
    grid = Grid(slices)

    def is_free(span: Span) -> bool:
        return not any(spans.overlap(span, each.span) for each in cursor.open.values())

    end = grid.after(cursor.position)
    live = (cursor.position, min(end, slices.end or end))
    if live[0] < live[1] <= now - slices.offset and is_free(live):
        return drafts.draft(job, "Slice", live_id(cursor, job), live[0], now, slice=live)
    for backfill in cursor.backfills:
        for start, limit in backfill.remaining[:1]:
            if is_free(span := (start, min(grid.after(start), limit))):
                asked = {"slice": span, "backfill": backfill.id, "requested_by": backfill.requested_by}
                return drafts.draft(job, "Backfill", backfill_id(backfill, job), start, now, **asked)
    return None


def watching(cursor: SliceCursor, run: Run) -> SliceCursor:
    assert run.slice
    opened = cursor.open | {run.id: OpenSlice(span=run.slice, backfill=run.backfill)}
    return cursor.but(open=opened, issued=spans.union(cursor.issued, [run.slice]))


def moved_past(cursor: SliceCursor, record: Run) -> SliceCursor:
    """`record` is the stored record. Its end may differ from the end of this operator's draft."""
    assert record.slice
    cursor = watching(cursor, record)
    if backfill := cursor.backfill(record.backfill):
        return cursor.with_backfill(backfill.but(remaining=spans.subtract(backfill.remaining, [record.slice])))
    return cursor.but(position=record.slice[1])


def settle(cursor: SliceCursor, run_id: str, run: Run | None) -> SliceCursor:
    """Records how an open slice ended. If its record is gone, it does not count as a success."""
    entry, succeeded = cursor.open[run_id], run is not None and run.phase == Phase.SUCCEEDED
    if succeeded:
        done = spans.union(cursor.done, [entry.span])
    else:
        # A second run that fails part way may have damaged what the first run wrote.
        done = spans.subtract(cursor.done, [entry.span]) if run is None or run.started_at else cursor.done
    if len(done) > MAX_DONE_SPANS:
        done.remove(min(done[1:-1], key=lambda span: span[1] - span[0]))
    cursor = cursor.but(done=done, open={key: each for key, each in cursor.open.items() if key != run_id})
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
    )
