"""The bodies for the coverage, the backfills and the cursor of a job that runs in slices."""

from typing import Annotated, Literal

from pydantic import Field

from jobgate.protocol.activity import ActionRequest
from jobgate.protocol.base import Input
from jobgate.resources.base import Instant, Model, Span
from jobgate.resources.triggers import Second, SlicesStatus

BackfillMode = Literal["Missing", "Gaps", "Rerun"]
_Token = Annotated[str, Field(min_length=1, max_length=200)]


class BackfillView(Model):
    id: str
    start: Instant
    end: Instant
    mode: BackfillMode
    requested_by: str
    created_at: Instant
    total: int
    """How many slices the backfill had to run when it began."""
    remaining: list[Span]
    """The ranges that have no run yet."""
    succeeded: int = 0
    failed: int = 0
    cancelled: bool = False
    running: int
    finished: bool
    downstream: bool = True
    downstream_slices: dict[str, int] = {}
    """By job, how many dependent slices follow it, or become gaps. Only the answer to a new backfill has this."""
    plan: str | None = None
    """Identifies what a dry run has found. Only the answer to a dry run has this."""


class MissingRange(Model):
    parent: str
    ranges: list[Span]
    """What the parent has not succeeded for, or is about to run again, within the slices that are due."""


class Coverage(Model):
    status: SlicesStatus
    origin: Instant
    due_through: Instant
    """The end of the last slice that is due. The slices between the cursor and this time wait for a slot."""
    done: list[Span]
    running: list[Span]
    gaps: list[Span]
    backfills: list[BackfillView]
    """The backfills in progress, and the most recent finished backfills."""
    waiting: list[Span] = []
    """Slices that the cursor has passed and that are still to run, because of a parent's gap or repair."""
    blocked: list[Span] = []
    """The slices that are due and wait for a parent."""
    missing: list[MissingRange] = []


class BackfillRequest(ActionRequest):
    start: Second | None = None
    """Rounded down to a slice's start. By default, the start of the job's first slice."""
    end: Second | None = None
    """Rounded up to a slice's end. By default, and at most, the cursor."""
    mode: BackfillMode = "Missing"
    """Missing: every slice that has not succeeded. Gaps: only those that were issued or skipped before. Rerun: all."""
    dry_run: bool = False
    downstream: bool = True
    """Run the dependent slices of other jobs again too. If false, they become gaps."""
    plan: _Token | None = None
    """From a dry run. The request is refused if it would now run other slices."""
    request_id: _Token | None = None
    """Makes the request safe to repeat. A repeat is answered with the first backfill."""


class BackfillCancel(ActionRequest):
    id: Annotated[str, Field(max_length=64)] | None = None
    """By default, all of the job's backfills."""


class CursorTarget(Input):
    to: Second
    restart: bool = False
    """Start the watermark at the new position, and forget earlier gaps. If false, skipped slices become gaps."""


class CursorMove(CursorTarget, ActionRequest):
    plan: _Token | None = None
    """From a preview. The request is refused if the move would now have another effect."""
    request_id: _Token | None = None
    """Makes the request safe to repeat. A repeat moves nothing."""


class SliceSet(Model):
    ranges: list[Span]
    total: int
    """How many slices the ranges have."""


class MovePreview(Model):
    cursor: Instant
    """Where the cursor is now."""
    to: Instant
    restart: bool
    in_future: bool
    rerun: SliceSet
    """The slices that are due, and that the cursor would pass a second time."""
    skipped: SliceSet
    """The slices that would not run. Without `restart`, they become gaps."""
    forgotten: SliceSet
    """The gaps that `restart` would forget."""
    downstream_slices: dict[str, int] = {}
    """By job, how many dependent slices would run again too."""
    plan: str = ""
    """Identifies this effect."""
