"""What keeps a second local Scheduler from overlapping with the first, or with the processes that it left."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import timedelta

import psutil
import pytest

from jobgate import Job, Scheduler, WrongState
from jobgate.core.executors.worker import executor as worker_executor
from jobgate.local import marks
from tests.support.kube import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems give less evidence")

# The work notes its pid, and lasts until the test removes that note.
WORK = "echo $$ > pid.new; mv pid.new pid; while [ -e pid ]; do sleep 0.05; done"

PROGRAM = f"""
import multiprocessing, os, pathlib, subprocess, sys, threading, time
from jobgate import Job, Scheduler

WORK = {WORK!r}
SH = ["sh", "work.sh"]

def work():
    pathlib.Path("pid.new").write_text(str(os.getpid()))
    os.rename("pid.new", "pid")
    while os.path.exists("pid"):
        time.sleep(0.05)

def in_process(method):
    process = multiprocessing.get_context(method).Process(target=work)
    process.start()
    return process

def forever():
    threading.Event().wait()

class Backup(Job):
    def execute(self, ctx):
        exec(sys.argv[1])

if __name__ == "__main__":
    pathlib.Path("work.sh").write_text(WORK)
    with Scheduler([Backup()], path=sys.argv[2]) as scheduler:
        scheduler.wait(scheduler.submit("backup"))
        print("finished", flush=True)
        sys.stdin.read()
"""


class Quick(Job):
    def __init__(self, name, **settings):
        vars(self).update(name=name, **settings)

    def execute(self, ctx):
        pass


class Site:
    """A folder, with Schedulers on its file in this process and in others."""

    def __init__(self, folder):
        self.folder, self.path = folder, folder / "jobs.db"
        self._schedulers, self._processes = [], []

    def spawn(self, step, program=PROGRAM):
        """A process whose job `backup` runs the code in `step`."""
        (self.folder / "app.py").write_text(program)
        command = [sys.executable, "app.py", step, "jobs.db"]
        self._processes.append(
            subprocess.Popen(command, cwd=self.folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )
        return self._processes[-1]

    def worker(self):
        eventually((self.folder / "pid").exists, "the work to begin")
        return psutil.Process(int((self.folder / "pid").read_text()))

    def crash(self, step="subprocess.run(SH)", program=PROGRAM):
        """Kills a Scheduler during its job, and returns the process that works on."""
        first = self.spawn(step, program)
        worker = self.worker()
        first.kill()
        first.wait()
        return worker

    def end_work(self):
        (self.folder / "pid").unlink(missing_ok=True)

    def start(self, path=None):
        jobs = [Quick("backup"), Quick("migrate"), Quick("report")]
        self._schedulers.append(Scheduler(jobs, path=path or self.path, constraints={"db": ["backup", "migrate"]}))
        return self._schedulers[-1].start()

    def close(self):
        self.end_work()
        for scheduler in self._schedulers:
            scheduler.stop(abort=True)
        for process in self._processes:
            process.kill()
            process.wait()
            process.stdin.close()
            process.stdout.close()


@pytest.fixture
def site(tmp_path):
    with closing(Site(tmp_path)) as made:
        yield made


def runs(scheduler, job):
    return scheduler.wait(scheduler.submit(job), 30).phase == "Succeeded"


def held_up(scheduler, worker):
    """Requests `migrate`, and returns it once it is seen to wait for the dead Scheduler's `backup`."""
    migrate = scheduler.submit("migrate")
    eventually(lambda: scheduler.history("migrate")[0].reason != "Admitted")
    (backup,), (waiting,) = scheduler.history("backup"), scheduler.history("migrate")
    assert (waiting.phase, waiting.blocker) == ("Queued", backup.id)
    eventually(lambda: f"{worker.pid} ({worker.name()})" in scheduler.history("backup")[0].message)
    return migrate


def stands_by(scheduler):
    try:
        scheduler.publish("anything", "at all")
    except WrongState as error:
        return "stands by" in str(error)
    return False


@pytest.mark.parametrize(
    "step",
    [
        "subprocess.run(SH)",
        "os.system('sh work.sh')",
        "subprocess.run('sh work.sh | cat', shell=True)",
        "subprocess.run(SH, start_new_session=True)",
        "subprocess.run(SH, env={'PATH': os.defpath})",
        "subprocess.run('sh work.sh &', shell=True, env={'PATH': os.defpath}, start_new_session=True); forever()",
        "in_process('fork').join()",
        "in_process('spawn').join()",
        "in_process('forkserver').join()",
        "subprocess.run(['bash', '-c', 'ulimit -Sx 100; exec sh work.sh'])",
    ],
)
def test_a_dead_schedulers_hold_lasts_as_long_as_its_processes(site, step, caplog):
    worker = site.crash(step)
    scheduler = site.start()
    migrate = held_up(scheduler, worker)
    assert runs(scheduler, "report")
    assert f"{worker.pid} ({worker.name()})" in caplog.text
    assert scheduler.history("migrate")[0].phase == "Queued"

    site.end_work()
    assert scheduler.wait(migrate, 30).phase == "Succeeded"
    assert [(run.phase, run.reason) for run in scheduler.history("backup")] == [("Failed", "WorkerDied")]


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="only root can change user")
def test_a_process_of_another_user_is_seen(site):
    step = "child = subprocess.Popen(['cat'], user=65534, env={}); os.system(f'echo {child.pid} > n; mv n pid')"
    first = site.spawn(f"{step}; forever()")
    worker = site.worker()
    first.kill()
    first.wait()
    scheduler = site.start()
    migrate = held_up(scheduler, worker)
    first.stdin.close()
    assert scheduler.wait(migrate, 30).phase == "Succeeded"


def test_the_hold_passes_to_a_process_that_starts_during_the_wait(site):
    worker = site.crash("subprocess.run('sh work.sh; setsid sh work.sh &', shell=True)")
    scheduler = site.start()
    held_up(scheduler, worker)
    site.end_work()
    heir = site.worker()
    eventually(lambda: f"{heir.pid} (sh)" in scheduler.history("backup")[0].message)
    assert scheduler.history("migrate")[0].phase == "Queued"


def test_no_silence_timeout_abort_or_restart_frees_the_hold(site, monkeypatch):
    monkeypatch.setattr(worker_executor, "SILENCE", timedelta(seconds=3))
    worker = site.crash(program=PROGRAM.replace("(Job):", "(Job):\n    timeouts = {'execution': '6s'}"))
    with site.start() as second:
        migrate = held_up(second, worker)
    third = site.start()
    reasons = set()
    eventually(lambda: reasons.add((run := third.history("backup")[0]).reason) or run.phase == "Stopping")
    assert "NoEvidence" not in reasons
    (backup,) = third.history("backup")
    third.abort(backup)
    assert runs(third, "report")
    assert third.history("migrate")[0].phase == "Queued"
    assert worker.is_running()

    site.end_work()
    assert (third.wait(backup, 30).phase, third.wait(migrate, 30).phase) == ("Aborted", "Succeeded")


def test_a_retry_waits_for_the_attempt_before(site):
    worker = site.crash(program=PROGRAM.replace("(Job):", "(Job):\n    retry = {'limit': 1, 'delay': '0s'}"))
    scheduler = site.start()
    held_up(scheduler, worker)
    (backup,) = scheduler.history("backup")
    assert len(backup.attempts) == 1
    site.end_work()
    assert [each.outcome.reason for each in scheduler.wait(backup, 30).attempts] == ["WorkerDied", "Completed"]


@pytest.mark.parametrize(
    ("step", "ending"),
    [("subprocess.Popen(SH)", "stop"), ("subprocess.Popen(SH)", "kill"), ("in_process('fork')", "kill")],
)
def test_a_finished_jobs_daemon_holds_nothing(site, step, ending):
    first = site.spawn(step)
    daemon = site.worker()
    assert first.stdout.readline() == "finished\n"
    first.kill() if ending == "kill" else first.stdin.close()
    first.wait()
    assert runs(site.start(), "migrate")
    assert daemon.is_running()


def test_neither_a_zombie_nor_an_earlier_schedulers_daemon_holds_anything(site):
    first = site.spawn("subprocess.Popen(SH)")
    daemon = site.worker()
    first.stdin.close()
    first.wait()
    second = site.spawn("print('began', flush=True); forever()")
    assert second.stdout.readline() == "began\n"
    second.kill()
    os.waitid(os.P_PID, second.pid, os.WEXITED | os.WNOWAIT)
    assert runs(site.start(), "backup")
    assert daemon.is_running()


def test_a_successor_that_a_job_started_waits_neither_for_itself_nor_for_its_own_children(site):
    (site.folder / "next.py").write_text(
        "from app import *\nwith Scheduler([Backup()], path='jobs.db'):\n    subprocess.run(SH)\n"
    )
    site.crash("subprocess.run([sys.executable, 'next.py'])")
    reader = Scheduler([Quick("backup")], path=site.path)
    eventually(lambda: reader.history()[0].reason == "WorkerDied", timeout=30)


def test_a_process_that_starts_another_and_ends_during_the_search_is_not_missed(monkeypatch):
    mark, list_pids = "4242424242", psutil.pids
    # Both shells read the pipe, so the second ends when it is closed.
    command = ["sh", "-c", "exec 3<&0; echo ready; read _; (read _ <&3) & echo $!"]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env={"JOBGATE_MARKS": mark}, **options) as parent:
        parent.stdout.readline()

        def list_and_then_hand_over():
            listed = list_pids()
            if parent.poll() is None:
                print(file=parent.stdin, flush=True)
                parent.wait()
            return listed

        monkeypatch.setattr(psutil, "pids", list_and_then_hand_over)
        assert list(marks.survivors(mark, {})) == [int(parent.stdout.readline())]


def test_an_open_attempt_with_no_mark_is_closed(site):
    """As in a file that was written before Schedulers marked their processes."""
    program = PROGRAM.replace("WORK =", "from jobgate.local import orphans; orphans.marked = lambda x: x\nWORK =")
    site.crash(program=program)
    assert runs(site.start(), "backup")


def replace(path):
    shutil.copy(path, f"{path}.new")
    path.with_name(f"{path.name}.new").replace(path)


@pytest.mark.parametrize("name", ["jobs.db.lock", "jobs.db"])
@pytest.mark.parametrize("change", [os.remove, replace])
def test_removing_or_replacing_a_file_lets_no_one_in(site, name, change):
    # Reading the database closes a descriptor of it, which would drop a POSIX lock.
    first = site.spawn("pathlib.Path('jobs.db').read_bytes(); print('began', flush=True); forever()")
    assert first.stdout.readline() == "began\n"
    standby = site.start()
    change(site.folder / name)
    newcomer = site.start()
    assert stands_by(newcomer)
    assert stands_by(standby)

    newcomer.stop()
    first.kill()
    eventually(lambda: not stands_by(standby))
    (site.folder / "jobs.db.lock").unlink()
    assert stands_by(site.start())


@pytest.mark.parametrize("link", [os.symlink, os.link, None])
def test_another_path_to_the_file_lets_no_one_in(site, link, monkeypatch):
    site.start()
    (site.folder / "jobs.db.lock").unlink()
    monkeypatch.chdir(site.folder)
    if link:
        link(site.path, "other.db")
    assert stands_by(site.start("other.db" if link else "jobs.db"))


def test_a_standby_that_stops_leaves_sqlites_locks_alone(site):
    def others_can_take_the_file():
        script = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'r+'), fcntl.LOCK_EX | fcntl.LOCK_NB, 512, 2**30)"
        return subprocess.run([sys.executable, "-c", script, site.path], capture_output=True).returncode == 0

    first = site.start()
    site.start().stop()
    assert not others_can_take_the_file()
    with closing(sqlite3.connect(site.path)) as reader:
        reader.execute("SELECT * FROM runs").fetchall()
        first.stop()
        assert not others_can_take_the_file()

    site.start().stop()
    assert others_can_take_the_file()
    assert str(site.path) not in [each.path for each in psutil.Process().open_files()]
