"""The stored progress of a job's triggers."""

from datetime import datetime

from jobgate.core.model import spans
from jobgate.core.model.objects import Meta
from jobgate.core.model.records import UnsentEvent
from jobgate.protocol.slices import BackfillMode
from jobgate.resources.base import Duration, Instant, Model, Span
from jobgate.resources.keys import JobKey
from jobgate.resources.triggers import LateStatus, Schedule, Slices


class Backfill(Model):
    id: str
    start: Instant
    end: Instant
    mode: BackfillMode
    requested_by: str
    created_at: Instant
    total: int
    """How many slices it had to run when it was created."""
    remaining: list[Span]
    """The ranges that have not been issued yet."""
    succeeded: int = 0
    failed: int = 0
    cancelled: bool = False
    downstream: bool = True


class OpenSlice(Model):
    span: Span
    backfill: str | None = None


class Repair(Model):
    """Slices that are due again, because a parent has run their range again."""

    id: str
    ranges: list[Span]
    """All that it has had. A slice's id comes from the repair's id, so a repair never takes a range twice."""
    remaining: list[Span]


class SliceCursor(Model):
    epoch: str = ""
    """Changes when someone moves the cursor, so that the same slices get new records."""
    moves: list[str] = []
    """The request ids of the latest moves, so that a repeated request moves nothing."""
    origin: Instant
    """Where the watermark is counted from."""
    position: Instant
    issued: list[Span] = []
    done: list[Span] = []
    open: dict[str, OpenSlice] = {}
    """By run id, the slices that were issued and are not known to have ended."""
    backfills: list[Backfill] = []
    blocked: list[Span] = []
    """Slices that the position has passed because a parent had not succeeded for them. They have no record yet."""
    repairs: list[Repair] = []
    outdated: list[Span] = []
    """The gaps that a parent's backfill with no downstream work has left. They are gaps for the children too."""
    slices: Slices | None = None
    """The job's last valid slices. With them, a parent's repair is noted even while the definition is invalid."""

    @property
    def running(self) -> list[Span]:
        return spans.union(each.span for each in self.open.values())

    @property
    def repairing(self) -> list[Span]:
        return spans.union(*(each.remaining for each in self.repairs))

    @property
    def backfilling(self) -> list[Span]:
        return spans.union(*(each.remaining for each in self.backfills))

    @property
    def waiting(self) -> list[Span]:
        return spans.union(self.blocked, self.repairing)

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
    """The value of `through` before each time that the cursor was moved back."""


class Lateness(Model):
    limit: Duration
    """The job's lateAfter. It is kept here, so that a job whose definition turns invalid still becomes late."""
    through: Instant
    """The job has succeeded for every time up to this one, or was never expected to."""
    created: dict[str, Instant] = {}
    """By UID, when the job and its root were created. Local mode makes the same definitions again at each start."""
    schedule: Schedule | None = None
    """The root's schedule."""
    schedule_since: Instant | None = None
    """When its times were last edited. No earlier tick of it is expected."""
    expected: Instant | None = None
    """The first time after `through` for which the job must succeed."""
    late: LateStatus | None = None
    told_at: Instant | None = None
    """When the last Late event was raised."""
    unsent: list[UnsentEvent] = []


class Cursors(Model):
    """The cursors of one job. They are kept even after its records and its definition are deleted."""

    job: JobKey
    revision: str | None = None
    ticks: TickCursor | None = None
    slices: SliceCursor | None = None
    lateness: Lateness | None = None
    damage: str | None = None
    """Why the stored slices could not be read. No slice is issued until someone moves the cursor."""

    def has_seen_later(self, job: Meta) -> bool:
        """Whether another operator has already worked with a later version of this definition."""
        return self.ticks is not None and self.ticks.job_uid == job.uid and self.ticks.generation > job.generation
