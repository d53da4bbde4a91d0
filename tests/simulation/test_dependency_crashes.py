"""No child, slice or event is lost or doubled, at whichever write the operator fails."""

from contextlib import suppress

import pytest

from jobgate.controller.reconcilers.pruning import Pruner
from jobgate.core.model.cursors import Cursors, SliceCursor
from jobgate.core.ports import Unavailable
from jobgate.protocol.slices import BackfillRequest
from jobgate.store.sqlite import SqliteStore
from tests.simulation.crashes import FAULTS, at_each_write
from tests.simulation.pipeline import at
from tests.unit.builders import ANN

# The downtime counts towards the start timeout of a pod that still has its scheduling gate.
BRIEF = {"history": {"records": "1s"}, "timeouts": {"start": "3h"}}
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
            await sim.ask(lambda manager: manager.trigger_service.backfill(sim.key("load"), request, ANN))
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
@pytest.mark.parametrize("tell", [a_diamond_with_a_subscriber, a_backfill_under_two_levels, a_rerun_of_a_slice])
def test_a_fault_at_any_write(tell, fault):
    assert len(at_each_write(tell, fault)) >= (10 if fault == "killed_after" else 2)


def pruning_outboxes(monkeypatch):
    delete = SqliteStore.delete_runs

    async def regardless(store, job_key, before, keep):
        sql = "UPDATE runs SET body = json_remove(body, '$.outbox') WHERE job = ? AND at < ?"
        store._change(sql, job_key.name, before.timestamp())
        await delete(store, job_key, before, keep)

    monkeypatch.setattr(SqliteStore, "delete_runs", regardless)
    monkeypatch.setattr(Pruner, "_expired_before", _by_history_alone)


def pruning_children_early(monkeypatch):
    monkeypatch.setattr(Pruner, "_expired_before", _by_history_alone)


async def _by_history_alone(pruner, job_key, history):
    return pruner.now() - history.records


@pytest.mark.parametrize(
    ("weaken", "sign"), [(pruning_outboxes, "assert .* =="), (pruning_children_early, "made twice")]
)
def test_pruning_loses_or_doubles_work_without_each_safeguard(weaken, sign, monkeypatch):
    weaken(monkeypatch)
    with pytest.raises(AssertionError, match=sign):
        at_each_write(a_diamond_with_a_subscriber, "killed_after")
