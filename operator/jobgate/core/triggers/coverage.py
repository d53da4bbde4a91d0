"""Shows a slice cursor's coverage, and changes the cursor for backfills and moves."""

import hashlib
from datetime import datetime

from jobgate.core.model import spans
from jobgate.core.model.cursors import Backfill, SliceCursor
from jobgate.core.triggers import slices as slicing
from jobgate.core.triggers.grid import Grid
from jobgate.protocol.errors import Denied
from jobgate.protocol.slices import (
    BackfillRequest,
    BackfillView,
    Coverage,
    CursorMove,
    CursorTarget,
    MovePreview,
    SliceSet,
)
from jobgate.resources.base import Span, format_time
from jobgate.resources.triggers import Slices

MAX_BACKFILLS = 20
_REMEMBERED_MOVES = 20


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def backfill_id(request_id: str) -> str:
    return _digest(request_id)[:8]


def plan_of_backfill(backfill: BackfillView) -> str:
    return _digest(backfill.model_dump_json(include={"remaining", "total", "downstream", "downstream_slices"}))


def plan_of_move(preview: MovePreview) -> str:
    return _digest(preview.model_dump_json(exclude={"plan"}))


def check_plan(previewed: str | None, present: str) -> None:
    if previewed not in (None, present):
        raise Denied(
            "the job's slices have changed since the preview, so nothing was done. "
            "Preview it again. If they keep changing, pause the job first"
        )


def view(cursor: SliceCursor, backfill: Backfill) -> BackfillView:
    running = sum(each.backfill == backfill.id for each in cursor.open.values())
    return BackfillView(**dict(backfill), running=running, finished=not running and not backfill.remaining)


def coverage(cursor: SliceCursor, slices: Slices, now: datetime) -> Coverage:
    return Coverage(
        status=slicing.status(cursor, slices, now),
        origin=cursor.origin,
        due_through=slicing.due_through(slices, now),
        done=spans.subtract(cursor.done, cursor.running),
        running=cursor.running,
        gaps=cursor.gaps,
        waiting=cursor.waiting,
        backfills=[view(cursor, each) for each in cursor.backfills],
    )


def plan_backfill(
    cursor: SliceCursor, slices: Slices, request: BackfillRequest, id_: str, by: str, now: datetime
) -> Backfill:
    if request.start and request.end and request.start >= request.end:
        raise Denied("the range must end later than it starts")
    if request.start and request.start >= cursor.position:
        raise Denied(f"the cursor is at {format_time(cursor.position)}, so later slices will run without a backfill")
    grid = Grid(slices)
    earliest = min([cursor.origin, *(span[0] for span in cursor.issued[:1])])
    start = grid.floor(request.start) if request.start else earliest
    horizon = now - slices.offset
    # The cursor may have been moved into the future, whose data does not exist yet.
    limit = cursor.position if cursor.position <= horizon else grid.floor(horizon)
    end = min(grid.ceiling(request.end), limit) if request.end else limit
    wanted = spans.clip(cursor.gaps, start, end) if request.mode == "Gaps" else [(start, end)]
    # Asking twice must not run anything twice.
    taken = [] if request.mode == "Rerun" else [*cursor.done, *cursor.running]
    remaining = spans.subtract(wanted, taken, cursor.backfilling, cursor.waiting)
    return Backfill(
        id=id_,
        start=start,
        end=end,
        mode=request.mode,
        requested_by=by,
        created_at=now,
        total=grid.count(remaining),
        remaining=remaining,
        downstream=request.downstream,
    )


def add_backfill(cursor: SliceCursor, backfill: Backfill) -> SliceCursor:
    kept = list(cursor.backfills)
    if len(kept) >= MAX_BACKFILLS:
        oldest = next((each for each in kept if view(cursor, each).finished), None)
        if oldest is None:
            raise Denied(f"a job may have at most {MAX_BACKFILLS} unfinished backfills")
        kept.remove(oldest)
    return cursor.but(backfills=[*kept, backfill])


def cancel_backfills(cursor: SliceCursor, id_: str | None) -> SliceCursor:
    """Slices that have already been issued are not stopped."""
    if id_ and not cursor.backfill(id_):
        raise Denied(f"the job has no backfill {id_}")
    for backfill in cursor.backfills:
        if backfill.remaining and id_ in (None, backfill.id):
            cursor = cursor.with_backfill(backfill.but(remaining=[], cancelled=True))
    return cursor


def preview_move(cursor: SliceCursor, slices: Slices, target: CursorTarget, now: datetime) -> MovePreview:
    def slice_set(ranges: list[Span]) -> SliceSet:
        return SliceSet(ranges=ranges, total=Grid(slices).count(ranges))

    to = target.to
    passed_over = spans.clip([*cursor.waiting, (cursor.position, to)], end=to)
    return MovePreview(
        cursor=cursor.position,
        to=to,
        restart=target.restart,
        in_future=to > now,
        rerun=slice_set(spans.clip([(to, cursor.position)], end=slicing.due_through(slices, now))),
        skipped=slice_set(spans.subtract(passed_over, cursor.done, cursor.running)),
        forgotten=slice_set(spans.clip(cursor.gaps, end=to) if target.restart else []),
    )


def move(cursor: SliceCursor, request: CursorMove, epoch: str) -> SliceCursor:
    to = request.to
    issued = spans.clip(spans.union(cursor.issued, cursor.waiting, [(cursor.position, to)]), end=to)
    done = spans.clip(cursor.done, end=to)
    return cursor.but(
        epoch=epoch,
        moves=[*cursor.moves, request.request_id][-_REMEMBERED_MOVES:] if request.request_id else cursor.moves,
        position=to,
        origin=to if request.restart else min(cursor.origin, to),
        issued=done if request.restart else issued,
        done=done,
        blocked=[],
        repairs=[],
        outdated=[] if request.restart else spans.clip(cursor.outdated, end=to),
        # Slices after the new position will run as live slices.
        backfills=[each.but(remaining=spans.clip(each.remaining, end=to)) for each in cursor.backfills],
    )
