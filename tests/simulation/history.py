"""One seeded history: users and faults act at random, then everything is left to drain."""

import asyncio
import logging
import os
import random
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from functools import partial
from unittest.mock import patch

from jobgate.controller.runtime.failures import Conflict
from jobgate.controller.services import failed_batches
from jobgate.core.ports import Refused, Unavailable
from jobgate.protocol.errors import Denied, Missing
from jobgate.protocol.messages import NewMessage, Publication
from jobgate.resources import kinds
from jobgate.resources.base import format_time
from jobgate.resources.keys import ObjectKey
from jobgate.resources.run import Priority
from jobgate.resources.triggers import Schedule
from tests.simulation import workers
from tests.simulation.api_server import ApiServer, has_ended
from tests.simulation.clock import EPOCH, VirtualLoop, now
from tests.simulation.faults import Faults
from tests.simulation.nodes import GRACE, RESTARTS_ALL, SIDECAR, Nodes
from tests.simulation.operators import Operator
from tests.simulation.promises import CheckedStore, Promises
from tests.unit.builders import ANN

POD = {"template": {"spec": {"terminationGracePeriodSeconds": GRACE, "containers": [{"name": "main"}]}}}
ZONES = ["UTC", "Europe/Berlin", "Europe/London", "America/New_York", "Australia/Lord_Howe", "Asia/Kathmandu"]
WORKER = {"worker": {}}
DB = {"db": "catalog"}
CONSTRAINTS = {
    "db": {"jobs": ["backup", "migrate", "ship"]},
    "pool": {"jobs": ["migrate", "sync", "load", "tick"], "maxRunning": 3},
    "labelled": {"selector": {"matchLabels": DB}},
    "few": {"jobs": ["sync", "resize", "crunch"], "maxRunning": 3},
}
STORM_SECONDS = 240
LONGEST_DRAIN = 1800


def with_sidecar(**fields):
    return {"template": {"spec": POD["template"]["spec"] | {"initContainers": [SIDECAR | fields]}}}


def seeds(default):
    """JOBGATE_SEEDS=100-5000 plays others, and JOBGATE_SEEDS=17 just that one."""
    first, _, last = os.environ.get("JOBGATE_SEEDS", default).partition("-")
    return range(int(first), int(last or first) + 1)


class Seeded:
    """A `storm` and then a `drain`, cut short by the first task that fails."""

    namespace, store_is_away = "shop", False
    standby = None
    clock_error = timedelta(0)
    """What all operators add to the true time."""

    def __init__(self, seed):
        self.dice, self._tasks = random.Random(seed), set()
        self.options = {}
        self.broken = asyncio.get_running_loop().create_future()

    def spawn(self, work):
        def finished(task):
            self._tasks.discard(task)
            if not task.cancelled() and task.exception() and not self.broken.done():
                self.broken.set_exception(task.exception())

        self._tasks.add(task := asyncio.ensure_future(work))
        task.add_done_callback(finished)
        return task

    def apply(self, kind, name, spec, labels=None):
        def edit(raw):
            raw["spec"], raw["metadata"]["labels"] = spec, labels

        if existing := self.api.find(kind, self.namespace, name):
            return self.api.change(kind, existing, edit)
        metadata = {"namespace": self.namespace, "name": name, "labels": labels}
        return self.api.add(kind, {"metadata": metadata, "spec": spec})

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
    constraints, worker_jobs, kubelets = CONSTRAINTS, ("ship", "resize", "crunch"), Nodes
    checks = Promises

    def __init__(self, seed):
        super().__init__(seed)
        dice = self.dice
        self.fault_rate = dice.choice([0.002, 0.01, 0.04])
        self.loses_data = seed % 3 != 0
        # The ledger and the records must keep operators apart by themselves for as long as no data is lost.
        self.shares_epoch = self.loses_data or seed % 2 == 0
        self.api = ApiServer(now)
        self.api.cache_lag = lambda: dice.choice([0, 0, 0, 1, 30]) if self.fault_rate else 0
        self.promises, self.store = self.checks(self), CheckedStore(self)
        self._schedules, self._asked = [], 0
        self.nodes = self.kubelets(self)
        self.operators, self.workers, self.processes = [], [], {}
        self.faults, self.lost_calls = Counter(), 0
        self.labels = {"pack": DB, "resize": DB}
        retry = {"limit": 2, "delay": "3s", "keepHold": dice.random() < 0.5}
        end = format_time(EPOCH + timedelta(seconds=STORM_SECONDS))
        # With few grants, a restore often brings back the very same ledger.
        step = dice.choice(["2s", "2s", "40s"])
        self.specs = {
            "backup": POD | {"whenBusy": "Queue", "excludedNodes": ["n1"], "timeouts": {"execution": "12s"}},
            "migrate": POD | {"retry": retry, "timeouts": {"queue": "60s", "start": "30s"}},
            "sync": POD | {"whenBusy": "Replace", "maxConcurrent": 2, "history": {"succeeded": 0, "failed": 0}},
            "tick": with_sidecar(**RESTARTS_ALL) | {"schedule": self._schedule()},
            "load": POD | {"maxConcurrent": 2, "slices": self._slices()},
            "ship": WORKER | {"maxConcurrent": 2, "retry": retry, "messages": {"topic": "orders", "batchSize": 3}},
            "pack": with_sidecar() | {"messages": {"topic": "orders", "batchSize": 2}},
            "resize": WORKER | {"whenBusy": "Queue", "abortable": dice.random() < 0.7, "timeouts": {"queue": "90s"}},
            "crunch": WORKER | {"maxConcurrent": 3, "slices": {"start": format_time(EPOCH), "step": step, "end": end}},
        }

    def count_lost_call(self, lost):
        self.lost_calls += lost

    def count_runs(self):
        return len({run for run, _ in self.promises.started})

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
        if not self.operators:
            raise Unavailable("no operator")
        operator = self.dice.choice(self.operators)
        return await operator.serve(request)

    def define(self, job, **changes):
        self.specs[job] = {key: value for key, value in (self.specs[job] | changes).items() if value is not None}
        self.promises.rules.limit(job, self.specs[job].get("maxConcurrent", 1))
        recreated = self.api.find(kinds.JOB_DEFINITION, self.namespace, job) is None
        if job == "tick" and (recreated or "schedule" in changes):
            self._schedules.append((now(), Schedule.model_validate(self.specs[job]["schedule"])))
        self.apply(kinds.JOB_DEFINITION, job, self.specs[job], self.labels.get(job, {}))

    def constrain(self, name):
        self.apply(kinds.CONSTRAINT, name, self.constraints[name])
        self.promises.rules.constrain(name, self.constraints[name])

    # What users do.

    async def request(self):
        self._asked += 1
        job = self.dice.choice(["backup", "migrate", "sync", "resize", "resize"])
        self.apply(kinds.JOB_RUN, f"{job}-{self._asked}", {"job": job, "priority": self.dice.choice(list(Priority))})

    async def publish(self):
        self._asked += 1
        bodies = [f"{self._asked}.{number}" for number in range(self.dice.randint(1, 3))]
        publication = Publication(messages=[NewMessage(body=body) for body in bodies], request_id=str(self._asked))
        for _ in range(3):
            with suppress(Unavailable):
                await self.ask(lambda manager: manager.trigger_service.publish(self.namespace, "orders", publication))
                self.promises.published += bodies
                return

    async def _failed_batch(self):
        found = (await failed_batches.listing(self.store, self.namespace, "orders", 100)).batches
        return self.dice.choice(found) if found else None

    async def rerun_batch(self):
        if batch := await self._failed_batch():
            self._asked += 1
            self.apply(kinds.JOB_RUN, f"{batch.job}-{self._asked}", {"job": batch.job, "rerunOf": batch.run_id})

    async def discard_batch(self):
        if batch := await self._failed_batch():
            await self.store.discard_batches(self.namespace, "orders", [batch.run_id])
            self.promises.discarded |= {each.body for each in batch.messages}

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

    async def relabel(self):
        job = self.dice.choice(["backup", "sync", "ship", "resize", "pack", "crunch"])
        self.labels[job] = labels = self.dice.choice([{}, {}, DB, DB | {"tier": "gold"}])
        if self.api.find(kinds.JOB_DEFINITION, self.namespace, job):
            self.define(job)
        # A label counts from when jobgate has seen it. After this long it must also outlast any restart or restore.
        running, operators = self.promises.running_of(job), list(self.operators)
        for _ in range(20):
            await asyncio.sleep(0.5)
            if self.operators != operators or len(operators) != 1 or not self._sees(operators[0], job, labels):
                return
        for work in running:
            work.labels.append((labels, now()))

    def _sees(self, operator, job, labels):
        manager = operator.manager
        seen = manager.cache.jobs.items.get(f"{self.namespace}/{job}")
        return operator.thawed.is_set() and manager.semaphore.ready and seen and seen.meta.labels == labels

    async def change_executor(self):
        job = self.dice.choice(["ship", "resize"])
        self.define(job, **{"worker": None, "template": None} | self.dice.choice([WORKER, WORKER, POD]))

    async def change_limit(self):
        self.define(self.dice.choice(["ship", "resize", "sync", "crunch"]), maxConcurrent=self.dice.randint(1, 3))

    async def delete_constraint(self):
        if constraint := self.pick(kinds.CONSTRAINT):
            self.api.remove(kinds.CONSTRAINT, constraint)
            del self.promises.rules.constraints[name := constraint["metadata"]["name"]]
            await asyncio.sleep(self.dice.uniform(0, 15))
            self.constrain(name)

    async def delete_own_object(self):
        kind = self.dice.choice([kinds.JOB_WORKER, kinds.JOB_WORKER, kinds.JOB_EPOCH])
        if found := self.pick(kind):
            self.api.remove(kind, found)

    async def release_what_has_stopped(self):
        """Only a dead worker outside the cluster, or a pod that lost data has outlived, may need a person."""
        for raw in self.api.all(kinds.JOB_WORKER):
            name, shown = raw["metadata"]["name"], raw.get("status", {}).get("state")
            if shown == "NoEvidence" and "pod" not in raw["spec"] and not self.processes[name].alive:
                await self._release(
                    lambda manager, name=name: manager.worker_service.release(
                        ObjectKey.of(self.namespace, name), ANN, "checked"
                    )
                )
        for run in await self.store.active_runs() if self.promises.data_lost else []:
            if run.reason == "NoEvidence" and run.current and run.current.pod and self._has_stopped(run):
                await self._release(partial(self._release_run, run))

    async def _release_run(self, checked, manager):
        """The person has checked one attempt, and a restore may have put another in its place."""
        run = manager.records.active.get(checked.id)
        if run and run.current and run.current.token == checked.current.token:
            await manager.run_service.release_with_worker(checked, ANN, "checked")

    def _has_stopped(self, run):
        pod = self.api.find(kinds.POD, self.namespace, run.current.pod, run.current.pod_uid)
        return (pod is None or has_ended(pod)) and not self.promises.is_running(run.id)

    async def _release(self, request):
        with suppress(Unavailable, Denied, Missing, Conflict, Refused):
            await self.ask(request)

    def user_weights(self):
        return {
            self.request: 30, self.publish: 10, self.abort: 5, self.delete_run: 3, self.delete_pod: 3,
            self.delete_definition: 1.5, self.edit: 2, self.switch: 1, self.relabel: 5, self.change_executor: 1,
            self.change_limit: 1, self.delete_constraint: 1, self.delete_own_object: 2,
            self.release_what_has_stopped: 5, self.rerun_batch: 3, self.discard_batch: 0.5,
        }  # fmt: skip

    def fault_weights(self):
        return Faults(self).weights()

    def stop_triggers(self):
        self.define("tick", schedule=self.specs["tick"]["schedule"] | {"end": format_time(now())})

    async def storm(self):
        for name in ("n1", "n2", "n3", workers.NODE):
            self.nodes.add(name)
        for job in self.specs:
            self.define(job)
        for name in self.constraints:
            self.constrain(name)
        jobs = list(self.worker_jobs)
        self.workers = [workers.Worker(self, f"w{number}", jobs, in_pod=number < 2) for number in range(3)]
        self.operators.append(Operator(self))
        faults = self.fault_weights()
        weights = faults | self.user_weights()
        # Each history has its own mix, so that in some the operator lives long, and in others nothing else happens.
        weights = {event: weight * self.dice.choice([0.1, 1, 1, 3]) for event, weight in weights.items()}
        while now() < EPOCH + timedelta(seconds=STORM_SECONDS):
            await asyncio.sleep(self.dice.expovariate(1 / 1.5))
            (event,) = self.dice.choices(list(weights), list(weights.values()))
            self.faults.update([event.__name__] if event in faults else [])
            self.spawn(event())

    async def drain(self):
        self.fault_rate = 0
        await asyncio.sleep(70)
        self.stop_triggers()
        for operator in self.operators[1:]:
            operator.crash()
        del self.operators[1:]
        quiet = 0
        for _ in range(LONGEST_DRAIN // 10):
            await asyncio.sleep(10)
            await self.release_what_has_stopped()
            listed = any(raw["spec"]["jobs"] for raw in self.api.all(kinds.JOB_WORKER))
            quiet = 0 if listed or await self.store.active_runs() else quiet + 1
            if quiet > 6:
                break
        await self.promises.at_rest()


def with_only(kind=History, **faults):
    """A history that has only these faults, with these weights."""

    class Focused(kind):
        def fault_weights(self):
            return {getattr(Faults(self), name): weight for name, weight in faults.items()}

    return Focused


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
