"""The JobHold kind: a hold that no job's work stands behind. A person takes one, or a failed run leaves one."""

from typing import Annotated

from pydantic import ConfigDict, Field

from jobgate.resources.base import Model, Name, ObjectName, RunId
from jobgate.resources.run import JobRunStatus, KeyValue, ReasonText, immutable
from jobgate.resources.schemas import cel

MAX_LISTED_BLOCKED = 1000
_Token = Annotated[int, Field(ge=0, le=2**53)]
_PROCESS_RULES = {
    "started and ended cannot be undone": "(self.started || !oldSelf.started) && (self.ended || !oldSelf.ended)"
}
_HOLD_RULES = {
    "a hold needs exactly one of constraint and clusterConstraint": (
        "[has(self.constraint), has(self.clusterConstraint), has(self.afterFailure)].filter(set, set).size() == 1"
    ),
    "shared and process need a constraint": ("!has(self.afterFailure) || !(self.shared || has(self.process))"),
    "process cannot be added or removed": "has(self.process) == has(oldSelf.process)",
    **immutable("JobHold", "constraint", "clusterConstraint", "key", "shared", "afterFailure"),
}


class HoldProcess(Model):
    model_config = ConfigDict(json_schema_extra=cel(_PROCESS_RULES))

    host: Annotated[str, Field(max_length=253)]
    """The machine that the process runs on."""
    pid: Annotated[int, Field(ge=0, le=2**32)]
    """The id of the process that asked for the hold."""
    inside: Annotated[list[RunId], Field(max_length=32)] = []
    """The run ids of the holds that the process already has."""
    heartbeat: _Token = 0
    """The process raises this number every 10s. After 30s with no change, the hold shows NoEvidence."""
    started: bool = False
    """The process sets this before it begins its work, in a write that is conditional on the phase Running."""
    ended: bool = False
    """The process sets this once all its work has stopped. It frees the hold."""
    exit_code: Annotated[int, Field(ge=0, le=255)] | None = None
    """How the work ended. With any code but 0, the hold ends as Failed."""


class FailedRun(Model):
    job: Name
    """The job whose run did not succeed."""
    run: Annotated[str, Field(max_length=63)]
    """The name of that run."""
    labels: Annotated[
        list[Annotated[dict[str, Annotated[str, Field(max_length=63)]], Field(max_length=256)]], Field(max_length=33)
    ] = []
    """Each set of labels that the job had during the run."""
    parameters: Annotated[dict[str, Annotated[str, Field(max_length=16384)]], Field(max_length=64)] = {}
    """The run's parameters, or the pod labels that are its keys."""
    last_token: _Token
    """The last fencing token that was given out before the failure. Only a run with a higher one can end the hold."""


class JobHoldSpec(Model):
    """Keeps jobs waiting while a person works, or until a failed run is repaired."""

    model_config = ConfigDict(json_schema_extra=cel(_HOLD_RULES))

    constraint: ObjectName | None = None
    """The JobConstraint to hold, in this namespace. You need the right to update it."""
    cluster_constraint: ObjectName | None = None
    """The ClusterJobConstraint to hold. You need the right to update it."""
    key: KeyValue | None = None
    """The value to hold, if the constraint has a concurrencyKey. If not set, all values are held."""
    shared: bool = False
    """Run together with the constraint's shared members, and with other shared holds."""
    reason: ReasonText | None = None
    """Why the hold is needed. It is shown on the runs that wait for it."""
    process: HoldProcess | None = None
    """The process that works under the hold. Without one, the hold lasts until it is released."""
    after_failure: FailedRun | None = None
    """The failure that left this hold. jobgate writes it for a job that has holdAfterFailure."""
    abort: bool = False
    """Set to true to withdraw the hold. A process that has started is told to stop, and keeps the hold until it has."""
    abort_reason: ReasonText | None = None
    """Why the hold is withdrawn. Set it together with abort."""
    release: Annotated[str, Field(min_length=1, max_length=500)] | None = None
    """Ends the hold. Write why that is safe. For a process that has started, this works only if it shows NoEvidence."""


class JobHoldStatus(JobRunStatus):
    token: int | None = None
    """The fencing token. It is set once the hold is given."""
    blocks: list[str] | None = None
    """For a hold with a process, the ids of up to 1,000 waiting runs that cannot start before it ends."""
