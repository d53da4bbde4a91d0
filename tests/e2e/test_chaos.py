"""The short form of `make chaos`."""

import pytest

from tests.chaos.faults import COSTLY, LANES
from tests.chaos.run import Plan, run

pytestmark = pytest.mark.sandbox

# Left to the long form. The faults with a frozen worker wipe and restore MongoDB too.
SLOW = COSTLY | {
    "MongoDB primary lost",
    "MongoDB restored",
    "MongoDB wiped",
    "definition deleted, operators down",
    "namespace deleted, operators down",
    "pod deleted, operators down",
}


def test_the_promises_hold_under_real_faults(cluster, tmp_path):
    kinds = tuple(name for lane in LANES.values() for name in lane if name not in SLOW)
    short = {"members": 1, "kinds": kinds, "repeat": False, "every_kind_of_job": False}
    plan = Plan(seed=1, runs=100, faults=len(kinds), limit_seconds=360, **short)
    assert run(cluster, plan, tmp_path).problems == []
