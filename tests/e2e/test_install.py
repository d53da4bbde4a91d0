"""The chart's MongoDB through a release's life. Each test leaves the default installation running."""

import json
import uuid
from urllib.parse import urlsplit

import httpx
import pytest
from pymongo import MongoClient
from pymongo.errors import OperationFailure

from sandbox.cluster import NAMESPACE, RELEASE
from sandbox.host import wait_until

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
    pods = json.loads(cluster.get(f"/api/v1/namespaces/{NAMESPACE}/pods"))["items"]
    return {pod["metadata"]["uid"] for pod in pods if "deletionTimestamp" not in pod["metadata"]}


def wait_for_operator(cluster):
    def ready():
        try:
            return httpx.get(f"{cluster.operator_url}/readyz", trust_env=False).is_success
        except httpx.TransportError:
            return False

    wait_until(ready, "the operator to answer on its Service", timeout=60, interval=0.5)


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


def test_upgrade_keeps_the_passwords_and_the_pods(cluster):
    before = passwords(cluster), pod_uids(cluster)
    cluster.install()
    assert (passwords(cluster), pod_uids(cluster)) == before


def test_reinstall_finds_the_data(cluster):
    marker = {"_id": uuid.uuid4().hex}
    with MongoClient(cluster.mongodb_uri, journal=True) as client:
        client.jobgate.install_test.insert_one(marker)
    before = passwords(cluster)

    try:
        cluster.helm("uninstall", RELEASE, "-n", NAMESPACE)
        wait_until(lambda: not pod_uids(cluster), "the release's pods to go", interval=0.5)
        assert cluster.get("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/jobruns.jobgate.io")
    finally:
        cluster.install()

    assert passwords(cluster) == before
    wait_for_operator(cluster)
    with MongoClient(cluster.mongodb_uri) as client:
        assert client.jobgate.install_test.find_one(marker) == marker
        client.jobgate.install_test.drop()


def test_existing_secret_replaces_the_charts_mongodb(cluster):
    cluster.kubectl("apply", "-n", NAMESPACE, "-f", "-", stdin=OWN_MONGODB)
    try:
        cluster.install("--set=mongodb.existingSecret=own-mongodb,mongodb.database=elsewhere")
        assert cluster.get(f"/apis/apps/v1/namespaces/{NAMESPACE}/statefulsets/jobgate-mongodb") is None
        with MongoClient("127.0.0.1", cluster.forward(NAMESPACE, "own-mongodb", 27017)) as client:
            wait_until(client.elsewhere.list_collection_names, "the operator to write", timeout=90, interval=0.5)
    finally:
        cluster.install()
        cluster.kubectl("delete", "-n", NAMESPACE, "-f", "-", stdin=OWN_MONGODB)
    wait_for_operator(cluster)
