"""The command line, against a real API server and operator."""

import json
import os
import subprocess

import pytest
import yaml

from sandbox.host import CHECKOUT
from tests.support.kube import eventually
from tests.support.operator import JOBGATE


def test_why_names_the_blocker_and_its_command_works(ns, kubelet, jobgate):
    ns.job("backup")
    ns.job("migrate")
    ns.constraint("db", jobs=["backup", "migrate"])
    backup = jobgate("run backup").stdout.strip()
    kubelet.start(backup)
    migrate = json.loads(jobgate("run migrate --priority ForceExecution -o json").stdout)
    ns.wait(migrate["name"], reason="Constraint")
    assert "AlreadyQueued" in jobgate("run backup", 3).stderr

    for subject in ("migrate", migrate["name"], migrate["runId"]):
        assert f"waits for  {backup}" in jobgate(f"why {subject}").stdout
    assert {backup, migrate["name"]} <= set(jobgate("status -A").stdout.split())
    jobgate(json.loads(jobgate("why migrate -o json").stdout)["commands"][0].removeprefix("jobgate "))
    kubelet.obey_stop(backup)
    jobgate(f"wait {backup}", 5)
    jobgate(f"wait {migrate['name']} --timeout 1s", 9)
    kubelet.finish(migrate["name"], 7)
    assert yaml.safe_load(jobgate(f"wait {migrate['runId']} -o yaml", 1).stdout)["exitCode"] == 7

    rows = jobgate("history --since 1h --phase failed --phase Aborted").stdout.splitlines()
    assert [row.split()[0] for row in rows] == ["RUN", migrate["name"], backup]
    assert json.loads(jobgate("history --latest-success -o json").stdout) == []


@pytest.mark.parallel
def test_what_a_job_says_stays_text(ns, kubelet, operator, jobgate):
    ns.job("backup")
    ns.run("backup-1")
    pod = kubelet.start("backup-1")["metadata"]["name"]
    said = "[bold]:smile:[/x] \x1b[2J\r"
    report = {"result": said, "data": {"rows": said}, "log": ["first"]}
    assert operator.api(ns.kube.token(ns.name, "default", pod=pod)).post("/v1/report", json=report).is_success
    kubelet.finish("backup-1")
    ns.wait("backup-1", phase="Succeeded")

    for line in ("status backup-1", "status backup", "history", "why backup-1", "wait backup-1"):
        shown = jobgate(line).output
        assert (r"[bold]:smile:[/x] \x1b[2J" in shown, "\x1b" in shown, "\r" in shown) == (True, False, False), line
    # With no kubelet to give the pod's log, it comes from the record.
    assert jobgate("logs backup-1").stdout == jobgate("logs -f backup-1").stdout == "first\n"


def test_policies(ns, jobgate):
    ns.job("backup")
    ns.job("report", excludedNodes=["node-1"])
    assert "suspends backup until" in jobgate("pause backup --for 2h --reason upgrade --wait").stdout
    assert "also in force" in jobgate("pause backup --for 1h").stderr
    assert "Suspended" in jobgate("run backup", 3).stderr
    try:
        jobgate("pause --all -A --except report")
        (command, *_) = yaml.safe_load(jobgate("why backup -o yaml").stdout)["commands"]
        assert "still in force: ClusterJobPolicy" in jobgate(command.removeprefix("jobgate "), 12).stdout
    finally:
        assert "still in force" not in jobgate("resume --all -A").stdout

    jobgate("exclude-node node-9", 6)
    jobgate("exclude-node node-1 --job backup")
    run = jobgate("run backup").stdout.strip()
    assert "node-1" in json.dumps(eventually(lambda: ns.pods(run))[0]["spec"]["affinity"])
    assert f"spec.excludedNodes of JobDefinition {ns.name}/report" in jobgate("include-node node-1").stdout
    assert ns.policies() == []


@pytest.mark.parallel
def test_run_takes_a_definition_as_kubectl_saved_it(ns, jobgate):
    ns.job("backup", parameters={"to": "s3"})
    saved = ns.wait("backup", "JobDefinition", state="Idle") and ns.get("JobDefinition", "backup")
    saved["spec"]["parameters"]["from"] = "db"
    run = jobgate("run -f - -p from=a=b", stdin=json.dumps(saved, indent="\t")).stdout.strip()
    assert ns.get("JobRun", run)["spec"]["parameters"] == {"from": "a=b"}
    assert "not other" in jobgate("run -f - -n other", 2, stdin=json.dumps(saved)).stderr


@pytest.mark.parallel
def test_no_rights_and_no_operator_give_one_line(ns, jobgate, tmp_path):
    nobody = str(ns.kube.write_kubeconfig(tmp_path / "nobody", ns.name, "default"))
    for line, code, words, env in (
        ("run backup", 7, "cannot create", {"KUBECONFIG": nobody}),
        ("history", 7, "--service-account", {"KUBECONFIG": nobody}),
        ("history --service-account default", 7, "may not list records", {}),
        ("history", 8, "no operator answers at Service jobgate-system/jobgate", {"JOBGATE_URL": None}),
        ("history --operator elsewhere/jobgate", 8, "no operator found", {}),
        ("why nothing", 6, "no job nothing", {}),
    ):
        (said,) = jobgate(line, code, **env).output.splitlines()
        assert words in said


@pytest.mark.parallel
def test_the_helm_hook_waits_for_the_backup_with_its_own_rights(ns, kubelet, cluster, tmp_path):
    chart = cluster.helm("template", "shop", CHECKOUT / "examples/helm-hook", "-n", ns.name).stdout
    objects = {each["kind"]: each for each in yaml.safe_load_all(chart) if each}
    for kind in ("ServiceAccount", "Role", "RoleBinding", "JobDefinition"):
        ns.apply(objects[kind])
    ns.apply(objects["Job"], dryRun="All")
    (tmp_path / "definition.yaml").write_text(objects["ConfigMap"]["data"]["definition.yaml"])
    pod = objects["Job"]["spec"]["template"]["spec"]
    kubeconfig = ns.kube.write_kubeconfig(tmp_path / "hook", ns.name, pod["serviceAccountName"])
    ns.run("shop-backup-1")
    kubelet.start("shop-backup-1")

    env = {"PATH": f"{JOBGATE.parent}:{os.defpath}", "KUBECONFIG": str(kubeconfig)}
    with subprocess.Popen(pod["containers"][0]["command"], cwd=tmp_path, env=env, stdout=subprocess.PIPE) as hook:
        try:
            migration = hook.stdout.readline().decode().strip()
            assert migration.startswith("shop-migrate-")
            ns.wait(migration, reason="Constraint")
            kubelet.finish("shop-backup-1")
            kubelet.finish(migration)
            assert hook.wait(60) == 0
        finally:
            hook.kill()
