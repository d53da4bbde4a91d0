"""A release's life. Each test leaves the default installation running."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import pytest
from pymongo import MongoClient
from pymongo.errors import OperationFailure

from sandbox.cluster import NAMESPACE, RELEASE
from sandbox.host import wait_until
from tests.e2e.space import JOURNAL, NO_SCHEMAS, pod, until, wait_for_operator
from tests.e2e.workloads import create_job, create_pod, ending, govern, is_gated, pods_of, run_of, wait_until_ready
from tests.support.kube import ApiRefusal

pytestmark = pytest.mark.sandbox

RUN_CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/jobruns.jobgate.io"
WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
JOB_CONTROLLER = "batch.kubernetes.io/job-tracking"


def passwords(cluster):
    return json.loads(cluster.get(f"/api/v1/namespaces/{NAMESPACE}/secrets/jobgate-mongodb"))["data"]


def pod_uids(cluster):
    """Without those of hooks that have ended."""
    path = f"/api/v1/namespaces/{NAMESPACE}/pods?fieldSelector=status.phase!=Succeeded"
    pods = json.loads(cluster.get(path))["items"]
    return {pod["metadata"]["uid"] for pod in pods if "deletionTimestamp" not in pod["metadata"]}


def test_mongodb_refuses_reads_without_the_password(cluster):
    with MongoClient(cluster.mongodb_uri) as client:
        client.jobgate.install_test.find_one()
    with MongoClient("127.0.0.1", urlsplit(cluster.mongodb_uri).port) as client:
        with pytest.raises(OperationFailure, match="requires authentication"):
            client.jobgate.install_test.find_one()
        with pytest.raises(OperationFailure, match="requires authentication"):
            client.admin.command("usersInfo")


def test_pods_meet_the_restricted_standard(cluster):
    label = "pod-security.kubernetes.io/enforce=restricted"
    result = cluster.kubectl("label", "namespace", NAMESPACE, label, "--dry-run=server")
    assert "violate" not in result.stderr


def waiting_for_leave(journal=JOURNAL):
    """It notes its start, and ends only when the test lets it."""
    return pod(f"echo start >> {journal}; until test -e /shared/$NAMESPACE.go; do sleep 0.5; done")


def govern_vendor(ns):
    govern(ns)
    ns.job("vendor", existing={"selector": {"matchLabels": {"app": "vendor"}}})
    wait_until_ready(ns, "vendor")


def would_be_gated(ns):
    """For a new pod of the vendor's. None if the API server refuses it."""
    probe = {"metadata": {"name": "probe", "labels": {"app": "vendor"}}, **pod(restartPolicy="Never")}
    with suppress(ApiRefusal):
        return is_gated(ns.kube.call("POST", ns.path("Pod"), probe, dryRun="All"))
    return None


@contextmanager
def webhook_never_open(ns):
    over = threading.Event()

    def probe():
        answers = set()
        while not over.wait(0.3):
            answers.add(would_be_gated(ns))
        return answers

    with ThreadPoolExecutor(1) as pool:
        probing = pool.submit(probe)
        try:
            yield
        finally:
            over.set()
    assert probing.result() - {None} == {True}
    until(lambda: would_be_gated(ns), "the webhook to answer")


def test_work_outlives_upgrade_uninstall_and_reinstall(cluster, ns):
    ns.job("long", template=waiting_for_leave(), whenBusy="Queue")
    ns.run("long-1")
    ns.run("long-2")
    govern_vendor(ns)
    vendors = waiting_for_leave("/shared/$NAMESPACE.vendor")
    create_job(ns, "busy", "vendor", vendors)
    until(lambda: ns.journal("vendor"), "the existing Job to start")
    create_job(ns, "waiting", "vendor", vendors)
    create_pod(ns, "bare", "vendor", vendors)
    runs = [run_of(ns, "vendor", each) for each in ("Job/busy", "Job/waiting", "Pod/bare")]
    ns.wait("long-1", phase="Running")
    before, pods = passwords(cluster), pod_uids(cluster)
    short_names = {"spec": {"names": {"shortNames": ["outdated"]}}}
    ns.kube.call("PATCH", RUN_CRD, short_names, "application/merge-patch+json")

    with webhook_never_open(ns):
        cluster.install(NO_SCHEMAS)
    assert (passwords(cluster), pod_uids(cluster)) == (before, pods)
    assert ns.kube.call("GET", RUN_CRD)["spec"]["names"]["shortNames"] == ["jr"]

    try:
        cluster.helm("uninstall", RELEASE, "-n", NAMESPACE)
        (running,) = ns.pods("long-1")
        assert (running["status"]["phase"], running["metadata"].get("finalizers")) == ("Running", None)
        (busy,) = pods_of(ns, "busy")
        assert (busy["status"]["phase"], busy["metadata"]["finalizers"]) == ("Running", [JOB_CONTROLLER])
        assert len(ns.list("JobRun")) == 5

        assert ns.kube.call("GET", WEBHOOKS)["items"] == []
        assert would_be_gated(ns) is False
        assert ending(ns, "waiting") == "DeadlineExceeded"
        until(lambda: not pods_of(ns, "waiting"), "the failed Job's pod to go")
        bare = ns.get("Pod", "bare")
        assert (bare["status"]["phase"], bare["metadata"].get("finalizers")) == ("Failed", None)
        wait_until(lambda: not pod_uids(cluster), "the release's pods to go", interval=0.5)
    finally:
        cluster.install(NO_SCHEMAS)

    assert passwords(cluster) == before
    wait_for_operator(cluster)
    assert (ns.record("long-1")["requestedBy"], ns.journal("long")) == ("unknown (via tests)", ["start"])
    until(lambda: would_be_gated(ns), "the webhook to answer again")
    create_pod(ns, "later", "vendor", vendors)
    later = run_of(ns, "vendor", "Pod/later")
    ns.wait(later, phase="Queued", reason="NoFreeSlot", message=runs[0])
    ns.file("go").touch()
    for name in ("long-1", "long-2", runs[0], later):
        ns.wait(name, phase="Succeeded")
    assert ns.journal("long") == ns.journal("vendor") == ["start", "start"]
    until(lambda: all("finishedAt" in ns.status(run) for run in runs), "the runs of the failed work to end")
