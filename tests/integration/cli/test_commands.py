"""Commands where several people share a cluster, or where a name is not what the user took it for."""

import json

import pytest
import yaml

from jobgate.resources import names
from sandbox.host import CHECKOUT
from tests.support.kube import eventually, made_by


@pytest.fixture
def user(ns, jobgate, tmp_path):
    """The command as a tenant, who has no token for the operator and may not list ClusterJobPolicies."""

    def make(name):
        ns.account(name, "jobgate-view", "jobgate-edit")
        kubeconfig = str(ns.kube.write_kubeconfig(tmp_path / name, ns.name, name))
        return lambda line, code=0: jobgate(line, code, KUBECONFIG=kubeconfig)

    return make


def lifting_command(said):
    (command,) = [line for line in said.splitlines() if "to lift it" in line]
    return command.partition("to lift it: jobgate ")[2]


@pytest.mark.parallel
@pytest.mark.parametrize(
    ("do", "undo"),
    [
        ("pause backup", "resume backup"),
        ("pause --all", "resume --all"),
        ("exclude-node node-1", "include-node node-1"),
        ("exclude-node node-1 --job backup", "include-node node-1"),
    ],
)
def test_a_switch_outlasts_another_users_undoing(ns, user, do, undo):
    ns.job("backup")
    ann, bob = user("ann"), user("bob")
    for each in (ann, bob, bob):
        each(f"{do} --reason upgrade")
    assert len(ns.policies()) == 2

    said = ann(undo, 12).stdout
    (left,) = json.loads(ann(f"{undo} -o json", 12).stdout)["policies"]
    assert left["madeBy"] == f"system:serviceaccount:{ns.name}:bob"
    assert f"(upgrade), made by {left['madeBy']}\n  to lift it" in said
    ann(lifting_command(said))
    assert ns.policies() == []


def test_a_pause_of_the_cluster_outlasts_another_users_resume(ns, jobgate, user):
    ns.job("backup")
    ann = user("ann")
    ns.create("ClusterJobPolicy", ns.name, {"suspend": True}, **made_by("bob"))
    jobgate("pause --all -A --for 1m")
    said = jobgate("resume --all -A", 12).stdout
    assert "removed: ClusterJobPolicy all-paused" in said

    ann("pause backup")
    ns.wait("backup", "JobDefinition", message="by policy backup-paused")
    assert "by bob (unverified). To lift it too: jobgate resume --all -A --all-users" in jobgate("why backup").stdout
    for line in ("resume backup", "resume --all"):
        ann(line, 12)
    jobgate(lifting_command(said))
    ns.wait("backup", "JobDefinition", state="Idle")


@pytest.mark.parallel
def test_anyone_lifts_a_pause_that_has_no_user(ns, kubelet, user):
    ns.job("backup", pauseAfterFailures=1)
    ns.run("backup-1")
    kubelet.finish("backup-1", 1)
    ns.wait("backup", "JobDefinition", state="Suspended")
    nameless = {names.CREATED_BY_LABEL: names.BY_CLIENT}
    ns.create("JobPolicy", "backup-paused-x", {"suspend": True, "jobs": ["backup"]}, labels=nameless)
    user("ann")("resume backup")
    assert ns.policies() == []


@pytest.mark.parallel
def test_a_workers_host_can_be_excluded(ns, new_worker, jobgate):
    ns.job("resize", worker={})
    worker = new_worker("resize")
    worker.identity["host"] = "Build_Box.local"
    worker.report()
    assert "--force" in jobgate("exclude-node other-box", 6).stderr
    jobgate("exclude-node other-box --force")

    jobgate("exclude-node Build_Box.local")
    ns.run("resize-1")
    assert worker.claim(wait=0) == []
    ns.wait("resize-1", message="on an excluded node")
    jobgate("include-node Build_Box.local")
    assert [each["run"] for each in worker.claim()] == ["resize-1"]


@pytest.mark.parallel
def test_the_log_of_a_job_is_that_of_its_latest_run_that_started(ns, kubelet, operator, jobgate, user):
    ns.job("backup")
    assert "job backup has no run yet" in jobgate("logs job/backup", 6).stderr
    assert "job backup has no run yet" in jobgate("logs backup", 6).stderr
    assert "there is no run other" in jobgate("logs other", 6).stderr
    for run in ("backup-1", "backup-2"):
        ns.run(run)
        pod = kubelet.start(run)["metadata"]["name"]
        api = operator.api(ns.kube.token(ns.name, "default", pod=pod))
        api.post("/v1/report", json={"log": [f"from {run}"]}).raise_for_status()
        kubelet.finish(run)
        ns.wait(run, phase="Succeeded")
    ns.run("backup-3", parameters={"unknown": "x"})
    ns.wait("backup-3", phase="Rejected")

    shown = jobgate("logs backup")
    assert (shown.stdout, "showing run backup-2 of job backup" in shown.stderr) == ("from backup-2\n", True)
    # Without a token, the JobRuns say which run it is. Its pod has no kubelet to give the log.
    assert "showing run backup-" in user("ann")("logs backup --saved", 7).stderr
    ns.job("backup-1")
    assert jobgate("logs backup-1").stdout == "from backup-1\n"
    jobgate("logs job/backup-1", 6)


def test_a_namespace_that_does_not_exist_is_not_shown_as_empty(ns, jobgate):
    lists = ("status", "status -o json", "history", "workers", "topics", "audit", "resume --all", "include-node n")
    for line in (*lists, "status backup", "logs backup", "run backup", "convert"):
        assert jobgate(f"{line} -n no-such", 6).stderr.count("there is no namespace no-such") == 1, line
    assert "there is no namespace no-such" in jobgate("doctor -n no-such", 11).stdout
    for line in (*lists, "status -A -n no-such"):
        jobgate(line)


def test_doctor_warns_of_rules_that_do_nothing(ns, jobgate):
    ns.job("backup", labels={"db": "main"})
    ns.constraint("right", selector={"matchLabels": {"db": "main"}})
    ns.constraint("typo", jobs=["backup"], selector={"matchLabels": {"db": "mian"}})
    ns.create("ClusterJobConstraint", ns.name, {"selector": {"matchLabels": {"db": ns.name}}})
    ns.policy("idle", jobs=["backup"], reason="upgrade")
    found = json.loads(jobgate("doctor -o json").stdout)
    assert [each["message"].partition(",")[0] for each in found if each["level"] != "OK"] == [
        f"the selector of JobConstraint {ns.name}/typo matches no job",
        f"JobPolicy {ns.name}/idle has no effect",
        f"the selector of ClusterJobConstraint {ns.name} matches no job",
    ]


@pytest.mark.parallel
def test_a_suspended_cronjob_becomes_a_job_that_stays_suspended(ns, jobgate, monkeypatch):
    monkeypatch.setattr("jobgate.client.cronjobs._POLL_SECONDS", 0)
    cronjob = yaml.safe_load((CHECKOUT / "examples/cronjob.yaml").read_bytes())
    cronjob["spec"] |= {"suspend": True, "schedule": "@every 1s"}
    ns.apply(cronjob)
    ns.apply(yaml.safe_load(jobgate("convert").stdout))
    eventually(lambda: "schedule" in ns.status("report", "JobDefinition"))

    for _ in range(2):
        assert "stays suspended" in jobgate("takeover report").stdout
        assert ns.get("JobDefinition", "report")["spec"]["suspend"]
    jobgate("takeover report --resume")
    eventually(ns.pods, "a tick to run")
    assert ns.get("CronJob", "report")["spec"]["suspend"]
