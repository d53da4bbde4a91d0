"""A JobHold, read into a value."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from pydantic import ValidationError

from jobgate.core.model import stored
from jobgate.core.model.objects import Meta, WithRunStatus, labels_fit
from jobgate.core.model.records import Run
from jobgate.core.model.signatures import Signatures, abort_message
from jobgate.protocol.base import Count
from jobgate.resources import names
from jobgate.resources.base import Instant, Json, Model
from jobgate.resources.definition import JobSpec
from jobgate.resources.hold import JobHoldSpec
from jobgate.resources.keys import JobKey

# A record counts as admitted once it has a definition. The defaults of this one decide how long the record is kept.
_DEFINITION = JobSpec.model_construct(display_name="JobHold")


class HoldTrace(Model):
    """The grant that a JobHold is about to get. It is written together with the finalizer."""

    token: Count
    bound_at: Instant
    parameters: dict[str, str] = {}
    """The key under the name that the constraint had for it. If that name is changed, all values are held."""


@dataclass(frozen=True, slots=True)
class JobHold(WithRunStatus):
    meta: Meta
    spec: JobHoldSpec
    status: Json
    annotations: dict[str, str]
    finalizers: list[str]
    signatures: Signatures
    trace: HoldTrace | None

    @classmethod
    def read(cls, raw: Json, names_checked_since: datetime | None = None) -> "JobHold":
        meta, spec = Meta.read(raw), stored.read(JobHoldSpec, raw["spec"])
        annotations, status, trace = raw["metadata"].get("annotations") or {}, raw.get("status", {}), None
        with suppress(KeyError, ValidationError):
            trace = HoldTrace.model_validate_json(annotations[names.LAUNCH_ANNOTATION])
        # Once the hold is given, an edit of the annotation must not free it.
        token = spec.after_failure.last_token if spec.after_failure else status.get("token")
        if token is not None and not (trace and trace.token == token):
            trace = HoldTrace(token=token, bound_at=status.get("startedAt", meta.created_at))
        signatures = Signatures.read(raw, names_checked_since)
        return cls(meta, spec, status, annotations, raw["metadata"].get("finalizers", []), signatures, trace)

    @property
    def requested_by(self) -> str:
        return self.signatures.created.by.label

    @property
    def abort(self) -> str | None:
        """The message with which the hold is to end, if someone has aborted it."""
        signature = self.signatures.fields.get("abort")
        return abort_message(signature.by, self.spec.abort_reason) if signature else None

    @property
    def ignored_release(self) -> str | None:
        return self.spec.release if self.spec.release == self.status.get("ignoredRelease") else None

    @property
    def job_key(self) -> JobKey:
        spec = self.spec
        subject = spec.after_failure.job if spec.after_failure else spec.constraint or spec.cluster_constraint
        return JobKey.of(self.meta.namespace, names.hold_job(subject or ""))

    @property
    def given(self) -> bool:
        """Whether someone may rely on it. A hold after a failure takes over from its run, and waits for nothing."""
        return "token" in self.status or self.spec.after_failure is not None

    def draft(self) -> Run:
        spec = self.spec
        return Run(
            id=self.meta.uid,
            namespace=self.meta.namespace,
            job=self.job_key.name,
            name=self.meta.name,
            requested_by=self.requested_by,
            key=spec.key,
            request_labels=dict(self.meta.labels) if labels_fit(self.meta.labels) else {},
            hold=spec,
            created_at=self.meta.created_at,
            sequence=self.meta.version,
            queued_at=self.meta.created_at,
            definition=_DEFINITION,
        )
