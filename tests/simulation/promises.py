"""The four promises, checked against what really ran and what was really stored."""

import re
import sqlite3
from collections import Counter
from contextlib import contextmanager
from datetime import datetime, timedelta
from itertools import pairwise

from jobgate.controller.services import failed_batches
from jobgate.core.model.activity import ActivityQuery
from jobgate.core.model.objects import JobRun
from jobgate.core.model.records import RunQuery
from jobgate.core.triggers import ticks
from jobgate.resources import kinds, names
from jobgate.resources.run import Phase
from jobgate.store.sqlite import SqliteStore
from tests.simulation.clock import now
from tests.simulation.overlaps import ALWAYS, Rules, Work


class Broken(AssertionError):
    pass


class CheckedStore(SqliteStore):
    """Every write is a step, after which the promises must still hold. A copy may be taken after any."""

    def __init__(self, sim):
        super().__init__(":memory:")
        self._sim = sim
        self.copies = [self.dump()]

    def _change(self, sql, *values):
        changed = super()._change(sql, *values)
        self._maybe_copy()
        return changed

    async def save_run(self, run, expected):
        before = next(iter(await self.runs([run.id])), None)
        if saved := await super().save_run(run, expected):
            self._sim.promises.after_save(before, run)
            self._maybe_copy()
        return saved

    def _maybe_copy(self):
        if self._sim.loses_data and self._sim.fault_rate and self._sim.dice.random() < 0.02:
            self.copies.append(self.dump())

    def dump(self):
        self._db.backup(copy := sqlite3.connect(":memory:"))
        return copy

    def load(self, dump):
        dump.backup(self._db)


class Promises:
    checks_traces, prunes = True, False

    def __init__(self, sim):
        self.sim = sim
        self.rules = Rules()
        self.discarded = set()
        self.data_lost = False
        self.started = Counter()
        self.published = []
        self._running = []
        self._tokens = set()
        self._admitted_at, self._labelled_at, self._bound_labels = {}, {}, {}
        sim.api.watchers.append(lambda kind, raw, gone: kind == kinds.JOB_WORKER and self._check_traces())

    def require(self, condition, problem):
        if not condition and not self.sim.broken.done():
            self.sim.broken.set_exception(Broken(f"{now():%M:%S.%f}: {problem}"))

    def is_running(self, run_id):
        return any(each.context["runId"] == run_id for each in self._running)

    @contextmanager
    def running(self, context, node, worker=None, delays=False):
        """With `delays` the job will put the run back, which costs no attempt."""
        run_id, token = context["runId"], context["fencingToken"]
        attempt = (run_id, context["attempt"])
        self.require(self.started[attempt] == 0 or self.data_lost, f"{context['run']} started {attempt} twice")
        self.require((run_id, token) not in self._tokens, f"{context['run']} started twice with token {token}")
        self.require((run_id, token) in self._bound_labels, f"{context['run']} started with no hold on record")
        self.require(node not in self.sim.specs[context["job"]].get("excludedNodes", []), f"{context} ran on {node}")
        self.started[attempt] += not delays
        self._tokens.add((run_id, token))

        work = Work(context, worker, self._admitted_at[run_id], list(self._bound_labels.get((run_id, token), [])))
        work.result = "Delayed" if delays else None
        with self.working(work):
            yield work

    @contextmanager
    def working(self, work):
        self._running.append(work)
        self.require(not (overlap := self.rules.overlap(work, self._running)), overlap)
        self._check_traces()
        try:
            yield
        finally:
            self._running.remove(work)
            self.rules.ended(work)

    def running_of(self, job):
        return [each for each in self._running if each.job == job]

    def _check_traces(self):
        """Finds in one history what would take a restore at the right moment to become an overlap."""
        for work in self._running:
            if work.worker and self.checks_traces and self.sim.shares_epoch:
                stored = self.sim.api.find(kinds.JOB_WORKER, self.sim.namespace, work.worker)
                listed = [each["name"] for each in stored["spec"]["jobs"]] if stored else []
                self.require(work.job in listed, f"{work} runs, and its JobWorker lists only {listed}")

    def after_save(self, before, run):
        if before and before.phase.final:
            # Only what its end has caused is still worked off.
            same = run.but(**{field: getattr(before, field) for field in ("revision", "outbox", "children", "report")})
            self.require(before.outbox and same == before, f"{run.name} changed after it ended")
            return
        self.require(run.reason and run.message, f"{run.name} is {run.phase} and does not say why")
        waits_for_itself = run.blocker == run.id or re.search(rf"(for|behind) {run.name} \(", run.message)
        self.require(not waits_for_itself, f"{run.name} is shown waiting for itself: {run.message}")
        self._check_waits(run)
        if run.phase == Phase.SUCCEEDED and run.attempts and not (last := run.attempts[-1]).stop:
            self.require(last.pod_uid not in self.sim.nodes.evicted, f"{run.name} succeeded, but it was evicted")
        if run.phase.final and not self.data_lost:
            self.require(not self.is_running(run.id), f"{run.name} ended {run.phase}/{run.reason} while its work runs")
        self._admitted_at.setdefault(run.id, now())
        for labels in run.later_labels:
            if before is None or labels not in before.later_labels:
                self._labelled_at[run.id, str(labels)] = now()
        if run.current:
            later = [(labels, self._labelled_at[run.id, str(labels)]) for labels in run.later_labels]
            self._bound_labels.setdefault((run.id, run.current.token), [(run.labels, ALWAYS), *later])

    def _check_waits(self, run):
        still_open = [each.reason for each in run.waits if each.until is None]
        waiting = run.phase == Phase.QUEUED and run.reason != "Admitted"
        self.require(still_open == [run.reason] * waiting, f"{run.name} is {run.reason}, and waits for {still_open}")
        times = [time for each in run.waits for time in (each.from_, each.until) if time]
        self.require(times == sorted(times), f"the waits of {run.name} overlap: {run.waits}")

    async def at_rest(self):
        """Once the faults have stopped and the work has had time to drain."""
        api, store = self.sim.api, self.sim.store
        records = await store.find_runs(RunQuery(limit=100_000))
        by_id = {run.id: run for run in records}
        unfinished = [(run.name, run.phase, run.message) for run in records if not run.phase.final]
        self.require(not unfinished, f"never ended: {unfinished}")
        self.require(not (holds := self.sim.operators[0].manager.semaphore.holds()), f"leaked holds: {holds}")
        for raw in api.all(kinds.JOB_WORKER):
            idle = not raw["spec"]["jobs"] and self.sim.processes[raw["metadata"]["name"]].alive
            self.require(idle and raw.get("status") == {"state": "Connected"}, f"a JobWorker is left over: {raw}")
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
            true = record.phase == status["phase"] if record else self.prunes
            self.require(self.data_lost or true, f"JobRun {name} has no such record")
        for raw in api.all(kinds.JOB_HOLD):
            ended = Phase(raw.get("status", {}).get("phase", "Queued")).final
            self.require(ended and not raw["metadata"].get("finalizers"), f"a JobHold is left over: {raw}")
        if not self.data_lost:
            await self._check_activity()
        if not self.data_lost and "tick" in self.sim.specs:
            self._check_ticks(records)
            for job in ("load", "crunch"):
                self._check_slices(job, records, (await store.cursors(f"{self.sim.namespace}/{job}"))[0].slices)
            await self._check_messages(records)

    async def _check_activity(self):
        entries = await self.sim.store.activity(ActivityQuery(limit=100_000))
        counted = Counter((each.run_id, each.action) for each in entries)
        for raw in self.sim.api.all(kinds.JOB_RUN):
            job_run = JobRun.read(raw)
            requests, aborts = (counted[job_run.run_id, action] for action in ("Request", "Abort"))
            self.require(requests == (job_run.run_id == job_run.meta.uid), f"{requests} requests are listed for {raw}")
            self.require(aborts or not job_run.abort, f"the activity lacks the abort of {raw}")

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

    def _check_slices(self, job, records, cursor):
        spans = sorted(run.slice for run in records if run.trigger == "Slice" and run.job == job)
        start = datetime.fromisoformat(self.sim.specs[job]["slices"]["start"])
        self.require(
            ((spans[0][0], spans[-1][1]) if spans else (start, start)) == (start, cursor.position),
            f"slices {spans} miss {cursor}",
        )
        self.require(all(one[1] == other[0] for one, other in pairwise(spans)), f"a gap or a repeat in {spans}")
        failed = [
            run.slice for run in records if run.trigger == "Slice" and run.job == job and run.phase != Phase.SUCCEEDED
        ]
        watermark = min((span[0] for span in failed), default=cursor.position)
        self.require(cursor.watermark == watermark and not cursor.open, f"the watermark is not {watermark}: {cursor}")

    async def _check_messages(self, records):
        taken = Counter(message.body for run in records if run.trigger == "Messages" for message in run.messages)
        pending = {each.body for each in await self.sim.store.pending_messages(self.sim.namespace, "orders", 10_000)}
        self.require(set(taken.values()) <= {1}, f"a message is in two records: {taken}")
        lost = [body for body in self.published if body not in taken and body not in pending]
        self.require(not lost, f"messages were lost: {lost}")

        # However old the records get, each message that was neither handled nor discarded stays, and shows once.
        store, namespace = self.sim.store, self.sim.namespace
        handled = {each.body for run in records if run.phase == Phase.SUCCEEDED for each in run.messages}
        for job_key in await store.job_keys():
            await store.delete_runs(job_key, now() + timedelta(days=1), keep=())
        listed = (await failed_batches.listing(store, namespace, "orders", 10_000)).batches
        shown = sorted(each.body for batch in listed for each in batch.messages)
        failed = sorted(taken.keys() - handled - self.discarded)
        self.require(shown == failed, f"the failed messages are {failed}, but these show: {shown}")
