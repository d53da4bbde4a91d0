"""One seeded history: users and faults act at random, then everything is left to drain."""

import asyncio
import logging
import os
import random
from contextlib import suppress
from datetime import timedelta
from unittest.mock import patch

from jobgate.controller.desk import Desk
from jobgate.controller.queue import Conflict
from jobgate.controller.trigger_desk import TriggerDesk
from jobgate.core.errors import Denied
from jobgate.core.messages import NewMessage, Publication
from jobgate.core.ports import Refused, Unavailable
from jobgate.resources import kinds
from jobgate.resources.base import format_time
from jobgate.resources.run import Priority
from jobgate.resources.triggers import Schedule
from tests.simulation import workers
from tests.simulation.api_server import ApiServer
from tests.simulation.clock import EPOCH, VirtualLoop, now
from tests.simulation.nodes import GRACE, Nodes
from tests.simulation.operators import Operator
from tests.simulation.promises import CheckedStore, Promises

POD = {"template": {"spec": {"terminationGracePeriodSeconds": GRACE, "containers": [{"name": "main"}]}}}
ZONES = ["UTC", "Europe/Berlin", "Europe/London", "America/New_York", "Australia/Lord_Howe", "Asia/Kathmandu"]
STORM_SECONDS = 240
LONGEST_DRAIN = 1800


def seeds(default):
    """JOBGATE_SEEDS=100-5000 plays others, and JOBGATE_SEEDS=17 just that one."""
    first, _, last = os.environ.get("JOBGATE_SEEDS", default).partition("-")
    return range(int(first), int(last or first) + 1)


class Seeded:
    """A `storm` and then a `drain`, cut short by the first task that fails."""

    namespace = "shop"

    def __init__(self, seed):
        self.dice, self._tasks = random.Random(seed), set()
        self.broken = asyncio.get_running_loop().create_future()

    def spawn(self, work):
        def finished(task):
            self._tasks.discard(task)
            if not task.cancelled() and task.exception() and not self.broken.done():
                self.broken.set_exception(task.exception())

        self._tasks.add(task := asyncio.ensure_future(work))
        task.add_done_callback(finished)
        return task

    def apply(self, kind, name, spec):
        if existing := self.api.find(kind, self.namespace, name):
            return self.api.change(kind, existing, lambda raw: raw.update(spec=spec))
        return self.api.add(kind, {"metadata": {"namespace": self.namespace, "name": name}, "spec": spec})

    def pick(self, kind, test=lambda raw: True):
        found = [raw for raw in self.api.all(kind) if test(raw)]
        return self.dice.choice(found) if found else None

    async def play(self):
        async def both():
            await self.storm()
            await self.drain()
            if not self.broken.done():
                self.broken.set_result(None)

        self.spawn(both())
        try:
            await self.broken
        finally:
            while self._tasks:
                for task in list(self._tasks):
                    task.cancel()
                await asyncio.wait(self._tasks)
            await self.store.close()
        return self


class History(Seeded):
    def __init__(self, seed):
        super().__init__(seed)
        dice = self.dice
        self.fault_rate = dice.choice([0.002, 0.01, 0.04])
        self.loses_data = seed % 3 == 0
        self.api, self.promises = ApiServer(now), Promises(self)
        self.store = CheckedStore(self.promises)
        self._empty = self._backup = self.store.dump()
        self._schedules, self._asked = [], 0
        self.nodes = Nodes(self)
        self.operators, self.workers, self.constraints = [], [], []
        retry = {"limit": 2, "delay": "3s", "keepHold": dice.random() < 0.5}
        self.specs = {
            "backup": POD | {"whenBusy": "Queue", "excludedNodes": ["n1"], "timeouts": {"execution": "12s"}},
            "migrate": POD | {"retry": retry, "timeouts": {"queue": "60s", "start": "30s"}},
            "sync": POD | {"whenBusy": "Replace", "maxConcurrent": 2, "history": {"succeeded": 0, "failed": 0}},
            "tick": POD | {"schedule": self._schedule()},
            "load": POD | {"maxConcurrent": 2, "slices": self._slices()},
            "ship": {"worker": {}, "maxConcurrent": 2, "retry": retry, "messages": {"topic": "orders", "batchSize": 3}},
            "pack": POD | {"messages": {"topic": "orders", "batchSize": 2}},
            "resize": {"worker": {}, "whenBusy": "Queue"},
        }

    def _schedule(self):
        when = self.dice.choice([{"every": "7s"}, {"every": "25s"}, {"cron": "*/20 * * * * *"}, {"cron": "* * * * *"}])
        return when | {"timeZone": self.dice.choice(ZONES), "catchUp": self.dice.choice(["Latest", "All", "None"])}

    def _slices(self):
        start = format_time(EPOCH - timedelta(days=9))
        return {
            "start": start,
            "step": self.dice.choice(["1d", "2d", "20h", "1mo", "13h"]),
            "timeZone": self.dice.choice(ZONES),
        }

    def schedules_between(self, start, end):
        ends = [since for since, _ in self._schedules[1:]] + [end]
        return [
            each for (since, each), until in zip(self._schedules, ends, strict=True) if since <= end and until >= start
        ]

    async def ask(self, request):
        """Through the Service, which picks any operator."""

        async def serve(operator):
            await asyncio.sleep(0.005)
            return await request(operator.state)

        if not self.operators:
            raise Unavailable("no operator")
        operator = self.dice.choice(self.operators)
        return await operator.serve(serve(operator))

    def define(self, job, **changes):
        self.specs[job] = self.specs[job] | changes
        recreated = self.api.find(kinds.JOB_DEFINITION, self.namespace, job) is None
        if job == "tick" and (recreated or "schedule" in changes):
            self._schedules.append((now(), Schedule.model_validate(self.specs[job]["schedule"])))
        self.apply(kinds.JOB_DEFINITION, job, self.specs[job])

    def constrain(self, name, members, limit=None, since=None):
        self.apply(kinds.CONSTRAINT, name, {"jobs": members, **({"maxRunning": limit} if limit else {})})
        self.constraints.append((members, limit, since))

    # What users do.

    async def request(self):
        self._asked += 1
        job = self.dice.choice(["backup", "migrate", "sync", "resize"])
        self.apply(kinds.JOB_RUN, f"{job}-{self._asked}", {"job": job, "priority": self.dice.choice(list(Priority))})

    async def publish(self):
        self._asked += 1
        bodies = [f"{self._asked}.{number}" for number in range(self.dice.randint(1, 3))]
        publication = Publication(messages=[NewMessage(body=body) for body in bodies], request_id=str(self._asked))
        for _ in range(3):
            with suppress(Unavailable):
                await self.ask(lambda state: TriggerDesk(state).publish(self.namespace, "orders", publication))
                self.promises.published += bodies
                return

    async def abort(self):
        if run := self.pick(kinds.JOB_RUN, lambda raw: "conditions" not in raw.get("status", {})):
            self.api.change(kinds.JOB_RUN, run, lambda raw: raw["spec"].update(abort=True))

    async def delete_run(self):
        if run := self.pick(kinds.JOB_RUN, lambda raw: "conditions" not in raw.get("status", {})):
            self.api.remove(kinds.JOB_RUN, run)

    async def delete_pod(self):
        if pod := self.pick(kinds.POD, lambda raw: raw["metadata"].get("finalizers")):
            self.api.remove(kinds.POD, pod, force=self.dice.random() < 0.5)

    async def delete_definition(self):
        if job := self.pick(kinds.JOB_DEFINITION):
            self.api.remove(kinds.JOB_DEFINITION, job)
            await asyncio.sleep(self.dice.uniform(0, 15))
            self.define(job["metadata"]["name"])

    async def edit(self):
        if self.dice.random() < 0.3:
            self.define("tick", schedule=self._schedule())
        else:
            self.define("load", slices=self._slices())

    async def switch(self):
        spec = self.dice.choice(
            [{"suspend": True}, {"excludedNodes": ["n2"]}, {"suspend": True, "jobs": ["tick", "load"]}]
        )
        self.apply(
            kinds.POLICY, "switch", spec | {"until": format_time(now() + timedelta(seconds=self.dice.randint(2, 25)))}
        )

    async def constrain_late(self):
        if not self.api.find(kinds.CONSTRAINT, self.namespace, "late"):
            self.constrain(
                "late", ["sync", "resize"], since={raw["metadata"]["uid"] for raw in self.api.all(kinds.JOB_RUN)}
            )

    # What goes wrong.

    async def crash(self):
        if self.operators:
            self.operators.pop(self.dice.randrange(len(self.operators))).crash()
            await asyncio.sleep(self.dice.choice([0, 1, 8]))
            self.operators.append(Operator(self))

    async def second_operator(self):
        if len(self.operators) == 1:
            self.operators.append(Operator(self))
            await asyncio.sleep(self.dice.uniform(10, 40))
            if len(self.operators) > 1:
                self.operators.pop(0).crash()

    async def freeze_operator(self):
        if self.operators:
            await self.dice.choice(self.operators).freeze(self.dice.uniform(1, 20))

    async def freeze_node(self):
        if node := self.pick(kinds.NODE, lambda raw: raw["metadata"]["name"] != workers.NODE):
            await self.nodes.freeze(
                node["metadata"]["name"], self.dice.uniform(1, 30), then_delete=self.dice.random() < 0.4
            )

    async def kill_worker(self):
        await self.dice.choice(self.workers).die()

    async def exhaust_quota(self):
        self.api.refuse_pods = "exceeded quota"
        await asyncio.sleep(self.dice.uniform(1, 6))
        self.api.refuse_pods = None

    async def back_up(self):
        self._backup = self.store.dump()

    async def lose_data(self):
        if self.loses_data:
            self.promises.data_lost = True
            self.store.load(self.dice.choice([self._empty, self._backup, self._backup]))

    async def release_what_has_stopped(self):
        """Only lost data may leave a hold that needs a person."""
        for run in await self.store.active_runs() if self.promises.data_lost else []:
            if run.reason == "NoEvidence" and not self.promises.is_running(run.id):
                with suppress(Unavailable, Denied, Conflict, Refused):
                    await self.ask(lambda state, run=run: Desk(state).release(run.id, "checked"))

    async def storm(self):
        for name in ("n1", "n2", "n3"):
            self.nodes.add(name)
        self.nodes.add(workers.NODE)
        for job in self.specs:
            self.define(job)
        self.constrain("db", ["backup", "migrate", "ship"])
        self.constrain("pool", ["migrate", "sync", "load", "tick"], limit=3)
        self.workers = [workers.Worker(self, name, ["ship", "resize"]) for name in ("w1", "w2")]
        self.operators.append(Operator(self))
        weights = {
            self.request: 30, self.publish: 8, self.abort: 6, self.delete_run: 3, self.delete_pod: 4,
            self.delete_definition: 1, self.edit: 3, self.switch: 2, self.constrain_late: 1, self.crash: 7,
            self.second_operator: 5, self.freeze_operator: 2, self.freeze_node: 1, self.kill_worker: 2,
            self.exhaust_quota: 2, self.back_up: 4, self.lose_data: 2,
        }  # fmt: skip
        while now() < EPOCH + timedelta(seconds=STORM_SECONDS):
            await asyncio.sleep(self.dice.expovariate(1 / 1.5))
            self.spawn(self.dice.choices(list(weights), list(weights.values()))[0]())

    async def drain(self):
        self.fault_rate = 0
        await asyncio.sleep(45)
        self.define("tick", schedule=self.specs["tick"]["schedule"] | {"end": format_time(now())})
        for operator in self.operators[1:]:
            operator.crash()
        del self.operators[1:]
        quiet = 0
        for _ in range(LONGEST_DRAIN // 10):
            await asyncio.sleep(10)
            await self.release_what_has_stopped()
            quiet = 0 if await self.store.active_runs() else quiet + 1
            if quiet > 6:
                break
        await self.promises.at_rest()


class _Errors(logging.Handler):
    """The controller's loops survive any exception, so a bug shows only in the log."""

    def __init__(self, history):
        super().__init__(logging.ERROR)
        self._history = history

    def emit(self, record):
        self._history.promises.require(False, self.format(record))


def play(seed, kind=History):
    async def main():
        history = kind(seed)
        logging.getLogger("jobgate").addHandler(errors := _Errors(history))
        try:
            with patch("secrets.token_hex", lambda size: history.dice.randbytes(size).hex()):
                return await history.play()
        finally:
            logging.getLogger("jobgate").removeHandler(errors)

    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(main())
