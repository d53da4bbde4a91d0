"""Every page is rendered, because nothing else checks the templates without a cluster."""

import re

import pytest
from aiohttp import CookieJar
from aiohttp.test_utils import TestClient, TestServer
from typer.testing import CliRunner

from jobgate import Client, PolicyView
from jobgate.cli import app
from jobgate.console.guard import Guard
from jobgate.console.server import make_app
from jobgate.console.source import Source
from sandbox.host import free_ports
from tests.unit.cli.fixed_client import JOBS, LOG_LINK, RUNS, use_fixed_answers

LISTS = ["/", "/timeline", "/workers", "/constraints", "/holds", "/policies", "/topics", "/topics/ns/orders", "/errors"]
LISTS += ["/dependencies"]


@pytest.fixture
async def text_of(monkeypatch, tmp_path):
    async def read(path):
        reply = await browser.get(path)
        assert reply.status == 200, path
        return " ".join(re.sub("<[^>]*>", " ", await reply.text()).split())

    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    monkeypatch.setattr(Client, "scheduled_policies", lambda *_, **__: [])
    (port,) = free_ports(1)
    guard = Guard(port)
    server = TestServer(make_app(Source(Client("ns"), "ns"), guard), port=port)
    async with TestClient(server, cookie_jar=CookieJar(unsafe=True)) as browser:
        await browser.session.get(guard.link)
        yield read


@pytest.mark.parametrize("operator_answers", [True, False])
async def test_every_page_renders(text_of, monkeypatch, operator_answers):
    use_fixed_answers(monkeypatch, operator_answers=operator_answers)
    for path in (*LISTS, *(f"/jobs/ns/{job.name}" for job in JOBS), *(f"/runs/ns/{run.name}" for run in RUNS)):
        await text_of(path)
    assert ("The operator does not answer" in await text_of("/")) != operator_answers


@pytest.mark.parametrize(
    ("command", "path", "words"),
    [
        ("workers", "/workers", ["NoEvidence", "Ready"]),
        ("status", "/", ["Unseen", "lag 6h, 2 gaps", "backlog 3"]),
        ("status ship", "/jobs/ns/ship", ["Backlog", "3 in orders"]),
        ("status nightly", "/jobs/ns/nightly", ["every day at 00:00", "Owed since"]),
        ("status failed", "/runs/ns/failed", ["2026-01-01T00:00:00Z to 2026-01-01T01:00:00Z"]),
        ("status", "/", ["CronJob pg-backup", "NotEnforced", "the namespace lacks its label"]),
        ("status vendor", "/jobs/ns/vendor", ["NotEnforced", "the namespace lacks its label", "Job/pg-backup-1"]),
        ("status governed", "/runs/ns/governed", ["pg-backup-1"]),
    ],
)
async def test_the_command_and_the_console_agree(text_of, monkeypatch, command, path, words):
    use_fixed_answers(monkeypatch)
    printed = CliRunner().invoke(app, [*command.split(), "-n", "ns"], catch_exceptions=False).stdout
    page = await text_of(path)
    assert [each for each in words if each not in printed or each not in page] == []


async def test_a_run_links_to_the_log_store(text_of, monkeypatch):
    use_fixed_answers(monkeypatch)
    assert "Open in your log store: attempt 1" in await text_of("/runs/ns/failed")
    assert "log store" not in await text_of("/runs/ns/stuck")
    for command in ("status failed", "logs failed --saved"):
        assert LOG_LINK in CliRunner().invoke(app, [*command.split(), "-n", "ns"], catch_exceptions=False).output


@pytest.mark.parametrize("operator_answers", [True, False])
async def test_existing_work_cannot_be_started_from_a_page(text_of, monkeypatch, operator_answers):
    use_fixed_answers(monkeypatch, operator_answers=operator_answers)
    assert [f"Run {job} " in await text_of(f"/jobs/ns/{job}") for job in ("ship", "vendor")] == [True, False]
    assert [run for run in ("failed", "governed", "refused") if "Rerun" in await text_of(f"/runs/ns/{run}")] == [
        "failed"
    ]


async def test_a_policy_that_starts_later_shows_with_its_days(text_of, monkeypatch):
    use_fixed_answers(monkeypatch)
    hours = {"windows": ["Mon,Thu 8:00-18:00", "Sun"], "dates": ["2001-01-01", *(f"2999-12-2{n}" for n in "8765")]}
    spec = {"jobs": ["a"], "from": "2999-01-01T00:00:00Z", "quietHours": hours}
    later = PolicyView(namespace="ns", name="holidays", spec=spec, own=False)
    monkeypatch.setattr(Client, "scheduled_policies", lambda *_, **__: [later])
    for path in ("/policies", "/jobs/ns/a"):
        page = (await text_of(path)).replace(" ,", ",")
        assert "Quiet Mon,Thu 8:00-18:00; Sun (UTC)" in page and "Scheduled starts in" in page
        assert "Quiet on 2999-12-25, 2999-12-26, 2999-12-27 and 1 later date (UTC)" in page
    assert "holidays" not in await text_of("/jobs/ns/ship")
