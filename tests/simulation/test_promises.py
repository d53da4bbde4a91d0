"""The real controller under seeded faults."""

import re
from inspect import isfunction

import pytest

from jobgate.controller.epoch import Epoch
from jobgate.controller.semaphore import Semaphore
from jobgate.controller.workers.job_workers import JobWorkerWriter
from jobgate.core.executors import freeing_holds
from jobgate.sdk.active_runs import ActiveRuns
from jobgate.store.sqlite import SqliteStore
from tests.simulation.crashes import Crashing
from tests.simulation.existing import ExistingHistory
from tests.simulation.history import History, play, seeds, with_only
from tests.simulation.promises import Broken, Promises


@pytest.mark.parametrize("seed", seeds("1-10"))
def test_the_promises_hold(seed):
    history = play(seed)
    assert len(history.promises.started) > 5


@pytest.mark.parametrize("seed", seeds("1-3"))
def test_the_promises_hold_for_existing_work(seed):
    assert sum(bool(each.works) for each in play(seed, ExistingHistory).workloads) > 3


def test_a_seed_always_plays_the_same_history():
    assert play(4).promises.started == play(4).promises.started


def without_ledger_version(monkeypatch):
    commit = SqliteStore.commit_ledger

    async def always(store, ledger, expected):
        return await commit(store, ledger, await store.ledger_version())

    async def never(semaphore):
        pass

    monkeypatch.setattr(SqliteStore, "commit_ledger", always)
    monkeypatch.setattr(Semaphore, "check_ledger", never)


def is_bind(run):
    return run.phase == "Starting" and run.reason == "Launched" and not run.current.node


class LateBind(Crashing):
    """An operator's bind arrives only after another operator has taken the run to its end."""

    def __init__(self, seed):
        super().__init__(LateBind.one_run, "overtaken", 0)

    def is_tested(self, method, args):
        return method == "save_run" and is_bind(args[0])

    async def one_run(self):
        self.job("backup")
        await self.settle(1)
        await self.begin_faults()
        self.ask_for("backup")
        await self.outlast_faults()


def test_a_late_bind_changes_nothing():
    sim = play(0, LateBind)
    assert (sim.hit, sim.ran()) == ("save_run", ["backup"])


def without_bind_condition(monkeypatch):
    save = SqliteStore.save_run

    async def always(store, run, expected):
        stored = await store.runs([run.id])
        return await save(store, run, stored[0].revision if is_bind(run) and stored else expected)

    monkeypatch.setattr(SqliteStore, "save_run", always)


def without_evidence_rule(monkeypatch):
    monkeypatch.setattr(freeing_holds, "pod_has_stopped", lambda pod, node, now: pod.terminal or pod.meta.deleting)


def without_job_workers(monkeypatch):
    async def nothing(*args, **options):
        pass

    monkeypatch.setattr(JobWorkerWriter, "_write", nothing)
    monkeypatch.setattr(Promises, "checks_traces", False)


def without_epoch_check(monkeypatch):
    async def always(*_):
        return True

    monkeypatch.setattr(Epoch, "is_stored", always)
    monkeypatch.setattr(Promises, "checks_traces", False)


def without_giving_up_claims(monkeypatch):
    def accepting_any(active_runs, claim, answer):
        active_runs.settled = claim.number
        return answer.runs if answer else []

    monkeypatch.setattr(ActiveRuns, "settle", accepting_any)
    monkeypatch.setattr(Promises, "checks_traces", False)


def without_traces_on_existing_pods(monkeypatch):
    monkeypatch.setattr(Semaphore, "_holds_of_traces", lambda semaphore: [])


def broken_promise(seed, kind):
    try:
        play(seed, kind)
    except Broken as broken:
        return str(broken)
    return ""


# With these seeds the operators share no epoch, so the ledger and the records alone must keep them apart.
APART = range(3, 300, 6)
LOSING_DATA = [seed for seed in range(1, 300) if seed % 3]
UNSAFE = "overlap|with no hold|changed after it ended|while its work runs|twice"


# A seed that is known to fail comes first. Any change to the operator's calls can alter that seed's history, so a rare
# failure also gets a history with only the faults that cause it.
@pytest.mark.parametrize(
    ("weaken", "kind", "histories", "sign"),
    [
        (without_ledger_version, History, APART, UNSAFE),
        (without_bind_condition, LateBind, [0], UNSAFE),
        (without_evidence_rule, History, APART, UNSAFE),
        (without_job_workers, History, LOSING_DATA, "overlap"),
        (without_epoch_check, with_only(fail_over_and_back=60), LOSING_DATA, "overlap"),
        (without_giving_up_claims, with_only(delay_answers=40, wipe=15), LOSING_DATA, "overlap"),
        (without_traces_on_existing_pods, with_only(ExistingHistory, wipe=15), [5, *LOSING_DATA], "overlap"),
    ],
    ids=lambda value: value.__name__ if isfunction(value) else "",
)
def test_the_check_fails_without_each_safeguard(weaken, kind, histories, sign, monkeypatch):
    weaken(monkeypatch)
    assert any(re.search(sign, broken_promise(seed, kind)) for seed in histories)
