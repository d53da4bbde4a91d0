"""The real controller, behind a network that delays, loses and reorders."""

import asyncio
from dataclasses import replace
from datetime import timedelta

from jobgate.controller.manager import Manager
from jobgate.controller.options import Options
from jobgate.controller.runtime.cluster_cache import WATCHED
from jobgate.core.ports import StoreUnavailable, Unavailable
from tests.simulation.api_server import is_watched
from tests.simulation.clock import now


class Line:
    """Calls outlive their caller, as requests already sent do."""

    def __init__(self, operator, target, failure):
        self._operator, self._target, self._failure = operator, target, failure

    def __getattr__(self, method):
        sim = self._operator.sim

        async def deliver(delay, args, kwargs):
            await asyncio.sleep(delay)
            try:
                return await getattr(self._target, method)(*args, **kwargs), None
            except Exception as error:
                return None, error

        async def call(*args, **kwargs):
            await self._operator.thawed.wait()
            fate = sim.dice.random() / sim.fault_rate if sim.fault_rate else 9
            sim.count_lost_call(fate < 2)
            if fate < 0.3 or (sim.store_is_away and self._target is sim.store):
                await asyncio.sleep(0.5)
                raise self._failure("lost on the way there")
            if fate < 1:
                sim.spawn(deliver(sim.dice.choice([0, 1, 5, 20]) * sim.dice.random(), args, kwargs))
                await asyncio.sleep(0.5)
                raise self._failure("timed out, and may land")
            slow = sim.dice.uniform(0, 2) if fate < 2 else 0
            result, error = await asyncio.shield(sim.spawn(deliver(slow + sim.dice.uniform(0.001, 0.02), args, kwargs)))
            await asyncio.sleep(sim.dice.uniform(0.001, 0.02))
            await self._operator.thawed.wait()
            if error:
                raise error
            return result

        return call


class Operator:
    def __init__(self, sim, line=Line, standby=None):
        """With `standby`, it is that replica, which now takes over."""
        self.sim = sim
        self.thawed = standby.thawed if standby else asyncio.Event()
        self.thawed.set()
        skew = timedelta(milliseconds=sim.dice.randint(-500, 500))
        store, cluster = line(self, sim.store, StoreUnavailable), line(self, sim.api, Unavailable)
        served = [(), (), (sim.namespace,), (sim.namespace, "other")]
        options = Options(
            resync_seconds=30,
            namespaces=sim.dice.choice(served) if sim.shares_epoch else (f"own-{sim.dice.getrandbits(32)}",),
            takeover_delay=timedelta(seconds=sim.dice.choice([0, 2, 15])),
        )
        options, jobs = replace(options, **sim.options), standby and standby.jobs
        controller = Manager(store, cluster, options, lambda: now() + skew + sim.clock_error, jobs)
        self._loses_events = False
        self.manager = controller
        self._events = {kind: asyncio.Queue() for kind in WATCHED if not (jobs and kind == jobs.kind)}
        self.tasks = [sim.spawn(controller.run()), *(sim.spawn(self._watch(kind)) for kind in self._events)]
        self.tasks += standby.tasks if standby else []
        sim.api.watchers.append(self._on_event)

    def _on_event(self, kind, raw, gone):
        if kind in self._events and is_watched(kind, raw) and not self._loses_events:
            self._events[kind].put_nowait((raw, gone))

    async def _watch(self, kind):
        """In order within a kind, and in none between kinds."""
        sim = self.sim
        while True:
            raw, gone = await self._events[kind].get()
            await asyncio.sleep(sim.dice.uniform(0, 6 if sim.dice.random() < sim.fault_rate else 0.02))
            await self.thawed.wait()
            if sim.dice.random() >= sim.fault_rate:
                self.manager.cache.observe(kind, raw, gone)

    async def serve(self, request):
        """A request to this operator, which a crash cuts short."""

        async def handle():
            await self.thawed.wait()
            result = await request(self.manager)
            await self.thawed.wait()
            return result

        self.tasks = [task for task in self.tasks if not task.done()]
        self.tasks.append(task := asyncio.ensure_future(handle()))
        task.add_done_callback(lambda _: task.cancelled() or task.exception())  # The caller may have died.
        await asyncio.wait([task])
        if task.cancelled():
            raise Unavailable("the operator died")
        return task.result()

    def crash(self):
        self.sim.api.watchers.remove(self._on_event)
        for task in self.tasks:
            task.cancel()

    def sleep(self, loses_events=False):
        """A watch that nobody reads for a while is broken off."""
        self.thawed.clear()
        self._loses_events = loses_events

    def wake(self):
        self.thawed.set()
        self._loses_events = False

    async def freeze(self, seconds):
        self.sleep()
        await asyncio.sleep(seconds)
        self.wake()
