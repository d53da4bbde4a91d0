"""Switches, timeouts, retries and history."""

import pytest

from jobgate.resources import names
from tests.support.kube import eventually, template
from tests.support.kubelet import exited, running, soon


def excluded(pod):
    affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", [])
    return [each["values"][0] for term in terms for each in term.get("matchFields", [])]


@pytest.mark.parallel
def test_a_suspension_rejects_new_holds_queued_and_lets_running_finish(ns, kubelet):
    ns.job("backup", whenBusy="Queue")
    ns.job("spared")
    ns.run("backup-1")
    kubelet.start("backup-1")
    ns.run("backup-2")
    ns.wait("backup-2", reason="NoFreeSlot")

    ns.policy("upgrade", suspend=True, reason="database upgrade", **{"except": ["spared"]})
    ns.run("backup-3", priority="ForceExecution")
    ns.run("spared-1")
    ns.wait("backup-3", phase="Rejected", reason="Suspended", message="policy upgrade: database upgrade")
    ns.wait("spared-1", phase="Starting")
    ns.wait("backup", "JobDefinition", state="Suspended")
    kubelet.finish("backup-1")
    ns.wait("backup-1", phase="Succeeded")
    ns.wait("backup-2", phase="Queued", reason="Suspended")

    ns.delete("JobPolicy", "upgrade")
    ns.wait("backup-2", phase="Starting")


@pytest.mark.parallel
def test_spec_suspend_acts_at_once(ns):
    ns.job("backup", suspend=True)
    ns.run("backup-1")
    ns.wait("backup-1", phase="Rejected", message="spec.suspend")
    ns.job("backup", suspend=False)
    ns.run("backup-2")
    ns.wait("backup-2", phase="Starting")


def test_quiet_hours_queue_a_run_until_the_policy_expires(ns):
    ns.job("backup")
    always = {"windows": ["00:00-24:00"], "timeZone": "Europe/Berlin"}
    ns.create("ClusterJobPolicy", ns.name, {"jobs": [f"{ns.name}/backup"], "quietHours": always})
    ns.run("backup-1")
    ns.wait("backup-1", phase="Queued", reason="QuietHours")

    ns.patch("ClusterJobPolicy", ns.name, {"spec": {"until": soon(2)}})
    ns.wait("backup-1", phase="Starting")
    ns.wait(ns.name, "ClusterJobPolicy", state="Expired")


@pytest.mark.parallel
def test_an_unreadable_policy_holds_back_the_jobs_that_it_names(ns):
    ns.job("backup")
    ns.job("other")
    ns.policy("night", jobs=["backup"], quietHours={"windows": ["01:00-02:00"], "timeZone": "Europe/Berlinn"})
    ns.wait("night", "JobPolicy", state="Invalid")
    ns.wait("backup", "JobDefinition", state="Suspended", message="spec.quietHours.timeZone")
    ns.wait("other", "JobDefinition", state="Idle")


@pytest.mark.parallel
def test_an_exclusion_replaces_a_waiting_pod_and_leaves_a_running_one(ns, kubelet):
    ns.job("load", maxConcurrent=2, excludedNodes=["node-7"])
    ns.run("load-1")
    ns.run("load-2")
    runner = kubelet.start("load-1")
    assert excluded(kubelet.pod("load-2")) == ["node-7"]

    ns.policy("drain", excludedNodes=["node-1"])
    eventually(lambda: excluded(kubelet.pod("load-2")) == ["node-1", "node-7"])
    kubelet.finish("load-2")
    ns.wait("load-2", phase="Succeeded", attempt=1)
    assert kubelet.pod("load-1")["metadata"]["uid"] == runner["metadata"]["uid"]
    assert "deletionTimestamp" not in kubelet.pod("load-1")["metadata"]


@pytest.mark.parallel
def test_failures_in_a_row_pause_the_job_before_the_next_run(ns, kubelet):
    ns.job("flaky", whenBusy="Queue", pauseAfterFailures=2)
    for number in range(1, 7):
        ns.run(f"flaky-{number}")
    for number, code in enumerate((1, 0, 1, 1), 1):
        kubelet.finish(f"flaky-{number}", code)
    ns.wait("flaky-5", reason="Suspended", message="jobgate resume flaky")
    assert ns.pods("flaky-5") == []

    ns.delete("JobPolicy", names.failure_pause_name("flaky"))
    kubelet.finish("flaky-5", 1)
    kubelet.pod("flaky-6")


@pytest.mark.parallel
def test_abort_stops_the_pod_and_does_not_retry(ns, kubelet, holds):
    ns.job("backup", retry={"limit": 3, "delay": "0s"})
    ns.run("backup-1")
    kubelet.start("backup-1")
    ns.wait("backup-1", phase="Running")
    ns.patch("JobRun", "backup-1", {"spec": {"abort": True}})
    ns.wait("backup-1", phase="Stopping")
    assert holds(ns) == ["backup-1"]

    kubelet.obey_stop("backup-1")
    ns.wait("backup-1", phase="Aborted", reason="AbortRequested", attempt=1, exitCode=143)


@pytest.mark.parallel
def test_a_job_that_is_not_abortable_says_so(ns, kubelet):
    ns.job("migrate", abortable=False)
    ns.run("migrate-1")
    kubelet.start("migrate-1")
    ns.patch("JobRun", "migrate-1", {"spec": {"abort": True}})
    ns.wait("migrate-1", phase="Running", message="abortable: false")
    kubelet.finish("migrate-1")
    ns.wait("migrate-1", phase="Succeeded")


@pytest.mark.parallel
def test_replace_waits_until_the_old_run_has_stopped(ns, kubelet):
    ns.job("sync", whenBusy="Replace")
    ns.run("sync-1")
    kubelet.start("sync-1")
    ns.wait("sync-1", phase="Running")
    ns.run("sync-2")
    ns.wait("sync-1", phase="Stopping", reason="Replaced")
    ns.run("sync-3")
    ns.wait("sync-2", phase="Aborted", reason="Superseded")
    ns.wait("sync-3", phase="Queued", message="waiting for sync-1")

    kubelet.obey_stop("sync-1")
    ns.wait("sync-3", phase="Starting")


def test_each_deadline_expires_by_itself(ns, kubelet):
    ns.job("slow", whenBusy="Queue", timeouts={"queue": "1s"})
    ns.job("unplaced", timeouts={"start": "1s"})
    ns.job("long", timeouts={"execution": "1s"})
    for name in ("slow-1", "unplaced-1", "long-1"):
        ns.run(name)
    kubelet.start("long-1")
    ns.run("slow-2")
    ns.run("long-2", startBy="2020-01-01T00:00:00Z")

    ns.wait("slow-2", phase="TimedOut", reason="QueueTimeout", message="waiting for slow-1")
    ns.wait("long-2", phase="TimedOut", reason="StartByPassed")
    ns.wait("unplaced-1", phase="TimedOut", reason="StartTimeout")
    eventually(lambda: ns.pods("unplaced-1") == [])
    kubelet.obey_stop("long-1")
    ns.wait("long-1", phase="TimedOut", reason="ExecutionTimeout")


@pytest.mark.parallel
def test_a_retry_is_a_new_attempt_with_a_higher_token(ns, kubelet, record):
    ns.job("flaky", retry={"limit": 5, "delay": "1s", "fatalExitCodes": [42]})
    ns.run("flaky-1")
    pods = [kubelet.finish("flaky-1", 1), kubelet.finish("flaky-1", 42)]

    ns.wait("flaky-1", phase="Failed", attempt=2, exitCode=42)
    first, second = ({each["name"]: each["value"] for each in pod["spec"]["containers"][0]["env"]} for pod in pods)
    assert (first["JOBGATE_ATTEMPT"], second["JOBGATE_ATTEMPT"]) == ("1", "2")
    assert int(first["JOBGATE_FENCING_TOKEN"]) < int(second["JOBGATE_FENCING_TOKEN"])
    assert [each["outcome"]["exitCode"] for each in record("flaky-1")["attempts"]] == [1, 42]


@pytest.mark.parallel
def test_keep_hold_shuts_others_out_between_attempts(ns, kubelet, holds):
    ns.job("migrate", retry={"limit": 1, "delay": "1h", "keepHold": True})
    ns.job("backup")
    ns.constraint("db", jobs=["migrate", "backup"])
    ns.run("migrate-1")
    kubelet.finish("migrate-1", 1)
    ns.wait("migrate-1", phase="Queued", reason="RetryDelay")
    ns.run("backup-1", priority="ForceExecution")
    ns.wait("backup-1", message="waiting for migrate-1")
    assert holds(ns) == ["migrate-1"]

    ns.patch("JobRun", "migrate-1", {"spec": {"abort": True}})
    ns.wait("backup-1", phase="Starting")


@pytest.mark.parallel
def test_a_quota_makes_a_run_wait_at_no_cost(ns, kubelet):
    ns.create("ResourceQuota", "none", {"hard": {"pods": "0"}})
    ns.patch("ResourceQuota", "none", {"status": {"hard": {"pods": "0"}, "used": {"pods": "0"}}}, "/status")
    ns.job("backup")
    ns.run("backup-1")
    ns.wait("backup-1", phase="Queued", reason="QuotaExceeded", message="exceeded quota: none")

    ns.delete("ResourceQuota", "none")
    kubelet.finish("backup-1")
    ns.wait("backup-1", phase="Succeeded", attempt=1)


@pytest.mark.parallel
def test_an_injected_sidecar_is_stopped_before_the_hold_is_freed(ns, kubelet, holds):
    pod_template = template()
    pod_template["spec"]["containers"].insert(0, {"name": "proxy", "image": "proxy"})
    ns.job("backup", template=pod_template, mainContainer="main")
    ns.run("backup-1")
    pod = kubelet.start("backup-1")
    kubelet.report(pod, "Running", running(), {"main": exited(0)})
    ns.wait("backup-1", phase="Stopping")
    assert holds(ns) == ["backup-1"]

    kubelet.report(pod, "Failed", exited(137), {"main": exited(0)}, reason="DeadlineExceeded")
    ns.wait("backup-1", phase="Succeeded", exitCode=0)


@pytest.mark.parallel
def test_history_prunes_only_what_jobgate_made_and_keeps_the_last_success(ns, kubelet, database):
    ns.job("sync", whenBusy="Queue", history={"succeeded": 0, "failed": 0, "records": "1s"})
    made = {names.CREATED_BY_LABEL: "cli"}
    for name, labels, code in (("old", made, 0), ("gitops", {}, 0), ("success", made, 0), ("failure", made, 1)):
        ns.create("JobRun", name, {"job": "sync"}, labels=labels)
        kubelet.finish(name, code)
        ns.wait(name, exitCode=code)

    eventually(lambda: [each["metadata"]["name"] for each in ns.list("JobRun")] == ["gitops", "success"])
    eventually(lambda: [pod["metadata"]["labels"][names.RUN_LABEL] for pod in ns.pods()] == ["success"])
    eventually(lambda: database.runs.distinct("name", {"namespace": ns.name}) == ["success"])
    assert ns.status("gitops")["phase"] == "Succeeded"
