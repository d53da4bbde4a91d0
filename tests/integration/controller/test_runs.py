"""Requests become pods under the semaphore, and kubectl shows it."""

import json

import pytest

from jobgate.resources import names
from tests.support.kube import eventually, template
from tests.support.kubelet import Kubelet, is_live


@pytest.mark.parallel
def test_a_run_goes_from_request_to_record(ns, kubelet, record, holds):
    ns.job("backup", parameters={"region": "eu", "dry-run": "no"})
    ns.run("backup-1", parameters={"region": "$(SECRET)"})

    pod = kubelet.start("backup-1")
    env = {each["name"]: each["value"] for each in pod["spec"]["containers"][0]["env"]}
    assert (env["JOBGATE_PARAM_REGION"], env["JOBGATE_PARAM_DRY_RUN"]) == ("$$(SECRET)", "no")
    assert json.loads(pod["metadata"]["annotations"][names.CONTEXT_ANNOTATION])["parameters"]["region"] == "$(SECRET)"
    ns.wait("backup-1", phase="Running", node="node-1", runId=env["JOBGATE_RUN_ID"])
    ns.wait("backup", "JobDefinition", state="Running", running=1, queued=0)
    assert holds(ns) == ["backup-1"]

    kubelet.finish("backup-1")
    ns.kubectl("wait", "--for=condition=Complete", "jobrun/backup-1", "--timeout=60s")
    ns.wait("backup", "JobDefinition", state="Idle", lastResult="Succeeded", lastRun="backup-1")
    eventually(lambda: "finalizers" not in ns.pods("backup-1")[0]["metadata"] and not holds(ns))
    stored = record("backup-1")
    (attempt,) = stored["attempts"]
    assert (stored["format"], stored["job"], stored["requestedBy"]) == (2, "backup", "unknown (via tests)")
    assert (attempt["node"], attempt["pod"], attempt["outcome"]["exitCode"]) == ("node-1", pod["metadata"]["name"], 0)
    assert ns.list("Event") == []
    assert {each["manager"] for each in ns.get("JobRun", "backup-1")["metadata"]["managedFields"]} == {
        "tests",
        "jobgate",
    }

    header, row = ns.kubectl("get", "jr").stdout.splitlines()
    assert header.split()[:7] == ["NAME", "JOB", "PHASE", "PRIORITY", "KEY", "NODE", "DURATION"]
    assert row.split()[:5] == ["backup-1", "backup", "Succeeded", "CheckPreconditions", "node-1"]
    assert "jobdefinition.jobgate.io/backup" in ns.kubectl("get", "jobgate").stdout


@pytest.mark.parallel
def test_a_failure_says_why_and_raises_one_event(ns, kubelet):
    ns.job("backup")
    ns.run("backup-1")
    kubelet.finish("backup-1", 3)

    status = ns.wait("backup-1", phase="Failed", exitCode=3, step="main", message="main exited with code 3")
    assert [each["type"] for each in status["conditions"]] == ["Failed"]
    assert [each["reason"] for each in eventually(lambda: ns.list("Event"))] == ["Error"]


@pytest.mark.parallel
def test_reject_refuses_equals_and_lets_higher_priorities_supersede(ns, kubelet, record):
    ns.job("backup")
    ns.run("backup-1")
    kubelet.start("backup-1")
    ns.wait("backup-1", phase="Running")

    ns.run("backup-2")
    ns.wait("backup-2", phase="Rejected", reason="AlreadyQueued", message="backup-1 is already Running")
    assert record("backup-2")["phase"] == "Rejected"
    ns.run("backup-3", priority="IgnorePreconditions")
    ns.wait("backup-3", phase="Queued", message="waiting for backup-1")
    ns.run("backup-4", priority="ForceExecution")
    ns.wait("backup-3", phase="Aborted", reason="Superseded", message="backup-4")

    kubelet.finish("backup-1")
    kubelet.finish("backup-4")
    ns.wait("backup-4", phase="Succeeded")


def test_a_burst_fills_every_slot_oldest_first(ns, operator):
    ns.job("load", maxConcurrent=3)
    operator.stop()
    for number in (5, 4, 3, 2, 1):
        ns.run(f"load-{number}")
    operator.start()

    for number in (5, 4, 3):
        ns.wait(f"load-{number}", phase="Starting")
    for number in (2, 1):
        ns.wait(f"load-{number}", phase="Rejected")


@pytest.mark.parallel
def test_a_constraint_orders_by_priority_then_age(ns, kubelet):
    ns.job("backup", labels={"db": "catalog"}, whenBusy="Queue")
    ns.job("migrate", whenBusy="Queue")
    ns.constraint("catalog", jobs=["migrate", "typo"], selector={"matchLabels": {"db": "catalog"}})
    ns.run("backup-1")
    kubelet.start("backup-1")
    ns.run("migrate-1")
    ns.wait("migrate-1", reason="Constraint", message="waiting for backup-1 (constraint catalog)")
    ns.run("backup-2")
    ns.run("backup-3", priority="ForceExecution")
    ns.wait("backup-3", reason="NoFreeSlot")
    ns.wait("catalog", "JobConstraint", members=["backup", "migrate"], unmatched=["typo"])

    for name in ("backup-1", "backup-3", "migrate-1", "backup-2"):
        kubelet.pod(name)
        assert [pod["metadata"]["labels"][names.RUN_LABEL] for pod in ns.pods() if is_live(pod)] == [name]
        kubelet.finish(name)


@pytest.mark.parallel
def test_a_constraint_added_later_sees_the_run_under_way(ns, kubelet):
    ns.job("backup")
    ns.job("migrate")
    ns.run("backup-1")
    kubelet.start("backup-1")
    ns.constraint("late", jobs=["backup", "migrate"])
    ns.run("migrate-1")
    ns.wait("migrate-1", reason="Constraint")

    ns.delete("JobConstraint", "late")
    ns.wait("migrate-1", phase="Starting")


def test_a_cluster_constraint_spans_namespaces_and_names_nothing_across_them(ns, new_namespace, kubelet):
    other = new_namespace()
    ns.job("secret-backup")
    other.job("migrate")
    ns.create("ClusterJobConstraint", ns.name, {"jobs": [f"{ns.name}/secret-backup", f"{other.name}/migrate"]})
    ns.run("secret-backup-1")
    kubelet.start("secret-backup-1")
    other.run("migrate-1")

    status = other.wait("migrate-1", reason="Constraint")
    assert status["message"] == f"waiting for a run in another namespace (cluster constraint {ns.name})"
    kubelet.finish("secret-backup-1")
    Kubelet(other).pod("migrate-1")


@pytest.mark.parallel
def test_a_run_waits_for_its_definition(ns):
    ns.run("late-1")
    ns.wait("late-1", phase="Queued", reason="JobNotFound", message="there is no JobDefinition late")
    ns.job("late")
    ns.wait("late-1", phase="Starting")


@pytest.mark.parallel
def test_an_undeclared_parameter_is_refused(ns):
    ns.job("backup", parameters={"region": "eu"})
    ns.run("backup-1", parameters={"regoin": "us"})
    ns.wait("backup-1", phase="Rejected", message="unknown parameter regoin; the job declares region")


@pytest.mark.parallel
def test_a_misspelt_template_shows_on_the_definition_and_fails_its_run(ns):
    ns.job("backup", template=template(container={"comand": ["true"]}))
    ns.wait("backup", "JobDefinition", state="Invalid", message='unknown field "spec.containers[0].comand"')
    ns.run("backup-1")
    ns.wait("backup-1", phase="Failed", reason="InvalidPod", message="comand")

    ns.job("backup")
    assert ns.wait("backup", "JobDefinition", state="Idle")["conditions"][0]["status"] == "True"


@pytest.mark.parallel
def test_deleting_a_definition_aborts_waiters_and_lets_runners_finish(ns, kubelet):
    ns.job("backup", whenBusy="Queue")
    ns.run("backup-1")
    kubelet.start("backup-1")
    ns.run("backup-2")
    ns.wait("backup-2", reason="NoFreeSlot")

    ns.delete("JobDefinition", "backup")
    ns.wait("backup-2", phase="Aborted", reason="JobDeleted")
    kubelet.finish("backup-1")
    ns.wait("backup-1", phase="Succeeded")


@pytest.mark.parallel
def test_a_deleted_jobrun_keeps_its_hold_until_its_pod_has_stopped(ns, kubelet, record, holds):
    ns.job("backup", whenBusy="Queue", abortable=False)
    ns.run("backup-1")
    kubelet.start("backup-1")
    ns.wait("backup-1", phase="Running")
    ns.run("backup-2")

    ns.delete("JobRun", "backup-1")
    eventually(lambda: record("backup-1")["phase"] == "Stopping")
    assert holds(ns) == ["backup-1"]
    kubelet.obey_stop("backup-1")
    kubelet.pod("backup-2")
    assert (record("backup-1")["phase"], record("backup-1")["reason"]) == ("Aborted", "Deleted")


@pytest.mark.parallel
def test_a_restored_jobrun_is_only_a_view_but_a_renamed_copy_runs(ns, kubelet):
    ns.job("migrate")
    ns.run("migrate-1")
    kubelet.finish("migrate-1")
    run_id = ns.wait("migrate-1", phase="Succeeded")["runId"]
    annotations = ns.get("JobRun", "migrate-1")["metadata"]["annotations"]
    ns.delete("JobRun", "migrate-1")

    ns.create("JobRun", "migrate-1", {"job": "migrate"}, annotations=annotations)
    ns.wait("migrate-1", phase="Succeeded", runId=run_id)
    ns.create("JobRun", "migrate-2", {"job": "migrate"}, annotations=annotations)
    assert ns.wait("migrate-2", phase="Starting")["runId"] != run_id
    assert len(ns.pods("migrate-1")) == 1


@pytest.mark.parallel
def test_a_copy_in_another_namespace_neither_runs_nor_shows_the_record(ns, new_namespace, kubelet):
    ns.job("migrate")
    ns.run("migrate-1")
    kubelet.start("migrate-1")
    ns.wait("migrate-1", phase="Running")
    other = new_namespace()
    other.job("migrate")

    other.create(
        "JobRun", "migrate-1", {"job": "migrate"}, annotations=ns.get("JobRun", "migrate-1")["metadata"]["annotations"]
    )
    assert "node" not in other.wait("migrate-1", phase="Skipped", reason="Restored")
