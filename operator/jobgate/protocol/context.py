"""The information that a job gets about its run, in /jobgate/context.json and in environment variables."""

from typing import Annotated

from pydantic import Field

from jobgate.protocol.base import Count, TriggerName
from jobgate.resources.base import Instant, Model, Name, format_time
from jobgate.resources.definition import parameter_variable
from jobgate.resources.run import Priority


class Message(Model):
    id: str
    body: str
    key: str | None = None
    published_at: Instant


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
