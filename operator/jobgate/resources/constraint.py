from typing import Annotated

from pydantic import ConfigDict, Field

from jobgate.resources.base import Conditions, Model, Name, QualifiedName, cel
from jobgate.resources.selector import Selector


class ConstraintSpec(Model):
    model_config = ConfigDict(
        json_schema_extra=cel(
            ("has(self.selector) || (has(self.jobs) && size(self.jobs) > 0)", "name the members with jobs or selector")
        )
    )

    jobs: Annotated[list[Name], Field(max_length=500)] = []
    """Member jobs, by name."""
    selector: Selector | None = None
    """More members, by the labels of their JobDefinitions. An empty selector matches every job."""
    max_running: Annotated[int, Field(ge=1, le=10000)] | None = None
    """At most this many member runs at once. Without it, two different member jobs never run together."""


class ClusterConstraintSpec(ConstraintSpec):
    jobs: Annotated[list[QualifiedName], Field(max_length=500)] = []
    """Member jobs, as namespace/name."""


class RuleStatus(Model):
    observed_generation: int
    """The generation of the spec that this status describes."""
    member_count: int
    """How many jobs this applies to."""
    members: list[str]
    """The first 200 of them."""
    unmatched: list[str] | None = None
    """Names in the spec that match no job. Look for a typo."""
    conditions: Conditions
    """Ready is False, with the cause, when the spec cannot be read. It then holds back every job it could mean."""
