"""A replica that does not lead yet. Its definitions can be far out of date when it takes over."""

import asyncio
import bisect

from jobgate.controller.runtime.cluster_cache import definitions_informer
from jobgate.core.ports import Unavailable
from tests.simulation.operators import Line


class Standby:
    def __init__(self, sim, stalled=False):
        self.sim, self.thawed, self._flowing = sim, asyncio.Event(), asyncio.Event()
        self.thawed.set()
        if not stalled:
            self._flowing.set()
        self.jobs = definitions_informer(Line(self, sim.api, Unavailable), ())
        self.jobs.few = sim.dice.choice([0, 0, 0, self.jobs.few])
        self._catch_up, self.jobs.catch_up = self.jobs.catch_up, self._checked_catch_up
        self.tasks = [sim.spawn(self._watch()), sim.spawn(self.jobs.resync(30))]

    async def _checked_catch_up(self):
        changes = self.sim.api.definition_changes
        earlier = len(changes)
        await self._catch_up()
        for key, number in {each.key: number for number, each in enumerate(changes[:earlier])}.items():
            known = self.jobs.items.get(key)
            allowed = [None if each.gone else each.version for each in changes[number:] if each.key == key]
            self.sim.promises.require((known and known.meta.version) in allowed, f"a leader has an outdated {key}")

    async def _watch(self):
        """As in kopf, a watch that breaks begins again with a listing."""
        sim, changes = self.sim, self.sim.api.definition_changes
        while True:
            try:
                version = await self.jobs.begin_watch("", lambda raw: None)
            except Unavailable:
                continue
            position = bisect.bisect(changes, version, key=lambda each: each.version)
            while sim.dice.random() >= sim.fault_rate:
                change = await sim.api.definition_change(position)
                await self._flowing.wait()
                await asyncio.sleep(sim.dice.uniform(0, 6 if sim.dice.random() < sim.fault_rate else 0.02))
                await self.thawed.wait()
                self.jobs.follow("", change.raw, change.gone)
                position += 1

    def end_stall(self, after):
        asyncio.get_running_loop().call_later(after, self._flowing.set)
