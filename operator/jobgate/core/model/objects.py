"""Kubernetes objects of jobgate's own kinds, read into values."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Generic, TypeVar

from pydantic import ValidationError

from jobgate.core.model.compaction import compacted
from jobgate.core.model.labels import Labels, ever_matched
from jobgate.core.model.records import Run
from jobgate.core.model.signatures import Signature, Signatures, abort_message, last_edit
from jobgate.protocol.activity import Person
from jobgate.resources import kinds, names
from jobgate.resources.base import Json, Model, describe_errors
from jobgate.resources.constraint import ClusterConstraintSpec, ConstraintSpec, SharedMembers
from jobgate.resources.definition import JobSpec
from jobgate.resources.executors import ExistingSpec
from jobgate.resources.keys import JobKey, ObjectKey
from jobgate.resources.policy import ClusterPolicySpec, PolicySpec
from jobgate.resources.reasons import Reason
from jobgate.resources.run import JobRunSpec, Phase
from jobgate.resources.triggers import Events
from jobgate.resources.worker import JobWorkerSpec

SpecT = TypeVar("SpecT", bound=Model)
T = TypeVar("T")

# Every grant has a copy of its job's labels, and the ledger must fit in one document.
MAX_LABEL_BYTES = 2048


def labels_fit(labels: Mapping[str, str]) -> bool:
    return len(json.dumps(dict(labels))) <= MAX_LABEL_BYTES


@dataclass(frozen=True, slots=True)
class Meta:
    namespace: str
    name: str
    uid: str
    version: int
    generation: int
    created_at: datetime
    labels: Mapping[str, str] = field(default_factory=dict)
    deleting: bool = False

    @property
    def key(self) -> ObjectKey:
        return ObjectKey.of(self.namespace, self.name)

    @classmethod
    def read(cls, raw: Json) -> "Meta":
        meta = raw["metadata"]
        return cls(
            namespace=meta.get("namespace", ""),
            name=meta["name"],
            uid=meta["uid"],
            version=int(meta["resourceVersion"]),
            generation=meta.get("generation", 0),
            created_at=datetime.fromisoformat(meta["creationTimestamp"]),
            labels=meta.get("labels") or {},
            deleting="deletionTimestamp" in meta,
        )


def _read_spec(model: type[SpecT], spec: Json) -> tuple[SpecT | None, str | None]:
    try:
        return model.model_validate(spec), None
    except ValidationError as error:
        return None, describe_errors(error, "spec")
    except Exception as error:
        # Report it as a problem. If this raised, an unreadable rule would block nothing.
        return None, f"spec: jobgate cannot read it ({type(error).__name__}: {error})"[:500]


@dataclass(frozen=True, slots=True)
class _Resource(Generic[T]):
    meta: Meta
    spec: T
    problem: str | None
    """Why the object is invalid."""
    status: Json


@dataclass(frozen=True, slots=True)
class JobDefinition(_Resource[JobSpec | None]):
    existing: ExistingSpec | None = None
    """The work that it governs. An invalid definition has it too, so that its work waits and does not run freely."""
    parents: tuple[str, ...] = ()
    """The jobs in `after` or `slices.after`. An invalid definition has this and the next two fields too."""
    sliced: bool = False
    events: Events | None = None

    @classmethod
    def read(cls, raw: Json) -> "JobDefinition":
        meta, (spec, problem) = Meta.read(raw), _read_spec(JobSpec, raw["spec"])
        spec = spec and compacted(spec)
        if not labels_fit(meta.labels):
            spec, problem = None, f"metadata.labels: the labels take more than {MAX_LABEL_BYTES} bytes together"
        selection = raw["spec"].get("existing")
        existing = None if selection is None else _read_spec(ExistingSpec, selection)[0]
        after, slices, events = map(raw["spec"].get, ("after", "slices", "events"))
        parents = tuple(dict.fromkeys((slices or {}).get("after") or (after or {}).get("jobs") or ()))
        subscription = None if events is None else _read_spec(Events, events)[0]
        return cls(meta, spec, problem, raw.get("status", {}), existing, parents, slices is not None, subscription)

    @property
    def key(self) -> JobKey:
        return JobKey(self.meta.key)


class WithRunStatus:
    """For the kinds whose status shows a run."""

    __slots__ = ()
    status: Json

    @property
    def phase(self) -> Phase:
        return Phase(self.status.get("phase", Phase.QUEUED))

    @property
    def finished_at(self) -> datetime | None:
        text = self.status.get("finishedAt")
        return datetime.fromisoformat(text) if text else None


@dataclass(frozen=True, slots=True)
class JobRun(_Resource[JobRunSpec | None], WithRunStatus):
    job: str
    admitted_as: str | None
    signatures: Signatures

    @classmethod
    def read(cls, raw: Json, names_checked_since: datetime | None = None) -> "JobRun":
        meta, signatures = Meta.read(raw), Signatures.read(raw, names_checked_since)
        annotations = raw["metadata"].get("annotations") or {}
        # A copy under another name is a new request. Under the same name it is a restore, and must not run again.
        name, _, run_id = annotations.get(names.ADMITTED_ANNOTATION, "").partition("/")
        admitted_as = run_id[:64] if name == meta.name and run_id else None
        spec, problem = _read_spec(JobRunSpec, raw["spec"])
        return cls(meta, spec, problem, raw.get("status", {}), raw["spec"]["job"], admitted_as, signatures)

    @property
    def run_id(self) -> str:
        return self.admitted_as or self.meta.uid

    @property
    def job_key(self) -> JobKey:
        return JobKey.of(self.meta.namespace, self.job)

    @property
    def abort(self) -> str | None:
        """The message with which the run is to end, if someone has aborted it."""
        signature = self.signatures.fields.get("abort")
        return abort_message(signature.by, self.spec.abort_reason) if signature and self.spec else None

    @property
    def ignored_release(self) -> str | None:
        """`spec.release` survives a wipe or a restore, so the fact that it was ignored must survive too."""
        release = self.spec.release if self.spec else None
        return release if release == self.status.get("ignoredRelease") else None

    @property
    def was_given_up(self) -> bool:
        """Whether its final status was written because it had no record, and so says nothing about the work."""
        return self.phase.final and self.status.get("reason") in (Reason.RECORD_LOST, Reason.RESTORED)

    @property
    def may_be_admitted(self) -> bool:
        """Whether it may be run if it has no record: it is not a copy, and shows no sign of having started."""
        return self.run_id == self.meta.uid and self.phase == Phase.QUEUED and "attempt" not in self.status

    def draft(self) -> Run:
        spec = self.spec or JobRunSpec(job=self.job)
        return Run(
            id=self.run_id,
            namespace=self.meta.namespace,
            job=self.job,
            name=self.meta.name,
            job_run_uid=self.meta.uid,
            requested_by=self.signatures.created.by.label,
            priority=spec.priority,
            parameters=spec.parameters,
            request_labels=dict(self.meta.labels) if labels_fit(self.meta.labels) else {},
            start_by=spec.start_by,
            rerun_of=spec.rerun_of,
            created_at=self.meta.created_at,
            sequence=self.meta.version,
        )


def admission_mark(run: Run) -> dict[str, str]:
    """An annotation, since backup tools restore those and drop the status."""
    return {names.ADMITTED_ANNOTATION: f"{run.name}/{run.id}"}


@dataclass(frozen=True, slots=True)
class JobWorker:
    meta: Meta
    spec: JobWorkerSpec
    finalizers: list[str]
    status: Json

    @classmethod
    def read(cls, raw: Json) -> "JobWorker":
        spec = JobWorkerSpec.model_validate(raw["spec"])
        return cls(Meta.read(raw), spec, raw["metadata"].get("finalizers", []), raw.get("status", {}))

    @classmethod
    def read_jobs_only(cls, raw: Json) -> "JobWorker":
        """For a JobWorker that is partly unreadable. It holds its jobs until a person releases it."""
        jobs = raw["spec"].get("jobs", [])
        unknown = dict.fromkeys(("revision", "app", "host", "user", "node"), "unknown")
        slots, created = max(1, sum(job["maxRuns"] for job in jobs)), raw["metadata"]["creationTimestamp"]
        return cls.read(raw | {"spec": unknown | {"jobs": jobs, "pid": 0, "slots": slots, "startedAt": created}})


def _reference(meta: Meta, job_key: JobKey) -> str | None:
    """The name that a rule uses for the job. None if the job is outside the rule's namespace."""
    if not meta.namespace:
        return job_key
    return job_key.name if job_key.namespace == meta.namespace else None


@dataclass(frozen=True, slots=True)
class Constraint(_Resource[ConstraintSpec]):
    @classmethod
    def read(cls, raw: Json) -> "Constraint":
        meta = Meta.read(raw)
        spec, problem = _read_spec(ConstraintSpec if meta.namespace else ClusterConstraintSpec, raw["spec"])
        strictest = {"selector": {}, "maxRunning": 1}
        return cls(meta, spec or ConstraintSpec.model_validate(strictest), problem, raw.get("status", {}))

    @property
    def title(self) -> str:
        return f"{'' if self.meta.namespace else 'cluster '}constraint {self.meta.name}"

    def covers(self, job_key: JobKey, *history: Labels) -> bool:
        """Whether the job is a member under any of these sets of labels."""
        return self._is_among(self.spec, job_key, history) or self._is_among(self.spec.shared, job_key, history)

    def shares(self, job_key: JobKey, *history: Labels) -> bool:
        """Whether the job is a shared member, and under none of these sets of labels an exclusive one."""
        return self._is_among(self.spec.shared, job_key, history) and not self._is_among(self.spec, job_key, history)

    def _is_among(
        self, members: ConstraintSpec | SharedMembers | None, job_key: JobKey, history: Sequence[Labels]
    ) -> bool:
        if members is None or (name := _reference(self.meta, job_key)) is None:
            return False
        return name in members.jobs or (members.selector is not None and ever_matched(members.selector, history))


@dataclass(frozen=True, slots=True)
class Policy(_Resource[PolicySpec]):
    signatures: Signatures | None = None
    edited: Signature | None = None

    @classmethod
    def read(cls, raw: Json, names_checked_since: datetime | None = None) -> "Policy":
        meta = Meta.read(raw)
        model = PolicySpec if meta.namespace else ClusterPolicySpec
        spec, problem = _read_spec(model, raw["spec"])
        if spec is None:
            # The policy was meant to restrict something, so suspend every job that it names.
            scope, _ = _read_spec(model, {k: v for k, v in raw["spec"].items() if k in ("jobs", "selector", "except")})
            lifted = raw["spec"].get("lifted") is True
            spec = (scope or model()).but(suspend=True, reason=f"the policy is invalid: {problem}", lifted=lifted)
        return cls(
            meta, spec, problem, raw.get("status", {}), Signatures.read(raw, names_checked_since), last_edit(raw)
        )

    @property
    def maker(self) -> Person:
        return self.signatures.created.by if self.signatures else Person()

    @property
    def kind(self) -> kinds.Kind:
        return kinds.POLICY if self.meta.namespace else kinds.CLUSTER_POLICY

    @property
    def title(self) -> str:
        return f"{'' if self.meta.namespace else 'cluster '}policy {self.meta.name}"

    def in_force(self, now: datetime) -> bool:
        start, end = self.spec.from_, self.spec.until
        return not self.spec.lifted and (start is None or start <= now) and (end is None or now < end)

    def covers(self, job_key: JobKey, labels: Mapping[str, str]) -> bool:
        name, spec = _reference(self.meta, job_key), self.spec
        if name is None or name in spec.except_:
            return False
        if spec.selector is None:
            return not spec.jobs or name in spec.jobs
        return name in spec.jobs or spec.selector.matches(labels)

    def pauses(self, job: JobDefinition) -> bool:
        """For a job that it covers. People need their notifications most while everything else is paused."""
        return not (job.spec and job.spec.ignores_general_pauses) or _reference(self.meta, job.key) in self.spec.jobs
