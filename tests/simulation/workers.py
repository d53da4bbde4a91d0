"""A worker pod that keeps to the protocol, and whose container can die."""

import asyncio
from contextlib import suppress

from jobgate.controller.queue import Conflict
from jobgate.controller.worker_desk import Credentials, WorkerDesk
from jobgate.core.ports import Unavailable
from jobgate.core.records import Verdict
from jobgate.core.workers import HEARTBEAT, Claim, Identity, Reports, RunReport
from jobgate.resources import kinds
from jobgate.resources.base import format_time
from tests.simulation.clock import now

NODE = "workers"


class Worker:
    def __init__(self, sim, name, jobs):
        self.sim, self._name, self._jobs = sim, name, jobs
        spec = {"nodeName": NODE, "containers": [{"name": "app"}]}
        self._pod = sim.api.add(kinds.POD, {"metadata": {"namespace": sim.namespace, "name": name}, "spec": spec})
        self._credentials = Credentials("worker", f"{sim.namespace}/{name}", self._pod["metadata"]["uid"])
        self._tasks = []
        self._start()

    def _start(self):
        status = {"name": "app", "state": {"running": {"startedAt": format_time(now())}}}
        self.sim.api.change(
            kinds.POD, self._pod, lambda raw: raw.update(status={"phase": "Running", "containerStatuses": [status]})
        )
        self._identity = Identity(
            id=f"process-{self.sim.dice.getrandbits(32)}",
            app="app",
            host=self._name,
            pid=1,
            started_at=now(),
            jobs=self._jobs,
            slots=2,
        )
        self._held, self._verdicts, self._stopping, self._unknown, self._settled = {}, {}, set(), set(), 0
        self._tasks = [self.sim.spawn(self._claim()), self.sim.spawn(self._report())]

    async def die(self):
        if not self._tasks:
            return
        tasks, self._tasks = self._tasks, []
        for task in tasks:
            task.cancel()
        await asyncio.sleep(2)
        self._start()

    async def _ask(self, method, body):
        with suppress(Unavailable, Conflict):
            return await self.sim.ask(
                lambda state: getattr(WorkerDesk(state, self.sim.namespace), method)(body, self._credentials)
            )
        await asyncio.sleep(0.3)
        return None

    async def _claim(self):
        while True:
            if (free := 2 - len(self._held)) <= 0:
                await asyncio.sleep(0.5)
            elif reply := await self._ask(
                "claim", Claim(worker=self._identity, number=self._settled + 1, free=free, wait_seconds=10)
            ):
                self._settled += 1
                for assignment in reply.runs:
                    key = (assignment.context.run_id, assignment.launch)
                    self._held[key] = assignment
                    self._tasks.append(self.sim.spawn(self._run(key, assignment)))

    async def _run(self, key, assignment):
        with self.sim.promises.running(assignment.context.to_json(), NODE):
            for _ in range(self.sim.dice.choice([1, 2, 6, 20])):
                await asyncio.sleep(0.5)
                if key[0] in self._stopping and self.sim.dice.random() < 0.3:
                    break
        self._verdicts[key] = Verdict(result=self.sim.dice.choice(["Succeeded"] * 3 + ["Failed"]))

    async def _report(self):
        while True:
            runs = [
                RunReport(
                    run_id=key[0],
                    launch=key[1],
                    token=each.context.fencing_token,
                    verdict=self._verdicts.get(key),
                    assignment=each if key[0] in self._unknown else None,
                )
                for key, each in self._held.items()
            ]
            if reply := await self._ask("report", Reports(worker=self._identity, settled=self._settled, runs=runs)):
                self._stopping, self._unknown = {*reply.stop, *reply.stale}, set(reply.unknown)
                for each in runs:
                    if each.verdict and each.run_id not in self._unknown:
                        del self._held[each.run_id, each.launch], self._verdicts[each.run_id, each.launch]
                await asyncio.sleep(0 if self._unknown else HEARTBEAT)
