"""The values for production. It leaves the release changed, so it runs last."""

import json

import pytest
from pymongo import MongoClient

from sandbox.cluster import NAMESPACE, RELEASE
from sandbox.host import run
from tests.e2e.space import pod
from tests.e2e.test_install import govern_vendor, webhook_never_open
from tests.support.certificates import issue_certificate
from tests.support.operator import JOBGATE

pytestmark = pytest.mark.sandbox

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


def test_the_production_values_work_together(cluster, ns, tmp_path):
    issue_certificate(tmp_path, f"{RELEASE}.{NAMESPACE}.svc")
    files = {name: (tmp_path / name).read_text() for name in ("tls.crt", "tls.key", "ca.crt")}
    ns.kube.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "tls"}, "stringData": files}, NAMESPACE)
    cluster.kubectl("apply", "-n", NAMESPACE, "-f", "-", stdin=OWN_MONGODB)
    own = "--set=mongodb.existingSecret=own-mongodb,mongodb.database=elsewhere"
    values = f"--set=replicas=2,tls.secretName=tls,networkPolicy.enabled=true,namespaces={{{ns.name}}}"
    govern_vendor(ns)
    # This upgrade replaces the pods that serve the webhook.
    with webhook_never_open(ns):
        cluster.install(own, values)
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
