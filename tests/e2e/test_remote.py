"""examples/remote on real kubelets."""

import secrets

import httpx
import yaml

from sandbox.host import CHECKOUT
from tests.support.kube import eventually, template

EXAMPLE = CHECKOUT / "examples/remote"
SILENT = "#!/bin/sh\nsleep 600"


def deploy_example(ns, token):
    for kind, name, content in (
        ("Secret", "executor", {"stringData": {"token": token}}),
        ("ConfigMap", "executor", {"data": {"executor.py": (EXAMPLE / "executor.py").read_text()}}),
        ("ConfigMap", "executor-jobs", {"data": {"count": (EXAMPLE / "jobs/count").read_text()}}),
    ):
        ns.apply({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **content})
    for file in ("executor.yaml", "jobs.yaml"):
        for manifest in yaml.safe_load_all((EXAMPLE / file).read_text().replace("python:3.12-slim", "jobgate:dev")):
            ns.apply(manifest)


def log(ns, pod):
    return ns.kube.http.get(f"{ns.path('Pod', pod)}/log").text


def test_a_remote_job_outlives_its_adapter_and_stops_on_abort(cluster, ns, request):
    token = secrets.token_hex(8)
    request.addfinalizer(lambda: ns.delete("Deployment", "executor"))
    deploy_example(ns, token)
    ns.job("rival", template=template())
    ns.constraint("apart", jobs=["count", "rival"])
    ns.wait("executor", "Deployment", readyReplicas=1)
    url = f"http://127.0.0.1:{cluster.forward(ns.name, 'executor', 5000)}"

    def ask_executor(path):
        try:
            return httpx.get(url + path, headers={"Authorization": f"Bearer {token}"}, trust_env=False)
        except httpx.TransportError:
            return None

    eventually(lambda: ask_executor("/jobs/"), "the executor to answer on its Service")
    silent = {"url": "http://executor:5000/jobs/", "secret": "executor", "scripts": "silent"}
    ns.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "silent"}, "data": {"run": SILENT}})
    ns.job("silent", remote=silent, timeouts={"idle": "10s"})
    ns.run("silent-1")
    ns.run("count-1", parameters={"to": "600"})
    ns.run("greet-1", parameters={"name": "$(HOME)"})
    first = ns.wait("count-1", message="count is running as process")["pod"]
    link = httpx.URL(log(ns, first).split("started ")[1].split()[0]).path
    ns.run("rival-1")
    ns.wait("rival-1", reason="Constraint")

    ns.delete("Pod", first, gracePeriodSeconds=0)
    eventually(lambda: ns.status("count-1").get("pod") not in (None, first), "another adapter")
    second = ns.status("count-1")["pod"]
    eventually(lambda: log(ns, second).startswith("1\n2\n"), "the new adapter to follow the job")
    assert ask_executor(link).json()["status"] == "RUNNING"
    assert (ns.status("count-1")["attempt"], ns.status("rival-1")["phase"]) == (1, "Queued")
    assert ns.get("Pod", first) is None

    ns.patch("JobRun", "count-1", {"spec": {"abort": True}})
    ns.wait("count-1", phase="Aborted", exitCode=143)
    assert ask_executor(link).json()["status"] == "FINISHED"
    ns.wait("rival-1", phase="Succeeded")
    (executor,) = ns.list("Pod", labelSelector="app=executor")
    assert log(ns, executor["metadata"]["name"]).count("POST /jobs/count/start") == 1
    assert "Hello, $(HOME)\n" in log(ns, ns.wait("greet-1", phase="Succeeded")["pod"])
    ns.wait("silent-1", phase="TimedOut", reason="IdleTimeout", exitCode=143)
