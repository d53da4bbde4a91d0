"""Local mode, in this process and in others."""

import os
import signal
import subprocess
import sys
import threading
import time
from datetime import timedelta

import pytest

from jobgate import (
    InvalidRequest,
    Job,
    JobAlreadyQueued,
    JobNotFound,
    JobSuspended,
    Scheduler,
    Unreachable,
    WaitTimeout,
    WrongState,
)
from jobgate.store.sqlite import SqliteStore
from tests.support.kube import eventually


class Gated(Job):
    def __init__(self, name="gated"):
        self.name, self.began, self.gate = name, threading.Event(), threading.Event()

    def execute(self, ctx):
        self.began.set()
        while not self.gate.is_set():
            ctx.sleep(0.01)


@pytest.fixture
def start(tmp_path):
    made = []

    def make(*jobs, **options):
        made.append(Scheduler(jobs, path=tmp_path / "jobs.db", **options))
        return made[-1].start()

    yield make
    for scheduler in made:
        scheduler.stop(abort=True)


def test_the_operators_rules_hold(start):
    backup, migrate = Gated("backup"), Gated("migrate")
    scheduler = start(backup, migrate, constraints={"db": ["backup", "migrate"]})
    first = scheduler.submit("backup")
    assert backup.began.wait(60)
    with pytest.raises(JobAlreadyQueued):
        scheduler.submit("backup")
    with pytest.raises(JobNotFound):
        scheduler.submit("restore")
    second = scheduler.submit("migrate")
    eventually(lambda: scheduler.history("migrate")[0].reason == "Constraint")
    assert not migrate.began.is_set()
    with pytest.raises(WaitTimeout):
        scheduler.wait(second, timedelta(0))

    migrate.gate.set()
    scheduler.abort(first)
    assert (scheduler.wait(first).phase, scheduler.wait(second).phase) == ("Aborted", "Succeeded")


def test_a_delay_costs_no_attempt_and_data_outlives_both(start):
    class Stubborn(Job):
        retry = {"limit": 1, "delay": "0s"}
        pause_after_failures = 1

        async def execute(self, ctx):
            ctx.data["attempts"] = ctx.data.get("attempts", "") + str(ctx.attempt)
            if ctx.data["attempts"] == "1":
                ctx.delay(0)
            raise OSError("disk \udc80")

    scheduler = start(Stubborn())
    run = scheduler.wait(scheduler.submit("stubborn"))
    assert (run.phase, run.message, run.report.data) == ("Failed", r"OSError: disk \udc80", {"attempts": "112"})
    assert any("raise OSError" in line.text for line in run.report.lines)
    with pytest.raises(JobSuspended):
        scheduler.submit("stubborn")


def test_cursors_messages_and_history_survive_a_restart(start):
    cut, heard = [], []

    class Cut(Job):
        slices = {"start": "2026-01-02T00:00:00Z", "end": "2026-01-04T00:00:00Z", "step": "1d"}

        def execute(self, ctx):
            cut.append(ctx.slice.start.day)
            return ctx.publish("days", str(ctx.slice.start.day))

    class Hear(Job):
        topic = "days"

        def execute(self, ctx):
            heard.extend(each.body for each in ctx.messages)

    with start(Cut()) as first:
        eventually(lambda: len(cut) == 2)
    with pytest.raises(WrongState, match="stopped"):
        first.publish("days", "late")
    second = start(Cut(), Hear())
    assert second.backfill("cut", "2026-01-01T00:00:00Z").total == 1
    eventually(lambda: len(heard) == 3)
    second.stop()
    assert (cut, heard) == ([2, 3, 1], ["2", "3", "1"])
    assert [run.items for run in first.history("cut", phases=["Succeeded"])] == [1, 1, 1]


def test_ticks_that_passed_between_two_processes_are_owed(start):
    ticks = []

    class Tick(Job):
        every = "1s"
        schedule = {"catch_up": "All"}

        def execute(self, ctx):
            ticks.append(int(ctx.scheduled_time.timestamp()))

    with start(Tick()):
        eventually(lambda: ticks)
    eventually(lambda: time.time() > ticks[-1] + 2)
    with start(Tick()):
        eventually(lambda: len(ticks) >= 4)
    assert ticks == list(range(ticks[0], ticks[-1] + 1))


def test_a_result_that_cannot_be_saved_stops_neither_other_jobs_nor_the_drain(start, monkeypatch, caplog):
    save = SqliteStore.save_run

    async def save_others(store, run, expected):
        if run.job == "bad" and run.phase.final:
            raise ValueError("too large")
        return await save(store, run, expected)

    monkeypatch.setattr(SqliteStore, "save_run", save_others)
    monkeypatch.setattr("jobgate.sdk.worker._RESULT_SECONDS", 0)
    jobs = Gated("bad"), Gated("good")
    for each in jobs:
        each.gate.set()
    scheduler = start(*jobs)
    bad = scheduler.submit("bad")
    eventually(lambda: f"{bad.name}: its report could not be saved: too large" in caplog.text)
    assert scheduler.wait(scheduler.submit("good"), 60).phase == "Succeeded"
    scheduler.stop()
    assert "1 result(s) undelivered" in caplog.text


def test_it_runs_off_the_main_thread_and_a_job_may_stop_it(tmp_path):
    class Once(Job):
        def execute(self, ctx):
            scheduler.stop()

    scheduler = Scheduler([Once()], path=tmp_path / "jobs.db")
    thread = threading.Thread(target=scheduler.run)
    thread.start()
    scheduler.submit("once")
    thread.join()
    assert [run.phase for run in scheduler.history()] == ["Succeeded"]


@pytest.mark.parametrize(
    ("jobs", "options", "complaint"),
    [
        ([Gated], {}, r"write Gated\(\)"),
        ([Gated(), Gated()], {}, "2 jobs are called gated"),
        ([Gated()], {"slots": 0}, "slots"),
        ([Gated()], {"constraints": {"db": ["gated", "gatde"]}}, "no job gatde"),
        ([Gated()], {"token_file": "token"}, "needs both"),
        ([Gated()], {"url": "jobgate:8080", "token_file": "token"}, "not the operator's URL"),
    ],
)
def test_bad_arguments_are_named(jobs, options, complaint):
    with pytest.raises(InvalidRequest, match=complaint):
        Scheduler(jobs, **options)


def test_a_file_that_is_no_database_is_left_alone(start, tmp_path):
    (tmp_path / "jobs.db").write_text("my notes")
    with pytest.raises(Unreachable, match=r"jobs\.db: file is not a database"):
        start(Gated())
    assert (tmp_path / "jobs.db").read_text() == "my notes"


PROGRAM = """
import pathlib
from jobgate import Job, Scheduler

class Slow(Job):
    slices = {"start": "2026-01-01T00:00:00Z", "end": "2026-01-02T00:00:00Z", "step": "1d"}
    retry = {"limit": 1, "delay": "0s"}

    def execute(self, ctx):
        ctx.log("attempt", ctx.attempt)
        while not pathlib.Path("gate").exists():
            ctx.sleep(0.02)

Scheduler([Slow()]).run()
"""


@pytest.fixture
def spawn(tmp_path):
    made = []

    def make(name):
        (tmp_path / name).write_text(PROGRAM)
        log = tmp_path / f"{len(made)}.log"
        with log.open("w") as file:
            process = subprocess.Popen([sys.executable, name], cwd=tmp_path, stderr=file, env={"PATH": os.defpath})
        process.log = log.read_text
        process.says = lambda text: eventually(lambda: text in log.read_text(), text)
        made.append(process)
        return process

    yield make
    for process in made:
        process.kill()
        process.wait()


def test_a_standby_takes_over_from_a_killed_process(spawn, tmp_path):
    first = spawn("app.py")
    first.says("attempt 1")
    second, unrelated = spawn("app.py"), spawn("other.py")
    second.says("standing by")
    unrelated.says("attempt 1")
    assert "attempt" not in second.log()

    first.kill()
    second.says("attempt 2")
    second.terminate()
    second.says("waiting for 1 run")
    unrelated.send_signal(signal.SIGINT)
    unrelated.says("waiting for 1 run")
    unrelated.send_signal(signal.SIGINT)
    assert unrelated.wait(60) == 0
    (tmp_path / "gate").touch()
    assert second.wait(60) == 0

    def endings(name):
        (run,) = Scheduler([Gated()], path=tmp_path / name).history()
        return [(each.outcome.phase, each.outcome.reason) for each in run.attempts]

    assert endings("app.jobgate.db") == [("Failed", "WorkerDied"), ("Succeeded", "Completed")]
    assert endings("other.jobgate.db") == [("Failed", "Error")]
