"""The four promises, checked against what really ran and what was really stored."""

import sqlite3
from collections import Counter
from contextlib import contextmanager
from datetime import datetime, timedelta
from itertools import pairwise

from jobgate.core import ticks
from jobgate.core.records import RunQuery
from jobgate.resources import kinds, names
from jobgate.resources.run import Phase
from jobgate.store.sqlite import SqliteStore
from tests.simulation.clock import now


class Broken(AssertionError):
    pass


class CheckedStore(SqliteStore):
    """Every write is a step, after which the promises must still hold."""

    def __init__(self, promises):
        super().__init__(":memory:")
        self._promises = promises

    async def save_run(self, run, expected):
        before = next(iter(await self.runs([run.id])), None)
        if saved := await super().save_run(run, expected):
            self._promises.after_save(before, run)
        return saved

    async def commit_ledger(self, ledger, expected):
        if committed := await super().commit_ledger(ledger, expected):
            self._promises.after_commit(ledger)
        return committed

    def dump(self):
        self._db.backup(copy := sqlite3.connect(":memory:"))
        return copy

    def load(self, dump):
        dump.backup(self._db)


class Promises:
    def __init__(self, sim):
        self.sim = sim
        self.data_lost = False
        self.started = Counter()
        self.published = []
        self._running = []

    def require(self, condition, problem):
        if not condition and not self.sim.broken.done():
            self.sim.broken.set_exception(Broken(f"{now():%M:%S.%f}: {problem}"))

    def is_running(self, run_id):
        return any(each["runId"] == run_id for each in self._running)

    @contextmanager
    def running(self, context, node):
        sim, job = self.sim, context["job"]
        attempt = (context["runId"], context["attempt"])
        self.started[attempt] += 1
        self.require(self.started[attempt] == 1 or self.data_lost, f"{context['run']} started {attempt} twice")
        self.require(node not in sim.specs[job].get("excludedNodes", []), f"{context['run']} ran on {node}")
        self._running.append(context)

        same = [each["run"] for each in self._running if each["job"] == job]
        self.require(len(same) <= sim.specs[job].get("maxConcurrent", 1), f"overlap beyond maxConcurrent: {same}")
        for members, limit, since in sim.constraints:
            inside = [each for each in self._running if each["job"] in members]
            # A constraint binds the runs that were asked for after it was applied.
            bound = any(each["runId"] not in since for each in inside) if since is not None else True
            broken = len(inside) > limit if limit else len({each["job"] for each in inside}) > 1
            self.require(
                not (bound and broken and job in members), f"forbidden overlap: {[each['run'] for each in inside]}"
            )
        try:
            yield
        finally:
            self._running.remove(context)

    def after_save(self, before, run):
        self.require(before is None or not before.phase.final, f"{run.name} changed after it ended")
        self.require(run.reason and run.message, f"{run.name} is {run.phase} and does not say why")
        if run.phase.final and not self.data_lost:
            self.require(not self.is_running(run.id), f"{run.name} ended {run.phase}/{run.reason} while its work runs")

    def after_commit(self, ledger):
        held = {holder.run for holder in ledger.holders.values()}
        for each in self._running:
            self.require(each["runId"] in held or self.data_lost, f"{each['run']} runs with no hold")

    async def at_rest(self):
        """Once the faults have stopped and the work has had time to drain."""
        api, store = self.sim.api, self.sim.store
        records = await store.find_runs(RunQuery(limit=100_000))
        by_id = {run.id: run for run in records}
        unfinished = [(run.name, run.phase, run.message) for run in records if not run.phase.final]
        self.require(not unfinished, f"never ended: {unfinished}")
        self.require(not (holders := (await store.read_ledger()).holders), f"leaked holds: {holders}")
        stranded = [
            pod["metadata"]["name"]
            for pod in api.all(kinds.POD)
            if names.FINALIZER in pod["metadata"].get("finalizers", [])
        ]
        self.require(not stranded, f"stranded finalizers: {stranded}")
        for raw in api.all(kinds.JOB_RUN):
            name, status = raw["metadata"]["name"], raw.get("status", {})
            self.require(Phase(status.get("phase", "Queued")).final, f"JobRun {name} never ended: {status}")
            record = by_id.get(status.get("runId"))
            self.require(
                self.data_lost or (record and record.phase == status["phase"]), f"JobRun {name} has no such record"
            )
        if not self.data_lost:
            self._check_ticks(records)
            self._check_slices(records, (await store.cursors(f"{self.sim.namespace}/load"))[0].slices)
            await self._check_messages(records)

    def _check_ticks(self, records):
        ticked = sorted((run for run in records if run.trigger == "Schedule"), key=lambda run: run.scheduled_time)
        self.require(ticked, "the schedule never fired")
        for earlier, later in pairwise(ticked):
            last = earlier.skipped_through or earlier.scheduled_time
            self.require(last < later.scheduled_time, f"a tick has two records: {earlier.name}, {later.name}")
            # Any tick that every schedule in use at the time agrees on must be covered.
            in_use = self.sim.schedules_between(
                last - timedelta(seconds=120), later.scheduled_time + timedelta(seconds=120)
            )
            missed = len(in_use) == 1 and ticks.next_tick(in_use[0], last) != later.scheduled_time
            self.require(not missed, f"ticks between {earlier.name} and {later.name} have no record")

    def _check_slices(self, records, cursor):
        spans = sorted(run.slice for run in records if run.trigger == "Slice")
        start = datetime.fromisoformat(self.sim.specs["load"]["slices"]["start"])
        self.require(
            ((spans[0][0], spans[-1][1]) if spans else (start, start)) == (start, cursor.position),
            f"slices {spans} miss {cursor}",
        )
        self.require(all(one[1] == other[0] for one, other in pairwise(spans)), f"a gap or a repeat in {spans}")
        failed = [run.slice for run in records if run.trigger == "Slice" and run.phase != Phase.SUCCEEDED]
        watermark = min((span[0] for span in failed), default=cursor.position)
        self.require(cursor.watermark == watermark and not cursor.open, f"the watermark is not {watermark}: {cursor}")

    async def _check_messages(self, records):
        taken = Counter(message.body for run in records for message in run.messages)
        pending = {each.body for each in await self.sim.store.pending_messages(self.sim.namespace, "orders", 10_000)}
        self.require(set(taken.values()) <= {1}, f"a message is in two records: {taken}")
        lost = [body for body in self.published if body not in taken and body not in pending]
        self.require(not lost, f"messages were lost: {lost}")
