"""The information that a job gets about its run, in /jobgate/context.json and in environment variables."""

from typing import Annotated

from pydantic import Field

from jobgate.protocol.base import Count, TriggerName
from jobgate.resources.base import Instant, Model, Name, RunId, Span, format_time
from jobgate.resources.definition import parameter_variable
from jobgate.resources.run import Priority
from jobgate.resources.triggers import EventType


class Message(Model):
    id: str
    body: str
    key: str | None = None
    published_at: Instant


class ParentRun(Model):
    run: str
    run_id: RunId
    data: dict[str, str] = {}
    """The data that this run reported."""


class JobEvent(Model):
    id: str
    type: EventType
    at: Instant
    job: str
    """The job that it is about. For a JobHold, this is `hold:` and the name of its constraint."""
    run: str | None = None
    run_id: str | None = None
    key: str | None = None
    """The run's value of the job's concurrencyKey."""
    scheduled_time: Instant | None = None
    slice: Span | None = None
    reason: str
    message: str
    """Why it happened. It may quote the job's own text."""
    commands: list[str] = []
    """Commands to go on with."""
    log_link: str | None = None
    """Where the user's log store shows the log of the run's latest attempt."""
    from_event: bool = False
    """The run descends from an event itself. A run that gets such an event raises none, so there are no loops."""
    count: int = 1
    """For `notify`, how many events of this job and type the run has. Only the latest of them is listed."""


class RunContext(Model):
    namespace: str
    job: Name
    run: Annotated[str, Field(max_length=63)]
    run_id: Annotated[str, Field(max_length=64)]
    attempt: Count
    priority: Priority
    fencing_token: Count
    trigger: TriggerName
    parameters: dict[str, str]
    scheduled_time: Instant | None = None
    slice_start: Instant | None = None
    slice_end: Instant | None = None
    batch_size: int | None = None
    messages: list[Message] | None = None
    data: dict[str, str] = {}
    """The data that earlier attempts reported."""
    parents: dict[str, ParentRun] | None = None
    """With `after`: the runs that this one follows, by the names of their jobs."""
    root: RunId | None = None
    """With `after`: the id of the run that began the chain."""
    root_time: Instant | None = None
    """The tick of that run, or else when it was created."""
    events: list[JobEvent] | None = None
    event_count: int | None = None
    """How many events the run has. For `notify`, `events` is only a summary of them."""
    event_depth: Count | None = None
    """1 if the run descends from an event, and 2 if that event has `fromEvent`."""
    log_bytes: Count | None = None
    """How much of the reported lines the record keeps, if that is not 32 KiB."""

    def variables(self) -> dict[str, str]:
        times = {"SCHEDULED_TIME": self.scheduled_time, "SLICE_START": self.slice_start, "SLICE_END": self.slice_end}
        values = {
            "JOB": self.job,
            "RUN_ID": self.run_id,
            "ATTEMPT": self.attempt,
            "PRIORITY": self.priority,
            "FENCING_TOKEN": self.fencing_token,
            "BATCH_SIZE": self.batch_size,
            **{name: format_time(time) for name, time in times.items() if time},
        }
        own = {f"JOBGATE_{name}": str(value) for name, value in values.items() if value is not None}
        return own | {parameter_variable(name): value for name, value in self.parameters.items()}
