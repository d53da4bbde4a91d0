"""A run's record as the API returns it. A new field of the stored record appears only if you add it here too."""

from typing import Annotated, Literal

from pydantic import Field

from jobgate.protocol.base import StepName, TriggerName
from jobgate.protocol.context import JobEvent, Message, ParentRun
from jobgate.resources.base import Duration, Instant, Model, Span
from jobgate.resources.definition import JobSpec
from jobgate.resources.hold import JobHoldSpec
from jobgate.resources.keys import ObjectKey
from jobgate.resources.run import Phase, Priority


class OutcomeBody(Model):
    phase: Phase
    reason: str
    message: str
    step: StepName | None = None
    exit_code: int | None = None
    items: int | None = None
    delay: Duration | None = None


class ClaimBody(Model):
    id: str
    app: str
    host: str
    claim: int
    user: str | None = None
    """The worker's account."""
    started_at: Instant
    pod: str | None = None
    pod_uid: str | None = None
    container: str | None = None


class RemoteBody(Model):
    uri: str | None = None
    trouble: str | None = None
    adapters: int = 1
    relaunch_at: Instant | None = None


class AttemptBody(Model):
    number: int
    launch: int
    token: int
    bound_at: Instant
    pod: str | None = None
    pod_uid: str | None = None
    worker: ClaimBody | None = None
    remote: RemoteBody | None = None
    steps: dict[StepName, str] = {}
    exclusions: str = ""
    grace_seconds: int = 30
    node: str | None = None
    node_lost_at: Instant | None = None
    pod_gone_at: Instant | None = None
    started_at: Instant | None = None
    logged_at: Instant | None = None
    stop: OutcomeBody | None = None
    stop_at: Instant | None = None
    finished_at: Instant | None = None
    freed_at: Instant | None = None
    """When its hold was freed, if that was before its outcome was known."""
    outcome: OutcomeBody | None = None
    log_link: str | None = None
    """Where the user's log store shows this attempt's log."""


class WorkloadPodBody(Model):
    name: str
    uid: str
    token: int
    index: str | None = None
    node: str | None = None
    ended: bool = False


class WorkloadBody(Model):
    kind: Literal["Job", "Pod"]
    name: str
    uid: str
    cron_job: str | None = None
    completions: int | None = None
    succeeded: int = 0
    suspended: bool = False
    pods: list[WorkloadPodBody] = []
    """The pods that are running or have just ended."""


class LogLineBody(Model):
    at: Instant
    text: str


class ReportBody(Model):
    serial: int = 0
    launch: int = 0
    at: Instant | None = None
    progress: int | None = None
    message: str | None = None
    result: str | None = None
    items: int | None = None
    data: dict[str, str] = {}
    lines: list[LogLineBody] = []


class OrdersBody(Model):
    abort: str | None = None
    release: str | None = None
    refused_release: str | None = None


class WaitBody(Model):
    from_: Annotated[Instant, Field(alias="from")]
    until: Instant | None = None
    """Left out while the run still waits for this cause."""
    reason: str
    message: str
    blocker: str | None = None
    """The id of the run or JobHold that it waited for. A run in another namespace is never named."""
    blocker_name: str | None = None
    blocker_job: str | None = None
    constraint: ObjectKey | None = None
    """As namespace/name. The namespace is empty for a ClusterJobConstraint."""


class ChildRunBody(Model):
    job: str
    run: str
    run_id: str


class UnsentEventBody(Model):
    event: JobEvent
    subscribers: list[str]


class OutboxBody(Model):
    children: list[str] = []
    """The jobs that will get a record for this run. A join gets it once its other parents have ended too."""
    events: list[UnsentEventBody] = []


class RunBody(Model):
    id: str
    revision: str | None = None
    namespace: str
    job: str
    name: str
    job_run_uid: str | None = None
    trigger: TriggerName = "Request"
    requested_by: str = ""
    priority: Priority = Priority.CHECK_PRECONDITIONS
    parameters: dict[str, str] = {}
    key: str | None = None
    """The run's value of the job's concurrencyKey."""
    request_labels: dict[str, str] = {}
    """The labels of the JobRun that asked for the run."""
    hold: JobHoldSpec | None = None
    """Set if this is the record of a JobHold."""
    workload: WorkloadBody | None = None
    """Set if the run governs an existing Job or pod."""
    start_by: Instant | None = None
    rerun_of: str | None = None
    stray_of: str | None = None
    scheduled_time: Instant | None = None
    skipped_through: Instant | None = None
    """For a range of skipped ticks, the last of them."""
    slice: Span | None = None
    backfill: str | None = None
    messages: list[Message] = []
    downstream: bool = True
    """False for a slice of a backfill whose dependent slices become gaps and do not run again."""
    root: str | None = None
    """The id of the run that began its chain."""
    root_time: Instant | None = None
    """The tick of that run, or else when it was created."""
    parents: dict[str, ParentRun] = {}
    """The runs that it follows, by job."""
    children: list[ChildRunBody] = []
    events: list[JobEvent] = []
    event_depth: int = 0
    outbox: OutboxBody | None = None
    """The children and events of this run that are still to be recorded."""
    created_at: Instant
    sequence: int = 0
    definition: JobSpec | None = None
    """The job as it was when the run was admitted."""
    labels: dict[str, str] = {}
    later_labels: list[dict[str, str]] = []
    """Every other set of labels that the job has had since admission. Constraints match the hold by all of them."""
    phase: Phase
    reason: str
    message: str
    blocker: str | None = None
    """The id of the run that this one waits for."""
    constraint: ObjectKey | None = None
    """The constraint under which it waits, as namespace/name."""
    waits: list[WaitBody] = []
    """What the run has waited for, oldest first."""
    omitted_waits: int = 0
    """How many waits are left out of the middle of a long list."""
    queued_at: Instant | None = None
    not_before: Instant | None = None
    setbacks: int = 0
    """How many launches in a row the cluster refused or removed."""
    delays: int = 0
    launch: int = 1
    keeps_hold: bool = False
    attempts: list[AttemptBody] = []
    orders: OrdersBody = OrdersBody()
    report: ReportBody = ReportBody()
    paused_job: bool = False
    finished_at: Instant | None = None
    result_at: Instant | None = None
    """When its result was recorded, if that was after it had finished. Records are sorted by this time then."""
    damage: str | None = None
    """Why the stored record cannot be read or saved. Other fields may then be missing."""
