from typing import Annotated

from pydantic import AfterValidator, ConfigDict, Field

from jobgate.resources.base import Instant, Model, Name, NodeNames, QualifiedName, TimeZone
from jobgate.resources.constraint import RuleStatus
from jobgate.resources.schemas import Matches, cel
from jobgate.resources.selector import Selector

_TIME = "([01]?[0-9]|2[0-3]):[0-5][0-9]"
_WINDOW = f"^{_TIME}-({_TIME}|24:00)$"
_NO_LENGTH = "a window must end at another time than it starts"
_ENDS = "self.replace(':', '').split('-')"
_HAS_LENGTH = cel({_NO_LENGTH: f"!self.matches('{_WINDOW}') || int({_ENDS}[0]) != int({_ENDS}[1])"})
_TWO_TIMES = Matches(_WINDOW, "must be two times on the 24-hour clock, such as 8:00-18:00 or 23:00-02:00")
_POLICY_RULES = {
    "an empty excludedNodeSelector would exclude every node; use suspend for that": (
        "!has(self.excludedNodeSelector) || "
        "(has(self.excludedNodeSelector.matchLabels) && size(self.excludedNodeSelector.matchLabels) > 0) || "
        "(has(self.excludedNodeSelector.matchExpressions) && size(self.excludedNodeSelector.matchExpressions) > 0)"
    )
}


def _padded(window: str) -> str:
    """Gives each hour two digits, so that times can be compared as text."""
    start, end = (time.zfill(5) for time in window.split("-"))
    if start == end:
        raise ValueError(_NO_LENGTH)
    return f"{start}-{end}"


Window = Annotated[str, Field(max_length=64, json_schema_extra=_HAS_LENGTH), _TWO_TIMES, AfterValidator(_padded)]


class QuietHours(Model):
    windows: Annotated[list[Window], Field(min_length=1, max_length=24)]
    """Daily windows such as 23:00-02:00. A window includes its start, but not its end."""
    time_zone: TimeZone = "UTC"
    """The time zone of the windows."""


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
    """Times of day at which no run starts. Queued runs wait, and runs that have started continue."""
    reason: Annotated[str, Field(max_length=500)] | None = None
    """Why this policy exists. It is shown on every run that waits because of the policy."""
    until: Instant | None = None
    """When the policy stops applying."""


class ClusterPolicySpec(PolicySpec):
    """Like a JobPolicy, for jobs in any namespace."""

    jobs: Annotated[list[QualifiedName], Field(max_length=500)] = []
    """The jobs this applies to, as namespace/name. With neither jobs nor selector, it applies to all."""
    except_: Annotated[list[QualifiedName], Field(max_length=500, alias="except")] = []
    """Jobs to leave out, as namespace/name."""


class PolicyStatus(RuleStatus):
    state: str
    """Active, Expired or Invalid."""
