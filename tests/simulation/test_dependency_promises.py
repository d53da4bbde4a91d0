"""Chains, dependent slices, events and lateAfter under seeded faults."""

import re

import pytest

from jobgate.core.triggers import chains, events, slice_order, slice_parents
from tests.simulation.dependencies import DependencyHistory
from tests.simulation.history import play, seeds
from tests.simulation.test_promises import broken_promise


# The first seed loses data, and the second does not.
@pytest.mark.parametrize("seed", seeds("2-3"))
def test_the_promises_hold(seed):
    triggers = {each.context["trigger"] for each in play(seed, DependencyHistory).promises.executions.all}
    assert triggers >= {"After", "Events", "Slice"}


def without_waiting_for_ancestors(monkeypatch):
    monkeypatch.setattr(chains, "is_due", lambda *_: True)
    monkeypatch.setattr(chains, "_skip", lambda *_: None)


def without_repairs(monkeypatch):
    monkeypatch.setattr(slice_parents, "updated", lambda cursor, *_: cursor)
    monkeypatch.setattr(slice_order, "_for_child", lambda *_: ())


def without_every_subscriber(monkeypatch):
    to_store = events.to_store
    monkeypatch.setattr(events, "to_store", lambda *args: to_store(*args)[:1])


@pytest.mark.parametrize(
    ("weaken", "sign"),
    [
        (without_waiting_for_ancestors, "follows|its parent has not succeeded"),
        (without_repairs, "is stale|runs beside"),
        (without_every_subscriber, "an event was lost"),
    ],
)
def test_the_check_fails_without_each_safeguard(weaken, sign, monkeypatch):
    weaken(monkeypatch)
    assert any(re.search(sign, broken_promise(seed, DependencyHistory)) for seed in range(6, 60, 3))
