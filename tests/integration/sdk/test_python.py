"""Python jobs as workers and as a pod's process, against a real operator."""

import json
import os
import socket
import subprocess
import sys
import threading

import pytest
from typer.testing import CliRunner

from jobgate import Job, Scheduler
from jobgate.cli import app
from jobgate.protocol.reports import RESULT_PREFIX
from jobgate.resources import names
from tests.support.kube import eventually


class Resize(Job):
    def __init__(self):
        self.gate, self.began, self.ended = threading.Event(), [], []

    def execute(self, ctx):
        ctx.data["size"] = "small"
        ctx.progress(50, "halfway")
        self.began.append(ctx.run_name)
        try:
            while not self.gate.is_set():
                ctx.sleep(0.02)
        finally:
            self.ended.append(ctx.run_name)
        return 6 + ctx.publish("resized", ctx.run_name)


@pytest.fixture
def token_file(ns, tmp_path):
    (tmp_path / "token").write_text(ns.kube.token(ns.name, ns.account("worker", "jobgate-worker")))
    return tmp_path / "token"


@pytest.fixture
def serve(ns, operator, token_file):
    made = []

    def start(*jobs):
        made.append(Scheduler(jobs, url=operator.url, token_file=token_file, namespace=ns.name, version="1.2"))
        return made[-1].start()

    yield start
    operator.start()
    for scheduler in made:
        scheduler.stop(abort=True)


@pytest.fixture
def jobgate(ns, cluster, operator):
    def call(line):
        env = {"KUBECONFIG": str(cluster.kubeconfig), "JOBGATE_URL": operator.url}
        result = CliRunner().invoke(app, ["-n", ns.name, *line.split()], env=env, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return call


@pytest.mark.parallel
def test_a_worker_obeys_what_was_tuned_and_drains(ns, serve, jobgate, api, token_file, caplog):
    ns.job("resize", worker={}, timeouts={"execution": "1h"})
    token, job = token_file.read_text(), Resize()
    token_file.write_text("expired")
    worker = serve(job)
    eventually(lambda: "not a valid ServiceAccount token" in caplog.text)
    token_file.write_text(token)

    ns.run("resize-1")
    ns.wait("resize-1", phase="Running", progress=50, message="halfway")
    assert caplog.text.count("resize: using the stored definition; the class differs in timeouts") == 1
    (seen,) = json.loads(jobgate("workers -o json"))
    assert (seen["busy"], seen["identity"]["pid"], seen["identity"]["version"]) == (1, os.getpid(), "1.2")
    assert "Disabled" in jobgate(f"workers --disable {seen['identity']['id']}")
    ns.patch("JobRun", "resize-1", {"spec": {"abort": True}})
    ns.wait("resize-1", phase="Aborted")
    assert job.ended == ["resize-1"]

    ns.run("resize-2")
    ns.wait("resize-2", reason="NoWorker")
    jobgate(f"workers --enable {seen['identity']['id']}")
    ns.wait("resize-2", phase="Running")
    stopping = threading.Thread(target=worker.stop)
    stopping.start()
    eventually(lambda: "Draining" in jobgate("workers"))
    job.gate.set()
    stopping.join()
    ns.wait("resize-2", phase="Succeeded", items=7)
    assert [each["body"] for each in api.get("/topics/resized/messages").json()["messages"]] == ["resize-2"]
    assert jobgate("workers").splitlines()[1].split()[5:12:3] == ["Stopped", "0/1", "7"]
    assert jobgate("history --latest-success").splitlines()[1].split()[7] == "7"
    eventually(lambda: "SPEED" in jobgate("status"))


@pytest.mark.own_operator
def test_a_worker_rides_out_the_loss_of_the_operator_and_its_store(ns, serve, operator, database, holds):
    patient, hasty = Resize(), Resize()
    hasty.name, hasty.release_after = "hasty", "4s"
    serve(patient, hasty)
    for name in ("resize-1", "hasty-1"):
        ns.run(name)
        ns.wait(name, phase="Running", data={"size": "small"})
    operator.stop()
    eventually(lambda: hasty.ended)
    database.client.drop_database(database)
    operator.start()

    ns.wait("hasty-1", phase="Failed", message="no contact")
    eventually(lambda: holds(ns) == ["resize-1"])
    patient.gate.set()
    ns.wait("resize-1", phase="Succeeded", items=7, data={"size": "small"})
    assert patient.began == ["resize-1"]


POD_JOB = """
from jobgate import Job

class Work(Job):
    def execute(self, ctx):
        ctx.progress(10)
        if ctx.parameters["do"] == "hang":
            ctx.sleep(600)
        if ctx.parameters["do"] == "publish":
            ctx.publish("done", ctx.run_name)
            ctx.log("published")
        return 3
"""
POD_MAIN = (
    "import sys; from pathlib import Path; from jobgate.sdk import pod; "
    "sys.exit(pod.main('work:Work', Path(), Path('termination-log')))"
)


@pytest.mark.parallel
@pytest.mark.parametrize(
    ("do", "code", "result"), [("publish", 0, "Succeeded"), ("hang", 1, "Failed"), ("", 0, "Succeeded")]
)
def test_in_a_pod(ns, kubelet, operator, api, record, tmp_path, do, code, result):
    ns.job("work", parameters={"do": do})
    ns.run("work-1")
    metadata = kubelet.start("work-1")["metadata"]
    (tmp_path / "work.py").write_text(POD_JOB)
    (tmp_path / "context.json").write_text(metadata["annotations"][names.CONTEXT_ANNOTATION])
    (tmp_path / "token").write_text(ns.kube.token(ns.name, "default", pod=metadata["name"]))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = operator.url if do else f"http://127.0.0.1:{closed.getsockname()[1]}"
        process = subprocess.Popen([sys.executable, "-c", POD_MAIN], cwd=tmp_path, env={"JOBGATE_URL": url})
        try:
            if do == "hang":
                ns.wait("work-1", progress=10)
                process.terminate()
            assert process.wait(60) == code
        finally:
            process.kill()
    ending = json.loads((tmp_path / "termination-log").read_text().removeprefix(RESULT_PREFIX))
    assert (ending["result"], ending.get("items")) == (result, None if code else 3)
    if do == "publish":
        assert [line["text"] for line in record("work-1")["report"]["lines"]] == ["published"]
        assert [each["body"] for each in api.get("/topics/done/messages").json()["messages"]] == ["work-1"]
