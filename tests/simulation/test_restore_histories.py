"""Short seeded histories in which the store is wiped or restored while workers run ship, which conflicts with backup.

What docs/guarantees.md states as a limit is not generated.
"""

import asyncio
from contextlib import contextmanager, suppress
from dataclasses import replace

import pytest
from jobgate.controller.roll_call import RollCall

from jobgate.controller.queue import Conflict
from jobgate.controller.trigger_desk import TriggerDesk
from jobgate.core.messages import Publication
from jobgate.core.ports import StoreUnavailable
from jobgate.core.records import Verdict
from jobgate.resources import kinds
from jobgate.resources.run import FINAL_PHASES, Priority
from tests.simulation.claiming import WORKER, Process
from tests.simulation.history import POD, Seeded, play, seeds
from tests.simulation.nodes import Nodes
from tests.simulation.promises import Broken, Promises
from tests.simulation.rig import OPTIONS, Rig

USES_DB = {"uses": "db"}
NODE = "n1"


def seconds():
    return asyncio.get_running_loop().time()


class Truth(Promises):
    """What really runs, whatever the records say."""

    def __init__(self, sim):
        super().__init__(sim)
        self.steps = []

    def on_workers(self):
        return [each for each in self.steps if each["node"] != NODE]

    @contextmanager
    def running(self, context, node):
        sim, job = self.sim, context["job"]
        # A run that starts after a relabelling may have been admitted after it too, and is then no member.
        member = sim.constrained and (job == "backup" or sim.labels == USES_DB)
        self.steps.append(step := context | {"node": node, "member": member, "copies": len(sim.copies)})
        fits = sum(each["job"] == job for each in self.steps) <= sim.specs[job].get("maxConcurrent", 1)
        alone = len({each["job"] for each in self.steps if each["member"]}) < 2
        self.require(fits and alone, f"overlap: {[(each['run'], each['node']) for each in self.steps]}")
        try:
            yield
        finally:
            self.steps.remove(step)


class Wire:
    """The store as the operator reaches it. A copy is taken after each write."""

    def __init__(self, sim):
        self.sim, self.dice, self.latency = sim, sim.dice, sim.dice.choice([0, 0.01, 0.1])
        self.away_until = self.hangs_until = self.timeouts = 0

    async def _travel(self):
        if delay := max(self.dice.uniform(0, self.latency), self.hangs_until - seconds()):
            await asyncio.sleep(delay)
        if seconds() < self.away_until:
            raise StoreUnavailable("away")

    def __getattr__(self, method):
        writes = method.startswith(("save_", "commit_", "insert_", "add_", "delete_"))

        async def land(*args, late_by=0, **kwargs):
            if late_by:
                await asyncio.sleep(late_by)
            result = await getattr(self.sim.store, method)(*args, **kwargs)
            if writes:
                self.sim.copies.append(self.sim.store.back_up())
            return result

        async def call(*args, **kwargs):
            await self._travel()
            if writes and self.dice.random() < self.timeouts:
                self.sim.spawn(land(*args, late_by=self.dice.choice([0, 0, self.dice.uniform(0, 3)]), **kwargs))
                raise StoreUnavailable("timed out, and will land")
            result = await land(*args, **kwargs)
            await self._travel()
            return result

        return call


class Worker(Process):
    """The SDK's two loops. Its steps take their time, whatever they are told."""

    def __init__(self, sim, number):
        super().__init__(sim.rig, sim.dice.choice([1, 2]), WORKER.but(id=f"process-{number}", host=f"w{number}"))
        self.sim, self.dice, self.busy, self.gap = sim, sim.dice, 0, (-9, -9)
        self._news, self._introduced = asyncio.Event(), asyncio.Event()

    async def _get_through(self):
        while self.gap[0] <= seconds() < self.gap[1]:  # noqa: ASYNC110
            await asyncio.sleep(0.25)

    async def keep_reporting(self):
        self._introduced.clear()
        await asyncio.sleep(self.dice.random())
        while True:
            await self._get_through()
            self._news.clear()
            try:
                urgent = await self.report(reply_lost=self.dice.random() < self.sim.wire.timeouts / 3)
            except (StoreUnavailable, Conflict):
                await asyncio.sleep(self.dice.uniform(0.4, 0.9))
                continue
            self._introduced.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(0.01 if urgent else 1 if self.holdings else 10):
                    await self._news.wait()

    async def keep_claiming(self):
        while True:
            await self._introduced.wait()
            await self._get_through()
            if self.busy >= self.identity.slots:
                await asyncio.sleep(1)
                continue
            try:
                for held in await self.claim(self.identity.slots - self.busy, wait_seconds=20):
                    self.busy += 1
                    self.sim.spawn(self._step(held))
            except (StoreUnavailable, Conflict):
                self._introduced.clear()
            self._news.set()

    async def _step(self, held):
        chatty, end = self.dice.random() < 0.5, seconds() + self.dice.choice([1, 5, 30, 60])
        with self.sim.promises.running(held.assignment.context.to_json(), self.identity.host):
            while self.sim.storming and seconds() < end:
                await asyncio.sleep(1)
                if chatty:
                    held.runner.journal.log("at work")
        held.verdict = Verdict(result=self.dice.choice(["Succeeded", "Failed"]))
        self.busy -= 1
        self._news.set()


class Restores(Seeded):
    def __init__(self, seed):
        super().__init__(seed)
        choice = self.dice.choice
        self.rig, self.promises, self.wire = Rig(), Truth(self), Wire(self)
        self.api, self.store, self.rig.store = self.rig.api, self.rig.store, self.wire
        self.copies, self._serving, self._asked, self.storming = [self.store.back_up()], [], 0, True
        self.workers = [Worker(self, number) for number in range(choice([1, 2]))]
        self.options = replace(OPTIONS, resync_seconds=choice([7, 60]))
        self.change, self.changed = choice([None, None, None, "relabel", "delete", "pods"]), False
        # Without a constraint, only the job's own slots keep its pods from its runs on workers.
        self.labels, self.constrained = USES_DB, self.change != "pods" or choice([True, False])
        # Nothing need wait for a run whose record has ended, if its job has left the constraint.
        self.may_end_records = self.change in (None, "pods")
        # With its pod gone, a run that a restore reopens has no evidence.
        history = {"succeeded": 99, "failed": 99}
        ship = {
            "worker": {},
            "maxConcurrent": choice([1, 1, 2]),
            "abortable": choice([True, False]),
            "retry": {"limit": choice([0, 2]), "delay": "1s", "keepHold": choice([True, False])},
            "whenBusy": "Queue",
            "history": history if self.change else choice([history, {"records": "1s"}]),
        }
        ship |= choice([{}, {}, {"messages": {"topic": "orders", "batchSize": 2}}, {"schedule": {"every": "15s"}}])
        if self.may_end_records:
            ship |= choice([{}, {"timeouts": {"queue": "8s"}}])
            ship["whenBusy"] = choice(["Queue", "Reject", "Replace" if ship["abortable"] else "Reject"])
        self.specs = {"ship": ship, "backup": POD | {"history": history}}

    # What users do.

    def edit_ship(self, edit):
        if ship := self.api.find(kinds.JOB_DEFINITION, "shop", "ship"):
            self.api.change(kinds.JOB_DEFINITION, ship, edit)

    def request(self, job):
        self._asked += 1
        if self.api.find(kinds.JOB_DEFINITION, "shop", job):
            priority = self.dice.choice(list(Priority))
            self.apply(kinds.JOB_RUN, f"{job}-{self._asked}", {"job": job, "priority": priority})

    async def ask_for_ship(self):
        if "messages" not in self.specs["ship"]:
            self.request("ship")
        elif self.rig.state:
            news = Publication(messages=[{"body": "order"}], delay=self.dice.choice(["0s", "2s"]))
            with suppress(StoreUnavailable):
                await TriggerDesk(self.rig.state).publish("shop", "orders", news)

    def withdraw(self):
        if request := self.pick(kinds.JOB_RUN, lambda raw: raw["spec"]["job"] == "ship" and not has_ended(raw)):
            if self.change or self.dice.random() < 0.5:
                self.api.change(kinds.JOB_RUN, request, lambda raw: raw["spec"].update(abort=True))
            else:
                self.api.remove(kinds.JOB_RUN, request)

    async def keep_asking(self):
        pause = self.dice.choice([3, 15])
        while self.storming:
            await self.ask_for_ship()
            await asyncio.sleep(self.dice.expovariate(1 / pause))
            if self.may_end_records and self.dice.random() < 0.3:
                self.withdraw()

    async def records_suffice(self):
        """Whether the store has what each run on a worker needs, once its job has been changed."""
        ids = {each["runId"] for each in self.promises.on_workers()}
        admitted = [run for run in await self.store.runs(ids) if run.definition]
        return ids == {run.id for run in admitted if self.change == "pods" or not run.phase.final}

    def change_job(self):
        self.changed = True
        if self.change == "delete":
            self.api.remove(kinds.JOB_DEFINITION, self.api.find(kinds.JOB_DEFINITION, "shop", "ship"))
        elif self.change == "relabel":
            self.labels = self.dice.choice([{}, {"uses": "cache"}])
            self.edit_ship(lambda raw: raw["metadata"].update(labels=self.labels))
        else:
            self.edit_ship(lambda raw: raw["spec"].update(POD, worker=None))

    # What goes wrong.

    def start(self):
        loops = [loop for each in self.workers for loop in (each.keep_reporting, each.keep_claiming)]
        self._serving = [self.spawn(loop()) for loop in (self._operate, *loops)]

    async def _operate(self):
        self.rig.launch(self.options)
        try:
            await self.rig.running
        finally:
            self.rig.state = None

    async def stop(self):
        for task in self._serving:
            task.cancel()
        await asyncio.wait(self._serving)

    async def lose_data(self):
        dice, present = self.dice, self.store.back_up()
        claimed = dice.choice([each["copies"] for each in self.promises.on_workers()] or [len(self.copies)])
        near_a_claim = self.copies[max(0, claimed - dice.choice([1, 2, 2, 2, 3, 4]))]
        self.store.restore(dice.choices([self.copies[0], dice.choice(self.copies), near_a_claim], [1, 3, 4])[0])
        if self.changed and not await self.records_suffice():
            self.store.restore(present)
        await self.cut_workers_off()

    async def cut_workers_off(self):
        """Each has 20 s to get through, or 3 s after the first if the store does not list it."""
        listed = {each.identity.id for each in await self.store.workers()}
        for worker in self.workers:
            awaited = worker.identity.id in listed or len(self.workers) == 1
            end = seconds() + self.dice.choice([0, 2, 6, 16] if awaited else [0, 1])
            if worker.gap[1] < seconds() - 3:
                worker.gap = (seconds() + self.dice.choice([0, 1.1]), end)
            else:
                worker.gap = (worker.gap[0], min(worker.gap[1], end))

    async def second_mishap(self):
        mishap, until = self.dice.randrange(5), seconds() + self.dice.choice([1, 5, 25])
        if mishap == 0:
            await self.stop()
            self.start()
        elif mishap == 1:
            self.wire.away_until = until
        elif mishap == 2:
            self.wire.hangs_until = until

    async def storm(self):
        dice = self.dice
        Nodes(self).add(NODE)
        for job, spec in self.specs.items():
            metadata = {"namespace": "shop", "name": job, "labels": USES_DB}
            self.api.add(kinds.JOB_DEFINITION, {"metadata": metadata, "spec": spec})
        if self.constrained:
            self.apply(kinds.CONSTRAINT, "db", {"selector": {"matchLabels": USES_DB}})
        self.start()
        self.spawn(self.keep_asking())
        for _ in range(dice.choice([1, 2, 3])):
            for _ in range(30):
                await asyncio.sleep(dice.uniform(0, 2))
                if self.promises.on_workers() and dice.random() < 0.5:
                    break
            if self.change and not self.changed and await self.records_suffice():
                self.change_job()
                await self.ask_for_ship()
            if dice.random() < 0.5:
                self.request("backup")
                await asyncio.sleep(dice.random())
            # A running operator may end a deleted job's restored record before it has noticed the restore.
            if stopped := dice.random() < 0.5 or (self.changed and self.change == "delete"):
                await self.stop()
                await asyncio.sleep(dice.choice([0, 10]))
            await self.lose_data()
            self.wire.timeouts = dice.choice([0, 0.3])
            if stopped:
                self.start()
            await asyncio.sleep(dice.uniform(0, dice.choice([0.5, 4])))
            self.request("backup")
            await self.second_mishap()
            await asyncio.sleep(dice.choice([0.1, 5, 20]))
        await asyncio.sleep(max(self.wire.away_until, self.wire.hangs_until, seconds()) - seconds() + 10)
        self.wire.timeouts = 0
        await asyncio.sleep(15)

    async def drain(self):
        self.storming = False
        self.edit_ship(lambda raw: raw["spec"].pop("schedule", None))
        for _ in range(200):
            await asyncio.sleep(5)
            left = [
                *(each["run"] for each in self.promises.steps),
                *(await self.store.read_ledger()).holders,
                *((run.name, run.message) for run in await self.store.active_runs()),
                *(raw["metadata"]["name"] for raw in self.api.all(kinds.JOB_RUN) if not has_ended(raw)),
            ]
            if not left:
                break
        self.promises.require(not left, f"left over: {left}")


def has_ended(request):
    return request.get("status", {}).get("phase") in FINAL_PHASES


@pytest.mark.parametrize("seed", seeds("1-120"))
def test_no_overlap_and_nothing_left_over(seed):
    play(seed, Restores)


def test_the_check_fails_without_the_roll_call(monkeypatch):
    monkeypatch.setattr(RollCall, "until", lambda _: None)
    with pytest.raises(Broken, match="overlap"):
        for seed in range(1, 20):
            play(seed, Restores)
