"""The command line through the API server's service proxy, and in the Helm hook example."""

import json
import os
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandbox.host import CHECKOUT
from tests.e2e.space import NO_SCHEMAS, PATIENCE, pod, until
from tests.support.kubelet import soon
from tests.support.operator import JOBGATE

UNTIL_TOLD = "until [ -e /shared/$NAMESPACE.$JOBGATE_JOB ]; do sleep 0.2; done"


def command_line(kubeconfig, **variables):
    def call(line, code=0):
        env = {"PATH": os.defpath, "KUBECONFIG": str(kubeconfig), **variables}
        done = subprocess.run([JOBGATE, *shlex.split(line)], env=env, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == code, done.stdout + done.stderr
        return done

    return call


@pytest.fixture
def background():
    pool = ThreadPoolExecutor()
    yield pool.submit
    pool.shutdown(wait=False)


@pytest.mark.parallel
def test_a_tenant_runs_a_job_and_reads_only_its_own_history(space, kube, tmp_path):
    account = space.account("tenant", "edit")
    proxy = ("rolebinding", space.name, "--role=jobgate-proxy", f"--serviceaccount={space.name}:{account}")
    kube.cluster.kubectl("-n", "jobgate-system", "create", *proxy)
    jobgate = command_line(
        kube.write_kubeconfig(tmp_path / "config", space.name, account), JOBGATE_SERVICE_ACCOUNT=account
    )
    space.job("greet", template=pod('echo "hello $JOBGATE_PARAM_WHO"; sleep 1; echo bye'), parameters={"who": "you"})

    assert "hello wörld\nbye\n" in jobgate("run greet -p who=wörld --wait --follow").stdout
    (run,) = json.loads(jobgate("history greet -o json").stdout)
    assert (run["job"], run["phase"]) == ("greet", "Succeeded")
    space.saved_logs(run["name"])
    space.delete("JobRun", run["name"])
    until(lambda: not space.pods(run["name"]), "the pod to go")
    assert jobgate(f"logs {run['name']}").stdout == "hello wörld\nbye\n"

    for elsewhere in ("run greet -n default", "history -n default", "history -A"):
        assert len(jobgate(elsewhere, 7).stderr.splitlines()) == 1


@pytest.mark.parallel
@pytest.mark.job(template=pod(UNTIL_TOLD))
def test_why_pause_and_resume(space, cluster, job, run, background):
    jobgate = command_line(cluster.kubeconfig)
    space.wait(run, phase="Running")
    space.job("migrate", template=pod())
    space.constraint("db", jobs=[job, "migrate"])
    space.run("migrate-1")
    space.wait("migrate-1", reason="Constraint")
    assert f"waits for  {run}" in jobgate(f"-n {space.name} why migrate").stdout

    pausing = background(jobgate, f"-n {space.name} pause --all --reason upgrade --wait")
    space.wait("migrate-1", reason="Suspended", message="upgrade")
    assert not pausing.done()
    space.file(job).touch()
    pausing.result()
    (ended,) = space.pods(run)
    assert "terminated" in ended["status"]["containerStatuses"][0]["state"]
    # The command waits for the work to stop, and not for its result.
    space.wait(run, phase="Succeeded")
    assert space.pods("migrate-1") == []

    jobgate(f"-n {space.name} resume --all")
    space.wait("migrate-1", phase="Succeeded")


@pytest.mark.parallel
def test_the_helm_hook_migrates_only_after_the_backup(space, cluster, background):
    def release(version):
        backup = ["sh", "-c", "until [ -e /jobgate/work/done ]; do sleep 0.2; done"]
        cluster.helm(
            *("upgrade", "--install", "shop", CHECKOUT / "examples/helm-hook", "-n", space.name),
            *("--set=jobgate.image=jobgate:dev", f"--set-string=migration.version={version}"),
            f"--set-json=backup.command={json.dumps(backup)}",
            *[NO_SCHEMAS] * (version > 1),
        )

    def migrations():
        return {each["parameters"]["version"]: each for each in space.api("/runs", job="shop-migrate")["runs"]}

    def times(run):
        return space.pods(run)[0]["status"]["containerStatuses"][0]["state"]["terminated"]

    release(1)
    assert migrations()["1"]["phase"] == "Succeeded"
    space.run("shop-backup-1")
    backup = space.wait("shop-backup-1", phase="Running")["pod"]

    upgrade = background(release, 2)
    migration = until(lambda: migrations().get("2"), "the hook's request")["name"]
    space.wait(migration, reason="Constraint", message="shop-backup-1")
    assert not upgrade.done()
    space.kubectl("exec", backup, "--", "sh", "-c", "(sleep 0.5; touch /jobgate/work/done) > /dev/null 2>&1 &")
    upgrade.result()

    assert space.saved_logs(migration) == ["migrating to 2\n"]
    assert times("shop-backup-1")["finishedAt"] <= times(migration)["startedAt"]


@pytest.mark.sandbox
def test_policies_and_deadlines_around_a_migration_that_keeps_its_hold(ns, cluster):
    jobgate = command_line(cluster.kubeconfig)
    mine = f"-n {ns.name}"
    retry = {"limit": 1, "delay": "1h", "keepHold": True}
    ns.job("migrate", template=pod(f"{UNTIL_TOLD}; exit 1"), abortable=False, retry=retry)
    ns.job("backup", template=pod(), whenBusy="Queue")
    ns.job("impatient", template=pod(), timeouts={"queue": "1s"})
    ns.constraint("db", selector={})
    jobgate(f"exclude-node node-1 {mine}")
    ns.policy("night", jobs=["migrate"], quietHours={"windows": ["00:00-24:00"]})
    ns.run("migrate-1")
    ns.wait("migrate-1", reason="QuietHours")
    ns.patch("JobPolicy", "night", {"spec": {"until": soon(1)}})
    ns.wait("migrate-1", phase="Running", node="node-2")
    assert "abortable" in jobgate(f"abort migrate-1 {mine}", code=10).stderr
    jobgate(f"release migrate-1 --reason impatient {mine}", code=10)

    ns.file("migrate").touch()
    ns.wait("migrate-1", reason="RetryDelay")
    ns.run("impatient-1")
    ns.run("backup-1", startBy=soon(3))
    ns.run("backup-2")
    ns.wait("impatient-1", phase="TimedOut", reason="QueueTimeout")
    ns.wait("backup-1", phase="TimedOut", reason="StartByPassed")
    assert len(ns.pods()) == 1

    jobgate(f"include-node node-1 {mine}")
    jobgate(f"exclude-node node-2 {mine}")
    ns.patch("JobRun", "migrate-1", {"spec": {"abort": True}})
    ns.wait("backup-2", phase="Succeeded", node="node-1")
