"""What chains, dependent slices, events and lateAfter promise, written out without jobgate's code.

It goes by what really ran, and by every record that was ever stored, so pruning hides nothing from it.

A wipe or a restore may lose or repeat what had begun before it: the rest of a chain, an event, the news that a job is
late, and the repair of a slice if that slice or its parent's ran after the backup. Whatever begins later keeps every
promise. Even so, no child ever starts unless its parents have succeeded, and no job gets its own events.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise

from jobgate.core.model.objects import Constraint, JobDefinition
from jobgate.core.model.records import RunQuery
from jobgate.resources import kinds
from jobgate.tools import audit
from tests.simulation.clock import EPOCH, now
from tests.simulation.overlaps import ALWAYS
from tests.simulation.promises import Promises

USUAL_EVENTS = ("Failed", "Recovered", "Late", "NoEvidence")
# After this long, every write that was on its way at a wipe or a restore has landed, and the operator has recovered.
SETTLED = timedelta(seconds=30)
MOST_CLOCK_ERROR = timedelta(seconds=6)
KEPT = timedelta(seconds=90)
"""How long a history keeps the records that the product keeps for an hour."""


@dataclass(eq=False)
class Execution:
    context: dict
    order: int
    started_at: datetime
    result: str | None = None
    running: bool = True

    @property
    def job(self):
        return self.context["job"]

    @property
    def span(self):
        return tuple(datetime.fromisoformat(self.context[each]) for each in ("sliceStart", "sliceEnd"))

    def __repr__(self):
        return f"{self.context['run']} ({self.result or 'unfinished'}, from {self.started_at:%M:%S})"


def overlap(one, other):
    return one[0] < other[1] and other[0] < one[1]


def covers(spans, span):
    reached = span[0]
    for start, end in sorted(spans):
        reached = max(reached, end) if start <= reached else reached
    return reached >= span[1]


class Executions:
    """All work that has started. It takes the place of the rules against overlaps, and applies them too."""

    def __init__(self, promises):
        self.all, self._promises, self._open, self._sim = [], promises, {}, promises.sim

    def limit(self, *_):
        pass

    def constrain(self, *_):
        pass

    def of(self, job):
        return [each for each in self.all if each.job == job]

    def overlap(self, work, running):
        self._open[work] = new = Execution(work.context, len(self.all), now())
        problem = self._beyond_limits(work, running) or self._promises.before_start(new)
        self.all.append(new)
        return problem

    def ended(self, work):
        execution = self._open.pop(work)
        execution.running, execution.result = False, work.result

    def _beyond_limits(self, new, running):
        def sharing_key(spec):
            key = spec.get("concurrencyKey")
            return [
                each for each in running if each.context["parameters"].get(key) == new.context["parameters"].get(key)
            ]

        spec = self._sim.specs[new.job]
        if len(same := [each for each in sharing_key(spec) if each.job == new.job]) > spec.get("maxConcurrent", 1):
            return f"overlap beyond maxConcurrent: {same}"
        for spec in self._sim.constraints.values():
            if new.job in spec["jobs"] and any(each.job in {*spec["jobs"]} - {new.job} for each in sharing_key(spec)):
                return f"forbidden overlap: {running}"
        return None


class DependencyPromises(Promises):
    prunes = True

    def __init__(self, sim):
        super().__init__(sim)
        self.rules = self.executions = Executions(self)
        self.lost_at = None
        """The time of the last wipe or restore."""
        self.records, self.first_saved, self.ended_at, self.inserts = {}, {}, {}, Counter()
        self.changed_at = now()

    def after_save(self, before, run):
        super().after_save(before, run)
        self.records[run.id], self.changed_at = run, now()
        self.first_saved.setdefault(run.id, now())
        if run.phase.final:
            self.ended_at[run.id] = self.ended_at[run.id] if before and before.phase.final else now()
        self.inserts[run.id] += before is None
        self.require(self.inserts[run.id] < 2 or self.data_lost, f"{run.name} was made twice")

    def is_safe(self, time):
        """Whether what began at this time is out of reach of all wipes and restores."""
        return self.lost_at is None or time > self.lost_at + SETTLED

    def after(self, job):
        return self.sim.specs[job].get("after", {}).get("jobs", [])

    def slices_after(self, job):
        return self.sim.specs[job].get("slices", {}).get("after", [])

    # Whenever work starts.

    def before_start(self, new):
        if own := [each for each in new.context.get("events", []) if each["job"] == new.job]:
            return f"{new} got its own events: {own}"
        if "sliceStart" in new.context:
            return self._too_early_for_slice(new)
        return self._too_early_for_child(new) if new.context.get("trigger") == "After" else None

    def _too_early_for_child(self, new):
        parents = new.context.get("parents", {})
        if sorted(parents) != sorted(self.after(new.job)):
            return f"{new} follows {sorted(parents)}"
        for job, parent in parents.items():
            own = [each for each in self.executions.of(job) if each.context["runId"] == parent["runId"]]
            if not any(each.result == "Succeeded" for each in own):
                return f"{new} started although its parent has not succeeded: {own}"
            if (root := own[-1].context.get("root")) not in (None, new.context["root"]):
                return f"{new} joins the chains {root} and {new.context['root']}"
        return None

    def _overlapping(self, job, span):
        return [each for each in self.executions.of(job) if "sliceStart" in each.context and overlap(each.span, span)]

    def _last_of_each_slice(self, job, span):
        return list({each.span: each for each in self._overlapping(job, span)}.values())

    def _may_count(self, execution):
        return execution.result == "Succeeded" or not self.is_safe(execution.started_at)

    def _too_early_for_slice(self, new):
        children = [job for job in self.sim.specs if new.job in self.slices_after(job)]
        for job in (new.job, *self.slices_after(new.job), *children):
            beside = [each for each in self._overlapping(job, new.span) if each.running]
            if any(self.is_safe(each.started_at) for each in beside):
                return f"{new} runs beside {beside}"
        for parent in self.slices_after(new.job):
            last = self._last_of_each_slice(parent, new.span)
            counted = filter(self._may_count, last)
            if not covers([*(each.span for each in counted), *self.sim.done_before.get(parent, [])], new.span):
                return f"{new} started although {parent} has not succeeded for its range: {last}"
        return None

    # At rest.

    async def check_dependencies(self):
        left = [run.name for run in await self.sim.store.runs(self.records) if run.outbox]
        self.require(not left, f"outboxes were never emptied: {left}")
        self.check_chains({run.id for run in await self.sim.store.runs(self.records)})
        self.check_events()
        await self.check_slices()
        await self.check_audit()

    async def check_audit(self):
        """At any time. After a loss of data it may rightly find some of what was lost."""
        sim = self.sim
        jobs, constraints = sim.api.all(kinds.JOB_DEFINITION), sim.api.all(kinds.CONSTRAINT)
        reading = audit.Reading(
            now=now(),
            since=ALWAYS,
            runs={run.id: run for run in await sim.store.find_runs(RunQuery(limit=100_000))},
            holds=[],
            jobs={job.key: job for job in map(JobDefinition.read, jobs)},
            constraints=list(map(Constraint.read, constraints)),
            requests=[],
            edited={raw["metadata"]["uid"]: audit.last_edit(raw) for raw in (*jobs, *constraints)},
            skew=2 * MOST_CLOCK_ERROR + timedelta(seconds=1),
        )
        found = [each for each in audit.check(reading) if each.check != "NoHold"]
        found = [each for each in found if self.is_safe(self.first_saved.get(each.run_id, now()))]
        self.require(not found, f"audit finds {found}")

    def _first_of(self, run):
        """The run that began its chain, by the links from child to parent and from rerun to original."""
        while earlier := self.records.get(run.rerun_of or next((each.run_id for each in run.parents.values()), None)):
            if run.phase == "Rejected" and run.trigger == "Request":
                break
            run = earlier
        return run

    def check_chains(self, stored):
        chains = defaultdict(lambda: defaultdict(list))
        for run in self.records.values():
            if run.queued_at or run.trigger == "After":  # Otherwise it was never admitted.
                chains[self._first_of(run).id][run.job].append(run)
        for root, runs in chains.items():
            if self.is_safe(self.first_saved[root]) and self.records[root].trigger != "After":
                for job in self.sim.specs:
                    self._check_child(job, runs, stored)
            elif self.records[root].trigger == "After":
                self.require(self.data_lost, f"{self.records[root].name} follows no run")

    def _check_child(self, job, runs, stored):
        made = [run for run in runs.get(job, []) if run.trigger == "After"]
        followed = Counter(frozenset(each.run_id for each in run.parents.values()) for run in made)
        self.require(set(followed.values()) <= {1}, f"a child was doubled: {[run.name for run in made]}")
        parents = [runs[each] for each in self.after(job) if each in runs]
        if not parents:
            return
        # If a clock was set back, it may take another run for the last.
        orders = (lambda run: self.ended_at[run.id], lambda run: run.finished_at)
        followed = {each for ids in followed for each in ids}
        choices = ([max(each, key=order) for order in orders] for each in parents)
        latest = [by_truth if by_truth.id in followed else by_clock for by_truth, by_clock in choices]
        if len(latest) > 1:
            # A repair may come so late that the join's other parents have been pruned.
            newest = max(self.ended_at[run.id] for run in latest)
            is_repair = any(run.rerun_of for each in runs.values() for run in each)
            if is_repair and any(run.id not in stored and self.ended_at[run.id] + KEPT < newest for run in latest):
                return
        last = [run for run in made if {each.run_id for each in run.parents.values()} == {each.id for each in latest}]
        self.require(last, f"a child was lost: {job} has no record after {[run.name for run in latest]}")
        due = len(latest) == len(self.after(job)) and all(run.phase == "Succeeded" for run in latest)
        for run in last:
            self.require(due != (run.phase == "Skipped"), f"{run.name} is {run.phase}/{run.reason}: {run.message}")

    def _depth(self, run):
        events = self._first_of(run).events
        return 0 if not events else 2 if any(each.from_event for each in events) else 1

    def events_of(self, subscriber):
        """Those that its batches have, in order."""
        batches = [run for run in self.records.values() if run.job == subscriber and run.trigger == "Events"]
        return [event for run in batches for event in run.events]

    def _owed(self, run):
        """The type of the event that the end of this run must raise. Recovered depends on other runs too."""
        failed = run.phase in ("Failed", "TimedOut") or (run.phase == "Rejected" and run.trigger == "After")
        if failed and self._depth(run) < 2:
            return "Failed"
        return "Succeeded" if run.phase == "Succeeded" and not self._depth(run) else None

    def check_events(self):
        for subscriber, spec in self.sim.specs.items():
            if not (wanted := spec.get("events")):
                continue
            events = [each for each in self.events_of(subscriber) if self.is_safe(self._began(each))]
            # A run can show NoEvidence twice, and both events then have one id.
            twice = [key for key, count in Counter((each.id, each.at) for each in events).items() if count > 1]
            self.require(not twice, f"an event was doubled for {subscriber}: {twice}")
            got = sorted((each.run_id, each.type) for each in events if each.type in ("Failed", "Succeeded"))
            owed = sorted(
                (run.id, self._owed(run))
                for run in self.records.values()
                if self._owed(run) in wanted.get("types", USUAL_EVENTS) and self.is_safe(self.first_saved[run.id])
                if run.job != subscriber and (run.job in wanted.get("jobs", []) or "selector" in wanted)
            )
            wrong = [(self.records[id_].name, type_, (id_, type_) in got) for id_, type_ in {*got} ^ {*owed}]
            self.require(got == owed, f"an event was lost or made up for {subscriber}: {wrong}")

    def _began(self, event):
        return self.first_saved.get(event.run_id, event.at)

    async def done(self, job):
        cursors = await self.sim.store.cursors(f"{self.sim.namespace}/{job}")
        return cursors[0].slices.done if cursors and cursors[0].slices else []

    async def check_slices(self):
        """A slice that counts as done was last run after the last runs of its parents for that range."""
        for job in filter(self.slices_after, self.sim.specs):
            done = await self.done(job)
            for own in {each.span: each for each in self.executions.of(job)}.values():
                for parent in self.slices_after(job) if covers(done, own.span) else ():
                    inputs = self._last_of_each_slice(parent, own.span)
                    later = [each for each in inputs if each.order > own.order and self.is_safe(each.started_at)]
                    # A record that was lost takes the result in its JobRun, even if the parent has run again since.
                    remade = later and self.data_lost and self.ended_at[own.context["runId"]] > later[0].started_at
                    self.require(
                        not later or (remade and not self.is_safe(own.started_at)),
                        f"{own} counts as done, and is stale since {later}",
                    )
                    sound = self.data_lost or covers(await self.done(parent), own.span)
                    self.require(sound, f"{own} counts as done, and is stale since {parent} has a gap there")

    def check_lateness(self, job, subscriber, expected, margin):
        """`expected` has the times for which the job must succeed, and `margin` is how wrong a clock may be."""
        if self.data_lost:
            return
        allowed = timedelta(seconds=int(self.sim.specs[job]["lateAfter"].removesuffix("s")))
        successes = [run for run in self.records.values() if run.job == job and run.phase == "Succeeded"]

        def is_met(time, by):
            def meets(run):
                first = self._first_of(run)
                return run.slice[1] == time if run.slice else (first.scheduled_time or first.created_at) >= time

            return any(meets(run) and self.ended_at[run.id] <= by for run in successes)

        def is_late(at, early=timedelta(0)):
            return any(max(time, EPOCH) + allowed - early <= at and not is_met(time, at - early) for time in expected)

        told = [each for each in self.events_of(subscriber) if each.job == job and each.run_id is None]
        for event in told:
            self.require(event.type != "Late" or is_late(event.at, margin), f"{job} was not late: {event}")
        types = [each.type for each in told]
        self.require(all(one != other for one, other in pairwise(["Recovered", *types])), f"{job} was told as {types}")
        shown = "late" in self.sim.status(job)
        self.require(shown == is_late(now()), f"{job} shows {self.sim.status(job)}, and lateness is not that")
        self.require(shown == (types[-1:] == ["Late"]), f"{job} shows {self.sim.status(job)}, and was told as {types}")
