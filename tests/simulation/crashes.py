"""Tells one story again and again, with a fault at each of its writes to the store in turn.

With JOBGATE_CRASHES=all, every write gets every fault. That takes minutes. So usually, the operator is killed after
each write, and the other faults take turns. Writes that only launch a run or save its log are then left out.
"""

import asyncio
import os
from datetime import timedelta
from itertools import count

from jobgate.core.ports import StoreUnavailable
from jobgate.resources.run import Phase
from jobgate.store.sqlite import SqliteStore
from tests.simulation import history
from tests.simulation.clock import now
from tests.simulation.operators import Operator
from tests.simulation.pipeline import Pipeline, QuickLine
from tests.unit.builders import queued

_EXHAUSTIVE = os.environ.get("JOBGATE_CRASHES") == "all"
_WRITES = ("commit_", "save_", "insert_", "add_", "delete_", "mark_", "settle_", "discard_")
# Longer than the record of any job in a chain must be kept.
_DOWNTIME = timedelta(hours=2)
_RESYNC_SECONDS = 15


class FaultyLine(QuickLine):
    async def call(self, method, *args, **kwargs):
        sim = self.operator.sim

        async def send():
            return await QuickLine.call(self, method, *args, **kwargs)

        if method in ("chain", "insert_runs", "add_messages") or (method == "save_run" and args[1] is None):
            await sim.may_insert.wait()
        if self.target is not sim.store or not method.startswith(_WRITES):
            return await send()
        if sim.counts_writes and sim.is_tested(method, args) and next(sim.writes) == sim.faulty_write:
            sim.hit = method
            return await getattr(sim, sim.fault)(self.operator, lambda: getattr(self.target, method)(*args, **kwargs))
        return await send()


class Crashing(Pipeline):
    """Each fault gets the operator that writes, and a function that makes the write."""

    line = FaultyLine

    def __init__(self, tell, fault, faulty_write):
        super().__init__(tell)
        self.fault, self.faulty_write, self.writes = fault, faulty_write, count()
        self.counts_writes, self.hit, self.aftermath, self.may_insert = False, None, None, asyncio.Event()
        self.may_insert.set()

    def is_tested(self, method, args):
        launches = method == "save_run" and args[1] and not args[0].phase.final
        return _EXHAUSTIVE or not (launches or method in ("commit_ledger", "save_log"))

    async def begin_faults(self):
        if self.fault == "killed_beside_another":
            # Only a resync tells an idle operator that the other has taken over.
            self.options["resync_seconds"] = _RESYNC_SECONDS
            await self.restart()
            await self.settle(1)
            await self.start()
        self.counts_writes = True

    async def outlast_faults(self):
        await self.settle()
        self.counts_writes = False
        if self.aftermath:
            await self.aftermath
            await self.settle()

    async def killed_before(self, operator, write):
        await self._kill(operator, self._come_back())

    async def killed_after(self, operator, write):
        await write()
        await self._kill(operator, self._come_back())

    async def killed_beside_another(self, operator, write):
        await write()
        await self._kill(operator, asyncio.sleep(2 * _RESYNC_SECONDS))

    async def timed_out(self, operator, write):
        await write()
        raise StoreUnavailable("timed out, and has landed")

    async def overtaken(self, operator, write):
        """The write is on its way until another operator has done all the work. Then the first goes on unawares."""

        async def take_over():
            await self.start()
            await self.settle()
            operator.wake()
            await self.settle(4)
            self.stop()

        operator.sleep(loses_events=False)
        self.aftermath = self.spawn(take_over())
        await operator.thawed.wait()
        return await write()

    async def _kill(self, operator, aftermath):
        self.operators.remove(operator)
        operator.crash()
        self.aftermath = self.spawn(aftermath)
        await asyncio.Event().wait()

    async def _come_back(self):
        """Pruning wins every race: no chain is read, and nothing is added, until all that may go has gone."""
        await asyncio.sleep(_DOWNTIME.total_seconds())
        for job in self.specs:
            # The last success is always kept, so that must be another run.
            fields = {"id": f"later-{job}", "job": job, "phase": Phase.SUCCEEDED, "finished_at": now(), "revision": "1"}
            await SqliteStore.save_run(self.store, queued(job).but(namespace=self.namespace, **fields), None)
        self.may_insert.clear()
        self.operators.append(Operator(self, self.line))
        await asyncio.sleep(3)
        await self.prune()
        self.may_insert.set()


_IN_TURN = ["overtaken", "timed_out", "killed_before", "killed_beside_another"]
FAULTS = ["killed_after", *_IN_TURN]


def at_each_write(tell, fault):
    """Returns the store's method of each write that got the fault."""
    hits, takes_turns = [], fault in _IN_TURN and not _EXHAUSTIVE
    for number in count(_IN_TURN.index(fault), len(_IN_TURN)) if takes_turns else count():
        try:
            sim = history.play(0, lambda _, number=number: Crashing(tell, fault, number))
        except Exception as error:
            error.add_note(f"with the fault {fault} at write {number}")
            raise
        if not sim.hit:
            break
        hits.append(sim.hit)
    return hits
