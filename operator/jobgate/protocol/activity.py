"""The bodies that say who did what."""

from typing import Annotated, Literal

from pydantic import Field

from jobgate.protocol.base import Input
from jobgate.resources.base import Instant, Model
from jobgate.resources.run import ReasonText

Action = Literal[
    "Request",
    "Abort",
    "Release",
    "Hold",
    "Pause",
    "Resume",
    "ExcludeNode",
    "IncludeNode",
    "Edit",
    "Backfill",
    "CancelBackfill",
    "MoveCursor",
    "Discard",
    "DisableWorker",
    "EnableWorker",
]
MAX_NAME_LENGTH = 512


class Person(Model):
    name: str | None = None
    """None if the change had no name."""
    verified: bool = False
    """Whether Kubernetes or the identity provider vouched for the name."""
    via: str | None = None
    """The account that called the operator, or the program that says it wrote the object."""

    @property
    def label(self) -> str:
        if self.name is None:
            return f"unknown (via {self.via})" if self.via else "unknown"
        return self.name if self.verified else f"{self.name} (unverified)"


class ActionRequest(Input):
    """A request that is recorded in the activity."""

    reason: ReasonText | None = None
    by: Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH)] | None = None
    """The person who asks. It is recorded as unverified unless the token vouches for it. By default, the caller."""


class ActivityEntry(Model):
    id: str
    at: Instant
    by: Person
    action: Action
    namespace: str
    """Empty for a ClusterJobPolicy."""
    kind: str
    """JobRun, JobHold, JobPolicy, ClusterJobPolicy, JobDefinition, JobWorker or Topic."""
    name: str
    jobs: list[str] = []
    """The jobs that the action names. They are in its namespace, or else are written as namespace/name."""
    run_id: str | None = None
    detail: str | None = None
    """What was asked for, such as the range of a backfill."""
    reason: str | None = None
    """The person's own words."""


class ActivityPage(Model):
    entries: list[ActivityEntry]
    next: str | None = None
    """If there are older entries, send this as `page` to get them."""
