from collections.abc import Mapping
from datetime import timedelta
from enum import StrEnum
from typing import Annotated, Self

from pydantic import AfterValidator, ConfigDict, Field, model_validator

from jobgate.resources.base import DURATION_PATTERN, Duration, Instant, Model, Name, PositiveDuration, TimeZone
from jobgate.resources.cron import MACROS, MAX_LENGTH, parse_cron
from jobgate.resources.schemas import AT_LEAST_1S, NOT_ZERO_RULE, Matches, cel
from jobgate.resources.selector import Selector

_FIELD = "[0-9A-Za-z*?/,#-]+"
_CRON = f"^ *({'|'.join(MACROS)}|{_FIELD}([ \\\\t]+{_FIELD}){{4,5}}) *$"
_CRON_HINT = (
    "must have five fields, or six with seconds first, or be a macro such as @daily. "
    "For @every use every, and for CRON_TZ use timeZone"
)
_CRON_SHAPE = cel({_CRON_HINT: f"self.matches('(?i){_CRON}')"})
_STEP = Matches(f"^[0-9]{{1,4}}mo$|{DURATION_PATTERN}", "must be a length of time such as 15m, 1h30m, 1d or 1mo")
_END_AFTER_START = {"end must be later than start": "!has(self.start) || !has(self.end) || self.start < self.end"}
_CRON_OR_EVERY = {"give either cron or every": "has(self.cron) != has(self.every)"}
MAX_PARENTS = 20


def _valid_cron(expression: str) -> str:
    parse_cron(expression)
    return expression


def _not_zero(step: str) -> str:
    if not set(step) & set("123456789"):
        raise ValueError(AT_LEAST_1S)
    return step


Second = Annotated[Instant, AfterValidator(lambda time: time.replace(microsecond=0))]
_Cron = Annotated[str, Field(max_length=MAX_LENGTH, json_schema_extra=_CRON_SHAPE), AfterValidator(_valid_cron)]
_Step = Annotated[str, Field(max_length=32, json_schema_extra=cel(NOT_ZERO_RULE)), _STEP, AfterValidator(_not_zero)]
_Parents = Annotated[list[Name], Field(max_length=MAX_PARENTS)]


class CatchUp(StrEnum):
    LATEST = "Latest"
    ALL = "All"
    NONE = "None"


class Schedule(Model):
    model_config = ConfigDict(json_schema_extra=cel(_CRON_OR_EVERY | _END_AFTER_START))

    cron: _Cron | None = None
    """Five fields as in a CronJob, six with seconds first, or a macro such as @daily."""
    every: PositiveDuration | None = None
    """A fixed interval, counted from start, or else from the Unix epoch."""
    time_zone: TimeZone = "UTC"
    """The time zone of the cron expression."""
    catch_up: CatchUp = CatchUp.LATEST
    """Which missed ticks to run. A tick is missed if the job is busy or paused, or if jobgate is down."""
    starting_deadline: PositiveDuration | None = None
    """A tick that has not been launched this long after its time is skipped."""
    start: Second | None = None
    """No tick comes before this."""
    end: Second | None = None
    """No tick comes at or after this."""
    jitter: Duration | None = None
    """Delay each tick by up to this long. For one job, the delay is always the same."""

    @model_validator(mode="after")
    def _has_cron_or_every(self) -> Self:
        if (self.cron is None) == (self.every is None):
            raise ValueError("give either cron or every")
        return self


class Slices(Model):
    model_config = ConfigDict(json_schema_extra=cel(_END_AFTER_START))

    start: Second
    """Where the first slice begins. Editing it does not move a cursor that already exists."""
    end: Second | None = None
    """Where the last slice ends. If not set, there is no last slice."""
    step: _Step
    """A slice's length. Whole days (1d) and months (1mo) follow the calendar; any other duration is fixed."""
    time_zone: TimeZone = "UTC"
    """The time zone for steps of days and months."""
    offset: Duration = timedelta(0)
    """How long after its end a slice is due, to let late data arrive."""
    batch_size: Annotated[int, Field(ge=1, le=2**31 - 1)] | None = None
    """Passed to the job as JOBGATE_BATCH_SIZE, for paging within a slice."""
    after: _Parents = []
    """Sliced jobs in this namespace. A slice is due once each of them has succeeded for its whole range."""


class Messages(Model):
    topic: Name
    """The topic to consume, in this namespace. If several jobs use one topic, each message goes to one of them."""
    batch_size: Annotated[int, Field(ge=1, le=1000)] = 8
    """The most messages that one run gets."""


class After(Model):
    jobs: Annotated[_Parents, Field(min_length=1)]
    """Jobs in this namespace. Several must descend from one root job, and must all succeed for the same run of it."""


class EventType(StrEnum):
    FAILED = "Failed"
    RECOVERED = "Recovered"
    LATE = "Late"
    NO_EVIDENCE = "NoEvidence"
    SUCCEEDED = "Succeeded"


_EVENT_RULES = {
    "events needs jobs or selector. For all jobs, write selector: {}": "has(self.selector) || size(self.jobs) > 0"
}
_USUAL_EVENTS = [EventType.FAILED, EventType.RECOVERED, EventType.LATE, EventType.NO_EVIDENCE]


class Events(Model):
    model_config = ConfigDict(json_schema_extra=cel(_EVENT_RULES))

    jobs: Annotated[list[Name], Field(max_length=250)] = []
    """Jobs in this namespace whose events this job gets."""
    selector: Selector | None = None
    """More such jobs, by their labels. An empty selector matches all jobs and JobHolds in this namespace."""
    types: Annotated[list[EventType], Field(min_length=1, max_length=len(EventType))] = _USUAL_EVENTS
    """The types of events that this job gets."""
    interval: Duration = timedelta(minutes=1)
    """The least time between two runs. The events that occur in between go to one run."""

    @model_validator(mode="after")
    def _selects_something(self) -> Self:
        if not self.jobs and self.selector is None:
            raise ValueError(next(iter(_EVENT_RULES)))
        return self

    def selects(self, type_: EventType, job: str, labels: Mapping[str, str]) -> bool:
        return type_ in self.types and (
            job in self.jobs or (self.selector is not None and self.selector.matches(labels))
        )


class ScheduleStatus(Model):
    description: str
    """The schedule in words."""
    next_time: Instant | None = None
    """When the next tick runs, jitter included. Absent while the job is suspended."""
    last_time: Instant | None = None
    """The latest tick that has a record."""
    owed_since: Instant | None = None
    """The oldest tick that is due and could not be admitted yet."""


class SlicesStatus(Model):
    cursor: Instant
    """Where the next slice begins."""
    watermark: Instant
    """Every slice before this succeeded."""
    lag: str
    """How far the watermark is behind the last slice that is due."""
    lag_seconds: int
    """The lag, in seconds."""
    gaps: int
    """How many slices the cursor has passed that did not succeed and are not being run."""
    backfilling: int | None = None
    """How many slices of backfills do not have a run yet."""
    waiting: int | None = None
    """How many slices that the cursor has passed are still to run, because of a parent's gap or repair."""


class MessagesStatus(Model):
    backlog: int
    """How many messages in the topic no run has taken, including delayed messages. The count stops at 100,000."""


class EventsStatus(Model):
    backlog: int
    """How many events no run has taken yet. The count stops at 100,000."""


class LateStatus(Model):
    expected: Instant
    """The tick, the end of the slice, or the start of the root's run for which the job has not succeeded."""
    since: Instant
    """When the job should have succeeded."""
    message: str
    """What is late, and why."""
