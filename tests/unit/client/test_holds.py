"""How the Client reads a JobHold, and what `jobgate hold` refuses before it reaches a cluster."""

import shlex

import pytest
from typer.testing import CliRunner

from jobgate import Client, RunView
from jobgate.cli import app
from jobgate.client import own_holds
from jobgate.client.held import why_stop
from jobgate.client.states import run_origin
from jobgate.resources import names
from tests.unit import builders

STARTED = {"host": "box", "pid": 1, "started": True}
FAILED = {"job": "migrate", "run": "migrate-1", "lastToken": 3}


def view(phase="Running", shows="Held", metadata=None, **spec):
    meta = builders.meta("h") | {"annotations": {names.REQUESTED_BY_ANNOTATION: "ann"}} | (metadata or {})
    status = {"phase": phase, "reason": shows, "message": "text", "runId": meta["uid"], "token": 7}
    status["requestedBy"] = "ann"
    subject = {} if "afterFailure" in spec else {"constraint": "db"}
    return RunView.read({"kind": "JobHold", "metadata": meta, "spec": subject | spec, "status": status})


@pytest.mark.parametrize(
    ("hold", "job", "work"),
    [
        (view(), "hold:db", "ann"),
        (view(reason="reindex"), "hold:db", "ann: reindex"),
        (view(afterFailure=FAILED), "hold:migrate", "the failure of migrate-1"),
    ],
)
def test_a_hold_reads_as_a_run_with_who_and_why(hold, job, work):
    assert (hold.job, hold.token, run_origin(hold).work) == (job, 7, work)


@pytest.mark.parametrize(
    ("hold", "cause"),
    [
        (view(process=STARTED), None),
        (view(shows="NoEvidence", process=STARTED), None),
        (view(process=STARTED, release="too early, so it is ignored"), None),
        (view(process=STARTED | {"started": False}, release="not now"), "h was released: not now"),
        (view(process=STARTED, abort=True), "h was aborted"),
        (view(process=STARTED, metadata={"deletionTimestamp": "2027-01-01T00:00:00Z"}), "h was deleted"),
        (view("Succeeded", "Released", process=STARTED), "h has ended Succeeded (Released): text"),
    ],
)
def test_when_the_work_must_stop(hold, cause):
    assert why_stop(hold) == cause


def test_own_holds_are_those_of_the_environment_and_of_the_enclosing_blocks(monkeypatch):
    monkeypatch.setenv(own_holds.VARIABLE, "a/outer")
    with own_holds.inside("b/inner"):
        assert own_holds.own_holds() == ["a/outer", "b/inner"]
    assert own_holds.own_holds() == ["a/outer"]


def test_without_own_holds_the_cluster_is_not_asked(monkeypatch):
    monkeypatch.delenv(own_holds.VARIABLE, raising=False)
    client = Client("ns")
    client._cluster = None
    client.refuse_own_hold(["id"])


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("db --key '' -- true", 2, "key: it is empty"),
        (f"db --key {'k' * 254} -- true", 2, "key: "),
        (f"db --reason {'r' * 501}", 2, "reason: "),
        ("DB -- true", 2, "cannot be the name of a constraint"),
        ("db --timeout 5 -- true", 2, "--timeout: '5' must be a duration"),
        ("db -o json -- true", 2, "would mix"),
        ("db echo -n other", 2, "then --"),
        ("-- db true", 2, "then --"),
        ("db --", 2, "no command after --"),
        ("db -- no-such-program", 127, "command not found"),
        ("db -- ''", 127, "command not found"),
        ("db -- /dev/null", 126, "not executable"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_is_refused_before_a_hold_is_requested(line, code, words, tmp_path):
    result = CliRunner().invoke(app, ["hold", *shlex.split(line)], env={"KUBECONFIG": str(tmp_path / "none")})
    assert (result.exit_code, words in result.output) == (code, True), result.output
