"""`helm upgrade` from the release of format 1, in the middle of work. It needs that commit, so not a shallow clone."""

import json
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml
from pymongo import MongoClient

from jobgate.core.model.records import FORMAT
from sandbox.cluster import NAMESPACE, RELEASE
from sandbox.host import CHECKOUT
from tests.chaos import judge
from tests.chaos.journal import Journal
from tests.e2e.space import Space, operator_pod, pod, until, wait_for_operator
from tests.support.kube import KINDS
from tests.support.operator import JOBGATE

RULES = [judge.Rule("db", {"backup", "migrate"}), judge.Rule("stock", {"ship", "count", "mail"})]
SCRIPT = """
me="$(cat /proc/sys/kernel/random/uuid) $JOBGATE_JOB $JOBGATE_RUN_ID $JOBGATE_ATTEMPT $JOBGATE_FENCING_TOKEN $NODE"
echo "alive $me" >>/shared/journal
while [ -e "/shared/pin-$JOBGATE_JOB" ]; do sleep 0.25; done
echo "end $me" >>/shared/journal
"""
REFUSAL = "uses an older protocol, and gets no new runs. Upgrade its jobgate package and restart it"


class Shop(Space):
    """A namespace whose pods and workers all write to one folder."""

    def __init__(self, kube):
        super().__init__(kube)
        self.shared = kube.cluster.shared_dir / self.name
        self.shared.mkdir()
        for name in ("journal", "bodies", "hours"):
            (self.shared / name).touch()
            (self.shared / name).chmod(0o666)
        self._volume = {"name": "shared", "hostPath": {"path": str(self.shared)}}
        self._mount = {"name": "shared", "mountPath": "/shared"}

    def pod_job(self, name):
        self.job(name, template=pod(SCRIPT, container={"volumeMounts": [self._mount]}, volumes=[self._volume]))

    def deploy_worker(self, image):
        """Returns the name of its pod, once any earlier one has gone."""
        (self.shared / "program.py").write_text(Path(__file__).with_name("program.py").read_text())
        *rights, deployment = yaml.safe_load_all((CHECKOUT / "examples/python/worker.yaml").read_text())
        deployment["spec"]["replicas"] = 1
        spec = deployment["spec"]["template"]["spec"]
        spec["volumes"].append(self._volume)
        spec["containers"][0] |= {"image": image, "command": ["python", "/shared/program.py"]}
        spec["containers"][0]["volumeMounts"].append(self._mount)
        for manifest in (*rights, deployment):
            self.apply(manifest)

        def only_pod():
            pods = self.list("Pod", labelSelector="app=rollup")
            return [each["spec"]["containers"][0]["image"] for each in pods] == [image] and pods[0]["metadata"]["name"]

        return until(only_pod, f"one worker pod, of {image}")

    def publish(self, *bodies):
        token = self.kube.token(self.name, self.account("publisher", "jobgate-edit"))
        url = f"{self.kube.cluster.operator_url}/v1/namespaces/{self.name}/topics/orders/messages"
        messages, headers = [{"body": body} for body in bodies], {"Authorization": f"Bearer {token}"}
        httpx.post(url, json={"messages": messages}, headers=headers, trust_env=False, timeout=60).raise_for_status()

    def lines(self, name):
        return (self.shared / name).read_text().splitlines()

    def work(self, *jobs):
        journal = Journal()
        for line in self.lines("journal"):
            journal.add(line)
        return [each for each in journal.work if each.job in jobs or not jobs]

    def records(self):
        return {each["id"]: each for each in self.api("/runs", limit=100)["runs"]}

    def finished_records(self):
        return {id_: self.record(id_) for id_, each in self.records().items() if each["phase"] == "Succeeded"}


@pytest.fixture
def shop(kube):
    shop = Shop(kube)
    yield shop
    shop.remove()


@pytest.fixture
def database(cluster):
    with MongoClient(cluster.mongodb_uri) as client:
        yield client.jobgate


def get_busy(shop):
    """Some slices and a message are done. A pod and the worker are at work, and runs and messages wait for them."""
    for job in ("backup", "migrate", "count", "canary"):
        shop.pod_job(job)
    for rule in RULES:
        shop.constraint(rule.name, jobs=sorted(rule.jobs))
    shop.publish("m0")
    until(lambda: len(shop.finished_records()) == 4, "three slices and one message")

    for job in ("backup", "ship"):
        (shop.shared / f"pin-{job}").touch()
        shop.run(f"{job}-1")
        until(lambda job=job: shop.work(job), f"{job} to start")
    for run in ("migrate-1", "count-1"):
        shop.run(run)
        shop.wait(run, reason="Constraint")
    shop.publish("m1", "m2", "m3", "m4")
    until(lambda: any(each["job"] == "mail" and each["phase"] == "Queued" for each in shop.records().values()))


def without_new_fields(value, old):
    if isinstance(value, dict) and isinstance(old, dict):
        return {key: without_new_fields(each, old[key]) for key, each in value.items() if key in old}
    return value


def stored_triggers(database):
    return list(database.cursors.find({}, {"slices": 1})), list(database.messages.find().sort("order"))


def stored_passwords(kube):
    secret = kube.call("GET", KINDS["Secret"].path(NAMESPACE, f"{RELEASE}-mongodb"))
    return secret["metadata"]["uid"], secret["data"]


def through_proxy(kube, account, port, path):
    url = KINDS["Service"].path(NAMESPACE, f"{RELEASE}:{port}") + f"/proxy{path}"
    return kube.http.get(url, headers={"Authorization": f"Bearer {kube.token(*account, audience=None)}"})


def test_an_upgrade_in_the_middle_of_work_overlaps_nothing_and_loses_nothing(cluster, kube, shop, database):
    wait_for_operator(cluster)
    old_worker = shop.deploy_worker("jobgate:old")
    get_busy(shop)
    ids, finished, (cursors, messages) = shop.records().keys(), shop.finished_records(), stored_triggers(database)
    assert (database.ledger.find_one()["format"], len(cursors), bool(messages)) == (1, 1, True)
    passwords, stranger = stored_passwords(kube), ("default", "default")
    assert 'job_name="backup"' in through_proxy(kube, stranger, "http", "/metrics").text

    cluster.install()
    wait_for_operator(cluster)
    assert stored_passwords(kube) == passwords
    assert through_proxy(kube, stranger, "http", "/metrics").status_code == 403
    assert operator_pod(kube)["spec"]["containers"][0]["image"].endswith(":dev")
    # The new operator has now started all that it believes it may.
    shop.run("canary-1")
    shop.wait("canary-1", phase="Succeeded")
    until(lambda: REFUSAL in shop.kubectl("logs", old_worker).stdout, "the old worker to say why it gets no runs")
    assert database.ledger.find_one()["format"] == FORMAT
    (cursor,), later_messages = stored_triggers(database)
    assert ([without_new_fields(cursor, cursors[0])], later_messages) == (cursors, messages)
    for id_, before in finished.items():
        assert without_new_fields(shop.record(id_), before) == before
    assert [shop.status(run)["reason"] for run in ("migrate-1", "count-1")] == ["Constraint"] * 2

    for job in ("backup", "ship"):
        (shop.shared / f"pin-{job}").unlink()
    shop.wait("ship-1", phase="Succeeded", message=f"done on {old_worker}")
    for run in ("backup-1", "migrate-1", "count-1"):
        shop.wait(run, phase="Succeeded")
    shop.run("ship-2")
    shop.wait("ship-2", phase="Queued", message=REFUSAL)
    shop.patch("JobDefinition", "rollup", {"spec": {"slices": {"end": "2026-01-01T05:00:00Z"}}})

    new_worker = shop.deploy_worker("jobgate:dev")
    shop.wait("ship-2", phase="Succeeded", message=f"done on {new_worker}")
    # Five slices, five messages and six requests.
    until(lambda: [each["phase"] for each in shop.records().values()] == ["Succeeded"] * 16, "every run to succeed")
    until(lambda: shop.api("/holds") == {"holds": []}, "every hold to be freed")

    work = shop.work()
    assert list(judge.overlaps(work, RULES)) == []
    assert sorted((each.run, each.ended) for each in work) == [(id_, True) for id_ in sorted(shop.records())]
    assert ids <= shop.records().keys()
    assert shop.lines("bodies") == ["m0", "m1", "m2", "m3", "m4"]
    assert shop.lines("hours") == ["0", "1", "2", "3", "4"]
    assert sorted(each.job for each in work if each.place == old_worker) == ["mail", *["rollup"] * 3, "ship"]


def test_a_tenant_with_the_proxy_role_reads_its_history_and_no_metrics(cluster, kube, shop, tmp_path):
    cluster.install()
    wait_for_operator(cluster)
    shop.pod_job("backup")
    shop.run("backup-1")
    shop.wait("backup-1", phase="Succeeded")
    tenant = shop.name, shop.account("tenant", "edit")
    binding = ("rolebinding", shop.name, "--role=jobgate-proxy", f"--serviceaccount={':'.join(tenant)}")
    cluster.kubectl("-n", NAMESPACE, "create", *binding)

    kubeconfig = kube.write_kubeconfig(tmp_path / "config", *tenant)
    history = [JOBGATE, "history", f"--kubeconfig={kubeconfig}", "--service-account=tenant", "--output=json"]
    assert [each["name"] for each in json.loads(subprocess.check_output(history))] == ["backup-1"]
    assert [through_proxy(kube, tenant, port, "/metrics").status_code for port in ("http", "metrics")] == [404, 403]
    scraped = httpx.get(f"http://127.0.0.1:{cluster.forward(NAMESPACE, RELEASE, 9090)}/metrics", trust_env=False)
    assert 'job_name="backup"' in scraped.text


def test_a_reinstall_opens_the_kept_volume_with_the_kept_passwords(cluster, kube, database):
    database.upgrade_test.insert_one({"_id": "kept"})
    passwords = stored_passwords(kube)
    cluster.helm("uninstall", RELEASE, "-n", NAMESPACE)
    until(lambda: not kube.call("GET", KINDS["Pod"].path(NAMESPACE))["items"], "the release's pods to go")

    cluster.install()
    wait_for_operator(cluster)
    assert stored_passwords(kube) == passwords
    with MongoClient(cluster.mongodb_uri) as client:
        assert client.jobgate.upgrade_test.find_one() == {"_id": "kept"}
