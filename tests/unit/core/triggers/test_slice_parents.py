import random
from collections import Counter
from itertools import count

import pytest

from jobgate.core.model import spans
from jobgate.core.model.cursors import Cursors
from jobgate.core.model.records import Attempt
from jobgate.core.triggers import coverage, slice_order, slice_parents, slices
from jobgate.core.triggers.grid import Grid
from jobgate.protocol.slices import BackfillRequest, CursorMove
from jobgate.resources.keys import JobKey
from jobgate.resources.run import Phase
from tests.unit.builders import holding, job, rules
from tests.unit.triggers import CLOCK_CHANGES, DAY, HOUR, T0, at, hours

STARTED = [Attempt(number=1, launch=1, token=1, bound_at=T0, started_at=T0)]


class Line:
    """Sliced jobs, each after the one before, moved by the decisions alone."""

    def __init__(self, now, **specs):
        names = list(specs)
        after = {name: names[max(0, n - 1) : n] for n, name in enumerate(names)}
        self.jobs = {name: job(name, slices={"start": T0, "after": after[name]} | specs[name]) for name in names}
        self.cursors = {name: slices.new_cursor(each, each.spec.slices) for name, each in self.jobs.items()}
        self.now, self.active, self.holding, self.ran, self._ids = now, {}, set(), [], count()
        self.progress = slice_parents.SliceProgress(
            rules(*self.jobs.values()),
            lambda key: Cursors(job=key, slices=self.cursors[key.name]),
            lambda key: [run for run in self.active.values() if run.job_key == key],
        )

    def reconcile(self, name):
        each, cursor = self.jobs[name], self.cursors[name]
        if run := slices.next_slice(cursor, each, each.spec.slices, self.now, self.progress.ready(each.key)):
            self.active[run.id], cursor = run, slices.moved_past(cursor, run)
        self.cursors[name] = slice_parents.updated(
            cursor.but(slices=each.spec.slices), each.key, self.progress, str(next(self._ids))
        )

    def start(self):
        waiting = [run for run in self.active.values() if run.id not in self.holding]
        admitted = [run.but(definition=self.jobs[run.job].spec) for run in map(self.active.get, self.holding)]
        waits = slice_order.waits(waiting, holding(*admitted), self.progress)
        started = [run for run in waiting if run.id not in waits]
        self.holding |= {run.id for run in started}
        self.ran += started

    def end(self, id_, ok=True):
        self.holding.remove(id_)
        run = self.active.pop(id_).but(phase=Phase.SUCCEEDED if ok else Phase.FAILED, attempts=STARTED)
        self.cursors[run.job] = slices.settle(self.cursors[run.job], id_, run, self.progress.needed(run.job_key))

    def settle(self, failing=()):
        before, self.ran = None, []
        while before != self.cursors or self.active:
            assert before != self.cursors, f"stuck: {list(self.active.values())}"
            before = dict(self.cursors)
            for name in self.jobs:
                self.reconcile(name)
            self.start()
            for id_ in sorted(self.holding):
                self.end(id_, (self.active[id_].job, self.active[id_].slice) not in failing)
        return Counter(run.job for run in self.ran)

    def backfill(self, name, span=(None, None), **fields):
        request, cursor = BackfillRequest(start=span[0], end=span[1], **fields), self.cursors[name]
        plan = coverage.plan_backfill(
            cursor, self.jobs[name].spec.slices, request, str(next(self._ids)), "me", self.now
        )
        self.cursors[name] = coverage.add_backfill(cursor, plan)
        return slice_parents.downstream_slices(self.jobs[name].key, plan.remaining, self.progress, self.now)


def three_levels(days=4):
    return Line(T0 + days * DAY, load={"step": "1h"}, daily={"step": "1d"}, pairs={"step": "2d"})


@pytest.mark.parametrize(("zone", "day"), CLOCK_CHANGES)
def test_a_day_of_any_length_follows_its_hours(zone, day):
    start = at(day) - 2 * DAY
    line = Line(
        start + 4 * DAY, load={"step": "1h", "start": start}, daily={"step": "1d", "start": start, "timeZone": zone}
    )
    line.now += 3 * HOUR
    assert line.settle()["daily"] >= 3
    assert line.cursors["daily"].done == [(start, Grid(line.jobs["daily"].spec.slices).floor(line.now))]


def test_a_failed_hour_blocks_only_its_day_until_it_is_repaired():
    line = three_levels()
    assert line.settle(failing=[("load", hours((30, 31))[0])]) == {"load": 96, "daily": 3, "pairs": 1}
    assert (line.cursors["daily"].blocked, line.cursors["daily"].gaps) == (hours((24, 48)), [])
    why = slice_parents.explain(line.jobs["daily"], line.progress, line.now)
    assert "load to succeed for 2026-01-02T06:00:00Z to 2026-01-02T07:00:00Z" in why.summary
    assert why.commands == ["jobgate backfill load -n ns --from 2026-01-02T06:00:00Z --to 2026-01-02T07:00:00Z"]
    assert line.backfill("load", mode="Gaps") == {"daily": 1, "pairs": 1}
    assert line.settle() == {"load": 1, "daily": 1, "pairs": 1}
    assert all(each.done == hours((0, 96)) for each in line.cursors.values())


def test_a_day_that_the_parent_covers_in_part_does_not_run():
    line = Line(T0 + 2 * DAY, load={"step": "1h", "start": T0 + HOUR}, daily={"step": "1d"})
    line.settle()
    assert (line.cursors["daily"].done, line.cursors["daily"].blocked) == (hours((24, 48)), hours((0, 24)))


def test_a_repair_runs_each_dependent_slice_once():
    line = three_levels()
    line.settle()
    assert line.backfill("load", hours((20, 50))[0], mode="Rerun") == {"daily": 3, "pairs": 2}
    assert line.settle() == {"load": 30, "daily": 3, "pairs": 2}


def test_without_downstream_work_every_level_shows_a_gap():
    line = three_levels()
    line.settle()
    line.backfill("load", hours((30, 31))[0], mode="Rerun", downstream=False)
    assert line.settle() == {"load": 1}
    assert [each.gaps for each in line.cursors.values()] == [[], hours((24, 48)), hours((0, 48))]
    line.backfill("daily", mode="Gaps")
    assert line.settle() == {"daily": 1, "pairs": 1}
    assert not any(each.gaps or each.outdated for each in line.cursors.values())


@pytest.mark.parametrize("restart", [False, True])
def test_a_move_of_the_childs_cursor_during_its_slice_does_not_block_the_parent(restart):
    line = Line(T0 + DAY, load={"step": "1d"}, daily={"step": "1d"})
    for name in line.jobs:
        line.reconcile(name)
        line.start()
        if name == "daily":
            line.cursors[name] = coverage.move(line.cursors[name], CursorMove(to=T0, restart=restart), "moved")
        line.end(*line.holding)
    line.backfill("load", mode="Rerun")
    assert line.settle() == {"load": 1, "daily": 1}


def test_a_slice_that_a_backfill_will_run_needs_no_repair():
    line = three_levels(days=1)
    line.settle(failing=[("daily", hours((0, 24))[0])])
    line.backfill("daily", mode="Gaps")
    line.backfill("load", hours((3, 4))[0], mode="Rerun")
    assert line.settle() == {"load": 1, "daily": 1}


def test_a_long_backfill_is_one_repair_of_a_child_that_lags():
    line = Line(T0 + DAY, load={"step": "1h"}, copy={"step": "1h"})
    line.settle()
    line.backfill("load", mode="Rerun")
    for _ in range(24):
        line.reconcile("load")
        line.cursors["copy"] = slice_parents.updated(line.cursors["copy"], line.jobs["copy"].key, line.progress, "id")
        line.start()
        line.end(*line.holding)
    assert [each.remaining for each in line.cursors["copy"].repairs] == [hours((0, 24))]
    assert line.settle() == {"copy": 24}


def test_a_success_is_kept_while_a_child_needs_it(monkeypatch):
    monkeypatch.setattr(slices, "MAX_DONE_SPANS", 4)
    line = Line(T0 + DAY, load={"step": "1h"}, daily={"step": "1d"})
    line.settle(failing=[("load", span) for span in hours(*((n, n + 1) for n in range(1, 24, 2)))])
    assert len(line.cursors["load"].done) == 12
    line.backfill("load", mode="Gaps")
    assert line.settle() == {"load": 12, "daily": 1}


@pytest.mark.parametrize("seed", range(40))
def test_in_any_order_a_child_ends_on_its_parents_latest_data(seed):
    draw = random.Random(seed)
    line = Line(T0 + 12 * HOUR, a={"step": "1h"}, b={"step": draw.choice(["30m", "90m", "3h"])}, c={"step": "2h"})
    for _ in range(300):
        name, roll = draw.choice("abc"), draw.random()
        if roll < 0.5:
            line.reconcile(name)
        elif roll < 0.7:
            line.start()
        elif roll < 0.97 and line.holding:
            line.end(draw.choice(sorted(line.holding)), ok=draw.random() < 0.85)
        elif roll >= 0.97 and line.cursors[name].position > (start := T0 + draw.randrange(12) * HOUR):
            if roll < 0.99:
                line.backfill(name, (start, start + 2 * HOUR), mode="Rerun")
            else:
                line.cursors[name] = coverage.move(line.cursors[name], CursorMove(to=start), str(roll))
        held = {
            name: [line.active[id_].slice for id_ in line.holding if line.active[id_].job == name] for name in "abc"
        }
        assert not spans.intersect(held["b"], held["a"] + held["c"])
    history = line.ran
    for name in "abc":
        for id_ in sorted(line.holding):
            line.end(id_)
        line.backfill(name, mode="Gaps")
    for name in "abc":
        line.settle()
        history += line.ran
        line.backfill(name, mode="Gaps")
    line.settle()
    history += line.ran
    assert all(each.done == hours((0, 12)) for each in line.cursors.values())
    for position, run in enumerate(history):
        for child in line.progress.rules.graph.children(JobKey(run.job_key)):
            later = [each.slice for each in history[position:] if each.job_key == child]
            assert spans.subtract([run.slice], later) == []
