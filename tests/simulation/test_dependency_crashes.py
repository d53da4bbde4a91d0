"""No child, slice or event is lost or doubled, at whichever write the operator fails."""

from collections import Counter
from contextlib import suppress

import pytest

from jobgate.core.model.cursors import Cursors, SliceCursor
from jobgate.core.ports import Unavailable
from jobgate.protocol.slices import BackfillRequest
from tests.simulation.crashes import FAULTS, at_each_write
from tests.simulation.pipeline import at

BRIEF = {"history": {"records": "1s"}}
BOUNDS = "2026-10-01T00:00:00Z", "2026-10-02T00:00:00Z"
DAY = tuple(map(at, BOUNDS))


async def a_diamond_with_a_subscriber(sim):
    sim.diamond(**BRIEF)
    sim.job("mail", "report", **BRIEF)
    sim.subscriber(types=["Failed", "Succeeded"], jobs=["export", "report"], **BRIEF)
    sim.seconds["enrich"] = 3
    sim.fail("report")
    await sim.settle(1)
    await sim.begin_faults()
    sim.ask_for("export")
    await sim.outlast_faults()
    assert sorted(job for job in sim.ran() if job != "tell") == ["clean", "enrich", "export", "report"]
    assert (sim.states("mail"), sim.told()) == (
        ["Skipped/ParentFailed"],
        [("export", "Succeeded"), ("report", "Failed")],
    )
    assert sim.store._rows("SELECT id FROM messages") == []
    await sim.promises.check_dependencies()


async def a_backfill_under_two_levels(sim):
    cursor = SliceCursor(origin=DAY[0], position=DAY[1], issued=[DAY], done=[DAY])
    for job in ("load", "rollup", "summary"):
        await sim.store.save_cursors(Cursors(job=sim.key(job), revision="1", slices=cursor), None)
    await sim.restart()
    sim.sliced("load", "12h", *BOUNDS, maxConcurrent=1, **BRIEF)
    sim.sliced("rollup", "1d", *BOUNDS, "load", **BRIEF)
    sim.sliced("summary", "1d", *BOUNDS, "rollup", **BRIEF)
    await sim.settle(1)
    await sim.begin_faults()
    request = BackfillRequest(mode="Rerun")
    for _ in range(2):
        with suppress(Unavailable):
            await sim.ask(lambda manager: manager.trigger_service.backfill(sim.key("load"), request, "me"))
        await sim.outlast_faults()
        if sim.ran():  # Otherwise the user has seen an error, and asks again.
            break
    assert sim.ran() == ["load", "load", "rollup", "summary"]
    assert [await sim.promises.done(job) for job in sim.specs] == [[DAY]] * 3


async def a_rerun_of_a_slice(sim):
    sim.sliced("load", "1d", *BOUNDS, **BRIEF)
    sim.sliced("rollup", "1d", *BOUNDS, "load", **BRIEF)
    await sim.settle()
    sim.define("load", history=None)
    await sim.begin_faults()
    sim.ask_for("load", rerunOf=sim.records("load")[0].id)
    await sim.outlast_faults()
    assert sim.ran() == ["load", "rollup"] * 2
    assert [await sim.promises.done(job) for job in sim.specs] == [[DAY]] * 2


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    ("tell", "writes"),
    [
        (a_diamond_with_a_subscriber, {"save_run", "add_messages", "delete_messages"}),
        (a_backfill_under_two_levels, {"save_run", "insert_runs", "save_cursors"}),
        (a_rerun_of_a_slice, {"save_run", "insert_runs", "save_cursors"}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_fault_at_any_write(tell, writes, fault):
    hits = Counter(each.hit for each in at_each_write(tell, fault))
    print(hits)
    assert hits.keys() >= writes
