"""A run's record, as the store keeps it."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from jobgate.core.model.labels import Labels, merged
from jobgate.protocol.base import Count, StepName, TriggerName
from jobgate.protocol.context import JobEvent, Message, ParentRun
from jobgate.resources.base import CLEANED, Duration, Instant, Model, Span
from jobgate.resources.definition import JobSpec
from jobgate.resources.hold import JobHoldSpec
from jobgate.resources.keys import JobKey, ObjectKey
from jobgate.resources.logs import DEFAULT_LOG_BYTES, Placeholder
from jobgate.resources.reasons import AnyReason, Reason
from jobgate.resources.run import MAX_KEY_LENGTH, Phase, Priority
from jobgate.resources.selector import Selector

# The version of everything that jobgate stores. Raise it, with a migration, when older code would misread the data.
FORMAT = 2


class Outcome(Model):
    """How an attempt or a run ends."""

    phase: Phase
    reason: AnyReason
    message: Annotated[str, CLEANED]
    step: StepName | None = None
    exit_code: int | None = None
    items: int | None = None
    delay: Duration | None = None
    """With the phase Queued: the job asked to delay the run for this long."""


class ClaimedBy(Model):
    id: str
    app: str
    host: str
    claim: int
    user: str | None = None
    """The worker's account. Records in format 1 do not have it."""
    started_at: Instant
    """When the worker's process started."""
    pod: str | None = None
    pod_uid: str | None = None
    grace_seconds: int | None = None
    container: str | None = None


class RemoteState(Model):
    """It exists from the moment that the start may have been sent."""

    uri: str | None = None
    trouble: str | None = None
    adapters: int = 1
    relaunch_at: Instant | None = None


class Attempt(Model):
    """One launch that was bound to a pod or a claim. It is open until it has an outcome."""

    number: Count
    launch: Count
    token: Count
    bound_at: Instant
    pod: str | None = None
    pod_uid: str | None = None
    worker: ClaimedBy | None = None
    remote: RemoteState | None = None
    steps: dict[StepName, str] = {}
    """The container that runs each step, in order."""
    exclusions: str = ""
    """A digest of the node exclusions that the pod was built with."""
    grace_seconds: int = 30
    node: str | None = None
    node_lost_at: Instant | None = None
    pod_gone_at: Instant | None = None
    """When its worker's pod was found to be gone."""
    started_at: Instant | None = None
    logged_at: Instant | None = None
    log_with_lines: str | None = None
    """The container whose log had lines when it was last read."""
    ended_before_main: bool | None = None
    """True if its pod is known to have ended before the main step started."""
    stop: Outcome | None = None
    """Saved before the work is told to stop, so that the cause survives a crash."""
    stop_at: Instant | None = None
    finished_at: Instant | None = None
    """When its work ended. For a pod, this is the kubelet's time."""
    freed_at: Instant | None = None
    """When the operator freed its hold, if that was before its outcome was known."""
    outcome: Outcome | None = None
    log_link: str | None = None

    @property
    def log_source(self) -> dict[Placeholder, str | None]:
        """Where the work writes its log."""
        if self.worker:
            return {"pod": self.worker.pod, "container": self.worker.container, "host": self.worker.host}
        return {"pod": self.pod, "container": self.steps.get("main")}


WorkloadKind = Literal["Job", "Pod"]


class WorkloadPod(Model):
    """A pod of existing work that is running, or is about to be let go."""

    name: str
    uid: str
    token: Count
    index: str | None = None
    grace_seconds: int = 30
    node: str | None = None
    node_lost_at: Instant | None = None
    doubt: str | None = None
    """Why no evidence is expected that it has stopped."""
    ended: bool = False


class Workload(Model):
    """The existing Job or pod that a run governs. It has what is needed once the Job itself is deleted."""

    kind: WorkloadKind
    name: str
    uid: str
    cron_job: str | None = None
    completions: int | None = None
    """None until the Job has been read."""
    suspended: bool = False
    expires_at: Instant | None = None
    verdict: Outcome | None = None
    """How the Job itself says that it ends."""
    pods: list[WorkloadPod] = []
    """A pod that has ended stays here until its trace says so too."""
    succeeded: int = 0
    """How many of its pods were seen to succeed."""
    result: Outcome | None = None
    """How the pods of the latest attempt have ended so far: the last failure, or else the last success."""
    last_end_at: Instant | None = None
    """When the last of its pods stopped."""
    other_gates: list[str] = []
    """The scheduling gates of others that keep its waiting pods from starting."""
    no_pod_since: Instant | None = None
    """Set while it has no pod that runs, or that waits only for jobgate."""

    @property
    def title(self) -> str:
        return f"{'Job' if self.kind == 'Job' else 'pod'} {self.name}"


class LogLine(Model):
    at: Instant
    text: str


class LogGap(Model):
    index: Count
    """The position of the line that stands for the missing lines."""
    lines: Count


class Report(Model):
    """What the job itself has reported."""

    serial: int = 0
    launch: int = 0
    at: Instant | None = None
    progress: int | None = None
    message: str | None = None
    result: str | None = None
    items: int | None = None
    data: dict[str, str] = {}
    lines: list[LogLine] = []
    gap: LogGap | None = None


class UserRequests(Model):
    """What people have asked of a run since it was created."""

    abort: str | None = None
    release: str | None = None
    refused_release: str | None = None
    """A release that was ignored because the work was seen to be running. It must not take effect later."""


class RunWait(Model):
    """A time in which a run waited for one cause. It names nothing in another namespace."""

    from_: Annotated[Instant, Field(alias="from")]
    until: Instant | None = None
    """None while the run still waits for this cause."""
    reason: AnyReason
    message: Annotated[str, CLEANED]
    blocker: str | None = None
    """The id of the run or JobHold that it waited for."""
    blocker_name: str | None = None
    blocker_job: str | None = None
    constraint: ObjectKey | None = None


class ChildRun(Model):
    job: str
    run: str
    run_id: str


class UnsentEvent(Model):
    event: JobEvent
    subscribers: list[str]


class Outbox(Model):
    """What a change of a record has caused. It is stored in the same write, and removed once it is done."""

    children: list[str] = []
    """The jobs whose record for this run does not exist yet."""
    events: list[UnsentEvent] = []


class Run(Model):
    id: str
    revision: str | None = None
    """Random, and new with each write. None until the record is stored."""
    namespace: str
    job: str
    name: str
    job_run_uid: str | None = None
    trigger: TriggerName = "Request"
    requested_by: str = ""
    priority: Priority = Priority.CHECK_PRECONDITIONS
    parameters: dict[str, str] = {}
    key: str | None = None
    """Its value of the job's concurrencyKey when it was admitted. It is for people: holds count by `parameters`."""
    request_labels: dict[str, str] = {}
    """The labels of the JobRun that asked for it."""
    hold: JobHoldSpec | None = None
    """Set if this is the record of a JobHold, which has no job and no executor."""
    workload: Workload | None = None
    """Set if the run governs existing work."""
    start_by: Instant | None = None
    rerun_of: str | None = None
    stray_of: str | None = None
    """Only in format 1: this record is an earlier start of the run with this id, found after a restore."""
    scheduled_time: Instant | None = None
    skipped_through: Instant | None = None
    """For a range of skipped ticks, the last tick."""
    slice: Span | None = None
    backfill: str | None = None
    messages: list[Message] = []
    downstream: bool = True
    """Whether the slices that depend on this slice run again. If not, they become gaps."""
    root: str | None = None
    """The id of the run that began its chain. That run gets it too, if it has children when it ends."""
    root_time: Instant | None = None
    parents: dict[str, ParentRun] = {}
    """By job."""
    inherited: dict[str, str] = {}
    """Its ancestors' parameters that its job does not declare. Its children may, and those records may be pruned."""
    children: list[ChildRun] = []
    events: list[JobEvent] = []
    event_depth: int = 0
    """1 if it descends from an event, and 2 if the run of that event did too."""
    outbox: Outbox | None = None
    created_at: Instant
    sequence: int = 0
    """Orders runs created in the same instant."""
    definition: JobSpec | None = None
    """The job as it was when the run was admitted. None before that."""
    labels: dict[str, str] = {}
    """The job's labels when the run was admitted."""
    later_labels: list[dict[str, str]] = []
    """Each other set of labels that the job has had since. Its hold counts under all of them."""

    phase: Phase = Phase.QUEUED
    reason: AnyReason = Reason.ADMITTED
    message: str = "waiting for its turn"
    blocker: str | None = None
    """The id of the run that this one waits for."""
    constraint: ObjectKey | None = None
    """The constraint under which it waits."""
    waits: list[RunWait] = []
    """Oldest first. Only core/run/waits.py adds to it."""
    omitted_waits: int = 0
    """How many waits were dropped from the middle of a long list."""
    queued_at: Instant | None = None
    not_before: Instant | None = None
    launch_failures: int = Field(0, alias="setbacks")
    """Launches in a row that the cluster refused or removed."""
    refused_for: Duration | None = None
    """The total of the pauses after refused pods. Time spent waiting for other runs is not part of `timeouts.start`."""
    unschedulable_at: Instant | None = None
    """When a pod with node exclusions was first unschedulable. It is reset once an attempt starts or ends."""
    delays: int = 0
    """How often the job has delayed the run."""
    delayed_tokens: list[int] = []
    """The tokens of the latest launches that the job delayed. Such a launch leaves no attempt."""
    launch: int = 1
    """The number of the open launch. All lower ones are closed."""
    keeps_hold: bool = False
    attempts: list[Attempt] = []
    user_requests: UserRequests = Field(UserRequests(), alias="orders")
    report: Report = Report()
    log_bytes: int = DEFAULT_LOG_BYTES
    """Its job's logSize, or else the operator's default."""
    paused_job: bool = False
    """This failure paused the job, so the count of failures in a row starts again after it."""
    finished_at: Instant | None = None
    result_at: Instant | None = None
    """When its result was recorded, if that was after `finished_at`."""
    damage: str | None = None
    """Why the real record cannot be read or saved, if this is only a placeholder for it. It is never stored."""

    @property
    def job_key(self) -> JobKey:
        return JobKey.of(self.namespace, self.job)

    @property
    def job_run_key(self) -> ObjectKey:
        return ObjectKey.of(self.namespace, self.name)

    @property
    def chain_key(self) -> ObjectKey:
        return ObjectKey.of(self.namespace, self.root or self.id)

    @property
    def origin_time(self) -> datetime:
        """The time from which `lateAfter` counts for this run."""
        return self.root_time or self.scheduled_time or self.created_at

    @property
    def label_history(self) -> list[dict[str, str]]:
        return [self.labels, *self.later_labels]

    @property
    def spec(self) -> JobSpec:
        assert self.definition, "the run has not been admitted"
        return self.definition

    @property
    def current(self) -> Attempt | None:
        """The attempt that the open launch is bound to."""
        return self.attempts[-1] if self.attempts and self.attempts[-1].outcome is None else None

    @property
    def awaits_result(self) -> bool:
        """Its attempt is open, but the work has ended and the hold is free."""
        attempt = self.current
        return attempt is not None and attempt.freed_at is not None

    @property
    def worker_key(self) -> ObjectKey | None:
        """The worker that has the open attempt."""
        attempt = self.current
        return ObjectKey.of(self.namespace, attempt.worker.id) if attempt and attempt.worker else None

    @property
    def pod_key(self) -> ObjectKey | None:
        """The pod of the open attempt."""
        attempt = self.current
        return ObjectKey.of(self.namespace, attempt.pod) if attempt and attempt.pod else None

    @property
    def nodes(self) -> set[str | None]:
        """Where the open attempt's work is."""
        of_pods = [each.node for each in self.workload.pods] if self.workload else []
        return {self.current.node, *of_pods} if self.current else set()

    @property
    def last_token(self) -> int:
        """Launch numbers repeat after a restore, but tokens rise with the clock. Their order never frees a hold."""
        return max([0, *self.delayed_tokens, *(attempt.token for attempt in self.attempts)])

    @property
    def waiting(self) -> bool:
        """Admitted, and its open launch is unbound."""
        return self.definition is not None and not self.phase.final and self.current is None and not self.damage

    @property
    def carries_work(self) -> bool:
        """It has data of its own, which no other run of the job would take care of."""
        return bool(self.slice or self.messages or self.workload or self.parents or self.events)

    @property
    def has_run(self) -> bool:
        """Whether it was launched before. Such a run takes no place in the queue while it waits."""
        return bool(self.attempts or self.delays)

    @property
    def items(self) -> int | None:
        outcome = self.attempts[-1].outcome if self.attempts else None
        return outcome.items if outcome and outcome.items is not None else self.latest_report.items

    @property
    def seconds(self) -> float | None:
        """How long the last attempt ran, once it has ended."""
        last = self.attempts[-1] if self.attempts else None
        if last and last.started_at and last.finished_at:
            return (last.finished_at - last.started_at).total_seconds()
        return None

    @property
    def started_at(self) -> datetime | None:
        return next((attempt.started_at for attempt in self.attempts if attempt.started_at), None)

    @property
    def log_link(self) -> str | None:
        return self.attempts[-1].log_link if self.attempts else None

    @property
    def sorted_at(self) -> datetime:
        return self.result_at or self.finished_at or self.created_at

    @property
    def latest_report(self) -> Report:
        """The report of the last attempt. From earlier attempts, only `data` is kept."""
        if self.attempts and self.attempts[-1].launch == self.report.launch:
            return self.report
        return Report(data=self.report.data)

    def is_closed(self, launch: int) -> bool:
        return self.phase.final or launch < self.launch

    def was_released(self, token: int) -> bool:
        return self.reason == Reason.RELEASED and bool(self.attempts) and self.attempts[-1].token == token

    def with_labels(self, history: Iterable[Labels]) -> "Run":
        later = merged(self.label_history, history)[1:]
        return self if later == self.later_labels else self.but(later_labels=later)

    def with_parameters(self, parameters: dict[str, str], spec: JobSpec) -> "Run":
        return self.but(parameters=parameters, key=spec.key_of(parameters)[:MAX_KEY_LENGTH] or None)

    def with_outbox(self, outbox: Outbox) -> "Run":
        return self.but(outbox=outbox if outbox.children or outbox.events else None)

    def with_attempt(self, **changes: object) -> "Run":
        return self.but(attempts=[*self.attempts[:-1], self.attempts[-1].but(**changes)])

    def with_reason(
        self, reason: AnyReason, message: str, blocker: str | None = None, constraint: ObjectKey | None = None
    ) -> "Run":
        return self.but(reason=reason, message=message[:2000], blocker=blocker, constraint=constraint)


class RunQuery(Model):
    """Selects records, newest first by when they got their result (unfinished ones: by when they were created)."""

    namespace: str | None = None
    job: str | None = None
    name: str | None = None
    key: str | None = None
    selector: Selector | None = None
    """Matches the job's labels at admission, together with the JobRun's labels, which override them."""
    phases: tuple[Phase, ...] = tuple(Phase)
    since: Instant | None = None
    until: Instant | None = None
    before: tuple[Instant, str] | None = None
    """The time and id of the previous page's last record."""
    limit: int = 50
    with_lines: bool = False
    """Whether to read the lines that the jobs reported. They may take a megabyte for each record."""


class PendingMessage(Message):
    """A message that no run has taken yet."""

    namespace: str
    topic: str
    order: int
    due_at: Instant
    damage: str | None = None
    """Why the stored message cannot be read. No run gets it: it becomes a failed batch of its own."""
