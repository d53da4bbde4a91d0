"""Lets Karpenter add a node for a pod that must avoid some nodes by name.

Karpenter ignores a pod whose affinity names nodes. The names cannot just be left out, since a node that comes back
or is uncordoned would get the pod at once. So for a short time the pod asks for one of Karpenter's nodes instead.
Karpenter's nodes never come back once they are gone, so this avoids every named node that is not Karpenter's now.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta

from jobgate.core.model.pods import Node
from jobgate.core.model.records import Run
from jobgate.core.scheduling.affinity import Exclusions
from jobgate.resources.selector import Requirement, Selector

_POOL_LABEL = "karpenter.sh/nodepool"
_OTHER_NODES = Selector(match_expressions=[Requirement(key=_POOL_LABEL, operator="DoesNotExist")])
# Karpenter orders a node within seconds. After this time, the pod may go to any node that has room.
_TURN = timedelta(minutes=1)


def manages_any(nodes: Iterable[Node | None]) -> bool:
    return any(node and _POOL_LABEL in node.meta.labels for node in nodes)


def turn_ends_at(run: Run, now: datetime) -> datetime | None:
    """None unless it is Karpenter's turn now."""
    end = run.unschedulable_at and run.unschedulable_at + _TURN
    return end if end and now < end else None


def without_names(exclusions: Exclusions) -> Exclusions:
    """Only if none of the named nodes is Karpenter's."""
    return Exclusions(selectors=[*exclusions.selectors, _OTHER_NODES])
