"""Input that is far over a limit is refused by a process that has little memory and little time."""

import asyncio
import itertools
import re
import resource
import subprocess
import sys
import zlib

from typer.testing import CliRunner

from jobgate.cli import app
from sandbox.host import CHECKOUT
from tests.support.hostile import nested
from tests.support.serving import served_api, served_console
from tests.unit.builders import job, template

MIB = 2**20
MEMORY, CPU_SECONDS = 768 * MIB, 30


def files():
    def refusal(content=None, file="-"):
        result = CliRunner().invoke(app, ["convert", "-f", file], content, catch_exceptions=False)
        assert result.exit_code == 2 and len(result.output) < 200
        return result.output

    def chain(link, length):
        return "a0: &a0 {x: x}\n" + "".join(
            f"a{n + 1}: &a{n + 1} {link.replace('@', f'*a{n}')}\n" for n in range(length)
        )

    assert "line 7: its aliases expand to more than 3 MiB" in refusal(chain("[@, @, @, @, @, @, @, @, @]", 30))
    assert "aliases expand to more than 3 MiB" in refusal(chain("{<<: [@, @, @, @, @, @, @, @, @]}", 30))
    assert "aliases expand to more than 3 MiB" in refusal(f"a: &a {'x' * MIB}\nb: [{'*a, ' * 10_000}]")
    assert "line 100: is nested more than 100 levels deep" in refusal(chain("[@]", 5000))
    for opening in ("[", '{"a":', "- ", "? "):
        # libyaml may come to a limit of its own first.
        assert re.search("line 1: (is nested more than 100 levels|exceeded maximum nesting)", refusal(opening * MIB))
    assert "/dev/zero: is larger than 32 MiB" in refusal(file="/dev/zero")


def templates():
    assert job(template=template() | {"a": nested(MIB)}).problem == "spec.template: is nested more than 64 levels deep"
    wide = []
    for _ in range(70):
        wide = [wide] * 9
    assert job(template=template() | {"a": wide}).problem == "spec.template: is nested more than 64 levels deep"


async def large_bodies(client, path):
    """The answers to a body that is too long, one that does not say how long it is, and 900 MiB in under 1 MiB."""

    async def stream():
        for _ in range(64):
            yield b" " * 65536

    packer = zlib.compressobj(wbits=31)
    first, more = (packer.compress(b" " * MIB) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    bomb = b"".join([first, *itertools.repeat(more, 900)])
    assert len(bomb) < MIB
    for data, headers in ((b" " * (MIB + 1), {}), (stream(), {}), (bomb, {"Content-Encoding": "gzip"})):
        async with client.post(path, data=data, headers={"Connection": "close", **headers}) as reply:
            yield reply.status, await reply.text()


async def requests():
    async with served_api() as (_, client):
        async for status, text in large_bodies(client, "/v1/report"):
            assert status == 413 and "1048576" in text
        for body in ("[" * MIB, '{"a":' * 100_000, '{"data": %s}' % ("[" * 100 + "]" * 100)):
            reply = await client.post("/v1/report", data=body)
            assert (reply.status, await reply.json()) == (
                400,
                {"error": "the body is nested more than 100 levels deep"},
            )
        reply = await client.post("/v1/report", data='{"items": %s}' % ("9" * 1_000_000))
        assert (reply.status, await reply.json()) == (400, {"error": "the body has a number with too many digits"})
        # A great many mistakes, of which only a few are told.
        reply = await client.post("/v1/namespaces/shop/registrations", data='{"jobs": [%s{}]}' % ("{}," * 300_000))
        assert reply.status == 413 and len(await reply.text()) < 500


async def forms():
    async with served_console() as client:
        async for status, text in large_bodies(client, "/jobs/shop/a/run"):
            assert status == 400 and "at most 1048576 bytes" in text
        reply = await client.post("/jobs/shop/a/run", data="a=&" * 300_000)
        assert reply.status == 400 and "at most 1000 fields" in await reply.text()


def under_caps():
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    files()
    templates()
    asyncio.run(requests())
    asyncio.run(forms())


def test_refused_under_a_cap_on_memory_and_time():
    code = "from tests.unit.cli.test_oversized import under_caps; under_caps()"
    # glibc reserves 64 MiB of address space for each further arena, however little it uses.
    env = {"PYTHONPATH": f"{CHECKOUT}:{CHECKOUT / 'hack'}", "MALLOC_ARENA_MAX": "1"}
    child = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True)
    assert child.returncode == 0, child.stderr[-3000:]
