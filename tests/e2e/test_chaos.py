"""The short form of `make chaos`."""

from tests.chaos.faults import LANES
from tests.chaos.run import Plan, run

# Each of these takes a minute or so by itself.
SLOW = {
    "MongoDB stopped",
    "MongoDB primary lost",
    "API server restarted",
    "kubelet frozen, Node deleted",
    "kubelet frozen, Node tainted",
    "definition deleted, operators down",
    "namespace deleted, operators down",
    "pod deleted, operators down",
}


def test_the_promises_hold_under_real_faults(cluster, tmp_path):
    kinds = tuple(name for lane in LANES.values() for name in lane if name not in SLOW)
    plan = Plan(seed=1, runs=100, faults=len(kinds), limit_seconds=360, members=1, kinds=kinds, repeat=False)
    assert run(cluster, plan, tmp_path).problems == []
