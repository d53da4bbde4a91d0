from collections.abc import Mapping
from datetime import timedelta
from enum import StrEnum
from typing import Annotated, Self

from pydantic import ConfigDict, Field, WithJsonSchema, model_validator

from jobgate.resources.base import Conditions, Duration, Instant, Json, Model, Name, NodeNames, PositiveDuration
from jobgate.resources.executors import ExistingSpec, NotifySpec, RemoteSpec, WorkerSpec
from jobgate.resources.logs import LogLink, LogSize
from jobgate.resources.run import KeyName, ParameterName, Parameters, Phase
from jobgate.resources.schemas import cel
from jobgate.resources.triggers import (
    After,
    Events,
    EventsStatus,
    LateStatus,
    Messages,
    MessagesStatus,
    Schedule,
    ScheduleStatus,
    Slices,
    SlicesStatus,
)

_OPAQUE: Json = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_STRINGS = {"type": "object", "additionalProperties": {"type": "string"}}
_CONTAINER = {**_OPAQUE, "required": ["name"], "properties": {"name": {"type": "string", "maxLength": 63}}}
_CONTAINERS = {"type": "array", "minItems": 1, "maxItems": 32, "items": _CONTAINER}
# This lists only the fields that jobgate reads. The full schema of a pod would be too large for kubectl apply.
_TEMPLATE_FIELDS = {
    "metadata": {**_OPAQUE, "properties": {"labels": _STRINGS, "annotations": _STRINGS}},
    "spec": {**_OPAQUE, "required": ["containers"], "properties": {"containers": _CONTAINERS}},
}
PodTemplate = Annotated[Json, WithJsonSchema({"type": "object", "required": ["spec"], "properties": _TEMPLATE_FIELDS})]


class WhenBusy(StrEnum):
    REJECT = "Reject"
    QUEUE = "Queue"
    REPLACE = "Replace"


class Step(Model):
    command: Annotated[list[str], Field(min_length=1)]
    """The program and its arguments. It runs in the main container's image, with its env, mounts and resources."""


class Timeouts(Model):
    queue: PositiveDuration | None = None
    """How long a run may wait in the queue."""
    start: PositiveDuration = timedelta(minutes=10)
    """How long a pod may take to start its next step, and how long jobgate retries if the cluster refuses the pod."""
    execution: PositiveDuration | None = None
    """How long one attempt may run."""
    idle: PositiveDuration | None = None
    """How long an attempt may go without a log line or a report."""


class Retry(Model):
    limit: Annotated[int, Field(ge=0, le=100)] = 0
    """How many times a run is retried after an attempt that Failed or TimedOut."""
    delay: Duration = timedelta(minutes=1)
    """The wait before the first retry."""
    backoff: Annotated[int, Field(ge=1, le=10)] = 1
    """The wait is multiplied by this number for each further retry."""
    max_delay: Duration = timedelta(hours=1)
    """Backoff does not increase the wait beyond this limit."""
    keep_hold: bool = False
    """Make conflicting runs wait between attempts too. Use this if a failed attempt can leave its work half done."""
    fatal_exit_codes: Annotated[list[Annotated[int, Field(ge=1, le=255)]], Field(max_length=255)] = []
    """Exit codes after which the run is not retried."""


class History(Model):
    succeeded: Annotated[int, Field(ge=0, le=1000)] = 3
    """How many succeeded or skipped runs keep their pod and JobRun. The last success is always kept."""
    failed: Annotated[int, Field(ge=0, le=1000)] = 3
    """How many other finished runs keep their pod and JobRun."""
    records: PositiveDuration = timedelta(days=30)
    """How long records stay in MongoDB. The last success is always kept."""


_TRIGGER_COUNT = (
    "[has(self.schedule), has(self.slices), has(self.messages), has(self.after), has(self.events)]"
    ".filter(set, set).size()"
)
_JOB_RULES = {
    "a job needs exactly one of template, worker, remote, notify and existing": (
        "[has(self.template), has(self.worker), has(self.remote), has(self.notify), has(self.existing)]"
        ".filter(set, set).size() == 1"
    ),
    "existing work is started by its owner, so remove schedule, slices, messages, after and events": (
        f"!has(self.existing) || {_TRIGGER_COUNT} == 0"
    ),
    "notify sends events, so it needs events": "!has(self.notify) || has(self.events)",
    "lateAfter needs schedule, slices or after": (
        "!has(self.lateAfter) || has(self.schedule) || has(self.slices) || has(self.after)"
    ),
    "existing work takes no parameters. Its concurrencyKey names a pod label": (
        "!has(self.existing) || !has(self.parameters) || size(self.parameters) == 0"
    ),
    "existing work is retried by its owner, so remove retry. A Job has backoffLimit": (
        "!has(self.existing) || self.retry.limit == 0"
    ),
    "timeouts.idle does not apply to existing work. Use timeouts.execution": (
        "!has(self.existing) || !has(self.timeouts.idle)"
    ),
    "existing work always queues, so remove whenBusy: Replace": "!has(self.existing) || self.whenBusy != 'Replace'",
    "mainContainer, prepare and afterExecution need a template": (
        "has(self.template) || !(has(self.mainContainer) || has(self.prepare) || has(self.afterExecution))"
    ),
    "the template has several containers, so mainContainer must name the one that does the work": (
        "!has(self.template) || has(self.mainContainer) || size(self.template.spec.containers) == 1"
    ),
    "mainContainer must name one of the template's containers": (
        "!has(self.template) || !has(self.mainContainer) || "
        "self.template.spec.containers.exists(c, c.name == self.mainContainer)"
    ),
    "concurrencyKey must name one of the job's parameters": (
        "!has(self.concurrencyKey) || has(self.existing) || "
        "(has(self.parameters) && self.concurrencyKey in self.parameters)"
    ),
    "each name in requiredParameters must be one of the job's parameters": (
        "!has(self.requiredParameters) || self.requiredParameters.all(n, has(self.parameters) && n in self.parameters)"
    ),
    "whenBusy: Replace needs abortable: true": "self.whenBusy != 'Replace' || self.abortable",
    "a job has at most one of schedule, slices, messages, after and events": f"{_TRIGGER_COUNT} <= 1",
}


class JobSpec(Model):
    """What a job does, and when and how it may run."""

    model_config = ConfigDict(json_schema_extra=cel(_JOB_RULES))

    display_name: Annotated[str, Field(max_length=200)] | None = None
    """A readable name to show for the job."""
    description: Annotated[str, Field(max_length=4000)] | None = None
    """What the job does."""
    template: PodTemplate | None = None
    """The pod to run, as in a Kubernetes Job. Its restartPolicy is always Never, so use retry instead."""
    worker: WorkerSpec | None = None
    """Use this instead of template to run the job in workers, which are long-lived processes of your application."""
    remote: RemoteSpec | None = None
    """Use this instead of template to run the job on a server that implements Otto's HTTP protocol."""
    notify: NotifySpec | None = None
    """Use this instead of template to send the job's events to Slack, Teams, mail, PagerDuty or a webhook."""
    existing: ExistingSpec | None = None
    """Use this instead of template to govern Jobs or pods that something else creates."""
    main_container: Name | None = None
    """The container whose exit code decides the result. Required if the template has several containers."""
    prepare: Step | None = None
    """Runs before the main container. Exit code 99 ends the run as Skipped."""
    after_execution: Step | None = None
    """Runs after the main container, if that succeeded."""
    parameters: Parameters = {}
    """Parameter names and their defaults. A run may set only these. The job gets each as JOBGATE_PARAM_<NAME>."""
    required_parameters: Annotated[list[ParameterName], Field(max_length=64)] = []
    """Parameters that must not be empty. A request that leaves one empty is Rejected."""
    concurrency_key: KeyName | None = None
    """A parameter, or a pod label of existing work. maxConcurrent and whenBusy then count for each of its values."""
    max_concurrent: Annotated[int, Field(ge=1, le=1000)] = 1
    """How many runs of this job may hold a slot at once."""
    when_busy: WhenBusy = WhenBusy.REJECT
    """What to do with a request while the job is busy: Reject it, Queue it, or Replace the older run."""
    suspend: bool = False
    """Reject new requests and keep queued runs waiting. Runs that have started continue."""
    abortable: bool = True
    """Whether a run that has been launched may be aborted. If not, autoscalers are asked not to evict its pod."""
    excluded_nodes: NodeNames = []
    """Nodes that this job must not use."""
    timeouts: Timeouts = Field(default_factory=Timeouts)
    """Time limits for waiting and running. A run that exceeds a limit ends as TimedOut."""
    retry: Retry = Field(default_factory=Retry)
    """Further attempts after a failure."""
    hold_after_failure: bool = False
    """If the main step starts and does not succeed, keep conflicting jobs out until a later run succeeds."""
    pause_after_failures: Annotated[int, Field(ge=1, le=1000)] | None = None
    """Pause the job, with a JobPolicy, after this many failed runs in a row."""
    history: History = Field(default_factory=History)
    """What is kept of finished runs."""
    log_size: LogSize | None = None
    """How much of each attempt's log is saved, from 1Ki to 1Mi. The default is the chart's, which is 32Ki."""
    log_link: LogLink | None = None
    """A URL in your log store, with placeholders such as {pod}. The default is the chart's. Empty means no link."""
    schedule: Schedule | None = None
    """Run at scheduled times."""
    slices: Slices | None = None
    """Run once for each range of time, with no gap or overlap between them."""
    messages: Messages | None = None
    """Run once for each batch of a topic's messages."""
    after: After | None = None
    """Run each time that other jobs have succeeded."""
    events: Events | None = None
    """Run once for each batch of other jobs' events, such as their failures."""
    late_after: PositiveDuration | None = None
    """The job is late if it has not succeeded this long after its tick, its root's tick, or the end of a slice."""

    @model_validator(mode="after")
    def _parameters_have_distinct_variables(self) -> Self:
        seen: dict[str, str] = {}
        for name in self.parameters:
            if (other := seen.setdefault(parameter_variable(name), name)) != name:
                raise ValueError(f"parameters {other} and {name} would both become {parameter_variable(name)}")
        return self

    @model_validator(mode="after")
    def _names_its_own_parameters(self) -> Self:
        named = [
            ("concurrencyKey", self.concurrency_key),
            *(("requiredParameters", n) for n in self.required_parameters),
        ]
        for field, name in named:
            if name and not self.can_have(name):
                raise ValueError(f"{field} names {name}, which is not one of the job's parameters")
        sets_no_parameters = self.schedule or self.slices or self.messages or self.events
        if sets_no_parameters and (missing := self.missing_parameters(self.parameters)):
            raise ValueError(
                f"requiredParameters names {missing[0]}, which needs a default since the job has a trigger"
            )
        return self

    @property
    def ignores_general_pauses(self) -> bool:
        return self.notify is not None

    def can_have(self, parameter: str) -> bool:
        """Whether a run can have a value for it. The parameters of existing work are labels of its pods."""
        return self.existing is not None or parameter in self.parameters

    def missing_parameters(self, parameters: Mapping[str, str]) -> list[str]:
        return [name for name in self.required_parameters if not parameters.get(name)]

    def key_of(self, parameters: Mapping[str, str]) -> str:
        """A run's value of the concurrencyKey. It is empty if the job has none."""
        return parameters.get(self.concurrency_key or "", "")

    def most_at_once(self, room: int) -> int:
        """How many runs of the job, over all keys, can be in a place that has room for so many."""
        return room if self.concurrency_key else min(room, self.max_concurrent)


def parameter_variable(name: str) -> str:
    return "JOBGATE_PARAM_" + name.upper().replace("-", "_")


class JobStatus(Model):
    observed_generation: int
    """The generation of the spec that this status describes."""
    state: str
    """Idle, Running, Queued, Suspended or Invalid."""
    message: str | None = None
    """Why the job is suspended, invalid or late, or what its trigger waits for."""
    suspended_by: list[str] | None = None
    """The newest 200 policies that suspend the job, as Kind/name. For each, `running` counts all that can still run."""
    url: str | None = None
    """The job's page in the hosted console."""
    running: int
    """How many runs are starting, running or stopping. A run that only awaits its result does not count."""
    queued: int
    """How many runs are waiting."""
    last_result: Phase | None = None
    """How the latest finished run ended. Rejected requests don't count."""
    last_run: str | None = None
    """The name of the latest finished run."""
    last_finished_at: Instant | None = None
    """When the latest finished run ended."""
    last_success_at: Instant | None = None
    """When a run last succeeded."""
    items_per_second: float | None = None
    """The speed of the recent runs that reported items."""
    recent: list[Phase] | None = None
    """The last ten results, newest first."""
    trigger: str | None = None
    """A short description of the trigger."""
    schedule: ScheduleStatus | None = None
    """The state of the schedule."""
    slices: SlicesStatus | None = None
    """The progress of the slices."""
    messages: MessagesStatus | None = None
    """The state of the job's topic."""
    events: EventsStatus | None = None
    """The state of the job's events."""
    late: LateStatus | None = None
    """Set while the job has not succeeded within lateAfter."""
    watch_probe: str | None = None
    """Ignore it. A new leader briefly sets it on one job, to check that it has seen all earlier changes."""
    conditions: Conditions
    """If the job cannot run with this spec, Ready is False and gives the cause."""
