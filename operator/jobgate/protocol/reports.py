"""The bodies in which a job reports its progress and its result."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from jobgate.protocol.base import Count, StepName
from jobgate.resources.base import CLEANED, Duration, Model
from jobgate.resources.schemas import Matches

# In a termination message, this prefix is followed by a JobResult as JSON.
RESULT_PREFIX = "jobgate:"
MAX_DATA_KEYS = 64
MAX_DATA_BYTES = 16 * 1024
_KEY = Matches(r"^[A-Za-z0-9][\w.-]{0,62}$", "must be up to 63 letters, digits, _, . and -, from a letter or digit")


class JobResult(Model):
    """How the work ended, as the job reports it."""

    result: Literal["Succeeded", "Failed", "Skipped", "Delayed"]
    message: Annotated[str, Field(max_length=1000), CLEANED] = ""
    step: StepName | None = None
    items: Count | None = None
    delay: Duration | None = None
    by_itself: bool = False
    """The work ended before it was asked to stop. If false, a run that jobgate tried to stop counts as stopped."""


class Update(Model):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    progress: Annotated[float, Field(ge=0, le=100)] | None = None
    """Percent done."""
    message: Annotated[str, Field(max_length=1000), CLEANED] | None = None
    """What the job is doing now. It shows in the JobRun's status."""
    result: Annotated[str, Field(max_length=1000), CLEANED] | None = None
    """A summary of the result. It becomes the message of the finished run."""
    items: Annotated[int, Field(ge=0, lt=2**53)] | None = None
    """Items processed so far."""
    data: Annotated[dict[Annotated[str, _KEY], str | None], Field(max_length=MAX_DATA_KEYS)] = {}
    """Keys to set. A null value removes its key. The data is kept for later attempts."""
    log: Annotated[list[Annotated[str, Field(max_length=8000), CLEANED]], Field(max_length=1000)] = []
    """Lines to add to the record's log. It keeps the first and the latest lines, up to the job's logSize."""
    skipped_lines: Annotated[int, Field(ge=0, lt=2**40)] = 0
    """How many lines the job dropped just before those in `log`. The record counts them as left out."""


class ReportReply(Model):
    stop: bool
    """The run has been aborted or has timed out, and the job should end."""
