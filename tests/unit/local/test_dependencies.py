"""Chains, dependent slices, events and lateness in local mode."""

import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from jobgate import InvalidRequest, Job, Scheduler, WaitTimeout
from tests.support.kube import eventually
from tests.unit.local.test_local import Gated, start  # noqa: F401

# The fixture of test_local.py is imported, so each test's argument hides it.
# ruff: noqa: F811

T0, HOUR = datetime(2026, 1, 1, tzinfo=UTC), timedelta(hours=1)
HOURS = {"start": T0, "end": T0 + 4 * HOUR, "step": "1h"}


class Noting(Job):
    """Keeps the context of each run. It fails while `broken` says so."""

    def __init__(self, name, broken=lambda ctx: False, **settings):
        vars(self).update(name=name, broken=broken, seen=[], **settings)

    def execute(self, ctx):
        ctx.data["by"] = ctx.run_name
        assert not self.broken(ctx), "it is broken"
        self.seen.append(ctx)

    def told(self):
        return [(event.job, event.type) for ctx in self.seen for event in ctx.events]


def listener(*jobs, **settings):
    return Noting("tell", events={"jobs": jobs, "interval": "0s"}, **settings)


def phases(chain):
    return {run.job: run.phase for run in chain.latest_runs}


def test_a_join_runs_once_after_a_repair(start):
    export = Noting("export", parameters={"day": ""})
    clean, enrich = Noting("clean", after=export), Noting("enrich", lambda ctx: True, after=export)
    report, tell = Noting("report", after=[clean, enrich], parameters={"day": ""}), listener(enrich, "report")
    scheduler = start(export, clean, enrich, report, tell)
    root = scheduler.submit(export, parameters={"day": "monday"})
    chain = scheduler.wait_chain(root, 60)
    assert (chain.result, report.seen) == ("Failed", [])
    assert phases(chain) == {"export": "Succeeded", "clean": "Succeeded", "enrich": "Failed", "report": "Skipped"}
    eventually(lambda: tell.told() == [("enrich", "Failed")])
    assert "it is broken" in tell.seen[0].events[0].message

    enrich.broken = lambda ctx: False
    again = scheduler.rerun(scheduler.history(enrich)[0])
    assert scheduler.wait_chain(again, 60).result == scheduler.chain(root).result == "Succeeded"
    (ctx,) = report.seen
    assert (ctx.trigger, ctx.root, ctx.parameters) == ("After", root.id, {"day": "monday"})
    assert (ctx.parents[enrich].data, ctx.parents["clean"].run_id) == ({"by": again.name}, clean.seen[0].run_id)
    eventually(lambda: tell.told() == [("enrich", "Failed"), ("enrich", "Recovered")])


def test_waiting_for_a_chain_can_time_out(start):
    child = Gated("child")
    child.after = "root"
    scheduler = start(Noting("root"), child)
    root = scheduler.submit("root")
    assert child.began.wait(60)
    with pytest.raises(WaitTimeout, match="continues with child-"):
        scheduler.wait_chain(root, 0)


def test_a_rollup_waits_for_a_failed_hour_and_follows_repairs(start):
    def hours(job):
        return [(ctx.trigger, (ctx.slice.start - T0) // HOUR) for ctx in job.seen]

    load = Noting("load", lambda ctx: ctx.slice.start == T0 + HOUR, slices=HOURS)
    rollup = Noting("rollup", slices=HOURS | {"step": "2h", "after": load})
    scheduler = start(load, rollup)
    eventually(lambda: hours(rollup) == [("Slice", 2)])
    (missing,) = scheduler.coverage(rollup).missing
    assert (missing.parent, missing.ranges) == ("load", [(T0 + HOUR, T0 + 2 * HOUR)])

    load.broken = lambda ctx: False
    eventually(lambda: scheduler.coverage(load).gaps)
    scheduler.backfill(load)
    eventually(lambda: scheduler.coverage(rollup).done == [(T0, T0 + 4 * HOUR)])
    assert scheduler.backfill(load, T0 + 3 * HOUR, mode="Rerun").downstream_slices == {"rollup": 1}
    eventually(lambda: hours(rollup)[2:] == [("Repair", 2)])
    scheduler.backfill(load, T0, T0 + HOUR, mode="Rerun", downstream=False)
    eventually(lambda: scheduler.coverage(rollup).gaps == [(T0, T0 + 2 * HOUR)])
    assert [hour for _, hour in hours(rollup)] == [2, 0, 2]


def test_a_late_job_is_logged_and_raises_events_across_a_restart(start, caplog):
    export = Noting("export")
    report, tell = Noting("report", lambda ctx: True, after=export, late_after="1s"), listener("report")
    first = start(export, report, tell)
    first.submit(export)
    eventually(lambda: ("report", "Late") in tell.told())
    eventually(lambda: "report is late: " in caplog.text)
    first.stop()

    report.broken = lambda ctx: False
    scheduler = start(export, report, tell)
    eventually(lambda: (status := scheduler.job(report).status) and status.late)
    scheduler.rerun(scheduler.history(report)[0])
    eventually(lambda: not scheduler.job(report).status.late and ("report", "Recovered") in tell.told())
    assert tell.told().count(("report", "Late")) == 1


def test_children_and_events_that_wait_outlast_a_restart(start):
    def jobs(suspend):
        return Noting("root"), Noting("child", after="root", suspend=suspend), listener("bad", suspend=suspend), bad

    bad = Noting("bad", lambda ctx: True)
    first = start(*jobs(True))
    root = first.wait(first.submit("root"))
    first.wait(first.submit("bad"))
    first.stop()

    scheduler = start(*(later := jobs(False)))
    assert phases(scheduler.wait_chain(root, 60)) == {"root": "Succeeded", "child": "Succeeded"}
    eventually(lambda: later[2].told() == [("bad", "Failed")])


DYING = """
import os, sys, threading
from jobgate import Job, Scheduler
from jobgate.store.sqlite import SqliteStore

class Root(Job):
    def execute(self, ctx):
        if sys.argv[1] == "during the run":
            os._exit(9)

class Child(Root):
    after = Root

class Tell(Root):
    events = {"jobs": Root, "types": ["Succeeded", "Failed"]}

def dying(write):
    async def write_and_die(self, run, *more):
        saved = await write(self, run, *more)
        return os._exit(9) if run.phase.final else saved
    return write_and_die

SqliteStore.save_run = dying(SqliteStore.save_run)
Scheduler([Root(), Child(), Tell()], path="jobs.db").submit(Root)
threading.Event().wait()
"""


@pytest.mark.parametrize(
    ("when", "left", "result", "child"),
    [("during the run", "Running", "Failed", "Skipped"), ("after its end", "Succeeded", "Succeeded", "Succeeded")],
)
def test_a_crash_loses_no_child_and_no_event(start, tmp_path, when, left, result, child):
    assert subprocess.run([sys.executable, "-c", DYING, when], cwd=tmp_path, timeout=120).returncode == 9
    with closing(sqlite3.connect(tmp_path / "jobs.db")) as file:
        assert file.execute("SELECT phase FROM runs").fetchall() == [(left,)]

    tell = Noting("tell", events={"jobs": "root", "types": ["Succeeded", "Failed"], "interval": "0s"})
    scheduler = start(Noting("root"), Noting("child", after="root"), tell)
    chain = scheduler.wait_chain(scheduler.history("root")[0], 60)
    assert [(run.job, run.phase) for run in chain.runs] == [("root", result), ("child", child)]
    eventually(lambda: tell.told() == [("root", result)])


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ([{"after": "b"}, {"after": "a"}], "a: after: the jobs form a cycle: a after b after a"),
        ([{"after": "b"}, {"slices": HOURS}], "a: after: b runs in slices"),
        ([{"slices": HOURS | {"after": "b"}}, {}], "a: slices.after: b has no slices"),
        ([{"after": ["b", "c"]}, {}, {}], "a: after: its parents must descend from one job"),
        ([{"after": "gone"}, {}], "a runs after gone, but this Scheduler has only a, b"),
        ([{"events": {"jobs": "gone"}}], "a gets the events of gone, but"),
    ],
)
def test_a_wrong_link_is_refused_at_once(tmp_path, settings, complaint):
    jobs = [Noting(name, **each) for name, each in zip("abc", settings, strict=False)]
    with pytest.raises(InvalidRequest, match=f"^{complaint}"):
        Scheduler(jobs, path=tmp_path / "jobs.db")
