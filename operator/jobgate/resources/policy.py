from typing import Annotated, Self

from pydantic import ConfigDict, Field, model_validator

from jobgate.resources.base import Instant, Model, Name, NodeNames, QualifiedName, TimeZone
from jobgate.resources.constraint import RuleStatus
from jobgate.resources.run import ReasonText
from jobgate.resources.schemas import cel
from jobgate.resources.selector import Selector
from jobgate.resources.windows import Date, Window

_NO_TIMES = "quietHours needs windows or dates"
_QUIET_RULES = {_NO_TIMES: "(has(self.windows) && size(self.windows) > 0) || (has(self.dates) && size(self.dates) > 0)"}
_WRONG_ORDER = "from must be before until"
_POLICY_RULES = {
    "an empty excludedNodeSelector would exclude every node; use suspend for that": (
        "!has(self.excludedNodeSelector) || "
        "(has(self.excludedNodeSelector.matchLabels) && size(self.excludedNodeSelector.matchLabels) > 0) || "
        "(has(self.excludedNodeSelector.matchExpressions) && size(self.excludedNodeSelector.matchExpressions) > 0)"
    ),
    _WRONG_ORDER: "!has(self.from) || !has(self.until) || self.from < self.until",
    "lifted cannot be undone; create another policy": "!has(oldSelf.lifted) || !oldSelf.lifted || self.lifted",
}


class QuietHours(Model):
    model_config = ConfigDict(json_schema_extra=cel(_QUIET_RULES))

    windows: Annotated[list[Window], Field(max_length=24)] = []
    """Times, weekdays or both, such as 23:00-02:00, Sun or Mon-Fri 8:00-18:00. A window includes its start, but not
    its end. One that crosses midnight belongs to the day on which it starts."""
    dates: Annotated[list[Date], Field(max_length=500)] = []
    """Whole days, such as 2027-12-25. They are quiet in addition to the windows."""
    time_zone: TimeZone = "UTC"
    """The time zone of the windows and dates."""

    @model_validator(mode="after")
    def _has_times(self) -> Self:
        if not (self.windows or self.dates):
            raise ValueError(_NO_TIMES)
        return self

    @property
    def summary(self) -> str:
        dates = self.dates if len(self.dates) <= 3 else [f"{len(self.dates)} dates"]
        return f"{'; '.join(self.windows + dates)} {self.time_zone}"


class PolicySpec(Model):
    """Suspends jobs, excludes nodes or sets quiet hours. All policies that match a job apply together."""

    model_config = ConfigDict(json_schema_extra=cel(_POLICY_RULES))

    jobs: Annotated[list[Name], Field(max_length=500)] = []
    """The jobs this applies to, by name. With neither jobs nor selector, it applies to all."""
    selector: Selector | None = None
    """More jobs, by the labels of their JobDefinitions."""
    except_: Annotated[list[Name], Field(max_length=500, alias="except")] = []
    """Jobs to leave out."""
    suspend: bool = False
    """Reject new requests and keep queued runs waiting. Runs that have started continue."""
    excluded_nodes: NodeNames = []
    """Nodes that these jobs must not use. Pods that already run there continue."""
    excluded_node_selector: Selector | None = None
    """More nodes that these jobs must not use, by their labels."""
    quiet_hours: QuietHours | None = None
    """Times and days at which no run starts. Queued runs wait, and runs that have started continue."""
    reason: ReasonText | None = None
    """Why this policy exists. It is shown on every run that waits because of the policy."""
    from_: Annotated[Instant | None, Field(alias="from")] = None
    """When the policy starts to apply. Without it, the policy applies at once."""
    until: Instant | None = None
    """When the policy stops applying."""
    lifted: bool = False
    """Set to true to end the policy now. If jobgate created the policy, it records this and then deletes it."""
    lift_reason: ReasonText | None = None
    """Why the policy is lifted. Set it together with lifted."""

    @model_validator(mode="after")
    def _starts_before_it_ends(self) -> Self:
        if self.from_ and self.until and self.from_ >= self.until:
            raise ValueError(_WRONG_ORDER)
        return self


class ClusterPolicySpec(PolicySpec):
    """Like a JobPolicy, for jobs in any namespace."""

    jobs: Annotated[list[QualifiedName], Field(max_length=500)] = []
    """The jobs this applies to, as namespace/name. With neither jobs nor selector, it applies to all."""
    except_: Annotated[list[QualifiedName], Field(max_length=500, alias="except")] = []
    """Jobs to leave out, as namespace/name."""


class PolicyStatus(RuleStatus):
    state: str
    """Scheduled before `from`, then Active, and Expired after `until`. Invalid if the policy has an error."""
    made_by: str | None = None
    """The name in the annotation jobgate.io/requested-by. If nothing has checked it, it ends in (unverified)."""


def policy_reference(namespace: str | None, name: str) -> str:
    """As kubectl takes it."""
    return f"JobPolicy/{name}" if namespace else f"ClusterJobPolicy/{name}"
