from dataclasses import replace

import pytest

from jobgate.core.executors import freeing_holds
from jobgate.core.model.pods import Pod
from tests.unit.builders import (
    NOW,
    OFF,
    READY,
    RUNS,
    SILENT,
    at,
    exits,
    job,
    node,
    pod,
    queued,
    raw_pod,
    running,
    template,
    waits,
)

RUN = running()
STEPS = running(of=job(prepare={"command": ["check"]}))
SIDE = running(of=job(template=template({"name": "side"}), mainContainer="main"))
NATIVE = running(of=job(template=template(initContainers=[{"name": "side", "restartPolicy": "Always"}])))
UNCONFIRMED = pod(RUN, "Failed", deleted=0, main=waits())

CASES = {
    "running": (pod(RUN, main=RUNS), READY, False),
    "succeeded": (pod(RUN, "Succeeded", main=exits(0)), READY, True),
    "ended before its node went silent": (pod(RUN, "Failed", main=exits(1)), SILENT, True),
    "terminating": (pod(RUN, deleted=-999, main=RUNS), READY, False),
    "gated": (pod(RUN, "Pending", gated=True), None, False),
    "unscheduled": (pod(RUN, "Pending", node=None), None, False),
    "deleted before it reached a node": (pod(RUN, "Pending", node=None, deleted=0), None, True),
    "deleted on a node, not yet started": (pod(RUN, "Pending", deleted=0, main=waits()), READY, False),
    "collected while running": (pod(RUN, "Failed", deleted=0, main=RUNS), READY, False),
    "collected on a silent node": (UNCONFIRMED, SILENT, False),
    "collected on a tainted node": (UNCONFIRMED, node(tainted=True), False),
    "collected on a deleted node": (UNCONFIRMED, None, False),
    "collected on a node just back": (UNCONFIRMED, node(since=-5), False),
    "failed unstarted under a healthy kubelet": (UNCONFIRMED, READY, True),
    "marked lost": (pod(RUN, "Failed", status={"reason": "NodeLost"}), SILENT, False),
    "rejected long ago": (pod(RUN, "Failed", seen=-90, status={"reason": "OutOfcpu"}), READY, True),
    "rejected just now": (pod(RUN, "Failed", seen=-89, status={"reason": "OutOfcpu"}), READY, False),
    "rejected, and then silence": (pod(RUN, "Failed", status={"reason": "OutOfcpu"}), SILENT, False),
    "prepare failed": (pod(STEPS, "Failed", states={"jobgate-prepare": exits(1)}, main=waits()), SILENT, True),
    "collected between steps": (pod(STEPS, "Failed", states={"jobgate-prepare": exits(0)}), SILENT, False),
    "sidecar runs on": (pod(SIDE, main=exits(0), side=RUNS), READY, False),
    "native sidecar runs on": (pod(NATIVE, "Failed", main=exits(1), side=RUNS), READY, False),
}


@pytest.mark.parametrize("case", CASES)
def test_what_shows_that_a_pod_has_stopped(case):
    seen, its_node, stopped = CASES[case]
    assert freeing_holds.pod_has_stopped(seen, its_node, NOW) is stopped


@pytest.mark.parametrize(
    ("its_node", "off"),
    [(None, True), (OFF, True), (SILENT, False), (node(tainted=True), False), (node("False", tainted=True), False)],
)
def test_a_machine_is_off_only_on_someones_word_and_its_pod_counts_until_it_is_let_go(its_node, off):
    deleted = pod(RUN, deleted=0, main=RUNS)
    assert freeing_holds.node_is_off(its_node) is off
    assert freeing_holds.is_unaccounted(deleted, None, its_node, at(10**6))
    assert freeing_holds.is_unaccounted(replace(deleted, has_finalizer=False), None, its_node, NOW) is not off


@pytest.mark.parametrize(
    ("seen", "record", "unaccounted"),
    [
        (pod(RUN, main=RUNS), RUN, False),
        (pod(RUN, main=RUNS), None, True),
        (pod(RUN, main=RUNS), queued(), True),
        (pod(RUN, main=RUNS), RUN.with_attempt(pod_uid="another"), True),
        (pod(RUN, "Pending", node=None), None, True),
        (pod(RUN, "Pending", gated=True, deleted=0), None, False),
        (pod(RUN, "Succeeded", main=exits(0)), None, False),
    ],
)
def test_pods_that_may_run_without_the_record_knowing(seen, record, unaccounted):
    assert freeing_holds.is_unaccounted(seen, record, READY, NOW) is unaccounted


def test_a_grace_period_beyond_the_calendar_can_be_read():
    raw = raw_pod(RUN, deleted=0, main=RUNS)
    raw["spec"]["terminationGracePeriodSeconds"] = raw["metadata"]["deletionGracePeriodSeconds"] = 999_999_999_999
    assert (Pod.read(raw).grace_seconds, Pod.read(raw).deleted_at) == (365 * 86400, None)
