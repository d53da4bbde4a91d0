"""Plays a worker of job ship, which conflicts with the pod job backup, step by step."""

import asyncio
from contextlib import contextmanager

from jobgate.controller.worker_desk import Credentials, WorkerDesk
from jobgate.core.ports import StoreUnavailable
from jobgate.core.workers import Claim, Identity, Reports, RunReport
from jobgate.resources import kinds
from jobgate.sdk.runtime.holding import Held, Holdings
from jobgate.sdk.runtime.runner import Runner
from tests.simulation.clock import EPOCH
from tests.simulation.history import POD
from tests.simulation.rig import until

WORKER = Identity(id="process-1", app="app", host="w1", pid=1, started_at=EPOCH, jobs=["ship"], slots=1)


def define(rig, **spec):
    rig.add(kinds.JOB_DEFINITION, "ship", worker={}, **spec)
    rig.add(kinds.JOB_DEFINITION, "backup", **POD)
    rig.add(kinds.CONSTRAINT, "db", jobs=["backup", "ship"])


async def report(rig, held=None, worker=WORKER, settled=1, **news):
    async def send(*runs):
        reports = Reports(worker=worker, settled=settled, runs=runs)
        return await WorkerDesk(rig.state, "shop").report(reports, Credentials("worker"))

    if held is None:
        return await send()
    run = RunReport(run_id=held.context.run_id, launch=held.launch, token=held.context.fencing_token, **news)
    reply = await send(run)
    return await send(run.but(assignment=held)) if reply.unknown == [run.run_id] else reply


async def claim(rig, worker=WORKER):
    await report(rig, worker=worker, settled=0)
    reply = await WorkerDesk(rig.state, "shop").claim(Claim(worker=worker, number=1, free=1), Credentials("worker"))
    return reply.runs[0]


class Process:
    """A worker with the SDK's own bookkeeping. Its runs go on until a test gives them a verdict."""

    def __init__(self, rig, slots, worker=WORKER):
        self.rig, self.identity, self.holdings, self.settled = rig, worker.but(slots=slots), Holdings(), 0

    @classmethod
    def running(cls, rig, assignment):
        """One whose only slot has the run from its first claim."""
        process = cls(rig, slots=1)
        process.holdings.add(Held(assignment, Runner(None, assignment.context, None)))
        process.settled = 1
        return process

    async def claim(self, free=1, wait_seconds=1):
        asked = Claim(worker=self.identity, number=self.settled + 1, free=free, wait_seconds=wait_seconds)
        reply = await WorkerDesk(self.rig.state, "shop").claim(asked, Credentials("worker"))
        started = [Held(each, Runner(None, each.context, None)) for each in reply.runs]
        for held in started:
            self.holdings.add(held)
        self.settled += 1
        return started

    async def report(self, reply_lost=False):
        """Returns whether it has more to say at once."""
        snapshot = self.holdings.snapshot()
        reports = Reports(worker=self.identity, settled=self.settled, runs=[each for _, each in snapshot])
        reply = await WorkerDesk(self.rig.state, "shop").report(reports, Credentials("worker"))
        return not reply_lost and self.holdings.hear(snapshot, reply)

    async def beat(self, seconds):
        for _ in range(seconds):
            await self.report()
            await asyncio.sleep(1)


@contextmanager
def store_away(rig):
    def refuse():
        raise StoreUnavailable("away")

    rig.store._errors = refuse
    try:
        yield
    finally:
        del rig.store._errors


async def assert_held_until_it_ends(rig, held, worker=WORKER, *, told_to_stop):
    """The worker takes half a minute over its run, and the conflicting one must wait for just that long."""
    for _ in range(30):
        reply = await report(rig, held, worker)
        await asyncio.sleep(1)
        assert ("backup" in rig.live_jobs(), reply.stale) == (False, [])
    assert list(reply.stop) == [held.context.run_id] * told_to_stop
    await report(rig, held, worker, verdict={"result": "Failed"})
    await until(lambda: "backup" in rig.live_jobs(), seconds=1)


def ask_for_backup(rig):
    rig.request("backup", priority="ForceExecution")


def delete_job(rig, _):
    rig.api.remove(kinds.JOB_DEFINITION, rig.api.find(kinds.JOB_DEFINITION, "shop", "ship"))


def outrank(rig, _):
    rig.add(kinds.JOB_RUN, "ship-2", job="ship", priority="IgnorePreconditions")


async def copy_while_queued(rig, **spec):
    """Starts the operator and asks for a run. Returns a copy of the store in which it is queued."""
    define(rig, **spec)
    await rig.start()
    rig.request("ship")
    await until(lambda: rig.reason("ship"))
    return rig.store.back_up()


async def restore_as_queued(rig, spec, meanwhile=None):
    """The worker has the run that is returned, but the store says that it is queued."""
    queued = await copy_while_queued(rig, **spec)
    held = await claim(rig)
    await rig.stop()

    await asyncio.sleep(130)
    if meanwhile:
        meanwhile(rig, rig.api.find(kinds.JOB_RUN, "shop", "ship-1"))
    rig.store.restore(queued)
    ask_for_backup(rig)
    await rig.start()
    await asyncio.sleep(2)
    return held


def copy_at_first_grant(rig):
    """A list that gets a copy of the store from between a grant and its claim."""
    commit, copies = rig.store.commit_ledger, []

    async def commit_and_back_up(ledger, expected):
        committed = await commit(ledger, expected)
        if ledger.holders and not copies:
            copies.append(rig.store.back_up())
        return committed

    rig.store.commit_ledger = commit_and_back_up
    return copies
