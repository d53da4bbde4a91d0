"""The operator dies, and MongoDB goes away, is wiped or is restored."""

import json
import random

from jobgate.resources import names
from tests.support.kube import eventually
from tests.support.kubelet import is_live


def hold_and_wait(ns, kubelet):
    ns.job("backup", labels={"db": "x"})
    ns.job("migrate", labels={"db": "x"})
    ns.constraint("db", selector={"matchLabels": {"db": "x"}})
    ns.run("backup-1")
    kubelet.start("backup-1")
    ns.run("migrate-1")
    ns.wait("backup-1", phase="Running")
    ns.wait("migrate-1", reason="Constraint")


def test_kills_at_random_moments_lose_and_repeat_nothing(ns, kubelet, operator, database):
    dice = random.Random(7)
    ns.constraint("db", selector={})
    for job in "abc":
        ns.job(job, whenBusy="Queue", history={"succeeded": 20})
    runs = [f"{'abc'[number % 3]}-{number}" for number in range(9)]
    for name in runs:
        ns.run(name)

    for name in runs:
        kubelet.pod(name)
        assert [pod["metadata"]["labels"][names.RUN_LABEL] for pod in ns.pods() if is_live(pod)] == [name]
        kubelet.finish(name)
        # A few calls' worth of time, so that the kills fall between different writes of the handover.
        for _ in range(dice.randrange(8)):
            ns.get("JobRun", name)
        operator.kill()
        operator.start()

    for name in runs:
        ns.wait(name, phase="Succeeded", attempt=1)
    assert len(ns.pods()) == database.runs.count_documents({"namespace": ns.name}) == len(runs)


def test_what_was_deleted_while_the_operator_was_down_is_noticed(ns, kubelet, operator, record):
    hold_and_wait(ns, kubelet)
    operator.kill()
    ns.delete("JobRun", "backup-1")
    operator.start()

    kubelet.obey_stop("backup-1")
    kubelet.pod("migrate-1")
    assert record("backup-1")["reason"] == "Deleted"


def test_live_pods_are_adopted_after_a_wipe(ns, kubelet, database, holds):
    hold_and_wait(ns, kubelet)
    token = database.ledger.find_one()["token"]
    database.client.drop_database(database)

    ns.job("unrelated")
    ns.run("unrelated-1")
    kubelet.pod("unrelated-1")
    assert holds(ns) == ["backup-1", "unrelated-1"]
    assert ns.pods("migrate-1") == []
    assert database.ledger.find_one()["token"] > token

    kubelet.finish("backup-1")
    ns.wait("backup-1", phase="Succeeded")
    kubelet.pod("migrate-1")


def test_a_restore_neither_reruns_finished_work_nor_overlaps_live_work(ns, kubelet, operator, database, holds):
    hold_and_wait(ns, kubelet)
    copy = {name: list(database[name].find()) for name in ("ledger", "runs")}
    kubelet.finish("backup-1")
    ns.wait("backup-1", phase="Succeeded")
    ns.delete("Pod", ns.pods("backup-1")[0]["metadata"]["name"])
    eventually(lambda: ns.pods("backup-1") == [])
    pod = kubelet.start("migrate-1")

    operator.kill()
    for name, documents in copy.items():
        database[name].delete_many({})
        database[name].insert_many(documents)
    operator.start()
    ns.run("backup-2", priority="ForceExecution")

    ns.wait("backup-2", message="waiting for migrate-1")
    assert holds(ns) == ["migrate-1"]
    assert [each["metadata"]["uid"] for each in ns.pods()] == [pod["metadata"]["uid"]]


def test_with_mongodb_away_nothing_starts_and_runs_say_why(ns, kubelet, cluster, operator):
    hold_and_wait(ns, kubelet)
    cluster.stop_mongod()
    try:
        kubelet.finish("backup-1")
        ns.run("backup-2")
        ns.wait("backup-2", reason="StoreUnavailable", message="MongoDB")
        assert (operator.probe("/healthz")[0], operator.probe("/readyz")[0]) == (200, 503)
        assert len(ns.pods()) == 1
    finally:
        cluster.start_mongod()
    ns.wait("backup-1", phase="Succeeded")
    kubelet.pod("migrate-1")


def test_another_clusters_database_is_refused_until_taken_over(ns, operator, database):
    operator.stop()
    database.ledger.update_one({}, {"$set": {"cluster": "elsewhere"}})
    ns.job("backup")
    ns.run("backup-1")
    operator.start(ready=False)
    ns.wait("backup-1", reason="StoreUnavailable", message="JOBGATE_TAKE_OVER_FROM")
    assert ns.pods() == []

    operator.stop()
    operator.start(JOBGATE_TAKE_OVER_FROM="elsewhere")
    ns.wait("backup-1", phase="Starting")


def test_a_newer_format_is_refused_and_left_as_it_is(ns, operator, database):
    operator.stop()
    database.ledger.update_one({}, {"$inc": {"format": 1}})
    before = database.ledger.find_one()
    try:
        operator.start(ready=False)
        eventually(lambda: "upgrade it" in operator.probe("/readyz")[1])
        assert database.ledger.find_one() == before
    finally:
        database.ledger.update_one({}, {"$inc": {"format": -1}})


def test_a_pod_that_only_looks_like_ours_is_left_alone(ns, operator):
    spec = {"containers": [{"name": "main", "image": "x"}]}
    ns.create("Pod", "lookalike", spec, labels={names.ROLE_LABEL: "run"}, annotations={names.LAUNCH_ANNOTATION: "[]"})
    assert operator.stop() == 0
    operator.start()
    ns.job("backup")
    ns.run("backup-1")
    ns.wait("backup-1", phase="Starting")
    assert "deletionTimestamp" not in ns.get("Pod", "lookalike")["metadata"]


def test_a_restored_grant_whose_pod_left_no_trace_is_not_used_again(ns, kubelet, operator, database):
    def token(pod):
        return json.loads(pod["metadata"]["annotations"][names.CONTEXT_ANNOTATION])["fencingToken"]

    ns.job("backup")
    ns.run("backup-1")
    first = kubelet.pod("backup-1")
    operator.kill()
    ns.patch("Pod", first["metadata"]["name"], {"metadata": {"finalizers": None}})
    ns.delete("Pod", first["metadata"]["name"])
    database.runs.update_one({"namespace": ns.name}, {"$set": {"phase": "Queued", "attempts": []}})
    operator.start()

    assert token(kubelet.pod("backup-1")) > token(first)
