"""The real controller under seeded faults."""

import re

import pytest

from jobgate.core import evidence
from jobgate.store.sqlite import SqliteStore
from tests.simulation.history import play, seeds
from tests.simulation.promises import Broken


@pytest.mark.parametrize("seed", seeds("1-24"))
def test_the_promises_hold(seed):
    history = play(seed)
    assert len(history.promises.started) > 5


def test_a_seed_always_plays_the_same_history():
    assert play(1).promises.started == play(1).promises.started


def without_version_condition(monkeypatch):
    commit = SqliteStore.commit_ledger

    async def always(store, ledger, expected):
        return await commit(store, ledger, await store.ledger_version())

    monkeypatch.setattr(SqliteStore, "commit_ledger", always)


def without_bind_condition(monkeypatch):
    save = SqliteStore.save_run

    async def always(store, run, expected):
        binding = run.phase == "Starting" and run.reason == "Launched" and not run.current.node
        stored = await store.runs([run.id])
        return await save(store, run, stored[0].revision if binding and stored else expected)

    monkeypatch.setattr(SqliteStore, "save_run", always)


def without_evidence_rule(monkeypatch):
    monkeypatch.setattr(evidence, "has_stopped", lambda pod, node, now: pod.terminal or pod.meta.deleting)


def broken_promise(seed):
    try:
        play(seed)
    except Broken as broken:
        return str(broken)
    return ""


@pytest.mark.parametrize("weaken", [without_version_condition, without_bind_condition, without_evidence_rule])
def test_the_check_fails_without_each_safeguard(weaken, monkeypatch):
    weaken(monkeypatch)
    lossless = (seed for seed in range(1, 100) if seed % 3)  # The others lose data, which excuses some of these.
    unsafe = "overlap|with no hold|changed after it ended|while its work runs|twice"
    assert any(re.search(unsafe, broken_promise(seed)) for seed in lossless)
