"""Existing work: the Jobs and pods that something else creates, reduced to the facts that jobgate uses."""

import re
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Annotated, NamedTuple

from pydantic import Field

from jobgate.core.model.labels import MAX_LABEL_SETS
from jobgate.core.model.objects import Meta, labels_fit
from jobgate.core.model.ownership import marked
from jobgate.core.model.records import WorkloadKind
from jobgate.protocol.base import Count
from jobgate.resources import kinds, names
from jobgate.resources.base import NAME_PATTERN, Instant, Json, Model, Name, ObjectName, RunId
from jobgate.resources.kinds import Kind
from jobgate.resources.run import KeyName
from jobgate.resources.selector import LabelValue

REQUIRED_AFFINITY = "requiredDuringSchedulingIgnoredDuringExecution"
_INDEX_ANNOTATION = "batch.kubernetes.io/job-completion-index"
# With the last two, the Job makes no more pods, but some may still be running.
_VERDICTS = ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")
_NAME, _UID = re.compile(NAME_PATTERN), re.compile(r"[\w-]{1,64}")
_LONGEST_DEADLINE = 3650 * 86400


class Owner(NamedTuple):
    name: str
    uid: str


def owner_of(raw: Json, kind: Kind) -> Owner | None:
    """The object of that kind that controls this one. A reference may have any text, even one that names nothing."""
    for each in raw["metadata"].get("ownerReferences") or []:
        if each.get("controller") and (each.get("apiVersion"), each.get("kind")) == (kind.api_version, kind.name):
            is_real = _NAME.fullmatch(each["name"]) and len(each["name"]) <= 253 and _UID.fullmatch(each["uid"])
            return Owner(each["name"], each["uid"]) if is_real else None
    return None


def is_batch_pod(raw: Json) -> bool:
    """Whether a JobDefinition can select the pod. It is meant to end, and is not one of jobgate's own."""
    role = (raw["metadata"].get("labels") or {}).get(names.ROLE_LABEL)
    return raw["spec"].get("restartPolicy", "Always") != "Always" and role not in names.OWN_ROLES


class WorkloadRef(Model):
    """A batch/v1 Job, or a pod that no Job owns."""

    kind: WorkloadKind
    name: ObjectName
    uid: RunId

    def run_id(self, namespace: str) -> str:
        """It has the namespace's mark, since anyone can write any UID into an owner reference."""
        return marked(str(uuid.uuid5(uuid.NAMESPACE_URL, f"jobgate workload {namespace} {self.uid}")), namespace)


class PodTrace(Model):
    """Written on a pod, together with the finalizer, before its scheduling gate is removed."""

    pod_uid: str
    """A copy of the pod has another UID, and so has no trace."""
    workload: WorkloadRef
    job: Name
    token: Count
    """0 for a pod that was found running, and so never had a grant."""
    epoch: str = ""
    first: bool = False
    """It was written under the grant itself, and not beside another running pod of the attempt."""
    bound_at: Instant
    labels: Annotated[list[dict[str, str]], Field(min_length=1, max_length=MAX_LABEL_SETS + 1)]
    parameters: Annotated[dict[KeyName, LabelValue], Field(max_length=64)] = {}
    ended: bool = False
    """The pod is known to have stopped, or a person has released it. It no longer counts."""


def _trace(metadata: Json) -> PodTrace | None:
    try:
        trace = PodTrace.model_validate_json(metadata["annotations"][names.GOVERNED_ANNOTATION])
    except (KeyError, ValueError):
        return None
    return trace if trace.pod_uid == metadata["uid"] and all(map(labels_fit, trace.labels)) else None


@dataclass(frozen=True, slots=True)
class Governed:
    """What a pod of existing work has, in addition to the facts of every pod."""

    workload: WorkloadRef
    index: str | None
    trace: PodTrace | None
    finalizers: list[str]
    node_terms: list[Json]
    """Its required node affinity."""

    @classmethod
    def read(cls, raw: Json) -> "Governed":
        metadata, job = raw["metadata"], owner_of(raw, kinds.BATCH_JOB)
        trace, affinity = _trace(metadata), raw["spec"].get("affinity", {}).get("nodeAffinity", {})
        name, uid = job or (metadata["name"], metadata["uid"])
        return cls(
            # A pod that has a trace stays with its run, even if its Job is deleted without it.
            workload=trace.workload if trace else WorkloadRef(kind="Job" if job else "Pod", name=name, uid=uid),
            index=(metadata.get("annotations") or {}).get(_INDEX_ANNOTATION, "")[:20] or None,
            trace=trace,
            finalizers=metadata.get("finalizers", []),
            node_terms=affinity.get(REQUIRED_AFFINITY, {}).get("nodeSelectorTerms") or [],
        )


def is_governed(raw: Json) -> bool:
    role = (raw["metadata"].get("labels") or {}).get(names.ROLE_LABEL)
    return role == names.EXISTING_ROLE or (role not in names.OWN_ROLES and _trace(raw["metadata"]) is not None)


@dataclass(frozen=True, slots=True)
class BatchJob:
    meta: Meta
    cron_job: str | None
    pod_labels: Mapping[str, str]
    """The labels that all its pods have."""
    parallelism: int
    completions: int
    succeeded: int
    has_begun: bool
    """One of its pods has ended."""
    suspended: bool
    active_since: datetime | None
    """When it was created, or last resumed. None while its status shows it as suspended."""
    deadline_seconds: int | None
    expires_at: datetime | None
    verdict: Json
    """The condition that says how it ends. Empty while it can make more pods."""

    @classmethod
    def read(cls, raw: Json) -> "BatchJob":
        meta, spec, status = Meta.read(raw), raw["spec"], raw.get("status", {})
        conditions = {each["type"]: each for each in status.get("conditions") or []}
        true = [conditions[each] for each in _VERDICTS if conditions.get(each, {}).get("status") == "True"]
        suspension = conditions.get("Suspended", {})
        since = datetime.fromisoformat(suspension.get("lastTransitionTime") or raw["metadata"]["creationTimestamp"])
        seconds, started, suspended = spec.get("activeDeadlineSeconds"), status.get("startTime"), spec.get("suspend")
        has_deadline = started and not suspended and seconds is not None and seconds < _LONGEST_DEADLINE
        owner, uncounted = owner_of(raw, kinds.CRON_JOB), status.get("uncountedTerminatedPods") or {}
        return cls(
            meta=meta,
            cron_job=owner.name if owner else None,
            pod_labels=spec["template"].get("metadata", {}).get("labels") or {},
            parallelism=spec.get("parallelism", 1),
            completions=spec.get("completions", 1),
            succeeded=status.get("succeeded", 0) + len(uncounted.get("succeeded") or []),
            has_begun=bool(status.get("succeeded") or status.get("failed")),
            suspended=bool(suspended),
            active_since=None if suspension.get("status") == "True" else since,
            deadline_seconds=seconds,
            expires_at=datetime.fromisoformat(started) + timedelta(seconds=seconds) if has_deadline else None,
            verdict=true[0] if true else {},
        )
