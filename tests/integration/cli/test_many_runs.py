"""--each and -l, against a real API server and operator."""

import json
import os
import pty
import signal
import subprocess
from contextlib import suppress

import pytest

from jobgate import Client, JobError
from jobgate.resources import names
from tests.support.kube import eventually
from tests.support.operator import JOBGATE

pytestmark = pytest.mark.parallel

KEYED = {"parameters": {"tenant": "", "version": "1"}, "concurrencyKey": "tenant", "whenBusy": "Queue"}


@pytest.fixture
def start(ns, cluster, operator):
    """The command as a process of its own."""
    started = []

    def call(line, kubeconfig=cluster.kubeconfig, stderr=subprocess.PIPE):
        env = {"KUBECONFIG": str(kubeconfig), "JOBGATE_URL": operator.url, "TERM": "xterm"}
        words = [JOBGATE, "-n", ns.name, *line.split()]
        started.append(subprocess.Popen(words, env=env, stdout=subprocess.PIPE, stderr=stderr, text=True))
        return started[-1]

    yield call
    for process in started:
        with process:
            process.kill()


def unfinished(ns):
    """The JobRuns' names by tenant."""
    found = [each for each in ns.list("JobRun") if "finishedAt" not in each.get("status", {})]
    return {each["spec"]["parameters"]["tenant"]: each["metadata"]["name"] for each in found}


def finish(ns, kubelet, **codes):
    for tenant, code in codes.items():
        name = eventually(lambda tenant=tenant: unfinished(ns).get(tenant))
        kubelet.finish(name, code)
        eventually(lambda tenant=tenant: tenant not in unfinished(ns))


def test_a_batch_is_awaited_without_a_token_and_its_failures_are_rerun_from_records(
    ns, kubelet, jobgate, start, tmp_path
):
    ns.job("migrate", labels={"db": "catalog"}, **KEYED, maxConcurrent=3)
    tenant = ns.kube.write_kubeconfig(tmp_path / "config", ns.name, ns.account("ann", "jobgate-view", "jobgate-edit"))
    process = start("run migrate --each tenant=a,b,c -p version=2 --wait", tenant)
    finish(ns, kubelet, a=0, b=3, c=4)
    name, said = process.communicate(timeout=60)
    selector = f"jobgate.io/batch={name.strip()}"
    assert (process.returncode, "[3/3]" in said, "3 runs: 1 Succeeded, 2 Failed" in said) == (1, True, True), said
    rerun = said.splitlines()[-1].partition(": jobgate ")[2]

    ns.delete("JobRun")
    eventually(lambda: not ns.list("JobRun"))
    assert "needs the records" in jobgate(rerun, 7, KUBECONFIG=str(tenant)).stderr
    ns.policy("pause", jobs=["migrate"], suspend=True)
    assert "3 runs: 1 Succeeded, 2 Rejected" in jobgate(rerun, 3).stderr
    ns.delete("JobPolicy", "pause")
    assert "running 2 again" in jobgate(rerun).stderr
    assert "nothing to run again" in jobgate(rerun).stderr
    assert "stopped waiting for 2 of 3" in jobgate(f"wait -l {selector} --timeout 0s", 9).stderr
    last = unfinished(ns)["c"]
    finish(ns, kubelet, b=0, c=42)
    jobgate(f"wait {last} --exit-code", 42)
    jobgate("wait -l db=catalog", 1)

    jobgate(f"rerun {last}")
    finish(ns, kubelet, c=0)
    runs = json.loads(jobgate(f"{rerun} --wait -o json").stdout)["runs"]
    assert sorted((run["key"], run["parameters"]["version"]) for run in runs) == [("a", "2"), ("b", "2"), ("c", "2")]
    header, *rows = map(str.split, jobgate(f"history --key c -l {selector},db").stdout.splitlines())
    assert [row[header.index("PHASE")] for row in rows] == ["Succeeded", "Failed", "Failed"]
    assert {row[header.index("KEY")] for row in rows} == {"c"}
    assert "3 runs: 3 Succeeded" in jobgate("status -l db=catalog").stderr
    assert f"showing run {runs[0]['name']} " in jobgate(f"logs migrate --saved --key {runs[0]['key']}").stderr
    assert "key" in jobgate("history --key ''", 2).stderr
    assert "selector is empty" in jobgate("history -l ''", 2).stderr
    jobgate("wait -l db=other", 6)


def test_an_interrupted_batch_is_completed_and_then_aborted(ns, jobgate, start):
    ns.job("migrate", **KEYED)
    ns.job("other", **KEYED)
    ns.constraint("closed", jobs=["migrate", "other"], maxRunning=1)
    ns.run("other-1", parameters={"tenant": "other"})
    eventually(lambda: ns.pods("other-1"))
    process = start(f"run migrate --each tenant={','.join(map(str, range(5000)))} --batch b")
    eventually(lambda: len(ns.list("JobRun", limit=4)) == 4)
    process.send_signal(signal.SIGINT)
    said = process.communicate(timeout=60)[1]
    assert (process.returncode, "of 5000 were not requested" in said, "with --batch b" in said) == (130, True, True)

    made = len(unfinished(ns)) - 1
    values = "\n".join(map(str, range(made + 2)))
    assert "requesting 2 runs" in jobgate("run migrate --each tenant=@- --batch b", stdin=values).stderr
    assert jobgate("abort -l jobgate.io/batch=b --wait").stdout.count(" Aborted: ") == made + 2
    assert list(unfinished(ns)) == ["other"]


def test_a_suspended_job_gets_one_request(ns, jobgate):
    ns.job("migrate", **KEYED, suspend=True)
    assert "stopped after the first request" in jobgate("run migrate --each tenant=a,b,c", 3).stderr
    assert len(ns.list("JobRun")) == 1


def test_a_run_that_cannot_be_aborted_does_not_keep_the_others(ns, kubelet, jobgate):
    ns.job("migrate", **KEYED, abortable=False)
    ns.constraint("one", jobs=["migrate"], maxRunning=1)
    jobgate("run migrate --each tenant=a,b")
    kubelet.start(first := unfinished(ns)["a"])
    ns.wait(first, phase="Running")
    result = jobgate(f"abort -l {names.JOB_LABEL}=migrate", 10)
    assert ("(b) Aborted" in result.stdout, f"{first} cannot be aborted" in result.stderr) == (True, True)
    assert not ns.get("JobRun", first)["spec"]["abort"]


def test_a_terminal_gets_a_bar_and_only_the_failures(ns, kubelet, start):
    ns.job("migrate", **KEYED, maxConcurrent=2)
    screen, terminal = pty.openpty()
    process = start("run migrate --each tenant=a,[red]b --wait", stderr=terminal)
    os.close(terminal)
    finish(ns, kubelet, **{"a": 0, "[red]b": 1})
    shown = b""
    with suppress(OSError), os.fdopen(screen, "rb", buffering=0) as stream:
        while chunk := stream.read(4096):
            shown += chunk
    assert process.wait(60) == 1
    assert [text in shown.decode() for text in ("2/2", "([red]b) Failed", "(a) Succeeded")] == [True, True, False]


def test_the_client_waits_for_runs_whose_job_runs_are_gone(ns, cluster, operator, kubelet):
    ns.job("migrate", **KEYED, maxConcurrent=2)
    with Client(ns.name, kubeconfig=cluster.kubeconfig, url=operator.url) as client:
        batch = client.submit_each("migrate", "tenant", ["a", "b", "a"])
        finish(ns, kubelet, a=0, b=1)
        ns.delete("JobRun")
        eventually(lambda: not ns.list("JobRun"))
        assert [(run.key, run.ok) for run in client.wait_all(batch.runs, 60)] == [("a", True), ("b", False)]
        assert [run.key for run in client.rerun_unsuccessful(batch.selector)] == ["b"]


def test_runs_of_a_workers_trigger_are_selected_from_records(ns, jobgate, cluster, operator):
    ns.job("ship", labels={"db": "orders"}, worker={}, messages={"topic": "orders"})
    with Client(ns.name, kubeconfig=cluster.kubeconfig, url=operator.url) as client:
        client.publish("orders", "hello")
        runs = eventually(lambda: client.select_runs("db=orders"))
        assert ns.list("JobRun") == []
        jobgate("abort -l db=orders")
        assert [run.phase for run in client.wait_all(runs, 60)] == ["Aborted"]


def test_holds_are_shown_and_never_selected(ns, jobgate, cluster, operator):
    ns.job("migrate", **KEYED)
    ns.constraint("catalog", jobs=["migrate"], concurrencyKey="tenant")
    client = Client(ns.name, kubeconfig=cluster.kubeconfig, url=operator.url)
    with client, client.hold("catalog", key="a", reason="fixing an index"):
        header, row = jobgate("status").stdout.splitlines()[-2:]
        assert header.startswith("HOLD")
        assert {"hold:catalog", "a", "Held", client.user(), "index"} <= set(row.split())
        assert "no unfinished run matches" in jobgate("abort -l '!absent'").stderr
        with pytest.raises(JobError, match="before your own hold"):
            client.wait_all(client.submit_each("migrate", "tenant", ["a", "b"]).runs, 60)
    for line in ("history hold:catalog --key a", "history hold:catalog --latest"):
        eventually(lambda line=line: f"{client.user()}: fixing an index" in jobgate(line).stdout)
