"""What the adapter makes of an executor's answers."""

import json
import subprocess
import sys
import tracemalloc
from types import SimpleNamespace

import pytest
from hypothesis import given, strategies as st

from jobgate import AccessDenied, InvalidRequest, NotFound, Unreachable, WrongState
from jobgate.adapter.attempt import RemoteAttempt, parameters
from jobgate.adapter.executor import ExecutorClient, ExecutorError, NotStarted, Outage, Started
from jobgate.adapter.output import Log
from jobgate.adapter.status import LONGEST_STRING, MAX_OUTLINE, read_status
from jobgate.client.operator_client import OperatorClient
from jobgate.core.run.context import context_of
from jobgate.protocol.context import Message
from jobgate.protocol.remote import AdapterInstructions, AdapterSettings
from jobgate.protocol.reports import ReportReply, Update
from sandbox.host import free_ports
from tests.support.executors import ScriptedExecutor
from tests.unit.builders import NOW, at, stamp, starting


@pytest.fixture
def server():
    with ScriptedExecutor(None) as server:
        yield server


def start(server, answer, **mounts):
    server.answer = lambda *_: answer
    return ExecutorClient(server.url, **mounts).start("a", "id", {})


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
        ((500, {}, {"result": {"message": "no disk"}}), ExecutorError, "500, which does not say.*: no disk"),
        ((503, {}, b"upstream reset"), ExecutorError, "503"),
        ((501, {}, b""), NotStarted, "501"),
        ((415, {"Content-Length": "99"}, b"cut"), NotStarted, "415"),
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
            ExecutorClient(server.url).status(link)
    assert (server.requests, other.requests) == (["POST /jobs/a/start"], [])


def test_a_connection_that_was_never_made_means_not_started():
    with pytest.raises(NotStarted, match="cannot connect"):
        ExecutorClient(f"http://127.0.0.1:{free_ports(1)[0]}").start("a", "id", {})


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
        ((200, {}, b'{"status": "FINISHED", "log_lines": ["a", "b'), ExecutorError, "not JSON"),
        ((200, {}, b'{"status": "FINISHED", "log_lines": ["a",]}'), ExecutorError, "not JSON"),
        ((200, {}, {"status": "FINISHED", "log_lines": ["a", 1, "b"]}), ExecutorError, "log_lines"),
        ((200, {}, b" " * (MAX_OUTLINE + 1)), ExecutorError, "longer than"),
        ((200, {}, {"status": "FINISHED", "other": ["x" * 2**10] * 2**13}), ExecutorError, "longer than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_status(server, answer, error, words):
    server.answer = lambda *_: answer
    with pytest.raises(ExecutorError, match=words) as raised:
        ExecutorClient(server.url).status(f"{server.url}a/1")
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


@given(st.lists(st.text('a"\\u,]{é😀\n')), st.integers(1, 20), st.booleans(), st.sampled_from([None, 1]))
def test_a_status_reads_the_same_in_any_chunks(lines, size, escaped, indent):
    body = {"other": {"log_lines": ["x", "y"]}, "message": "log_lines", "log_lines": lines, "status": "RUNNING"}
    text = json.dumps(body, ensure_ascii=escaped, indent=indent)
    status, dropped = read_status(text[start : start + size] for start in range(0, len(text), size))
    assert (status.log_lines, status.message, dropped) == (lines, "log_lines", 0)


@pytest.mark.parametrize("size", [999, 50_001, 10**7])
def test_a_long_line_is_cut_at_the_same_place_in_any_chunks(size):
    text = json.dumps({"log_lines": ["aé" * LONGEST_STRING, "next"], "status": "RUNNING"})
    status, _ = read_status(text[start : start + size] for start in range(0, len(text), size))
    assert status.log_lines == ["aé" * (LONGEST_STRING // 7) + "a", "next"]


@pytest.mark.parametrize("piece", ["x" * 2**16, ("x" * 1020 + '", "') * 64], ids=["one line", "many lines"])
def test_a_log_of_any_length_is_read_in_bounded_memory(piece):
    chunks = ['{"log_lines": ["', *[piece] * 1024, '", "last"], "status": "FINISHED"}']
    tracemalloc.start()
    try:
        status, _ = read_status(chunks)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (status.status, status.log_lines[-1]) == ("FINISHED", "last")
    assert peak < 20 * 2**20


def test_lines_are_printed_once_when_the_start_of_the_log_is_dropped(capsys):
    log = Log()
    for lines, dropped in (("a a a", 0), ("a a a", 1), ("a a a", 1), ("x y z", 6)):
        log.show(lines.split(), dropped)
    printed = capsys.readouterr()
    assert (printed.out.split(), printed.err) == ([*"aaaaxyz"], "jobgate: 2 lines of the log are left out\n")


def ended(code, finish_time="None", **more):
    """As Otto's executor says it."""
    result = {"ok": code == 0, "exit_code": code}
    return 200, {}, {"status": "FINISHED", "finish_time": finish_time, "result": result, **more}


RUNNING = (200, {}, {"status": "RUNNING"})
STOPPED = (200, {}, {"status": "FINISHED", "result": {"ok": True}})


@pytest.fixture
def follow(server, monkeypatch):
    """Runs an adapter in virtual time against these statuses, and returns all that it told the operator."""
    clock = SimpleNamespace(now=1000.0)
    clock.monotonic = lambda: clock.now
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr("jobgate.adapter.attempt.time", clock)

    def follow(statuses, stops=(), start=201, earlier=False, errors=(), **fields):
        told, polls, stop_answers, errors = [], iter(statuses), iter(stops), iter(errors)

        def answer(method, path):
            if path.endswith("/start"):
                return start, {"Link": "/jobs/a/1"}, b""
            return next(polls if method == "GET" else stop_answers, None)

        def post(_, path, report):
            if error := next(errors, None):
                raise error
            if path == "/v1/report":
                return None
            told.append(report)
            assert len(told) < 500, "the adapter never ends"
            return AdapterInstructions(may_start=report.starting, stop=bool(stops) and not report.starting)

        server.answer, run = answer, starting(**fields)
        operator = SimpleNamespace(post=post)
        settings = AdapterSettings(remote={"url": server.url}, uri=f"{server.url}a/1" if earlier else None)
        RemoteAttempt(settings, context_of(run, run.current), operator, ExecutorClient(server.url)).run()
        return told

    return follow


@pytest.mark.parametrize(("polls", "troubled"), [(1, False), (40, True)])
def test_a_guessed_end_is_never_believed(follow, polls, troubled):
    told = follow([RUNNING, *[ended(-1)] * polls, RUNNING, ended(0)])
    assert (told[-1].verdict.result, told[-2].trouble) == ("Succeeded", None)
    assert any("exit code -1" in (report.trouble or "") for report in told) is troubled


@pytest.mark.parametrize("error", [Unreachable, AccessDenied, NotFound])
def test_the_adapter_waits_for_an_operator_that_is_away_and_says_so_once(follow, capsys, error):
    assert follow([ended(0)], errors=[error("not now")] * 3)[-1].verdict.result == "Succeeded"
    assert capsys.readouterr().err.count("waiting for the operator (not now)") == 1


@pytest.mark.parametrize("error", [InvalidRequest, WrongState])
def test_a_refusal_ends_the_adapter_unless_only_an_update_was_refused(follow, server, error):
    with pytest.raises(error):
        follow([], errors=[error("no")])
    assert server.requests == []
    assert follow([ended(0)], start=303, errors=[None, error("no")])[-1].verdict.result == "Succeeded"


def test_an_update_that_a_proxy_refuses_does_not_block_the_result(follow, server, tmp_path):
    (token := tmp_path / "token").write_text("secret")
    server.answer = lambda *_: (413, {}, b"too large for the mesh")
    with pytest.raises(Unreachable) as refusal:
        OperatorClient(server.url, token, None).post(ReportReply, "/v1/report", Update())
    assert follow([ended(0)], start=303, errors=[None, refusal.value])[-1].verdict.result == "Succeeded"
    with pytest.raises(InvalidRequest):
        follow([], errors=[refusal.value])


def test_a_job_that_a_signal_ended_has_a_finish_time(follow):
    told = follow([RUNNING, ended(-1, "2026-03-02T12:00:00")])
    assert (told[-1].verdict.result, told[-1].exit_code) == ("Failed", -1)


@pytest.mark.parametrize(
    ("stops", "statuses", "code"),
    [
        ([STOPPED], [ended(-1)], -1),
        ([STOPPED, (403, {}, b"")], [None, ended(-1)], -1),
        ([STOPPED], [RUNNING, ended(-1), ended(143)], 143),
        ([(200, {}, b"")], [ended(-1), ended(143)], 143),
        ([(403, {}, {"status": "FINISHED"})], [ended(-1), ended(143)], 143),
    ],
)
def test_only_a_stop_that_the_executor_confirmed_makes_a_guess_an_end(follow, stops, statuses, code):
    assert follow([RUNNING, *statuses], stops)[-1].exit_code == code


@pytest.mark.parametrize(
    ("statuses", "stops", "earlier", "by_itself"),
    [
        ([RUNNING, ended(0)], [], False, True),
        ([ended(0)], [STOPPED], False, True),
        ([RUNNING, ended(0)], [STOPPED], False, False),
        ([ended(0)], [], True, True),
        ([ended(0)], [STOPPED], True, False),
    ],
)
def test_a_job_ended_by_itself_unless_an_adapter_may_have_stopped_it(
    follow, server, statuses, stops, earlier, by_itself
):
    assert follow(statuses, stops, earlier=earlier)[-1].verdict.by_itself is by_itself
    assert ("POST /jobs/a/1/stop" in server.requests) is not by_itself


def test_an_abort_completes_although_the_log_is_long(follow, capsys):
    lines = [f"{number} {'x' * 1000}" for number in range(20_000)]
    running = (200, {}, {"log_lines": lines, "status": "RUNNING"})
    told = follow([RUNNING, running, ended(143, log_lines=[*lines, "stopped"])], [(200, {}, b"")])
    printed = capsys.readouterr().out.splitlines()
    assert (told[-1].exit_code, len(printed) > 8_000) == (143, True)
    assert printed == [*lines, "stopped"][-len(printed) :]


@pytest.mark.parametrize(("parameters", "result"), [({}, "Succeeded"), ({"tenant": "b"}, "Delayed")])
def test_a_run_with_parameters_never_takes_the_result_of_a_job_that_was_running(follow, parameters, result):
    assert follow([ended(0)], start=303, parameters=parameters)[-1].verdict.result == result


def test_a_triggers_data_goes_with_the_parameters():
    def sent(**fields):
        run = starting(parameters={"x": "1"}, **fields)
        return parameters(context_of(run, run.current))

    assert sent() == {"x": "1"}
    assert sent(slice=(NOW, at(60))) == {"x": "1", "JOBGATE_SLICE_START": stamp(0), "JOBGATE_SLICE_END": stamp(60)}
    (message,) = json.loads(sent(messages=[Message(id="m", body="text", published_at=NOW)])["JOBGATE_MESSAGES"])
    assert message["body"] == "text"


def test_the_adapter_loads_no_heavy_library():
    code = "import sys, jobgate.adapter.__main__; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"kopf", "kubernetes", "pymongo", "aiohttp"} & set(loaded)
