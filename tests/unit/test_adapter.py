"""What the adapter makes of an executor's answers."""

import json
import subprocess
import sys

import pytest

from jobgate.adapter.attempt import parameters
from jobgate.adapter.executor import MAX_STATUS_BYTES, Executor, ExecutorError, NotStarted, Outage, Started
from jobgate.adapter.output import Log
from jobgate.core.context import RunContext
from jobgate.core.records import Message
from sandbox.host import free_ports
from tests.support.executors import ScriptedExecutor
from tests.unit.builders import NOW, at, stamp, starting


@pytest.fixture
def server():
    with ScriptedExecutor(None) as server:
        yield server


def start(server, answer, **mounts):
    server.answer = lambda *_: answer
    return Executor(server.url, **mounts).start("a", "id", {})


@pytest.mark.parametrize(
    ("code", "link", "upload", "adopted"),
    [
        (201, "/jobs/a/1", False, False),
        (201, "a/1", True, False),
        (201, '<{url}a/1>; rel="self"', False, False),
        (303, "/jobs/a/1", False, True),
        (200, "/jobs/a/1", True, True),
    ],
)
def test_an_accepted_start(server, tmp_path, code, link, upload, adopted):
    headers = {"Link": link.format(url=server.url), "Location": "/elsewhere"}
    started = start(server, (code, headers, b""), scripts=tmp_path if upload else None)
    assert (started, server.requests) == (Started(f"{server.url}a/1", adopted), ["POST /jobs/a/start"])


@pytest.mark.parametrize(
    ("answer", "error", "words"),
    [
        ((404, {}, {"message": "no such job"}), NotStarted, "404: no such job"),
        ((500, {}, {"result": {"message": "no disk"}}), NotStarted, "500: no disk"),
        ((503, {"Content-Length": "99"}, b"cut"), NotStarted, "503"),
        ((307, {"Location": "/elsewhere"}, b""), NotStarted, "307"),
        (None, ExecutorError, "answer was lost"),
        ((502, {}, b""), ExecutorError, "502"),
        ((504, {}, b""), ExecutorError, "504"),
        ((202, {"Link": "/jobs/a/1"}, b""), ExecutorError, "202"),
        ((201, {}, b""), ExecutorError, "no Link"),
    ],
)
def test_only_a_definite_refusal_means_not_started(server, answer, error, words):
    with pytest.raises(error, match=words):
        start(server, answer)
    assert server.requests == ["POST /jobs/a/start"]


@pytest.mark.parametrize(
    "link",
    [
        "https://127.0.0.1:{port}/1",
        "http://localhost:{port}/1",
        "//127.0.0.1:{other}/1",
        "http://user@127.0.0.1:{port}/1",
        "http://127.0.0.1:port/1",
    ],
)
def test_another_origin_is_never_called(server, link):
    with ScriptedExecutor(lambda *_: None) as other:
        link = link.format(port=server.server_port, other=other.server_port)
        with pytest.raises(ExecutorError, match="same scheme, host and port"):
            start(server, (201, {"Link": link}, b""))
        with pytest.raises(ExecutorError):
            Executor(server.url).status(link)
    assert (server.requests, other.requests) == (["POST /jobs/a/start"], [])


def test_a_connection_that_was_never_made_means_not_started():
    with pytest.raises(NotStarted, match="cannot connect"):
        Executor(f"http://127.0.0.1:{free_ports(1)[0]}").start("a", "id", {})


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"pass": "hush"}, "none of the keys"),
        ({"password": "hush"}, "both a username and a password"),
        ({"token": "hush", "username": "u", "password": "hush"}, "either a token"),
        ({"token": "hush\nhush"}, "printable ASCII"),
        ({"ca.crt": "hush"}, "not a PEM certificate"),
        ({"ca.crt": ""}, "not a PEM certificate"),
    ],
)
def test_a_bad_secret_is_named_and_not_quoted(server, tmp_path, files, words):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(NotStarted, match=words) as raised:
        start(server, None, secret=tmp_path)
    assert ("hush" in str(raised.value), server.requests) == (False, [])


@pytest.mark.parametrize(
    ("answer", "error", "words"),
    [
        (None, Outage, "does not answer"),
        ((503, {}, b""), Outage, "503"),
        ((404, {}, {"status": "FINISHED"}), ExecutorError, "404"),
        ((302, {"Location": "/elsewhere"}, b""), ExecutorError, "302"),
        ((200, {}, b"<html>"), ExecutorError, "not JSON"),
        ((200, {}, {"status": "DONE"}), ExecutorError, "RUNNING"),
        ((200, {}, b" " * (MAX_STATUS_BYTES + 1)), ExecutorError, "longer than"),
    ],
)
def test_what_is_not_a_status(server, answer, error, words):
    server.answer = lambda *_: answer
    with pytest.raises(ExecutorError, match=words) as raised:
        Executor(server.url).status(f"{server.url}a/1")
    assert (raised.type, server.requests) == (error, ["GET /jobs/a/1"])


@pytest.mark.parametrize(
    ("answers", "printed"),
    [
        (["a b", "a b", "a b c"], "a b c"),
        (["a", "a a", "a a a"], "a a a"),
        (["a b c", "b c d", "d e f", "x y z"], "a b c d e f x y z"),
        (["a b", "", "a b c"], "a b c"),
        (["a b", "a bc d"], "a b bc d"),
        (["\ud800"], "?"),
    ],
)
def test_each_log_line_is_printed_once(capsys, answers, printed):
    log = Log()
    for answer in answers:
        log.show(answer.split())
    assert capsys.readouterr().out.splitlines() == printed.split()


def test_a_triggers_data_goes_with_the_parameters():
    def sent(**fields):
        run = starting(parameters={"x": "1"}, **fields)
        return parameters(RunContext.of(run, run.current))

    assert sent() == {"x": "1"}
    assert sent(slice=(NOW, at(60))) == {"x": "1", "JOBGATE_SLICE_START": stamp(0), "JOBGATE_SLICE_END": stamp(60)}
    (message,) = json.loads(sent(messages=[Message(id="m", body="text", published_at=NOW)])["JOBGATE_MESSAGES"])
    assert message["body"] == "text"


def test_the_adapter_loads_no_heavy_library():
    code = "import sys, jobgate.adapter.__main__; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"kopf", "kubernetes", "pymongo", "aiohttp"} & set(loaded)
