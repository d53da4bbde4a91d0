from typing import Annotated

from pydantic import ConfigDict, Field

from jobgate.resources.base import Conditions, Model, Name, QualifiedName
from jobgate.resources.schemas import cel
from jobgate.resources.selector import Selector

_RULES = {"name the members with jobs or selector": "has(self.selector) || (has(self.jobs) && size(self.jobs) > 0)"}


class ConstraintSpec(Model):
    """Jobs that must not run together."""

    model_config = ConfigDict(json_schema_extra=cel(_RULES))

    jobs: Annotated[list[Name], Field(max_length=500)] = []
    """Member jobs, by name."""
    selector: Selector | None = None
    """More members, by the labels of their JobDefinitions. An empty selector matches every job."""
    max_running: Annotated[int, Field(ge=1, le=10000)] | None = None
    """The most runs of member jobs that may run at once. If not set, two different members never run together."""


class ClusterConstraintSpec(ConstraintSpec):
    """Jobs in any namespace that must not run together."""

    jobs: Annotated[list[QualifiedName], Field(max_length=500)] = []
    """Member jobs, as namespace/name."""


class RuleStatus(Model):
    observed_generation: int
    """The generation of the spec that this status describes."""
    member_count: int
    """How many jobs this applies to."""
    members: list[str]
    """The names of the first 200 of these jobs."""
    unmatched: list[str] | None = None
    """Names in the spec that match no job. Look for a typo."""
    conditions: Conditions
    """If the spec cannot be read, Ready is False and gives the cause. Every job that it might apply to then waits."""
