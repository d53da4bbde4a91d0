import threading
from datetime import UTC, datetime, timedelta

import aiohttp
import pytest
from aiohttp.test_utils import TestServer
from yarl import URL

from jobgate.console.drawing import Scale, stretches, traces
from jobgate.console.guard import Guard
from jobgate.console.pages.overview import matches
from jobgate.console.pages.run import step_results
from jobgate.console.read_cache import ReadCache
from jobgate.console.server import make_app
from jobgate.console.source import Source
from jobgate.core.model.records import Attempt, Outcome, Run, RunWait
from sandbox.host import free_ports
from tests.unit.cli.fixed_client import job_view


def at(minute):
    return datetime(2026, 1, 1, tzinfo=UTC) + timedelta(minutes=minute)


def attempt(start, end=None, phase=None, step=None, **fields):
    outcome = phase and Outcome(phase=phase, reason=phase, message="", step=step)
    return Attempt(
        number=1, launch=1, token=1, bound_at=at(start), finished_at=end and at(end), outcome=outcome, **fields
    )


def run(created, *attempts, end=None, **fields):
    names = {"id": str(created), "namespace": "a", "job": "b", "name": "c"}
    return Run(**names, created_at=at(created), attempts=attempts, finished_at=end and at(end), **fields)


def wait(start, end, message):
    return RunWait(from_=at(start), until=end and at(end), reason="Constraint", message=message)


SUCCEEDED = {"phase": "Succeeded", "reason": "Succeeded"}


@pytest.mark.parametrize(
    ("given", "drawn"),
    [
        (run(0), [("Waiting", 0, 60)]),
        (run(0, attempt(0)), [("Running", 0, 60)]),
        (run(0, attempt(5), phase="Running", reason="NoEvidence"), [("Waiting", 0, 5), ("NoEvidence", 5, 60)]),
        (run(0, attempt(0, 5, "Failed")), [("Failed", 0, 5), ("Waiting", 5, 60)]),
        (run(0, end=9, phase="TimedOut"), [("Waiting", 0, 9), ("TimedOut", 9, 9)]),
        (
            run(0, attempt(0, 2, "Failed"), attempt(4, 6, "Succeeded"), end=6, **SUCCEEDED),
            [("Failed", 0, 2), ("Waiting", 2, 4), ("Succeeded", 4, 6)],
        ),
        (run(0, attempt(0, 2, "Succeeded"), end=3, **SUCCEEDED), [("Succeeded", 0, 2)]),
        (run(2, attempt(2, 1, "Succeeded"), end=3, **SUCCEEDED), [("Succeeded", 2, 2)]),
        (
            run(0, attempt(0, 2, "Failed"), end=5, phase="Aborted"),
            [("Failed", 0, 2), ("Waiting", 2, 5), ("Aborted", 5, 5)],
        ),
        (
            run(0, attempt(9), waits=[wait(0, 3, "for a"), wait(5, 9, "for b")]),
            [("for a", 0, 3), ("Waiting", 3, 5), ("for b", 5, 9), ("Running", 9, 60)],
        ),
        (
            run(0, attempt(1, 2, "Failed"), waits=[wait(0, 1, "for a"), wait(2, None, "for b")]),
            [("for a", 0, 1), ("Failed", 1, 2), ("for b", 2, 60)],
        ),
    ],
)
def test_waiting_and_running_are_drawn_apart(given, drawn):
    found = [(cause.message if cause else kind, start, end) for kind, start, end, cause in stretches(given, at(60))]
    assert found == [(kind, at(start), at(end)) for kind, start, end in drawn]


def test_overlapping_runs_get_tracks_and_stay_in_the_picture():
    drawn = traces([run(-30, end=20), run(10, end=30), run(25), run(60)], Scale(at(0), at(60)))
    assert [each.track for each in drawn] == [0, 1, 0, 0]
    assert all(0 <= bar.x < bar.x + bar.width <= 100 for each in drawn for bar in each.bars)


@pytest.mark.parametrize(
    ("phase", "step", "results"),
    [
        (None, None, [None] * 3),
        ("Succeeded", "main", ["Succeeded"] * 3),
        ("Skipped", "prepare", ["Skipped", "Not run", "Not run"]),
        ("Failed", "main", ["Succeeded", "Failed", "Not run"]),
        ("Aborted", None, [None] * 3),
    ],
)
def test_step_results(phase, step, results):
    steps = dict.fromkeys(("prepare", "main", "afterExecution"), "container")
    assert list(step_results(attempt(0, 1, phase, step, steps=steps)).values()) == results


@pytest.mark.parametrize(
    ("search", "found"),
    [
        *[(each, True) for each in ("env=production", "ENV = Production", "env==production,db=main", "prod back", "")],
        *[(each, False) for each in ("env=prod", "nv=production", "env=", "db=production", "db=main restore")],
    ],
)
def test_a_label_in_a_search_must_match_whole(search, found):
    assert matches(job_view("backup").but(labels={"env": "production", "db": "main"}), search) == found


def test_a_slow_read_is_shared_and_the_last_answer_serves_meanwhile():
    now, go = 0, threading.Event()
    cache = ReadCache(lambda: now)

    def slow():
        go.wait()
        return "new"

    assert cache.get("jobs", lambda: "old") == cache.get("jobs", slow) == ("old", None)
    now = 5
    assert cache.get("jobs", slow) == cache.get("jobs", lambda: "a second read") == ("old", None)
    now = 200
    assert cache.get("jobs", slow) == ("old", 200)
    go.set()
    cache.invalidate()
    assert cache.get("jobs", lambda: "after an action") == ("after an action", None)


@pytest.mark.parametrize(
    ("path", "status"), [("/static/console.css", 200), ("/", 403), ("/static/../a", 403), ("/static%2Fa", 403)]
)
async def test_only_static_files_are_served_before_the_link_is_opened(path, status):
    (port,) = free_ports(1)
    guard = Guard(port)
    async with TestServer(make_app(Source(None, "a"), guard), port=port), aiohttp.ClientSession() as session:
        reply = await session.get(URL(f"http://127.0.0.1:{port}{path}", encoded=True))
        assert (reply.status, guard.csrf in await reply.text()) == (status, False)
