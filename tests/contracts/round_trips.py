"""Whatever a stored model accepts comes back from a store as it went in."""

import asyncio
import random

import pytest

from jobgate.core.model.cursors import Cursors
from jobgate.core.model.records import PendingMessage, Report, Run
from jobgate.core.model.workers import Worker
from jobgate.core.scheduling.ledger import Grant, Ledger
from jobgate.resources.definition import JobSpec
from jobgate.resources.run import Phase
from tests.support.hostile import SCALE, accepted


def drawn(model, rng):
    """Without what only a reader says of a document."""
    return accepted(model, rng).but(**dict.fromkeys(model.model_fields.keys() & {"damage", "problem"}))


def drawn_run(rng, key):
    """Its phase fits its attempts, and its messages and events belong to no other batch."""
    run = drawn(Run, rng)
    # An open attempt on a worker must fit a JobWorker too. The closed ones keep theirs.
    run = run.with_attempt(worker=None) if run.current else run
    return run.but(
        id=key,
        revision="first",
        definition=run.definition or accepted(JobSpec, rng),
        phase=Phase.RUNNING if run.current else Phase.QUEUED,
        keeps_hold=run.keeps_hold and bool(run.attempts),
        messages=[each.but(id=f"{key}-{n}-{each.id}") for n, each in enumerate(run.messages)],
        events=[each.but(id=f"{key}-{n}-{each.id}") for n, each in enumerate(run.events)],
        report=Report(),
    )


class RoundTripContract:
    @pytest.fixture
    def draws(self):
        """A generator for each round, and a key that no other round has."""
        return [(random.Random(seed), f"key-{seed}") for seed in range(25 * SCALE)]

    async def test_runs(self, store, draws):
        for rng, key in draws:
            run = drawn_run(rng, key)
            assert await store.save_run(run, None)
            assert await store.runs([key]) == [run]

            run = run.but(revision="second", labels=accepted(Grant, rng).labels)
            report = accepted(Report, rng).but(serial=1, launch=run.launch)
            assert await store.save_run(run, "first")
            assert await store.save_report(key, report)
            assert await store.runs([key]) == [run.but(report=report)]

    async def test_runs_that_are_replaced_together(self, store, draws):
        await store.insert_runs([drawn_run(rng, key) for rng, key in draws])
        runs = {key: drawn_run(rng, key).but(revision="second") for rng, key in draws}
        assert all(await asyncio.gather(*(store.save_run(run, "first") for run in runs.values())))
        assert {run.id: run for run in await store.runs(runs)} == runs

    async def test_the_ledger(self, store, draws):
        version = None
        for rng, key in draws:
            ledger = accepted(Ledger, rng)
            # Tokens are the operator's own, and come from the clock.
            holders = {each.key: each for each in ledger.holders.values()}
            ledger = ledger.but(version=key, token=ledger.token % 2**52, holders=holders)
            assert await store.commit_ledger(ledger, version)
            assert await store.read_ledger() == ledger
            version = key

    async def test_cursors(self, store, draws):
        for rng, key in draws:
            cursors = drawn(Cursors, rng).but(job=f"shop/{key}", revision=key)
            assert await store.save_cursors(cursors, None)
            assert await store.cursors(cursors.job) == [cursors]

    async def test_messages(self, store, draws):
        for rng, key in draws:
            message = drawn(PendingMessage, rng).but(id=key, topic=key)
            assert await store.add_messages([message]) == 1
            assert await store.pending_messages(message.namespace, key, 5) == [message]

    async def test_workers(self, store, draws):
        for rng, _ in draws:
            await store.save_worker(worker := drawn(Worker, rng))
            assert await store.workers() == [worker]
            await store.delete_worker(worker.key)
