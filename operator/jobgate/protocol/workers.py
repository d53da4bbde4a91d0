"""What a worker and the operator say to each other."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, ModelWrapValidatorHandler, model_validator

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
    """Which of its pod's containers it runs in. Without it, they must all end to show that it has."""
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
    """From the latest answer to a report. A claim without it is refused."""
    number: Count
    """Counts up. Repeating one returns the same runs, so a worker moves on only once it has had an answer."""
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
    """Set once the work has ended. Repeat it until the operator has answered."""
    assignment: Assignment | None = None
    """Sent only for a run that the operator has called unknown."""
    _left_out: dict[str, str] | None = None

    @model_validator(mode="wrap")
    @classmethod
    def _spares_the_other_runs(cls, value: object, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """The fields that name the run must be valid: a run that is not listed is taken to have stopped."""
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
    """From the latest answer to a report. Give up any open claim before you send a new one."""
    settled: Count
    """The highest claim that has been answered or given up. Any run from these that is not listed never arrived."""
    runs: Annotated[list[RunReport], Field(max_length=MAX_SLOTS)] = []
    """Every run that the worker has, or whose verdict has not been answered yet."""
    totals: Totals = Totals()
    draining: bool = False
    """It will claim no more."""

    @model_validator(mode="after")
    def _names_its_jobs(self) -> Self:
        if self.epoch and not all(each.job for each in self.runs):
            raise ValueError("a report that has an epoch must give the job of each run")
        return self


class Instructions(Model):
    epoch: str
    """If it is not the one that was sent, give up any open claim and report again."""
    stop: dict[str, str] = {}
    """By run id, why its latest launch is to stop. List a run until it has ended, even so."""
    unknown: list[str] = []
    """Runs that the store has lost, or whose news was not taken. Report them again, with their assignments."""
    problems: dict[str, str] = {}
    """By run id, why all or part of its news was not taken."""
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
    """Left as they are, since someone may have tuned them."""
    differences: dict[str, list[str]] = {}
    """For existing jobs, the fields that are not as the worker has them."""
    refused: dict[str, str] = {}


class WorkerBody(Model):
    """One worker process."""

    namespace: str
    identity: Identity
    user: str
    pod: str | None = None
    """namespace/name"""
    pod_uid: str | None = None
    grace_seconds: int | None = None
    node: str
    last_seen: Instant
    busy: int = 0
    totals: Totals = Totals()
    draining: bool = False
    disabled: bool = False
    holding: list[str] = []
    """The jobs that it is running, or may be running."""
    no_evidence: str | None = None
    """Why jobgate cannot tell whether those have stopped. The worker can then be released."""
    problem: str | None = None
    """Why it gets no new runs, although it is connected."""

    @property
    def key(self) -> ObjectKey:
        return ObjectKey.of(self.namespace, self.identity.id)

    @property
    def speed(self) -> float:
        """Items a second, while running."""
        return self.totals.items / self.totals.seconds if self.totals.seconds else 0


class Workers(Model):
    workers: list[WorkerBody]


class WorkerUpdate(Input):
    disabled: bool
