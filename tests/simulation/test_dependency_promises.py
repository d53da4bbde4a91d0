"""Chains, dependent slices, events and lateAfter under seeded faults."""

import pytest

from jobgate.core.triggers import chains, events, slice_order, slice_parents
from tests.simulation import story
from tests.simulation.dependencies import DependencyHistory
from tests.simulation.history import play, seeds
from tests.simulation.pipeline import Pipeline
from tests.simulation.promises import Broken


# These include a history that loses no data, and one with several reruns of one slice.
@pytest.mark.parametrize("seed", seeds("2-5"))
def test_the_promises_hold(seed):
    triggers = {each.context["trigger"] for each in play(seed, DependencyHistory).promises.executions.all}
    assert triggers >= {"After", "Events", "Slice"}


def without_waiting_for_ancestors(monkeypatch):
    monkeypatch.setattr(chains, "is_due", lambda *_: True)
    monkeypatch.setattr(chains, "_not_to_run", lambda *_: None)


def without_repairs(monkeypatch):
    monkeypatch.setattr(slice_parents, "updated", lambda cursor, *_: cursor)
    without_slice_order(monkeypatch)


def without_every_subscriber(monkeypatch):
    to_store = events.to_store
    monkeypatch.setattr(events, "to_store", lambda *args: to_store(*args)[:1])


def without_any_child(monkeypatch):
    monkeypatch.setattr(chains, "followers", lambda *_: [])


def without_slice_order(monkeypatch):
    monkeypatch.setattr(slice_order, "waits", lambda *_: {})


async def a_failure_and_two_repairs(sim):
    """It leaves all checks to the promises."""
    sim.diamond()
    for name in ("tell", "react"):
        sim.subscriber(name)
    for job, parents in (("load", []), ("rollup", ["load"])):
        sim.sliced(job, "1d", "2026-10-01T00:00:00Z", "2026-10-02T00:00:00Z", *parents)
    sim.fail("clean")
    await sim.run("export")
    sim.kept_running.add("rollup")
    for _ in range(2):
        await sim.backfill("load")
        await sim.settle()
    sim.kept_running.clear()
    await sim.settle()
    await sim.promises.check_dependencies()


@pytest.mark.parametrize(
    ("weaken", "sign"),
    [
        (without_waiting_for_ancestors, "follows|its parent has not succeeded"),
        (without_any_child, "a child was lost"),
        (without_repairs, "is stale"),
        (without_slice_order, "runs beside"),
        (without_every_subscriber, "an event was lost"),
    ],
)
def test_the_checks_fail_without_each_safeguard(weaken, sign, monkeypatch):
    weaken(monkeypatch)
    with pytest.raises(Broken, match=sign):
        story.play(a_failure_and_two_repairs, Pipeline)


def test_the_checks_pass_with_all_safeguards():
    assert len(story.play(a_failure_and_two_repairs, Pipeline).spans("rollup")) == 3
