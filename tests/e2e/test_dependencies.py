"""examples/chain.yaml on real kubelets: a failure, its notification and its repair."""

import json
import secrets
from datetime import UTC, datetime

import pytest
import yaml

from sandbox.cluster import NAMESPACE
from sandbox.host import CHECKOUT
from tests.e2e.space import operator_pod, pod, until
from tests.e2e.test_cli import command_line
from tests.e2e.test_existing import tick
from tests.e2e.workloads import govern, run_of, wait_until_ready

pytestmark = pytest.mark.parallel

# It stands for a chat's webhook, and writes down each request.
RECEIVER = """exec python3 -c '
import json, sys
from http.server import BaseHTTPRequestHandler, HTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        print(json.dumps({"path": self.path} | body), flush=True)
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass

HTTPServer(("", 8080), Handler).serve_forever()
' > /shared/$NAMESPACE.received"""


def not_soon():
    return f"0 {(datetime.now(UTC).hour + 12) % 24} * * *"


def example():
    text = (CHECKOUT / "examples/chain.yaml").read_text().replace("python:3.12-slim", "jobgate:dev")
    return {each["metadata"]["name"]: each for each in yaml.safe_load_all(text.replace("0 1 * * *", not_soon()))}


def subscribe(ns, token):
    receiver = ns.with_shared_folder(pod(RECEIVER, "jobgate:dev"))
    ns.create("Pod", "chat", receiver["spec"], labels={"app": "chat"})
    ns.create("Service", "chat", {"selector": {"app": "chat"}, "ports": [{"port": 8080}]})
    url = {"url": f"json://chat:8080/hooks/{token}"}
    ns.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "chat"}, "stringData": url})
    spec = {"events": {"selector": {}, "interval": "1s"}, "notify": {"secret": "chat"}}
    ns.create("JobDefinition", "tell-us", spec)


def records(ns, job):
    """Oldest first."""
    return sorted(ns.api("/runs", job=job)["runs"], key=lambda each: datetime.fromisoformat(each["createdAt"]))


def notification(ns, number):
    return json.loads(until(lambda: ns.journal("received")[number - 1 :], f"notification {number}")[0])


def all_that_is_shown(ns, runs):
    def log(namespace, name):
        return ns.kube.http.get(f"/api/v1/namespaces/{namespace}/pods/{name}/log").raise_for_status().text

    objects = [ns.list(kind) for kind in ("JobDefinition", "JobRun", "Pod", "Event")]
    stored = [(ns.record(run["id"]), ns.saved_logs(run["id"])) for run in runs]
    logs = [log(ns.name, each["metadata"]["name"]) for run in runs for each in ns.pods(run["name"])]
    return json.dumps([objects, stored, logs, log(NAMESPACE, operator_pod(ns.kube)["metadata"]["name"])])


def test_a_failed_transform_is_reported_and_repaired_and_the_report_runs_once(ns, cluster):
    jobgate, jobs, token = command_line(cluster.kubeconfig), example(), secrets.token_hex(12)
    subscribe(ns, token)
    for manifest in jobs.values():
        ns.apply(manifest)
    ns.apply(jobs["enrich"] | {"spec": jobs["enrich"]["spec"] | {"template": pod("exit 3")}})
    ns.wait("enrich", "JobDefinition", observedGeneration=2)

    output = jobgate(f"run export -p region=us --wait --downstream -n {ns.name}", code=1).stderr
    (failed,), (skipped,) = records(ns, "enrich"), records(ns, "report")
    assert f"jobgate rerun {failed['name']}" in output
    assert (skipped["phase"], skipped["reason"], skipped["blocker"]) == ("Skipped", "ParentFailed", failed["id"])

    message = notification(ns, 1)
    assert (message["path"], message["title"]) == (f"/hooks/{token}", f"{ns.name}/enrich failed")
    assert failed["message"] in message["message"]
    (command,) = (line for line in message["message"].splitlines() if line.startswith("jobgate rerun "))

    ns.apply(jobs["enrich"])
    ns.wait("enrich", "JobDefinition", observedGeneration=3)
    rerun = jobgate(command.removeprefix("jobgate ")).stdout.split()[0]
    jobgate(f"wait {rerun} --downstream -n {ns.name}")
    assert notification(ns, 2)["title"] == f"{ns.name}/enrich recovered"

    def sent():
        runs = records(ns, "tell-us")
        return [each["phase"] for each in runs] == ["Succeeded"] * 2 and runs

    shown = all_that_is_shown(ns, until(sent, "both notifications to be recorded as sent"))
    assert "line 1" in shown and token not in shown

    assert {job: [each["phase"] for each in records(ns, job)] for job in jobs} == {
        "export": ["Succeeded"],
        "clean": ["Succeeded"],
        "enrich": ["Failed", "Succeeded"],
        "report": ["Skipped", "Succeeded"],
    }
    report = records(ns, "report")[1]
    assert report["parents"]["enrich"]["run"] == rerun
    assert ns.saved_logs(report["id"]) == ["report for us\nclean: 980 rows\nenrich: 45 rows\n"]
    assert len(ns.list("Pod", labelSelector="jobgate.io/job=report")) == 1
    assert len(ns.journal("received")) == 2


def test_a_job_follows_an_existing_cronjob(ns, cluster):
    govern(ns)
    template = pod(restartPolicy="Never")
    ns.create("CronJob", "vendor-export", {"schedule": not_soon(), "jobTemplate": {"spec": {"template": template}}})
    ns.job("load", after={"jobs": ["export"]}, template=pod("cat /jobgate/context.json"))
    ns.job("export", existing={"cronJob": "vendor-export"})
    wait_until_ready(ns, "export")

    parent = run_of(ns, "export", f"Job/{tick(ns, 'vendor-export')}")
    command_line(cluster.kubeconfig)(f"wait {parent} --downstream -n {ns.name}")
    (child,) = records(ns, "load")
    context = json.loads(ns.saved_logs(child["id"])[0])
    assert (context["trigger"], context["parents"]["export"]["run"]) == ("After", parent)
