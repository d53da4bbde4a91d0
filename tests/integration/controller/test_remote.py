"""Remote jobs: the real operator, the adapter as a process in place of its pod, and the example executor."""

import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, closing

import httpx
import pytest

from jobgate.core.model.pods import START_ANNOTATION
from jobgate.resources import names
from tests.support.executors import ExampleExecutor, ScriptedExecutor, certificate
from tests.support.kube import eventually, template
from tests.support.kubelet import exited

RUNNING = (200, {}, {"status": "RUNNING", "message": "at work"})
FINISHED = (200, {}, {"status": "FINISHED", "result": {"ok": True}})
ACCEPTED = (201, {"Link": "/jobs/a/1"}, b"")


class Adapter:
    """Runs the pod's command with its variables and files, as a kubelet would."""

    def __init__(self, kubelet, run, folder, files):
        self.kubelet, self.pod = kubelet, kubelet.start(run)
        self.name, ns = self.pod["metadata"]["name"], kubelet.ns
        self.root = folder / self.name
        own = {
            "jobgate/context.json": self.pod["metadata"]["annotations"][names.CONTEXT_ANNOTATION],
            "jobgate/token": ns.kube.token(ns.name, "default", pod=self.name),
        }
        for path, text in (own | files).items():
            (self.root / path).parent.mkdir(parents=True, exist_ok=True)
            (self.root / path).write_text(text)
        (container,) = self.pod["spec"]["containers"]
        env = {each["name"]: each["value"].replace("$$", "$") for each in container["env"]}
        with (self.root / "stdout").open("w") as out:
            self.process = subprocess.Popen([sys.executable, *container["command"][1:], self.root], env=env, stdout=out)

    @property
    def lines(self):
        return (self.root / "stdout").read_text().splitlines()

    def exit(self):
        code = self.process.wait(60)
        self.kubelet.report(self.pod, "Failed" if code else "Succeeded", exited(code if code >= 0 else 128 - code))
        return code


@pytest.fixture
def cleanup(ns):
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def adapter(kubelet, tmp_path, cleanup):
    def start(run, files=None):
        started = Adapter(kubelet, run, tmp_path, files or {})
        cleanup.enter_context(started.process)
        cleanup.callback(started.process.kill)
        return started

    return start


@pytest.fixture
def executor(tmp_path, cleanup):
    """Its job `a` runs until the file `done` exists."""
    executor = cleanup.enter_context(closing(ExampleExecutor(tmp_path)))
    executor.done = tmp_path / "done"
    executor.add("a", f'echo one; echo "$PARAM_X"; until [ -e {executor.done} ]; do sleep 0.1; done; echo three')
    return executor


def define(ns, executor, remote=None, **spec):
    ns.job("a", remote={"url": executor.url, "pollInterval": "1s", **(remote or {})}, **spec)


@pytest.mark.own_operator
def test_a_job_is_started_once_and_followed_through_an_operator_restart(ns, executor, adapter, operator, capfd):
    define(ns, executor, parameters={"x": ""})
    ns.run("a-1", parameters={"x": "$(two) é"})
    pod = adapter("a-1")
    ns.wait("a-1", phase="Running", message="a is running as process")
    operator.stop()
    eventually(lambda: "waiting for the operator" in capfd.readouterr().err, "the adapter to miss the operator")
    executor.done.touch()
    eventually(lambda: "three" in pod.lines, "the log to go on")
    operator.start()

    ns.wait("a-1", phase="Succeeded", message="a exited with code 0", exitCode=0)
    assert (pod.exit(), pod.lines, executor.starts) == (0, ["one", "$(two) é", "three"], 1)
    eventually(lambda: not ns.get("Pod", pod.name)["metadata"].get("finalizers"), "the pod to be let go")
    assert "deletionTimestamp" not in ns.get("Pod", pod.name)["metadata"]


@pytest.mark.parallel
def test_a_running_job_is_adopted_and_an_abort_stops_it(ns, executor, adapter):
    link = httpx.post(f"{executor.url}a/start", json={"client_id": "", "parameters": {}}, trust_env=False).headers[
        "Link"
    ]
    define(ns, executor)
    ns.run("a-1")
    adapter("a-1")
    ns.wait("a-1", data={"resumedAlreadyRunningJob": str(httpx.URL(executor.url).join(link))})
    ns.patch("JobRun", "a-1", {"spec": {"abort": True}})
    ns.wait("a-1", phase="Aborted", exitCode=143)


@pytest.mark.parallel
def test_a_slice_never_adopts_a_job_that_has_other_data(ns, executor, adapter):
    httpx.post(f"{executor.url}a/start", json={"client_id": "", "parameters": {}}, trust_env=False)
    define(ns, executor, slices={"start": "2026-01-01T00:00:00Z", "end": "2026-01-01T01:00:00Z", "step": "1h"})
    name = eventually(lambda: ns.list("JobRun"))[0]["metadata"]["name"]
    adapter(name)
    ns.wait(name, phase="Queued", message="busy with another run")


@pytest.mark.parallel
def test_a_killed_adapter_is_replaced_even_when_its_jobrun_is_deleted(ns, executor, adapter, holds, record):
    define(ns, executor)
    ns.run("a-1")
    first = adapter("a-1")
    ns.wait("a-1", message="a is running")
    first.process.kill()
    ns.delete("JobRun", "a-1")
    eventually(lambda: record("a-1")["phase"] == "Stopping")
    first.exit()
    eventually(lambda: ns.get("Pod", first.name) is None, "the first adapter to be removed", timeout=30)
    assert holds(ns) == ["a-1"]

    second = adapter("a-1")
    assert "ownerReferences" not in second.pod["metadata"]
    second.exit()
    assert (record("a-1")["phase"], len(record("a-1")["attempts"]), executor.starts) == ("Aborted", 1, 1)
    eventually(lambda: ns.pods() == [], "the second adapter to be removed")


@pytest.mark.parallel
def test_scripts_are_uploaded_over_tls_with_credentials(ns, adapter, tmp_path, cleanup):
    cert, key = certificate(tmp_path)
    (tmp_path / "login").mkdir()
    (tmp_path / "login/username").write_text("jobs")
    (tmp_path / "login/password").write_text("sésame")
    options = ("--cert", cert, "--key", key, "--secret", tmp_path / "login", "--uploads")
    executor = cleanup.enter_context(closing(ExampleExecutor(tmp_path, *options)))
    define(ns, executor, {"name": "other", "scripts": "files", "secret": "login"})
    files = {
        "remote/scripts/run": "#!/bin/sh\n./helper; exit 3",
        "remote/scripts/helper": "#!/bin/sh\nls -A",
        "remote/scripts/..data/run": "",
        "remote/secret/username": "jobs",
        "remote/secret/password": "sésame\n",
    }
    trusted = files | {"remote/secret/ca.crt": cert.read_text()}
    for run, mounted, message, lines in (
        ("a-1", files, "CERTIFICATE_VERIFY_FAILED", []),
        ("a-2", trusted | {"remote/secret/password": "wrong"}, "refused the start with 401", []),
        ("a-3", trusted, "other exited with code 3", ["helper", "run"]),
    ):
        ns.run(run)
        pod = adapter(run, mounted)
        ns.wait(run, phase="Failed", message=message)
        assert (pod.exit(), pod.lines) == (1, lines)


@pytest.mark.parallel
def test_an_unclear_start_is_held_until_released(ns, adapter, holds, cleanup):
    executor = cleanup.enter_context(ScriptedExecutor(lambda *_: (504, {}, b"")))
    define(ns, executor, retry={"limit": 3, "delay": "0s"})
    ns.run("a-1")
    adapter("a-1").exit()
    ns.wait("a-1", reason="NoEvidence", message="answered with 504")
    assert holds(ns) == ["a-1"]
    ns.patch("JobRun", "a-1", {"spec": {"release": "it is not running"}})
    ns.wait("a-1", reason="Released")
    assert executor.requests == ["POST /jobs/a/start"]


@pytest.mark.parallel
def test_sigterm_waits_for_the_answer_to_the_start(ns, adapter, cleanup):
    signalled = threading.Event()
    executor = cleanup.enter_context(
        ScriptedExecutor(lambda method, _: FINISHED if method == "GET" else signalled.wait(60) and ACCEPTED)
    )
    define(ns, executor)
    ns.run("a-1")
    first = adapter("a-1")
    eventually(lambda: executor.requests, "the start")
    first.process.send_signal(signal.SIGTERM)
    signalled.set()
    assert first.exit() == 143
    adapter("a-1")
    ns.wait("a-1", phase="Succeeded")
    assert executor.requests == ["POST /jobs/a/start", "GET /jobs/a/1"]


@pytest.mark.parallel
def test_an_outage_or_a_lost_job_is_trouble_and_no_end(ns, adapter, cleanup):
    executor = cleanup.enter_context(ScriptedExecutor(lambda method, _: ACCEPTED if method == "POST" else None))
    define(ns, executor)
    ns.run("a-1")
    pod = adapter("a-1")
    ns.wait("a-1", reason="NoEvidence", message="does not answer")
    assert executor.requests.count("GET /jobs/a/1") >= 6
    executor.answer = lambda *_: RUNNING
    ns.wait("a-1", reason="Running", message="at work")
    executor.answer = lambda *_: (404, {}, b"")
    ns.wait("a-1", reason="NoEvidence", message="answers 404")

    ns.patch("JobRun", "a-1", {"spec": {"release": "the host was rebuilt"}})
    assert pod.exit() == 1
    ns.wait("a-1", reason="Released")


@pytest.mark.own_operator
def test_an_adapter_rides_out_a_wipe_of_mongodb(ns, executor, adapter, database, operator, capfd):
    define(ns, executor)
    ns.run("a-1")
    pod = adapter("a-1")
    ns.wait("a-1", message="a is running")
    database.runs.delete_many({"namespace": ns.name})
    executor.done.touch()
    eventually(lambda: "is being rebuilt" in capfd.readouterr().err, "the adapter to be told to wait")
    # Sooner than the next resync.
    operator.stop()
    operator.start()
    ns.wait("a-1", phase="Succeeded")
    assert (pod.exit(), executor.starts) == (0, 1)


@pytest.mark.own_operator
def test_a_job_is_found_again_when_its_adapter_and_its_record_are_lost_together(
    ns, executor, adapter, database, operator, holds
):
    define(ns, executor)
    ns.run("a-1")
    first = adapter("a-1")
    ns.wait("a-1", message="a is running")
    assert ns.get("Pod", first.name)["metadata"]["annotations"][START_ANNOTATION].startswith(executor.url)
    operator.stop()
    first.process.kill()
    first.exit()
    database.runs.delete_many({"namespace": ns.name})
    operator.start()

    second = adapter("a-1")
    eventually(lambda: ns.get("Pod", first.name) is None, "the first adapter to be removed", timeout=30)
    assert holds(ns) == ["a-1"]
    executor.done.touch()
    ns.wait("a-1", phase="Succeeded")
    assert (second.exit(), executor.starts) == (0, 1)


@pytest.mark.parallel
def test_a_dead_adapter_stays_while_no_other_can_be_launched(ns, executor, adapter, holds):
    define(ns, executor)
    ns.run("a-1")
    first = adapter("a-1")
    ns.wait("a-1", message="a is running")
    ns.apply({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}, "spec": {"hard": {"pods": 0}}})
    ns.patch("ResourceQuota", "none", {"status": {"hard": {"pods": 0}, "used": {"pods": 0}}}, "/status")
    eventually(lambda: refuses_pods(ns), "the quota to take effect")
    first.process.kill()
    first.exit()
    ns.wait("a-1", reason="NoEvidence", message="no adapter can be launched")
    assert (holds(ns), ns.get("Pod", first.name)["metadata"]["finalizers"]) == (["a-1"], [names.FINALIZER])
    ns.patch("JobRun", "a-1", {"spec": {"release": "it is not running"}})
    eventually(lambda: ns.pods() == [], "the adapter to be removed", timeout=30)


def refuses_pods(ns):
    pod = {"metadata": {"name": "trial"}, **template()}
    return ns.kube.http.post(ns.path("Pod"), params={"dryRun": "All"}, json=pod).status_code == 403


@pytest.mark.parallel
def test_the_adapters_pod_takes_the_jobs_settings(ns, kubelet):
    toleration = {"key": "egress", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 0}
    settings = {
        "labels": {"mesh": "off", names.JOB_LABEL: "other"},
        "annotations": {"linkerd.io/inject": "disabled", START_ANNOTATION: "sent"},
        "nodeSelector": {"pool": "egress"},
        "tolerations": [toleration],
    }
    ns.create("JobDefinition", "a", {"remote": {"url": "http://127.0.0.1/jobs/", "adapter": settings}})
    ns.run("a-1")
    metadata, spec = (kubelet.pod("a-1")[part] for part in ("metadata", "spec"))
    assert [metadata["labels"][key] for key in settings["labels"]] == ["off", "a"]
    assert [metadata["annotations"][key] for key in settings["annotations"]] == ["disabled", "unsent"]
    assert (spec["nodeSelector"], spec["tolerations"][0]) == ({"pool": "egress"}, toleration)
