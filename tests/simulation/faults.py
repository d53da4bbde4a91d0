"""What goes wrong in a history."""

import asyncio

from jobgate.resources import kinds
from tests.simulation import workers
from tests.simulation.operators import Operator
from tests.simulation.standbys import Standby


class Faults:
    def __init__(self, sim):
        self.sim, self.dice = sim, sim.dice

    def weights(self):
        always = {
            self.crash: 6, self.second_operator: 4, self.freeze_operator: 2, self.fail_over: 2, self.freeze_node: 1,
            self.kill_worker: 2, self.drain_worker: 1, self.lose_worker_pod: 0.3, self.pause_worker: 2,
            self.cut_off_worker: 2, self.delay_answers: 4, self.exhaust_quota: 1,
        }  # fmt: skip
        if not self.sim.shares_epoch:
            always[self.fail_over] *= 10
        return always | ({self.wipe: 1.5, self.restore: 4, self.fail_over_and_back: 2} if self.sim.loses_data else {})

    def _seconds(self):
        return self.dice.choice([2, 10, 45]) * self.dice.uniform(0.5, 1.5)

    def _new_leader(self):
        """Either a process that has just started, or the standby. A new standby then takes its place."""
        sim = self.sim
        standby = sim.standby if self.dice.random() < 0.7 else None
        if standby:
            standby.end_stall(after=self.dice.choice([0, 2, 12]))
        if standby is sim.standby:
            sim.standby = Standby(sim, stalled=self.dice.random() < 0.5)
        return Operator(sim, standby=standby)

    async def crash(self):
        operators = self.sim.operators
        if operators:
            operators.pop(self.dice.randrange(len(operators))).crash()
            await asyncio.sleep(self.dice.choice([0, 1, 8]))
            operators.append(self._new_leader())

    async def second_operator(self):
        operators = self.sim.operators
        if len(operators) == 1:
            operators.append(self._new_leader())
            await asyncio.sleep(self.dice.uniform(10, 40))
            if len(operators) > 1:
                operators.pop(self.dice.randrange(2)).crash()

    async def freeze_operator(self):
        if self.sim.operators:
            await self.dice.choice(self.sim.operators).freeze(self.dice.uniform(1, 20))

    async def fail_over(self, meanwhile=lambda: None):
        """The leader freezes and another takes over. Then that one dies, and the first wakes up none the wiser."""
        operators = self.sim.operators
        if len(operators) != 1:
            return
        frozen = operators.pop()
        frozen.sleep(loses_events=self.dice.random() < 0.7)
        operators.append(second := self._new_leader())
        await asyncio.sleep(self.dice.uniform(3, 25))
        if second in operators:
            operators.remove(second)
            second.crash()
        meanwhile()
        frozen.wake()
        operators.append(frozen)
        while len(operators) > 2:
            operators.pop(0).crash()

    async def fail_over_and_back(self):
        """The restore brings back the very ledger that the frozen operator last wrote."""
        copy = self.sim.store.dump()
        await self.fail_over(lambda: self._load(copy))

    async def freeze_node(self):
        if node := self.sim.pick(kinds.NODE, lambda raw: raw["metadata"]["name"] != workers.NODE):
            name, then_delete = node["metadata"]["name"], self.dice.random() < 0.4
            await self.sim.nodes.freeze(name, self.dice.uniform(1, 30), then_delete)

    async def kill_worker(self):
        await self.dice.choice(self.sim.workers).die()

    async def drain_worker(self):
        await self.dice.choice(self.sim.workers).drain()

    async def lose_worker_pod(self):
        await self.sim.workers[0].lose_pod()

    async def pause_worker(self):
        await self.dice.choice(self.sim.workers).pause(self._seconds())

    async def cut_off_worker(self):
        await self.dice.choice(self.sim.workers).cut_off(self._seconds())

    async def delay_answers(self):
        await self.dice.choice(self.sim.workers).delay_answers(self._seconds())

    async def exhaust_quota(self):
        self.sim.api.refuse_pods = "exceeded quota"
        await asyncio.sleep(self.dice.uniform(1, 6))
        self.sim.api.refuse_pods = None

    async def wipe(self):
        self._load(self.sim.store.copies[0])

    async def restore(self):
        """Of a copy from any instant, even one that an earlier restore has undone."""
        copies = self.sim.store.copies
        self._load(self.dice.choice(copies[-self.dice.choice([1, 3, len(copies)]) :]))

    def _load(self, copy):
        self.sim.promises.data_lost = True
        self.sim.store.load(copy)
