from enum import StrEnum
from typing import Annotated

from pydantic import ConfigDict, Field

from jobgate.resources.base import Conditions, Instant, Model, Name
from jobgate.resources.schemas import NO_NUL, Matches, cel
from jobgate.resources.selector import LABEL_KEY


class Phase(StrEnum):
    QUEUED = "Queued"
    STARTING = "Starting"
    RUNNING = "Running"
    STOPPING = "Stopping"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    TIMED_OUT = "TimedOut"
    ABORTED = "Aborted"
    SKIPPED = "Skipped"
    REJECTED = "Rejected"

    @property
    def final(self) -> bool:
        return self not in ACTIVE_PHASES


LAUNCHED_PHASES = (Phase.STARTING, Phase.RUNNING, Phase.STOPPING)
ACTIVE_PHASES = (Phase.QUEUED, *LAUNCHED_PHASES)
FINAL_PHASES = tuple(phase for phase in Phase if phase.final)
FAILURES = (Phase.FAILED, Phase.TIMED_OUT)
# A rejected request does not show whether the job works, so it is not a result.
RESULTS = tuple(phase for phase in FINAL_PHASES if phase != Phase.REJECTED)


class Priority(StrEnum):
    CHECK_PRECONDITIONS = "CheckPreconditions"
    IGNORE_PRECONDITIONS = "IgnorePreconditions"
    FORCE_EXECUTION = "ForceExecution"

    @property
    def rank(self) -> int:
        return _RANKS[self]


_RANKS = {priority: rank for rank, priority in enumerate(Priority)}

PARAMETER_NAME = "^[A-Za-z][A-Za-z0-9_-]{0,62}$"
_NAME_HINT = "a parameter's name starts with a letter and has at most 63 letters, digits, _ and -"
_VALID_NAMES = cel({_NAME_HINT: f"self.all(k, k.matches('{PARAMETER_NAME}'))"})
# The API server would accept a NUL, but the container would then fail to start.
_ParameterValue = Annotated[str, Field(max_length=16384), NO_NUL]
Parameters = Annotated[dict[str, _ParameterValue], Field(max_length=64, json_schema_extra=_VALID_NAMES)]

_NOT_A_NAME = "must be a parameter's name, such as tenant"
ParameterName = Annotated[str, Field(max_length=63), Matches(PARAMETER_NAME, _NOT_A_NAME)]
_NOT_A_KEY = "must be a parameter's name, such as tenant, or the name of a pod label"
KeyName = Annotated[str, Field(max_length=317), Matches(f"{PARAMETER_NAME}|{LABEL_KEY}", _NOT_A_KEY)]
MAX_KEY_LENGTH = 253
KeyValue = Annotated[str, Field(min_length=1, max_length=MAX_KEY_LENGTH), NO_NUL]
ReasonText = Annotated[str, Field(max_length=500)]


def immutable(kind: str, *fields: str) -> dict[str, str]:
    return {
        f"{field} cannot change: a {kind} is one request, so create another": (
            f"has(self.{field}) == has(oldSelf.{field}) && (!has(self.{field}) || self.{field} == oldSelf.{field})"
        )
        for field in fields
    }


_IMMUTABLE_FIELDS = immutable("JobRun", "job", "priority", "parameters", "startBy", "rerunOf", "reason")


class JobRunSpec(Model):
    """One request to run a job, and the status of that run."""

    model_config = ConfigDict(json_schema_extra=cel(_IMMUTABLE_FIELDS))

    job: Name
    """The JobDefinition to run, in this namespace."""
    priority: Priority = Priority.CHECK_PRECONDITIONS
    """A run with a higher priority is ahead in the queue. No priority bypasses a constraint or stops a running job."""
    parameters: Parameters = {}
    """Values for parameters that the job declares."""
    start_by: Instant | None = None
    """No attempt starts later than this."""
    rerun_of: Annotated[str, Field(min_length=1, max_length=64)] | None = None
    """The id of a finished run of this job. Its parameters and all that its trigger gave it are used again."""
    reason: ReasonText | None = None
    """Why the run is requested. It is recorded in the activity."""
    abort: bool = False
    """Set to true to stop the run. Its hold lasts until the work has stopped."""
    abort_reason: ReasonText | None = None
    """Why the run is aborted. Set it together with abort."""
    release: Annotated[str, Field(min_length=1, max_length=500)] | None = None
    """Frees the hold of a run that shows NoEvidence. Write how you know that the work has stopped. This is recorded."""


class WaitStatus(Model):
    duration: str
    """How long the wait lasted."""
    reason: str
    """The reason that the run showed during the wait."""
    message: str
    """What the run waited for, such as another run and their constraint."""


class JobRunStatus(Model):
    phase: Phase
    """Queued, Starting, Running or Stopping, then a final phase that never changes."""
    reason: str
    """What the run waits for, or why it ended, as one word that programs can rely on."""
    message: str
    """The reason, as a sentence."""
    run_id: str
    """The id of the run's record."""
    requested_by: str | None = None
    """Who or what asked for the run. A name that nothing has checked ends in (unverified)."""
    url: str | None = None
    """The run's page in the hosted console."""
    key: str | None = None
    """The run's value of the job's concurrencyKey."""
    scheduled_time: Instant | None = None
    """The tick that this run is for."""
    slice_start: Instant | None = None
    """The start of the slice that this run is for."""
    slice_end: Instant | None = None
    """The end of the slice. The slice does not include this time."""
    messages: int | None = None
    """How many messages this run has."""
    events: int | None = None
    """How many events this run has."""
    parents: list[str] | None = None
    """The names of the runs that this run follows."""
    attempt: int | None = None
    """The number of the latest attempt, from 1."""
    pod: str | None = None
    """The latest attempt's pod."""
    workload: str | None = None
    """The existing Job or pod that this run governs, as Job/NAME or Pod/NAME."""
    remote_token: int | None = None
    """The latest attempt's fencing token. It is set as soon as a remote executor may have got the start request."""
    ignored_release: str | None = None
    """A spec.release that was ignored because the run did not show NoEvidence. It will not take effect later."""
    worker: str | None = None
    """The host of the latest attempt's worker."""
    node: str | None = None
    """The latest attempt's node."""
    log_link: str | None = None
    """Where your log store shows the latest attempt's log. It is made from the job's logLink."""
    exit_code: int | None = None
    """The exit code of the step that decided the result."""
    step: str | None = None
    """The step that decided the result: prepare, main or afterExecution."""
    started_at: Instant | None = None
    """When the first attempt started."""
    finished_at: Instant | None = None
    """When the run ended."""
    duration: str | None = None
    """The time from start to end. It is set when the run has ended."""
    longest_wait: WaitStatus | None = None
    """The longest of the run's waits that are over. `jobgate why` lists them all."""
    progress: int | None = None
    """Percent done, as the job reported it."""
    items: int | None = None
    """Items processed, as the job reported them."""
    items_per_second: float | None = None
    """The run's speed. It is set when the run has ended."""
    result: str | None = None
    """The result message that the job reported."""
    data: dict[str, str] | None = None
    """Key/value data that the job reported."""
    conditions: Conditions | None = None
    """Complete (Succeeded or Skipped) or Failed (any other end), for kubectl wait."""
