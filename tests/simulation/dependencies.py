"""A history with chains, dependent slices, events and lateAfter. It has the usual faults, wrong clocks and pruning."""

import asyncio
from contextlib import suppress
from datetime import timedelta
from unittest.mock import patch

from jobgate.controller.runtime.failures import Conflict
from jobgate.core.ports import Unavailable
from jobgate.protocol.errors import Denied, Missing
from jobgate.protocol.slices import BackfillCancel, BackfillRequest, CursorMove
from jobgate.resources import kinds
from jobgate.resources.base import format_time
from jobgate.resources.keys import JobKey
from tests.simulation.clock import EPOCH, now
from tests.simulation.dependency_promises import KEPT, MOST_CLOCK_ERROR, SETTLED, DependencyPromises, covers
from tests.simulation.faults import Faults
from tests.simulation.history import LONGEST_DRAIN, POD, STORM_SECONDS, WORKER, History
from tests.simulation.nodes import Nodes
from tests.simulation.pipeline import INSTALLATION
from tests.unit.builders import ANN

BRIEF = {"history": {"records": "1s", "succeeded": 0, "failed": 0}}
START, END = EPOCH - timedelta(seconds=120), EPOCH + timedelta(seconds=STORM_SECONDS)
STEPS = {"load": 30, "prices": 90, "rollup": 60, "summary": 120}
FIRST_TICK, TICK = EPOCH + timedelta(seconds=20), timedelta(seconds=50)


def _after(*jobs):
    return {"after": {"jobs": list(jobs)}}


def _sliced(job, *parents):
    return {
        "slices": {"start": format_time(START), "end": format_time(END), "step": f"{STEPS[job]}s", "after": parents}
    }


def slices_of(job):
    step = timedelta(seconds=STEPS[job])
    return [(START + number * step, START + (number + 1) * step) for number in range((END - START) // step)]


class QuickNodes(Nodes):
    def _any_course(self):
        return self.dice.choice([0.2, 0.2, 1, 3, 10]), int(self.dice.random() < self.sim.failure_rate)


class DependencyFaults(Faults):
    def weights(self):
        return super().weights() | {self.step_clock: 2, self.lose_store: 2, self.prune: 6}

    async def step_clock(self):
        self.sim.clock_error = self.dice.choice([-1, 0, 1]) * MOST_CLOCK_ERROR

    async def lose_store(self):
        if not self.sim.store_is_away:
            self.sim.store_is_away = True
            await asyncio.sleep(self.dice.uniform(1, 15))
            self.sim.store_is_away = False

    async def prune(self):
        for job in self.sim.specs:
            for operator in self.sim.operators:
                operator.manager.queues.pruning.add(self.sim.key(job))

    def _load(self, copy):
        if now() < self.sim.loses_data_until:
            super()._load(copy)
            self.sim.promises.lost_at = now()


class DependencyHistory(History):
    constraints = {"db": {"jobs": ["clean", "rollup", "report"]}}
    worker_jobs, kubelets, checks = ("enrich", "prices"), QuickNodes, DependencyPromises

    def __init__(self, seed):
        super().__init__(seed)
        dice = self.dice
        self.failure_rate, self.labels, self.done_before = dice.choice([0.1, 0.3]), {}, {}
        # Most promises are for what begins after the last loss, so there must often be much of that.
        self.loses_data_until = EPOCH + timedelta(seconds=dice.choice([60, 120, 2 * STORM_SECONDS]))
        self.options, self.shares_epoch = {"installation": INSTALLATION}, True
        schedule = {"every": f"{TICK.seconds}s", "start": format_time(FIRST_TICK), "end": format_time(END)}
        retry = {"retry": {"limit": 1, "delay": "3s"}}
        events = {"selector": {}, "interval": "20s"}
        self.specs = {
            "export": POD | BRIEF | {"schedule": schedule | {"catchUp": "All"}, "whenBusy": "Queue"},
            "clean": POD | BRIEF | _after("export") | retry | {"whenBusy": dice.choice(["Reject", "Queue", "Replace"])},
            "enrich": WORKER | BRIEF | _after("export") | {"maxConcurrent": 2},
            "report": POD | BRIEF | _after("clean", "enrich") | {"lateAfter": "30s"},
            "mail": POD | BRIEF | _after("report", "export"),
            "load": POD | _sliced("load") | {"maxConcurrent": 2} | dice.choice([{}, BRIEF]),
            "prices": WORKER | _sliced("prices"),
            "rollup": POD | BRIEF | _sliced("rollup", "load") | retry | {"maxConcurrent": dice.choice([1, 3])},
            "summary": POD | _sliced("summary", "rollup", "prices") | {"lateAfter": "40s"},
            "tell": {"notify": {"secret": "slack"}, "events": events} | BRIEF,
            "react": POD | BRIEF | {"events": events | {"types": ["Failed", "Succeeded"], "interval": "45s"}},
        }

    async def play(self):
        with patch("jobgate.controller.reconcilers.pruning._FOLLOWERS_KEPT", KEPT):
            return await super().play()

    def key(self, job):
        return JobKey.of(self.namespace, job)

    def status(self, job):
        return self.api.find(kinds.JOB_DEFINITION, self.namespace, job).get("status", {})

    def fault_weights(self):
        return DependencyFaults(self).weights()

    def user_weights(self):
        return {
            self.request: 2, self.rerun: 8, self.backfill: 5, self.cancel_backfills: 0.5, self.abort: 1.5,
            self.delete_run: 0.5, self.delete_pod: 1, self.switch: 1.5, self.delete_own_object: 1,
            self.release_what_has_stopped: 5, self.move_cursor: 1.5, self.wait: 30,
        }  # fmt: skip

    async def wait(self):
        """Users act less often here than in other histories, since each request causes many runs."""

    async def request(self):
        self._asked += 1
        job = self.dice.choice(["export", "export", "clean"])
        self.apply(kinds.JOB_RUN, f"{job}-{self._asked}", {"job": job})

    async def rerun(self):
        ended = [run for run in self.promises.records.values() if run.phase.final and run.has_run]
        failed = [run for run in ended if run.phase != "Succeeded"]
        if runs := self.dice.choice([ended, failed, failed])[-10:]:
            run, self._asked = self.dice.choice(runs), self._asked + 1
            self.apply(kinds.JOB_RUN, f"{run.job}-{self._asked}", {"job": run.job, "rerunOf": run.id})

    async def _call(self, method, job, request):
        with suppress(Unavailable, Denied, Missing, Conflict):
            await self.ask(lambda manager: getattr(manager.trigger_service, method)(self.key(job), request, ANN))

    async def backfill(self):
        job = self.dice.choice(["load", "load", "load", "prices", "rollup", "summary"])
        start, end = self.dice.choice([each for each in slices_of(job) if each[0] < now()])
        mode, downstream = self.dice.choice(["Rerun", "Rerun", "Gaps"]), self.dice.random() < 0.8
        bounds = {"start": start, "end": end + timedelta(seconds=self.dice.choice([0, 60]))} if mode == "Rerun" else {}
        await self._call("backfill", job, BackfillRequest(mode=mode, downstream=downstream, **bounds))

    async def move_cursor(self):
        job = self.dice.choice(list(STEPS))
        start, _ = self.dice.choice([each for each in slices_of(job) if each[0] < now()][-3:])
        await self._call("move_cursor", job, CursorMove(to=start))

    async def cancel_backfills(self):
        await self._call("cancel_backfills", self.dice.choice(list(STEPS)), BackfillCancel())

    async def switch(self):
        until = format_time(now() + timedelta(seconds=self.dice.randint(2, 25)))
        jobs = self.dice.choice([{}, {"jobs": self.dice.sample(sorted(self.specs), 3)}])
        self.apply(kinds.POLICY, "switch", {"suspend": True, "until": until} | jobs)

    async def drain(self):
        self.fault_rate = 0
        await self.promises.check_audit()
        await asyncio.sleep(70)
        self.clock_error, self.failure_rate = timedelta(0), 0
        for operator in self.operators[1:]:
            operator.crash()
        del self.operators[1:]
        await self._quiet()
        await self.promises.check_slices()
        await self.promises.check_audit()
        await self._repair_all()
        await self._quiet(seconds=60)
        await self.promises.at_rest()
        await self.promises.check_dependencies()
        ticks = [FIRST_TICK + number * TICK for number in range((END - FIRST_TICK) // TICK + 1)]
        margin = MOST_CLOCK_ERROR + SETTLED
        self.promises.check_lateness("report", "tell", ticks, margin)
        self.promises.check_lateness("summary", "tell", [end for _, end in slices_of("summary")], margin)

    async def _quiet(self, seconds=20):
        """Until no record has changed for this long, and no work runs."""
        self.promises.changed_at = now()
        for _ in range(LONGEST_DRAIN // 5):
            await asyncio.sleep(5)
            await self.release_what_has_stopped()
            busy = any(run.current or run.reason == "RetryDelay" for run in await self.store.active_runs())
            if not busy and now() > self.promises.changed_at + timedelta(seconds=seconds):
                return

    async def _repair_all(self):
        """Whatever has happened, filling the gaps that users can see is enough to get every slice done."""
        for _ in range(12):
            left = [job for job in STEPS if not covers(await self.promises.done(job), (START, END))]
            if not left:
                return
            for job in left:
                await self._call("backfill", job, BackfillRequest(mode="Gaps"))
            await self._quiet()
        cursors = [await self.store.cursors(self.key(job)) for job in left]
        self.promises.require(False, f"slices were never done: {cursors}")
