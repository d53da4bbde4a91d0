"""Plays a worker of job ship, which conflicts with the pod job backup, step by step."""

import asyncio
from contextlib import contextmanager

from jobgate.controller.services.workers import WorkerAccount
from jobgate.core.ports import StoreUnavailable
from jobgate.protocol.reports import JobResult
from jobgate.protocol.workers import Identity, Reports
from jobgate.resources import kinds
from jobgate.resources.base import format_time
from jobgate.resources.keys import ObjectKey
from jobgate.sdk.active_runs import ActiveRun, ActiveRuns
from jobgate.sdk.runner import Runner
from tests.simulation.clock import EPOCH
from tests.simulation.history import POD


def define(rig, **spec):
    rig.add(kinds.JOB_DEFINITION, "ship", worker={}, **spec)
    rig.add(kinds.JOB_DEFINITION, "backup", **POD)
    rig.add(kinds.CONSTRAINT, "db", jobs=["backup", "ship"])


class Process:
    """A worker with the SDK's own bookkeeping. Its runs go on until a test gives them a verdict."""

    def __init__(self, rig, slots=1, id_="process-1", in_pod=False):
        self.rig, self.active_runs, self.credentials = rig, ActiveRuns(), WorkerAccount("worker")
        self.identity = Identity(id=id_, app="app", host="w1", pid=1, started_at=EPOCH, jobs=["ship"], slots=slots)
        if in_pod:
            ready = {"type": "Ready", "status": "True", "lastTransitionTime": format_time(EPOCH)}
            rig.api.add(kinds.NODE, {"metadata": {"name": "n1"}, "status": {"conditions": [ready]}})
            self.pod = rig.add(kinds.POD, "w1", nodeName="n1", containers=[{"name": "app"}])
            self.credentials = WorkerAccount("worker", ObjectKey("shop/w1"), self.pod["metadata"]["uid"])

    @property
    def service(self):
        return self.rig.manager.worker_service

    async def claim(self, free=1):
        while await self.report():
            pass
        asked = self.active_runs.claim(self.identity, free).but(wait_seconds=1)
        answer = await self.service.claim("shop", asked, self.credentials)
        started = [ActiveRun(each, Runner(None, each.context, None)) for each in self.active_runs.settle(asked, answer)]
        for held in started:
            self.active_runs.add(held)
        return started

    async def report(self, reply_lost=False, draining=False):
        """Returns whether it has more to say at once."""
        active_runs, snapshot = self.active_runs, self.active_runs.snapshot()
        runs = [each for _, each in snapshot]
        reports = Reports(
            worker=self.identity, epoch=active_runs.epoch, settled=active_runs.settled, runs=runs, draining=draining
        )
        reply = await self.service.report("shop", reports, self.credentials)
        return not reply_lost and active_runs.apply_reply(snapshot, reply)

    async def beat(self, seconds):
        for _ in range(seconds):
            await self.report()
            await asyncio.sleep(1)

    async def finish(self, held):
        held.result = JobResult(result="Succeeded")
        while self.active_runs:
            await self.report()

    def job_worker(self):
        return self.rig.api.find(kinds.JOB_WORKER, "shop", self.identity.id)


async def start_busy_worker(rig, **options):
    """Returns the worker, and its run ship-1."""
    rig.request("ship")
    worker = Process(rig, **options)
    (held,) = await worker.claim()
    return worker, held


@contextmanager
def store_away(rig):
    def refuse():
        raise StoreUnavailable("away")

    rig.store._errors = refuse
    try:
        yield
    finally:
        del rig.store._errors
