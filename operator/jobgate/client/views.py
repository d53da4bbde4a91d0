"""Jobs, runs and policies as the Client returns them."""

from datetime import UTC, datetime
from typing import Self

from pydantic import Field

from jobgate.core.model.job_holds import JobHold
from jobgate.core.model.objects import JobDefinition, JobRun, Meta, Policy
from jobgate.core.model.records import Run
from jobgate.core.status import run_status
from jobgate.protocol.base import TriggerName
from jobgate.resources import kinds, names
from jobgate.resources.base import Instant, Json, Model
from jobgate.resources.definition import JobSpec, JobStatus
from jobgate.resources.hold import JobHoldSpec
from jobgate.resources.keys import JobKey
from jobgate.resources.policy import PolicySpec
from jobgate.resources.reasons import Reason
from jobgate.resources.run import JobRunStatus, Phase, Priority
from jobgate.resources.triggers import LateStatus, SlicesStatus

# The fields of a RunView that describe the request. A record has them under the same names.
REQUEST_FIELDS = (
    "namespace",
    "name",
    "job",
    "priority",
    "parameters",
    "request_labels",
    "hold",
    "requested_by",
    "created_at",
)


class JobView(Model):
    namespace: str
    name: str
    labels: dict[str, str]
    spec: JobSpec | None = None
    """None if the spec is invalid. The status says why."""
    status: JobStatus | None = None
    """None until the operator has seen the job."""

    @property
    def key(self) -> JobKey:
        return JobKey.of(self.namespace, self.name)

    @classmethod
    def read(cls, raw: Json) -> Self:
        return cls.of(JobDefinition.read(raw))

    @classmethod
    def of(cls, job: JobDefinition) -> Self:
        meta, status = job.meta, job.status or None
        return cls(namespace=meta.namespace, name=meta.name, labels=meta.labels, spec=job.spec, status=status)


class GraphJob(Model):
    """A job and its links to other jobs, which are all in its namespace."""

    namespace: str
    name: str
    layer: int
    """0 for a job with no parents. Any other job is in a later layer than all its parents, except in a cycle."""
    parents: list[str] = []
    children: list[str] = []
    missing: bool = False
    """Another job names it as a parent, but it has no JobDefinition. Its state is Missing."""
    state: str
    last_result: Phase | None = None
    last_run: str | None = None
    late: LateStatus | None = None
    problem: str | None = None
    """Why the job is invalid."""
    sliced: bool = False
    slices: SlicesStatus | None = None
    events_from: list[str] | None = None
    """The jobs whose events it gets. None if it has no `events`."""


class RunView(JobRunStatus):
    """A run's status. It has the same fields whether it comes from the JobRun, the JobHold or the record."""

    namespace: str
    name: str
    job: str
    priority: Priority
    parameters: dict[str, str]
    request_labels: dict[str, str] = {}
    """The labels of the JobRun."""
    hold: JobHoldSpec | None = None
    """Set if the run is a JobHold."""
    token: int | None = None
    """A JobHold's fencing token, once the hold is given."""
    requested_by: str
    created_at: Instant
    job_run: Json | None = Field(default=None, exclude=True, repr=False)
    """The JobRun or JobHold that this was read from. None if it came from the record."""
    trigger: TriggerName | None = Field(default=None, exclude=True, repr=False)
    """Set only if it came from the record."""

    @property
    def ok(self) -> bool:
        return self.phase in (Phase.SUCCEEDED, Phase.SKIPPED)

    @property
    def kind(self) -> kinds.Kind:
        return kinds.JOB_HOLD if self.hold else kinds.JOB_RUN

    @property
    def has_started_process(self) -> bool:
        """Whether this is a JobHold under which a process has begun its work."""
        return bool(self.hold and self.hold.process and self.hold.process.started)

    @classmethod
    def read(cls, raw: Json) -> Self:
        request = JobHold.read(raw) if raw.get("kind") == kinds.JOB_HOLD.name else JobRun.read(raw)
        run = request.draft()
        message = "no operator has looked at it yet"
        unseen = JobRunStatus(phase=Phase.QUEUED, reason=Reason.UNSEEN, message=message, run_id=run.id, key=run.key)
        return cls._of(run, JobRunStatus.model_validate(request.status or unseen), request.status.get("token"), raw)

    @classmethod
    def of_record(cls, run: Run) -> Self:
        token = run.attempts[-1].token if run.hold and run.attempts else None
        return cls._of(run, run_status(run), token, None).but(trigger=run.trigger)

    @classmethod
    def _of(cls, run: Run, status: JobRunStatus, token: int | None, job_run: Json | None) -> Self:
        request = {name: getattr(run, name) for name in REQUEST_FIELDS}
        # Only the operator knows whether a name on an object was checked.
        request["requested_by"] = status.requested_by or run.requested_by
        return cls(**dict(status) | request, token=token, job_run=job_run)


class RecordPage(Model):
    runs: list[Run]
    next: str | None = None


class ChainView(Model):
    runs: list[Run]
    """Every run of the chain, reruns too, oldest first."""
    latest: dict[str, str]
    """For the run's job and each job after it that has a record, the id of the run that counts. Parents come first."""
    waiting: list[str]
    """The jobs after the run whose next record is still to be made."""
    result: Phase | None = None
    """Set once the run and all runs after it have ended. It is Succeeded only if all of `latest` succeeded."""

    @property
    def ok(self) -> bool:
        return self.result in (Phase.SUCCEEDED, Phase.SKIPPED)

    @property
    def latest_runs(self) -> list[Run]:
        by_id = {run.id: run for run in self.runs}
        return [by_id[each] for each in self.latest.values() if each in by_id]


class PolicyView(Model):
    namespace: str | None = None
    """None for a ClusterJobPolicy."""
    name: str
    spec: PolicySpec
    own: bool
    """Whether jobgate created the policy. jobgate deletes only its own policies."""
    made_by: str | None = None
    """The Kubernetes user who made it with jobgate. None for a manifest and for a pause after failures."""
    maker: str | None = None
    """`made_by` as it is shown. It ends in (unverified), unless the operator says that the name was checked."""
    unmatched: list[str] = []
    """The names in the spec that match no job."""
    member_count: int | None = None
    """How many jobs it applies to. None until the operator has seen this spec."""

    @classmethod
    def read(cls, raw: Json) -> Self:
        policy = Policy.read(raw)
        meta = policy.meta
        own = names.CREATED_BY_LABEL in meta.labels
        by_client = meta.labels.get(names.CREATED_BY_LABEL) == names.BY_CLIENT
        user = policy.maker.name if by_client else None
        status = policy.status if policy.status.get("observedGeneration") == meta.generation else {}
        return cls(
            namespace=meta.namespace or None,
            name=meta.name,
            spec=policy.spec,
            own=own,
            made_by=user,
            maker=user and (policy.status.get("madeBy") or policy.maker.label),
            unmatched=status.get("unmatched", []),
            member_count=status.get("memberCount"),
        )

    def covers(self, job: JobView) -> bool:
        meta = Meta(self.namespace or "", self.name, uid="", version=0, generation=0, created_at=datetime.now(UTC))
        return Policy(meta, self.spec, None, {}).covers(job.key, job.labels)

    def pauses(self, job: JobView) -> bool:
        """A notify job is paused only by a policy that names it, so that people still hear of failures."""
        named = (job.name if self.namespace else job.key) in self.spec.jobs
        return self.covers(job) and (named or not (job.spec and job.spec.ignores_general_pauses))

    def is_pause_of(self, job: str) -> bool:
        """Whether `resume` removes this policy: it pauses only that job, and jobgate made it."""
        alone = self.own and self.spec.suspend and self.spec.jobs == [job]
        return self.namespace is not None and (alone or self.name == names.failure_pause_name(job))

    def is_of_another(self, user: str) -> bool:
        return self.made_by not in (None, user)


class Lifted(Model):
    """What `resume` or `include_node` removed, and what is still in force."""

    removed: list[PolicyView]
    policies: list[PolicyView]
    """Still in force."""
    jobs: list[str]
    """As namespace/name: jobs whose own spec still suspends them, or still excludes the node."""
    blocked: bool
    """Whether a named job or all jobs are still paused, or the node is still excluded."""
    complete: bool
    """False if the user may not list ClusterJobPolicies, so that more may be in force."""
