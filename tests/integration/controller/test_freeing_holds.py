"""A hold is freed on evidence or on a person's word, and on nothing else."""

import pytest

from tests.support.kube import eventually, template
from tests.support.kubelet import running, set_node

OUT_OF_SERVICE = {"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}


@pytest.fixture
def node(ns, kubelet):
    """A node of this test's own, with migrate-1 running on it and migrate-2 waiting."""
    set_node(ns.kube, ns.name)
    ns.job("migrate", whenBusy="Queue", template=template(terminationGracePeriodSeconds=1))
    ns.run("migrate-1")
    kubelet.start("migrate-1", ns.name)
    ns.run("migrate-2")
    ns.wait("migrate-1", phase="Running")
    yield ns.name
    ns.delete("Node", ns.name)


@pytest.mark.parallel
def test_a_silent_node_keeps_the_hold_until_it_is_released(ns, node, holds, record):
    set_node(ns.kube, node, ready="Unknown")
    ns.wait("migrate-1", reason="NoEvidence", message=f"jobgate release migrate-1 -n {ns.name}")
    assert holds(ns) == ["migrate-1"]

    ns.patch("JobRun", "migrate-1", {"spec": {"release": "the rack is powered off"}})
    ns.wait("migrate-1", phase="Aborted", reason="Released")
    ns.wait("migrate-2", phase="Starting")
    assert record("migrate-1")["orders"]["release"] == "the rack is powered off"
    eventually(lambda: all("deletionTimestamp" in pod["metadata"] for pod in ns.pods("migrate-1")))


@pytest.mark.parallel
def test_a_failed_phase_alone_is_no_evidence(ns, node, kubelet, holds):
    set_node(ns.kube, node, ready="Unknown")
    kubelet.report(kubelet.pod("migrate-1"), "Failed", running())
    ns.delete("Pod", ns.pods("migrate-1")[0]["metadata"]["name"], gracePeriodSeconds=0)
    ns.patch("JobRun", "migrate-1", {"spec": {"abort": True}})
    ns.wait("migrate-1", phase="Stopping", reason="NoEvidence")
    assert holds(ns) == ["migrate-1"]


@pytest.mark.parallel
def test_a_release_of_visible_work_is_ignored_now_and_later(ns, node, holds):
    ns.patch("JobRun", "migrate-1", {"spec": {"release": "impatient"}})
    ns.wait("migrate-1", phase="Running", message="release was ignored")
    set_node(ns.kube, node, ready="Unknown")
    ns.wait("migrate-1", phase="Running", reason="NoEvidence")
    assert holds(ns) == ["migrate-1"]


@pytest.mark.parallel
def test_a_deleted_node_frees_the_hold(ns, node):
    ns.delete("Node", node)
    ns.wait("migrate-1", phase="Failed", reason="NodeLost")
    ns.wait("migrate-2", phase="Starting")


@pytest.mark.parallel
def test_a_silent_node_that_is_out_of_service_frees_the_hold(ns, node):
    set_node(ns.kube, node, ready="Unknown", taints=[OUT_OF_SERVICE])
    ns.wait("migrate-1", phase="Failed", reason="NodeLost", message="out-of-service")


@pytest.mark.parallel
def test_a_vanished_pod_keeps_its_hold_even_when_its_jobrun_goes(ns, node, holds, operator, record):
    name = ns.pods("migrate-1")[0]["metadata"]["name"]
    ns.patch("Pod", name, {"metadata": {"finalizers": None}})
    ns.delete("Pod", name, gracePeriodSeconds=0)
    ns.wait("migrate-1", reason="NoEvidence", message="vanished")
    ns.delete("JobRun", "migrate-1")
    eventually(lambda: record("migrate-1")["attempts"][0].get("stop", {}).get("reason") == "Deleted")
    assert holds(ns) == ["migrate-1"]

    api = operator.api(ns.kube.token(ns.name, ns.account("admin", "jobgate-view", "jobgate-edit")))
    reply = api.post(f"/v1/namespaces/{ns.name}/runs/migrate-1/release", json={"reason": "checked on the node"})
    assert reply.json()["reason"] == "Released"
    ns.wait("migrate-2", phase="Starting")


@pytest.mark.parallel
def test_exit_0_after_a_deletion_is_not_a_success(ns, node, kubelet):
    ns.delete("Pod", kubelet.pod("migrate-1")["metadata"]["name"])
    kubelet.finish("migrate-1", 0)
    ns.wait("migrate-1", phase="Failed", reason="PodDeleted")
