import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from jobgate.controller.manager import Manager
from jobgate.controller.options import Options
from jobgate.controller.runtime.failures import Conflict, Failures
from jobgate.core.ports import Refused, Unavailable
from jobgate.server.health import add_probes
from jobgate.server.metrics import Metrics
from jobgate.store.sqlite import SqliteStore
from tests.unit.builders import NOW

BUG, NO, AWAY = KeyError("bug"), Refused(403, "denied"), Unavailable("away")


@pytest.mark.parametrize(
    ("shared", "passes", "seconds", "stuck"),
    [
        (True, [("", BUG)] * 4, 3, []),
        (True, [("", NO), ("", Conflict()), ("", BUG)], 2, []),
        (True, [("", AWAY)] * 4, 0, []),
        (True, [("", BUG), ("", BUG), ("", AWAY)], 0, []),
        (True, [("", BUG), ("", None), ("", BUG), ("", BUG)], 1, []),
        (False, [("a", BUG)] * 9, 0, ["a"]),
        (False, [("a", BUG)] * 9 + [("b", BUG)], 0, ["a"]),
        (False, [("a", BUG), ("b", BUG)] * 3, 4, ["a", "b"]),
        (False, [("a", BUG), ("b", BUG), ("c", None)] * 3, 0, ["a", "b"]),
        (False, [("a", NO), ("b", NO)] * 3, 0, ["a", "b"]),
        (False, [("a", AWAY), ("b", Conflict())] * 3, 0, []),
        (False, [("a", BUG)] * 3 + [("a", None)], 0, []),
    ],
)
def test_a_key_is_stuck_by_itself_and_a_loop_fails_only_as_a_whole(shared, passes, seconds, stuck):
    failures = Failures(shared=shared)
    for time, (key, error) in enumerate(passes):
        failures.note(key, key, error, time) if error else failures.clear(key)
    assert (failures.failing_seconds(), sorted(failures.stuck)) == (seconds, stuck)


async def test_a_failing_loop_fails_the_probe_and_shows_in_the_metrics_and_a_stuck_key_only_shows():
    class Backend:
        manager = Manager(SqliteStore(":memory:"), None, Options(), lambda: NOW)

    app, metrics, queues = web.Application(), Metrics(), Backend.manager.queues
    add_probes(app, Backend)
    app.router.add_get("/metrics", metrics.serve)
    metrics.follow(Backend.manager)
    async with TestClient(TestServer(app, host="127.0.0.1")) as client:
        for time in (0, 60, 119):
            queues.scheduler.failures.note("", "", BUG, time)
            queues.runs.failures.note("shop", "id", BUG, time * 10)
        assert (await client.get("/healthz")).status == 200
        queues.scheduler.failures.note("", "", BUG, 120)
        reply = await client.get("/healthz")
        assert (reply.status, await reply.text()) == (500, "every pass of the gate loop fails; see the log\n")
        lines = (await (await client.get("/metrics")).text()).splitlines()
    assert 'jobgate_loop_failing_seconds{loop="gate"} 120.0' in lines
    assert 'jobgate_stuck_objects{namespace="shop"} 1.0' in lines
