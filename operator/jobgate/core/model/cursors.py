"""How far a job's triggers have got, as the store keeps it."""

from datetime import datetime

from jobgate.core.model import spans
from jobgate.core.model.objects import Meta
from jobgate.protocol.slices import BackfillMode
from jobgate.resources.base import Instant, Model, Span
from jobgate.resources.keys import JobKey
from jobgate.resources.triggers import Schedule


class Backfill(Model):
    id: str
    start: Instant
    end: Instant
    mode: BackfillMode
    requested_by: str
    created_at: Instant
    total: int
    """The slices that it set out to run."""
    remaining: list[Span]
    """What it has yet to issue."""
    succeeded: int = 0
    failed: int = 0
    cancelled: bool = False


class OpenSlice(Model):
    span: Span
    backfill: str | None = None


class SliceCursor(Model):
    epoch: str = ""
    """Changes when someone moves the cursor, so that the same slices get new records."""
    origin: Instant
    """Where the watermark is counted from."""
    position: Instant
    issued: list[Span] = []
    done: list[Span] = []
    open: dict[str, OpenSlice] = {}
    """By run id: issued, and not yet seen to end."""
    backfills: list[Backfill] = []

    @property
    def running(self) -> list[Span]:
        return spans.union(each.span for each in self.open.values())

    @property
    def gaps(self) -> list[Span]:
        return spans.subtract(self.issued, self.done, self.running)

    @property
    def watermark(self) -> datetime:
        missing = spans.subtract([(self.origin, self.position)], self.done)
        return missing[0][0] if missing else self.position

    def with_backfill(self, changed: Backfill) -> "SliceCursor":
        return self.but(backfills=[changed if each.id == changed.id else each for each in self.backfills])

    def backfill(self, id_: str | None) -> Backfill | None:
        return next((each for each in self.backfills if each.id == id_), None)


class TickCursor(Model):
    through: Instant
    """Every tick up to this time has a record, or was never owed."""
    last_tick: Instant | None = None
    schedule: Schedule
    """The schedule that the ticks after `through` are owed under."""
    job_uid: str
    generation: int
    rewound_from: list[Instant] = []
    """Where it stood each time that it was moved back."""


class Cursors(Model):
    """How far one job's triggers have got. It outlives both the records and the definition."""

    job: JobKey
    revision: str | None = None
    ticks: TickCursor | None = None
    slices: SliceCursor | None = None
    damage: str | None = None
    """Why the stored slices could not be read. None is issued until someone moves the cursor."""

    def has_seen_later(self, job: Meta) -> bool:
        """Whether another operator has already worked with a later version of this definition."""
        return self.ticks is not None and self.ticks.job_uid == job.uid and self.ticks.generation > job.generation
