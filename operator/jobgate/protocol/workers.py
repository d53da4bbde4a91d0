"""The bodies that a worker and the operator exchange."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, ModelWrapValidatorHandler, model_validator

from jobgate.protocol.activity import ActionRequest
from jobgate.protocol.base import Count, Input
from jobgate.protocol.context import RunContext
from jobgate.protocol.reports import JobResult, Update
from jobgate.protocol.salvage import salvage
from jobgate.resources.base import Instant, Model, Name, PositiveDuration, RunId
from jobgate.resources.definition import JobSpec
from jobgate.resources.keys import ObjectKey
from jobgate.resources.schemas import Matches
from jobgate.resources.selector import LabelValue

MAX_SLOTS = 1000
# A busy worker reports at least this often, in seconds.
HEARTBEAT = 1.0
_Text = Annotated[str, Field(max_length=253)]
_Epoch = Annotated[str, Field(max_length=64)]


class Identity(Input):
    id: Annotated[str, Matches("^[a-z0-9][a-z0-9-]{7,62}$", "must be 8 to 63 lower-case letters, digits and -")]
    """Random, and new for each process. It names the JobWorker, so do not end it with a hyphen."""
    app: _Text
    host: _Text
    pid: Count
    version: _Text = ""
    started_at: Instant
    container: _Text | None = None
    """The worker's container. If not set, the worker counts as stopped only when all containers of its pod end."""
    jobs: Annotated[list[Name], Field(max_length=1000), AfterValidator(lambda jobs: list(dict.fromkeys(jobs)))]
    slots: Annotated[int, Field(ge=1, le=MAX_SLOTS)]


class Totals(Input):
    runs: Count = 0
    errors: Count = 0
    items: Count = 0
    seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)] = 0
    """Time spent in runs."""


class Claim(Input):
    worker: Identity
    epoch: _Epoch | None = None
    """The epoch from the latest answer to a report. A claim without it is refused."""
    number: Count
    """Increase this only after you get an answer. A claim that repeats a number returns the same runs."""
    free: Annotated[int, Field(ge=1, le=MAX_SLOTS)]
    wait_seconds: Annotated[float, Field(ge=0, le=25)] = 20


class Assignment(Model):
    context: RunContext
    launch: Count
    claim: Count
    release_after: PositiveDuration | None = None
    """The worker should stop the run if it cannot reach the operator for this long."""


class Assignments(Model):
    runs: list[Assignment]


class RunReport(Input):
    run_id: RunId
    job: Name | None = None
    """Required in a report that has an epoch."""
    launch: Count
    token: Count
    update: Update | None = None
    verdict: JobResult | None = None
    """The result. Set it when the work has ended, and repeat it until the operator has answered."""
    assignment: Assignment | None = None
    """Send this only for a run that the operator has listed in `unknown`."""
    _left_out: dict[str, str] | None = None

    @model_validator(mode="wrap")
    @classmethod
    def _drop_invalid_fields(cls, value: object, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """The fields that identify the run are never dropped, because a run that is not listed counts as stopped."""
        report, left_out = salvage(value, validate, ("update", "verdict", "assignment"))
        if left_out:
            report._left_out = left_out
        return report

    @property
    def left_out(self) -> dict[str, str]:
        """By field, why all or part of it was not valid."""
        return self._left_out or {}


class Reports(Input):
    worker: Identity
    epoch: _Epoch | None = None
    """The epoch from the latest answer to a report. Cancel any open claim before you send a new epoch."""
    settled: Count
    """The highest claim number that was answered or cancelled. Unlisted runs of those claims count as not received."""
    runs: Annotated[list[RunReport], Field(max_length=MAX_SLOTS)] = []
    """Every run that the worker has, or whose result the operator has not confirmed yet."""
    totals: Totals = Totals()
    draining: bool = False
    """The worker will claim no more runs."""

    @model_validator(mode="after")
    def _names_its_jobs(self) -> Self:
        if self.epoch and not all(each.job for each in self.runs):
            raise ValueError("a report that has an epoch must give the job of each run")
        return self


class Instructions(Model):
    epoch: str
    """If this differs from the epoch that you sent, cancel any open claim and report again."""
    stop: dict[str, str] = {}
    """The runs whose latest launch must stop, as run id and reason. Keep reporting each run until it has ended."""
    unknown: list[str] = []
    """Runs that the store has lost, or whose report was not accepted. Report them again, with their assignments."""
    problems: dict[str, str] = {}
    """For each run id, why all or part of its report was not accepted."""
    disabled: bool = False


class NewJob(Input):
    name: Name
    labels: dict[str, LabelValue] = {}
    spec: JobSpec


class Registration(Input):
    jobs: Annotated[list[NewJob], Field(max_length=1000)]


class Registered(Model):
    created: list[str] = []
    existing: list[str] = []
    """Jobs that already exist. They are not changed, because someone may have edited them."""
    differences: dict[str, list[str]] = {}
    """For each existing job, the fields that differ from the worker's definition."""
    refused: dict[str, str] = {}


class WorkerBody(Model):
    """One worker process."""

    namespace: str
    identity: Identity
    user: str
    pod: str | None = None
    """The worker's pod, as namespace/name."""
    pod_uid: str | None = None
    grace_seconds: int | None = None
    node: str
    last_seen: Instant
    busy: int = 0
    totals: Totals = Totals()
    draining: bool = False
    disabled: bool = False
    holding: list[str] = []
    """The jobs that the worker is running, or may be running."""
    no_evidence: str | None = None
    """Why jobgate cannot tell whether these jobs have stopped. The worker can then be released."""
    problem: str | None = None
    """Why the worker gets no new runs, although it is connected."""

    @property
    def key(self) -> ObjectKey:
        return ObjectKey.of(self.namespace, self.identity.id)

    @property
    def speed(self) -> float:
        """Items per second of time spent in runs."""
        return self.totals.items / self.totals.seconds if self.totals.seconds else 0


class Workers(Model):
    workers: list[WorkerBody]


class WorkerUpdate(ActionRequest):
    disabled: bool
