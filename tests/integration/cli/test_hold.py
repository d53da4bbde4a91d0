"""`jobgate hold` as a real process, with the real operator."""

import json
import os
import signal
import subprocess
from contextlib import suppress

import pytest

from jobgate.resources import names
from tests.chaos.proxy import Proxy
from tests.integration.chart.test_hold_policy import POLICY_KINDS, Account, grant
from tests.support.chart import render
from tests.support.kube import eventually
from tests.support.operator import JOBGATE
from tests.support.terminal import on_terminal

# Prints its token, and then works until its input ends.
WORK = "echo token $JOBGATE_FENCING_TOKEN; read _; echo done"


class Holder:
    """A `jobgate hold` process. Its reason is its label, by which its JobHold is found."""

    def __init__(self, ns, folder, env, label, arguments):
        self.ns, self.label, self._log = ns, label, folder / f"{label}.log"
        with self._log.open("w") as log:
            line = [JOBGATE, "hold", "--reason", label, *arguments]
            self.process = subprocess.Popen(
                line, stdin=subprocess.PIPE, stdout=log, stderr=log, env=env, start_new_session=True
            )

    @property
    def output(self):
        return self._log.read_text()

    @property
    def name(self):
        def find():
            return [each for each in self.ns.list("JobHold") if each["spec"].get("reason") == self.label]

        return eventually(find, f"the JobHold of {self.label}")[0]["metadata"]["name"]

    def says(self, text):
        def check():
            assert text in self.output
            return self

        return eventually(check)

    def shows(self, **fields):
        return self.ns.wait(self.name, "JobHold", **fields)

    def finish(self):
        self.process.stdin.close()
        return self.process.wait(30)


@pytest.fixture
def env(ns, tmp_path):
    """Of a user who has rights in one namespace, and no token for the operator."""
    account = ns.account("dba", "jobgate-view", "jobgate-edit")
    kubeconfig = ns.kube.write_kubeconfig(tmp_path / "config", ns.name, account)
    return {"PATH": f"{JOBGATE.parent}:{os.defpath}", "KUBECONFIG": str(kubeconfig)}


@pytest.fixture
def hold(ns, env, tmp_path):
    ns.job("migrate", parameters={"tenant": ""}, whenBusy="Queue")
    ns.constraint("db", jobs=["migrate"], concurrencyKey="tenant")
    started = []

    def start(label, *options, script=WORK, **variables):
        command = ["--", "sh", "-c", script] if script else []
        started.append(Holder(ns, tmp_path, env | variables, label, ["db", *options, *command]))
        return started[-1]

    yield start
    for each in started:
        with each.process, suppress(ProcessLookupError):
            os.killpg(each.process.pid, signal.SIGKILL)
    for each in ns.list("JobHold"):
        change = {"abort": True} | ({"process": {"ended": True}} if "process" in each["spec"] else {})
        ns.patch("JobHold", each["metadata"]["name"], {"spec": change})


@pytest.mark.parallel
def test_holds_take_turns_and_those_who_give_up_leave_nothing(ns, hold, jobgate, kubelet):
    first = hold("first", script=f"{WORK}; exit 42").says("token")
    assert f"token {first.shows(phase='Running', reason='Held')['token']}\n" in first.output
    interrupted, terminated, second = hold("interrupted"), hold("terminated", script=None), hold("second")
    for each, number in ((interrupted, signal.SIGINT), (terminated, signal.SIGTERM)):
        each.says("Queued: ").process.send_signal(number)
    for each, code in ((interrupted, 130), (terminated, 143)):
        assert (each.process.wait(30), "was withdrawn" in each.output) == (code, True), each.output
        each.shows(phase="Aborted")
    second.says(first.name)
    assert "was withdrawn" in jobgate("hold db --timeout 0s", 9).stderr
    ns.run("migrate-1")
    ns.wait("migrate-1", reason="Constraint")
    assert f"system:serviceaccount:{ns.name}:dba: first" in jobgate(f"status {first.name}").stdout
    assert first.name in jobgate("status").stdout
    assert first.name in jobgate(f"why {second.name}").stdout
    assert "only a hold that shows NoEvidence" in jobgate(f"release {first.name} --reason no", 10).stderr
    assert "token" not in second.output

    assert first.finish() == 42
    first.shows(phase="Failed", exitCode=42)
    second.says("token")
    assert second.shows(phase="Running")["token"] > first.shows()["token"]
    assert ns.pods() == []
    assert second.finish() == 0
    jobgate(f"wait {second.name}")
    kubelet.pod("migrate-1")
    assert "is a hold, which cannot be run again" in jobgate(f"rerun {second.name}", 2).stderr
    assert first.name in jobgate("history").stdout


@pytest.mark.parallel
def test_the_hold_lasts_until_a_daemon_has_ended_and_an_abort_stops_it(hold, jobgate):
    holder = hold("daemon", script="setsid env -i timeout 120 sleep 120 &").says("the command has ended; waiting")
    assert holder.shows(phase="Running")
    jobgate(f"abort {holder.name} --wait")
    assert holder.process.wait(30) == 5
    holder.says("was aborted; stopping the command").shows(phase="Aborted")


def test_an_interactive_shell_has_the_terminal(ns, env, hold):
    with on_terminal(["sh", "-i"], env | {"PS1": "outer> "}) as terminal:
        terminal.type("PS1=inner'> ' jobgate hold db -- sh -i\n")
        terminal.expect("inner> ")
        terminal.type("sh -c 'echo started$((1+1)); sleep 600'\n")
        terminal.expect("started2")
        terminal.type("\x03")
        terminal.type("echo holding:$JOBGATE_HOLDS; exit 7\n")
        terminal.expect(f"holding:{ns.name}/hold-db-")
        terminal.type("echo code:$?\n")
        terminal.expect("code:7")

        terminal.type("jobgate hold db -- sh -c 'echo started$((1+2)); read a; echo read:$a; read a'\n")
        terminal.expect("started3")
        terminal.type("\x1a")
        terminal.expect("Stopped")
        terminal.type("fg\nmore\n")
        terminal.expect("read:more")
        terminal.hang_up()
        eventually(lambda: [each["status"]["phase"] for each in ns.list("JobHold")] == ["Failed"] * 2)


@pytest.mark.parallel
def test_with_no_command_it_lasts_until_released(ns, hold, jobgate, kubelet):
    taken = jobgate("hold db --key acme --timeout 0s")
    name = taken.stdout.strip()
    assert f"jobgate release {name} -n {ns.name} --reason" in taken.stderr
    ns.run("migrate-1", parameters={"tenant": "acme"})
    ns.wait("migrate-1", reason="Constraint")
    other = json.loads(jobgate("hold db --key globex -o json").stdout)
    assert (other["phase"], other["hold"]["key"], other["token"] > 0) == ("Running", "globex", True)
    assert "Aborted" in jobgate(f"abort {other['runId']} --wait").stdout
    assert "Succeeded" in jobgate(f"release {name} --reason finished").stdout
    kubelet.pod("migrate-1")


def test_a_wrong_constraint_or_key_or_a_missing_right_creates_nothing(ns, jobgate, tmp_path):
    ns.constraint("plain", jobs=["a"])
    ns.create("ClusterJobConstraint", ns.name, {"jobs": [f"{ns.name}/a"]})
    assert "there is no JobConstraint typo" in jobgate("hold typo", 6).stderr
    assert "there is no ClusterJobConstraint plain" in jobgate("hold plain --cluster", 6).stderr
    assert "use --cluster" in jobgate(f"hold {ns.name}", 6).stderr
    assert "has no concurrencyKey" in jobgate("hold plain --key acme", 2).stderr
    viewer = ns.kube.write_kubeconfig(tmp_path / "config", ns.name, ns.account("viewer", "jobgate-view"))
    assert "you may not hold plain" in jobgate("hold plain", 7, KUBECONFIG=str(viewer)).stderr
    assert ns.list("JobHold") == []
    name = jobgate(f"hold {ns.name} --cluster").stdout.strip()
    assert ns.get("JobHold", name)["spec"]["clusterConstraint"] == ns.name
    jobgate(f"release {name} --reason finished")


@pytest.mark.parallel
def test_the_refusal_of_the_admission_policy_names_the_missing_right(ns, jobgate, tmp_path):
    chart = render(f"--set=crds.install=false,fullnameOverride={ns.name},namespaces={{{ns.name}}}")
    ns.constraint("db", jobs=["a"])
    grant(ns, ns.account("intern", "jobgate-view"), "Role", {"resources": ["jobholds"], "verbs": ["create", "patch"]})
    kubeconfig = str(ns.kube.write_kubeconfig(tmp_path / "config", ns.name, "intern"))
    try:
        for kind in POLICY_KINDS:
            ns.kube.call("POST", kind.path(), chart[kind.name, f"{ns.name}-holds"])
        eventually(lambda: "denied request" in (Account(ns, "intern").take({"constraint": "db"}) or ""))
        assert jobgate("hold db", 7, KUBECONFIG=kubeconfig).stderr == (
            "error: you may not hold db: to take this hold, you need the right to update the JobConstraint db\n"
        )
    finally:
        for kind in POLICY_KINDS:
            ns.kube.call("DELETE", kind.path(name=f"{ns.name}-holds"))


@pytest.mark.parallel
def test_waiting_for_what_ones_own_hold_blocks_is_refused(ns, hold):
    script = "jobgate run migrate --each tenant=a,b,c --wait; echo run:$?; jobgate hold db -- true; echo hold:$?"
    holder = hold("outer", script=script)
    assert holder.process.wait(60) == 0
    assert "run:10\n" in holder.output and "hold:10\n" in holder.output, holder.output
    assert holder.output.count(f"your own hold {holder.name}") == 2
    eventually(lambda: [each["status"]["phase"] for each in ns.list("JobRun")] == ["Aborted"] * 3)
    assert ns.pods() == []


@pytest.mark.own_operator
def test_silence_a_restart_and_a_wipe_free_nothing(ns, hold, jobgate, kubelet, cluster, operator, database, tmp_path):
    """These cases are one test, since each would otherwise wait 30 s for NoEvidence."""

    async def cut(request, _):
        request.transport.abort()
        raise ConnectionResetError

    with Proxy(cluster) as proxy:
        far = {"KUBECONFIG": str(ns.kube.write_kubeconfig(tmp_path / "far", ns.name, "dba", proxy.url))}
        holders = {key: hold(key, "--key", key) for key in ("steady", "killed")}
        holders |= {key: hold(key, "--key", key, **far) for key in ("cut", "ends", "released")}
        tokens = {key: each.says("token").shows(phase="Running")["token"] for key, each in holders.items()}
        steady, killed, cut_off, ends, released = holders.values()
        killed_waiting = hold("killed-waiting", "--key", "steady").says("Queued: ")
        next_in_line = hold("next", "--key", "steady").says("Queued: ")
        ns.run("migrate-1", parameters={"tenant": "killed"})
        ns.wait("migrate-1", reason="Constraint")

        operator.stop()
        killed.process.kill()
        killed_waiting.process.kill()
        proxy.meddle = cut
        proxy.end_watches()
        ends.process.stdin.close()
        database.client.drop_database(database)
        operator.lead()

        for each in (killed, cut_off, ends, released):
            assert each.shows(phase="Running", reason="NoEvidence")["token"] == tokens[each.label]
        killed_waiting.shows(phase="Aborted", reason="Abandoned")
        assert (steady.shows()["reason"], next_in_line.shows()["phase"], ns.pods()) == ("Held", "Queued", [])
        cut_off.says("cannot send the heartbeat")
        ends.says("cannot report the end")
        jobgate(f"release {released.name} --reason 'it looks dead'")

        proxy.meddle = None
        assert ends.process.wait(30) == 0
        ends.shows(phase="Succeeded", reason="Completed")
        assert released.process.wait(30) == 5
        assert "stopping the command" in released.output and "done" not in released.output
        cut_off.says("gets through again").shows(reason="Held")
        assert cut_off.finish() == 0

    assert ns.pods() == []
    jobgate(f"release {killed.name} --reason 'I killed it'")
    kubelet.finish("migrate-1")
    ns.wait("migrate-1", phase="Succeeded")

    # A wipe while the operator runs.
    database.client.drop_database(database)
    assert steady.finish() == 0
    next_in_line.says("token")
    assert next_in_line.shows(phase="Running")["token"] > max(tokens.values())


def test_cleanup_removes_the_finalizer_of_a_hold(ns, hold, jobgate, operator):
    holder = hold("uninstalled").says("token")
    name = holder.name
    assert ns.get("JobHold", name)["metadata"]["finalizers"] == [names.FINALIZER]
    operator.stop()
    assert f"JobHold {ns.name}/{name}: FinalizerRemoved" in jobgate("cleanup").stdout
    ns.delete("JobHold", name)
    assert ns.get("JobHold", name) is None
    assert holder.process.wait(30) == 5
    holder.says("; stopping the command")

    operator.lead()
    eventually(lambda: "NoEvidence" in jobgate(f"status {name}").stdout)
    assert "Released" in jobgate(f"release {name} --reason 'it has stopped' -o json").stdout
