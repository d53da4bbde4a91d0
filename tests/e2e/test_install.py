"""A release's life. Each test leaves the default installation running."""

import json
from urllib.parse import urlsplit

import pytest
from pymongo import MongoClient
from pymongo.errors import OperationFailure

from sandbox.cluster import NAMESPACE, RELEASE
from sandbox.host import run, wait_until
from tests.e2e.space import JOURNAL, pod, wait_for_operator
from tests.support.certificates import issue_certificate
from tests.support.operator import JOBGATE

pytestmark = pytest.mark.sandbox

RUN_CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/jobruns.jobgate.io"
OWN_MONGODB = """
apiVersion: v1
kind: Pod
metadata: {name: own-mongodb, labels: {app: own-mongodb}}
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: mongod
      image: mongo:8.0
      command: [mongod, --bind_ip_all, --dbpath=/tmp]
      readinessProbe: {tcpSocket: {port: 27017}, periodSeconds: 1}
---
apiVersion: v1
kind: Service
metadata: {name: own-mongodb}
spec: {selector: {app: own-mongodb}, ports: [{port: 27017}]}
---
apiVersion: v1
kind: Secret
metadata: {name: own-mongodb}
stringData: {uri: "mongodb://own-mongodb:27017"}
"""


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


def waiting_for_leave():
    """It notes its start, and ends only when the test lets it."""
    return pod(f"echo start >> {JOURNAL}; until test -e /shared/$NAMESPACE.go; do sleep 0.5; done")


def test_a_run_outlives_upgrade_uninstall_and_reinstall(cluster, ns):
    ns.job("long", template=waiting_for_leave(), whenBusy="Queue")
    ns.run("long-1")
    ns.run("long-2")
    ns.wait("long-1", phase="Running")
    before, pods = passwords(cluster), pod_uids(cluster)
    short_names = {"spec": {"names": {"shortNames": ["outdated"]}}}
    ns.kube.call("PATCH", RUN_CRD, short_names, "application/merge-patch+json")

    cluster.install()
    assert (passwords(cluster), pod_uids(cluster)) == (before, pods)
    assert ns.kube.call("GET", RUN_CRD)["spec"]["names"]["shortNames"] == ["jr"]

    try:
        cluster.helm("uninstall", RELEASE, "-n", NAMESPACE)
        (running,) = ns.pods()
        assert (running["status"]["phase"], running["metadata"].get("finalizers")) == ("Running", None)
        assert len(ns.list("JobRun")) == 2
        wait_until(lambda: not pod_uids(cluster), "the release's pods to go", interval=0.5)
    finally:
        cluster.install()

    assert passwords(cluster) == before
    wait_for_operator(cluster)
    assert (ns.record("long-1")["requestedBy"], ns.journal("long")) == ("tests", ["start"])
    ns.file("go").touch()
    for name in ("long-1", "long-2"):
        ns.wait(name, phase="Succeeded")
    assert ns.journal("long") == ["start", "start"]


def test_the_production_values_work_together(cluster, ns, tmp_path):
    issue_certificate(tmp_path, f"{RELEASE}.{NAMESPACE}.svc")
    files = {name: (tmp_path / name).read_text() for name in ("tls.crt", "tls.key", "ca.crt")}
    ns.kube.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "tls"}, "stringData": files}, NAMESPACE)
    cluster.kubectl("apply", "-n", NAMESPACE, "-f", "-", stdin=OWN_MONGODB)
    own = "--set=mongodb.existingSecret=own-mongodb,mongodb.database=elsewhere"
    try:
        cluster.install(own, f"--set=replicas=2,tls.secretName=tls,networkPolicy.enabled=true,namespaces={{{ns.name}}}")
        assert cluster.get(f"/apis/apps/v1/namespaces/{NAMESPACE}/statefulsets/jobgate-mongodb") is None
        assert cluster.get(f"/apis/policy/v1/namespaces/{NAMESPACE}/poddisruptionbudgets/jobgate")

        credentials = '--cacert $JOBGATE_CA_FILE -H "Authorization: Bearer $(cat /jobgate/token)"'
        report = f"""curl -fsS --retry 5 {credentials} $JOBGATE_URL/v1/report -d '{{"result": "over TLS"}}'"""
        ns.job("secure", template=pod(report, image="jobgate:dev"))
        ns.run("secure-1")
        ns.wait("secure-1", phase="Succeeded", message="over TLS")
        history = run(JOBGATE, "history", "-n", ns.name, "--kubeconfig", cluster.kubeconfig, "-o", "json").stdout
        assert [each["name"] for each in json.loads(history)] == ["secure-1"]
        with MongoClient("127.0.0.1", cluster.forward(NAMESPACE, "own-mongodb", 27017)) as client:
            assert client.elsewhere.runs.distinct("name") == ["secure-1"]
    finally:
        cluster.install()
        cluster.kubectl("delete", "-n", NAMESPACE, "--wait=false", "-f", "-", stdin=OWN_MONGODB)
    wait_for_operator(cluster)
