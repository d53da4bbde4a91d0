"""How a worker groups its runs into claims and reports."""

import asyncio
import threading
from contextlib import asynccontextmanager

import pytest

from jobgate import Job
from jobgate.protocol.context import RunContext
from jobgate.protocol.workers import Assignment, Assignments, Identity, Instructions, Registered
from jobgate.sdk import worker
from tests.unit.builders import NOW


class Gated(Job):
    name = "gated"

    def __init__(self, count):
        self.gates = [threading.Event() for _ in range(count)]

    def execute(self, ctx):
        self.gates[ctx.fencing_token].wait()


class Operator:
    """Gives out a number of runs, and notes the sizes of the claims and the tokens of each report's results."""

    def __init__(self, count):
        self.waiting, self.claims, self.results = list(range(count)), asyncio.Queue(), asyncio.Queue()

    async def register(self, registration):
        return Registered()

    async def claim(self, claim):
        given, self.waiting = self.waiting[: claim.free], self.waiting[claim.free :]
        if not given:
            await asyncio.sleep(0.01)
        self.claims.put_nowait(len(given))
        return Assignments(runs=[Assignment(context=context(each), launch=1, claim=claim.number) for each in given])

    async def report(self, reports):
        if ended := {each.token for each in reports.runs if each.verdict}:
            self.results.put_nowait(ended)
        return Instructions(epoch="first")

    async def publish(self, topic, publication):
        raise AssertionError


def context(token):
    usual = {"namespace": "n", "job": "gated", "attempt": 1, "trigger": "Slice", "parameters": {}}
    return RunContext(run=f"r{token}", run_id=f"r{token}", fencing_token=token, priority="ForceExecution", **usual)


@asynccontextmanager
async def working(slots):
    """A worker that gets one run for each slot."""
    job, operator = Gated(slots), Operator(slots)
    identity = Identity(id="worker-1", app="a", host="h", pid=1, started_at=NOW, jobs=["gated"], slots=slots)
    loop = worker.WorkerLoop(operator, identity, {"gated": job}, [])
    running = asyncio.create_task(loop.run())
    try:
        async with asyncio.timeout(60):
            yield job.gates, operator
    finally:
        for gate in job.gates:
            gate.set()
        loop.drain()
        await running


@pytest.mark.parametrize(("slots", "claims"), [(1, [1]), (16, [16]), (20, [16, 4]), (41, [21, 20])])
async def test_a_large_worker_fills_its_slots_in_two_claims(slots, claims):
    async with working(slots) as (_, operator):
        assert [await operator.claims.get() for _ in claims] == claims


async def test_the_results_of_short_runs_share_a_report(monkeypatch):
    monkeypatch.setattr(worker, "_GATHER_SECONDS", 600)
    async with working(16) as (gates, operator):
        await operator.claims.get()
        gates[0].set()
        await operator.claims.get()  # The first run has ended, since its slot is free.
        for gate in gates:
            gate.set()
        assert await operator.results.get() == set(range(16))


async def test_a_long_run_does_not_keep_back_the_result_of_another():
    async with working(2) as (gates, operator):
        gates[1].set()
        assert await operator.results.get() == {1}
