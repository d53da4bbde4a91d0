"""JobWorker: what a worker may be running, kept where a restore of MongoDB cannot erase it."""

from typing import Annotated, Literal

from pydantic import Field

from jobgate.resources.base import Instant, Model, Name, PositiveDuration


class ListedJob(Model):
    name: Name
    """A JobDefinition in the same namespace."""
    labels: list[dict[str, str]]
    """Each set of labels that the job has had since the worker's runs of it were admitted."""
    max_runs: Annotated[int, Field(ge=1)]
    """The most runs of it that the worker can have."""
    release_after: PositiveDuration | None = None
    """The job's worker.releaseAfter."""


class JobWorkerSpec(Model):
    jobs: Annotated[list[ListedJob], Field(json_schema_extra={"maxItems": 1000})] = []
    """The jobs that the worker may be running. A job is listed before the worker gets a run of it."""
    revision: str
    """New with each write, so that an earlier write that is still on its way fails."""
    app: str
    """The name of the worker's program."""
    host: str
    """The host name that the worker gave."""
    pid: int
    """The id of its process on that host."""
    started_at: Instant
    """When that process started."""
    slots: int
    """How many runs it takes at once."""
    user: str
    """The account that it calls with. No other account can answer for it."""
    node: str
    """Its pod's node, or its host if it has no pod."""
    pod: str | None = None
    """Its pod, as namespace/name."""
    pod_uid: str | None = None
    """That pod's UID."""
    grace_seconds: Annotated[int, Field(ge=0, le=365 * 86400)] | None = None
    """That pod's termination grace period, for which the worker may outlive the pod."""
    container: str | None = None
    """Its container in that pod."""


class JobWorkerStatus(Model):
    state: Literal["Connected", "Recovering", "NoEvidence"]
    """Recovering: jobgate waits for the worker to say what it runs. NoEvidence: it has waited for 30s or more."""
    jobs: list[str] | None = None
    """The names in spec.jobs."""
    message: str | None = None
    """What jobgate waits for, and how to end the wait."""
