"""examples/python, unchanged, in pods and on two workers."""

import re
import subprocess
from collections import Counter
from datetime import UTC, datetime, timedelta

import httpx
import pytest
import yaml

from sandbox.cluster import NAMESPACE
from sandbox.host import CHECKOUT
from tests.e2e.space import until
from tests.support.kube import eventually
from tests.support.operator import JOBGATE

EXAMPLE = CHECKOUT / "examples/python"
# Every process appends to one file, whose order is then the order of events. The first to begin one slice is killed.
KILLABLE = """
python rollup.py 2>>/shared/events &
trap 'kill $!; wait $!; exit' TERM
doomed="begin 2025-12-31T06:00 on $(cat /etc/hostname)"
until grep -q "$doomed" /shared/events && mkdir /shared/killed 2>/dev/null; do sleep 0.1; done
kill -9 $!; wait $!
echo "killed $(cat /etc/hostname)" >>/shared/events
exit 137
"""


@pytest.fixture
def with_example(ns):
    """Does to a pod's spec what the example's Dockerfile does to an image."""
    source = {"rollup.py": (EXAMPLE / "rollup.py").read_text()}
    ns.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "example"}, "data": source})

    def mount(pod_spec):
        (container,) = pod_spec["containers"]
        container |= {"image": "jobgate:dev", "workingDir": "/app"}
        container.setdefault("volumeMounts", []).append({"name": "example", "mountPath": "/app"})
        pod_spec.setdefault("volumes", []).append({"name": "example", "configMap": {"name": "example"}})
        return container

    return mount


@pytest.fixture
def api(ns, cluster):
    token = ns.kube.token(ns.name, ns.account("tenant", "jobgate-view", "jobgate-edit"))
    base_url, headers = f"{cluster.operator_url}/v1/namespaces/{ns.name}", {"Authorization": f"Bearer {token}"}
    with httpx.Client(base_url=base_url, headers=headers, trust_env=False, timeout=60) as api:
        yield api


def ended(api, count):
    def check():
        runs = api.get("/runs", params={"limit": 100}).json()["runs"]
        phases = Counter(run["phase"] for run in runs)
        assert phases == {"Succeeded": count}, [run["message"] for run in runs]
        return runs

    return eventually(check, timeout=120)


@pytest.mark.parallel
def test_in_pods(ns, api, with_example):
    printed = subprocess.check_output([JOBGATE, "manifest", "rollup:Rollup", "--image", "rollup:dev"], cwd=EXAMPLE)
    definition = yaml.safe_load(printed)
    with_example(definition["spec"]["template"]["spec"])
    ns.apply(definition)

    for run in ended(api, 3):
        record = api.get(f"/runs/{run['id']}").json()
        assert (record["message"], record["report"]["progress"]) == ("processed 60 items", 100)
        assert f"on {record['attempts'][0]['pod']} in process 1" in record["report"]["lines"][0]["text"]


@pytest.mark.parallel
def test_a_worker_killed_in_mid_backfill_loses_no_slice_and_doubles_none(ns, cluster, api, with_example, request):
    shared = cluster.shared_dir / ns.name
    shared.mkdir()
    events = shared / "events"
    events.touch()
    shared.chmod(0o777)
    events.chmod(0o666)
    *rights, deployment = yaml.safe_load_all((EXAMPLE / "worker.yaml").read_text())
    pod_spec = deployment["spec"]["template"]["spec"]
    pod_spec["terminationGracePeriodSeconds"] = 2
    container = with_example(pod_spec)
    container["command"] = ["sh", "-c", KILLABLE]
    container["volumeMounts"].append({"name": "shared", "mountPath": "/shared"})
    pod_spec["volumes"].append({"name": "shared", "hostPath": {"path": str(shared)}})
    request.addfinalizer(lambda: ns.delete("Deployment"))
    for manifest in (*rights, deployment):
        ns.apply(manifest)
    eventually(lambda: len(api.get("/workers").json()["workers"]) == 2, "two workers", timeout=120)
    ended(api, 3)

    first = datetime(2025, 12, 31, tzinfo=UTC)
    assert api.post("/jobs/rollup/backfills", json={"start": first.isoformat()}).json()["total"] == 24
    runs = ended(api, 27)

    running, hosts, cut_short, done = {}, set(), [], []
    for what, subject, host in re.findall(r"(?m)(?:: |^)(begin|end|killed) (\S+)(?: on (\S+))?", events.read_text()):
        if what == "begin":
            assert subject not in running, f"{host} began {subject} while {running[subject]} had it"
            running[subject] = host
            hosts.add(host)
        elif what == "end":
            del running[subject]
            done.append(subject)
        else:
            cut_short = [hour for hour, owner in running.items() if owner == subject]
            running = {hour: owner for hour, owner in running.items() if owner != subject}
    assert (len(hosts), bool(cut_short), running) == (2, True, {})
    assert set(done) == {f"{first + timedelta(hours=hour):%Y-%m-%dT%H:%M}" for hour in range(27)}
    # Only a slice whose result died with the worker may have been done a second time.
    died = {run["slice"][0][:16] for run in runs if run["attempts"][0]["outcome"]["reason"] == "WorkerDied"}
    assert {*cut_short, *(hour for hour, count in Counter(done).items() if count > 1)} <= died
    eventually(lambda: api.get("/holds").json()["holds"] == [], "every hold to be freed")

    # Here, since two workers are slow to start.
    assert_deletes_cleanly_with_one_worker_busy(ns, events)


def assert_deletes_cleanly_with_one_worker_busy(ns, events):
    """The workers lose their rights with the namespace, so no word of theirs can free their JobWorkers."""
    ns.patch("JobDefinition", "rollup", {"spec": {"slices": {"end": "2026-01-11T00:00:00Z", "step": "240h"}}})
    until(lambda: "begin 2026-01-01T03:00" in events.read_text(), "a slice that takes minutes")
    assert [pod["status"]["phase"] for pod in ns.list("Pod")] == ["Running"] * 2
    assert any(each["spec"]["jobs"] and each["metadata"]["finalizers"] for each in ns.list("JobWorker"))
    admin = {"Authorization": f"Bearer {ns.kube.token(NAMESPACE, 'jobgate-client')}"}

    def holds():
        url = f"{ns.kube.cluster.operator_url}/v1/namespaces/{ns.name}/holds"
        return httpx.get(url, headers=admin, trust_env=False, timeout=60).json()["holds"]

    def gone():
        left = ns.get("Namespace", ns.name)
        assert left is None, (left["status"], ns.list("JobWorker"))
        return True

    assert len(holds()) == 1
    ns.delete("Namespace", ns.name)
    until(gone)
    until(lambda: holds() == [], "every hold to be freed")
