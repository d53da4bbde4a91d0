"""What every caller of the operator's API relies on, in both blocking and async calls."""

import asyncio
import subprocess
import sys

import pytest

from jobgate import AccessDenied, InvalidRequest, Unreachable, WrongState
from jobgate.client.operator_client import OperatorClient
from jobgate.protocol.reports import ReportReply, Update
from jobgate.resources.names import TOKEN_HEADER
from tests.support.loopback import scripted_server

OK = (200, {"stop": False})


@pytest.fixture
def token(tmp_path):
    (tmp_path / "token").write_text("first\n")
    return tmp_path / "token"


@pytest.fixture
def server():
    with scripted_server(lambda _: OK) as server:
        yield server


@pytest.fixture(params=["blocking", "async"])
async def post(request, server, token):
    async def post():
        if request.param == "async":
            return await client.post_async(ReportReply, "/v1/report", Update())
        return client.post(ReportReply, "/v1/report", Update())

    async with OperatorClient(f"http://127.0.0.1:{server.port}/", token, None) as client:
        yield post
    client.close()


async def test_the_token_is_read_for_each_call(server, token, post):
    await post()
    token.write_text("second")
    assert await post() == ReportReply(stop=False)
    assert [headers[TOKEN_HEADER] for headers in server.seen] == ["first", "second"]


async def test_no_proxy_and_no_redirect_sees_the_token(server, post, monkeypatch):
    with scripted_server(lambda _: OK) as other:
        url = f"http://127.0.0.1:{other.port}"
        for name, value in (("http_proxy", url), ("all_proxy", url), ("no_proxy", "")):
            monkeypatch.setenv(name, value)
            monkeypatch.setenv(name.upper(), value)
        server.answer = lambda _: (307, {}, ("Location", url))
        with pytest.raises(Unreachable, match="HTTP 307"):
            await post()
    assert (len(server.seen), other.seen) == (1, [])


@pytest.mark.parametrize(
    ("answer", "error", "words"),
    [
        ((400, {"error": "bad field"}), InvalidRequest, "^bad field$"),
        ((401, {"error": "bad token"}), AccessDenied, "^bad token$"),
        ((409, {"error": "closed"}), WrongState, "^closed$"),
        ((503, {"error": "no leader"}), Unreachable, "^no leader$"),
        ((404, b"<html>"), Unreachable, "no operator answers at"),
        ((200, b"<html>"), Unreachable, "does not answer with JSON"),
        ((200, {"other": 1}), Unreachable, "another version"),
    ],
)
async def test_a_failure_becomes_an_error_with_no_retry(server, post, answer, error, words):
    server.answer = lambda _: answer
    with pytest.raises(error, match=words):
        await post()
    assert len(server.seen) == 1


async def test_a_long_call_blocks_no_other_and_closes_its_connection_when_cancelled(token):
    waiting, closed = asyncio.Event(), asyncio.Event()

    async def serve(reader, writer):
        if b"/long" in await reader.readuntil(b"{}"):
            waiting.set()
            await reader.read()
            closed.set()
        else:
            writer.write(b'HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\n{"stop":true}')
        writer.close()

    async with asyncio.timeout(30), await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with OperatorClient(url, token, None) as client:
            long_call = asyncio.create_task(client.post_async(ReportReply, "/long", Update(), wait_seconds=60))
            await waiting.wait()
            assert (await client.post_async(ReportReply, "/short", Update())).stop
            long_call.cancel()
            await closed.wait()


def test_the_client_loads_no_aiohttp():
    code = "import sys; from jobgate import Client; print(*sys.modules)"
    assert "aiohttp" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
