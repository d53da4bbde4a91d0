"""The operator's side of the worker protocol, spoken by hand."""

import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.kube import eventually
from tests.support.kubelet import Kubelet, exited, now, running


class Worker:
    def __init__(self, ns, operator, jobs, node=None):
        self.ns, self.number, self.held = ns, 0, {}
        account = ns.account("worker", "jobgate-worker")
        self.identity = {"id": secrets.token_hex(8), "app": "shop", "host": "box", "pid": 1, "jobs": jobs, "slots": 4}
        self.identity["startedAt"] = "2026-01-01T00:00:00Z"
        self.pod = None
        if node:
            spec = {"serviceAccountName": account, "nodeName": node, "containers": [{"name": "app", "image": "x"}]}
            self.pod = ns.create("Pod", f"worker-{self.identity['id']}", spec)
            Kubelet(ns).report(self.pod, "Running", {"running": {"startedAt": "2026-01-01T00:00:00Z"}})
        self.http = operator.api(ns.kube.token(ns.name, account, pod=self.pod and self.pod["metadata"]["name"]))

    def post(self, path, **body):
        reply = eventually(
            lambda: (
                (reply := self.http.post(f"/v1/namespaces/{self.ns.name}/{path}", json=body)).status_code != 503
                and reply
            )
        )
        assert reply.status_code == 200, reply.text
        return reply.json()

    def claim(self, free=4, wait=25, again=False):
        self.number += not again
        runs = self.post("claims", worker=self.identity, number=self.number, free=free, waitSeconds=wait)["runs"]
        self.held |= {each["context"]["runId"]: each for each in runs}
        return [each["context"] for each in runs]

    def report(self, forget=False, **news):
        runs = [
            {"runId": id_, "launch": each["launch"], "token": each["context"]["fencingToken"], **news}
            for id_, each in self.held.items()
        ]
        reply = self.post("claims/reports", worker=self.identity, settled=self.number, runs=runs)
        if forget:
            self.held = {}
        return reply

    def finish(self, result="Succeeded", **verdict):
        return self.report(forget=True, verdict={"result": result, **verdict})


@pytest.fixture
def new_worker(ns, operator):
    made = []

    def make(*jobs, node=None):
        made.append(Worker(ns, operator, list(jobs), node))
        return made[-1]

    yield make
    for worker in made:
        worker.finish()
        worker.post("claims/reports", worker=worker.identity, settled=worker.number, draining=True)


def test_a_claim_is_repeatable_and_shares_constraints_with_pods(ns, kubelet, new_worker):
    ns.job("resize", worker={})
    ns.job("backup")
    ns.constraint("db", selector={})
    worker = new_worker("resize")
    ns.run("resize-1")
    (context,) = worker.claim()
    assert worker.claim(again=True) == [context]
    ns.run("backup-1")
    ns.wait("backup-1", message="waiting for resize-1")

    worker.report(update={"progress": 50})
    ns.wait("resize-1", phase="Running", worker="box", progress=50)
    worker.finish(items=7)
    ns.wait("resize-1", phase="Succeeded", items=7)
    kubelet.start("backup-1")
    ns.run("resize-2")
    ns.wait("resize-2", reason="Constraint")
    assert worker.claim(wait=0.5) == []


def test_a_run_that_never_arrived_costs_no_attempt_and_an_old_token_is_refused(ns, new_worker):
    ns.job("resize", worker={})
    deaf, other = new_worker("resize"), new_worker("resize")
    ns.run("resize-1")
    (lost,) = deaf.claim()
    held, deaf.held = deaf.held, {}
    deaf.report()

    (context,) = other.claim()
    assert (context["attempt"], context["fencingToken"] > lost["fencingToken"]) == (1, True)
    deaf.held = held
    assert deaf.finish("Failed")["stale"] == [context["runId"]]
    other.finish()
    ns.wait("resize-1", phase="Succeeded")


def test_an_abort_keeps_the_hold_until_the_worker_reports(ns, new_worker, holds):
    ns.job("resize", worker={})
    worker = new_worker("resize")
    ns.run("resize-1")
    (context,) = worker.claim()
    ns.patch("JobRun", "resize-1", {"spec": {"abort": True}})
    eventually(lambda: context["runId"] in worker.report()["stop"])
    assert holds(ns) == ["resize-1"]
    worker.finish()
    ns.wait("resize-1", phase="Aborted")


def test_a_restarted_container_ends_its_runs_at_once(ns, kubelet, new_worker):
    ns.job("resize", worker={})
    worker = new_worker("resize", node="node-1")
    ns.run("resize-1")
    worker.claim()
    status = {"name": "app", "image": "x", "state": running(), "lastState": exited(137, "OOMKilled"), "restartCount": 1}
    ns.patch(
        "Pod",
        worker.pod["metadata"]["name"],
        {"status": {"containerStatuses": [status], "startTime": now()}},
        "/status",
    )
    ns.wait("resize-1", phase="Failed", reason="WorkerDied", message="OOMKilled", node="node-1")


def test_only_release_after_frees_a_silent_workers_hold(ns, new_worker, holds, record):
    ns.job("patient", worker={})
    ns.job("hasty", worker={"releaseAfter": "1s"})
    worker = new_worker("patient", "hasty")
    for name in ("patient-1", "hasty-1"):
        ns.run(name)
        worker.claim()
    ns.wait("hasty-1", phase="Failed", reason="WorkerSilent")
    (attempt,) = record("hasty-1")["attempts"]
    assert (attempt["finishedAt"] - attempt["boundAt"]).total_seconds() >= 1
    eventually(lambda: holds(ns) == ["patient-1"])


def test_excluded_and_disabled_workers_get_nothing(ns, new_worker, api):
    ns.job("resize", worker={}, excludedNodes=["node-1"])
    barred, disabled = new_worker("resize", node="node-1"), new_worker("resize", node="node-2")
    disabled.report()
    assert api.post(f"/workers/{disabled.identity['id']}", json={"disabled": True}).json()["node"] == "node-2"
    ns.run("resize-1")
    assert barred.claim(wait=0.5) == disabled.claim(wait=0.5) == []
    ns.wait("resize-1", reason="NoWorker", message="excluded node")

    with ThreadPoolExecutor() as pool:
        claiming = pool.submit(disabled.claim)
        api.post(f"/workers/{disabled.identity['id']}", json={"disabled": False})
        assert len(claiming.result()) == 1


def test_triggered_runs_have_records_but_no_objects(ns, new_worker, api):
    ns.job("ship", worker={}, maxConcurrent=3, messages={"topic": "orders", "batchSize": 1})
    worker = new_worker("ship")
    api.post("/topics/orders/messages", json={"messages": [{"body": body} for body in "abcde"]})
    seen = []
    while len(seen) < 5:
        seen += [context["messages"][0]["body"] for context in worker.claim()]
        assert 0 < len(worker.held) <= 3
        worker.finish()
    assert (sorted(seen), ns.list("JobRun")) == (list("abcde"), [])


def test_a_workers_runs_are_adopted_after_a_wipe(ns, new_worker, database, holds):
    ns.job("resize", worker={})
    ns.job("backup")
    ns.constraint("db", selector={})
    worker = new_worker("resize")
    ns.run("resize-1")
    (context,) = worker.claim()
    ns.wait("resize-1", phase="Running")
    database.client.drop_database(database)
    ns.run("backup-1")
    ns.wait("backup-1", reason="Recovering")

    assert worker.report()["unknown"] == [context["runId"]]
    worker.report(assignment=worker.held[context["runId"]])
    ns.wait("backup-1", message="waiting for resize-1")
    assert holds(ns) == ["resize-1"]
    worker.finish()
    ns.wait("resize-1", phase="Succeeded")


def test_a_run_whose_restored_record_has_ended_gets_a_hold_of_its_own(ns, new_worker, database, holds):
    ns.job("resize", worker={})
    ns.job("backup")
    ns.constraint("db", selector={})
    worker = new_worker("resize")
    ns.run("resize-1")
    queued = {"_id": ns.wait("resize-1", reason="NoWorker")["runId"]}
    copies = [(database.runs, database.runs.find_one(queued)), (database.ledger, database.ledger.find_one())]
    (context,) = worker.claim()
    ns.wait("resize-1", phase="Running")
    for collection, copy in copies:
        collection.replace_one({"_id": copy["_id"]}, copy)
    ns.run("backup-1")
    ns.wait("backup-1", reason="Recovering")
    ns.patch("JobRun", "resize-1", {"spec": {"abort": True}})
    ns.wait("resize-1", phase="Aborted")

    assert worker.report()["unknown"] == [context["runId"]]
    worker.report(assignment=worker.held[context["runId"]])
    stray = database.runs.find_one({"strayOf": context["runId"]})["name"]
    ns.wait("backup-1", message=f"waiting for {stray}")
    assert holds(ns) == [stray]
    eventually(lambda: context["runId"] in worker.report()["stop"], "the worker to be told to stop")
    worker.finish()
    ns.wait("backup-1", phase="Starting")


def test_registration_never_overwrites_and_never_makes_pods(ns, new_worker):
    ns.job("tuned", worker={}, maxConcurrent=9)
    pod = {"template": {"spec": {"containers": [{"name": "a", "image": "x"}]}}}
    jobs = [
        {"name": name, "spec": spec}
        for name, spec in (("tuned", {"worker": {}}), ("new", {"worker": {}}), ("pod", pod))
    ]
    reply = new_worker().post("registrations", jobs=jobs)
    assert (reply["created"], reply["existing"], list(reply["refused"])) == (["new"], ["tuned"], ["pod"])
    assert reply["differences"] == {"tuned": ["maxConcurrent"]}
    assert ns.get("JobDefinition", "tuned")["spec"]["maxConcurrent"] == 9
