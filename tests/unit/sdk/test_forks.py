"""A process that a job forks behaves as it would without jobgate."""

import json
import os
import subprocess
import sys

import pytest

from jobgate.protocol.reports import RESULT_PREFIX
from tests.unit.sdk.test_runner import context

JOB = """
import multiprocessing, os, signal, sys, time
from jobgate import Job

fork = multiprocessing.get_context("fork")

def terminated():
    child = fork.Process(target=time.sleep, args=[60])
    child.start()
    child.terminate()  # At once, so that it may arrive before the child has run a line.
    child.join(10)
    code = child.exitcode
    child.kill()
    return code

assert terminated() == -signal.SIGTERM, "at import"

class Spread(Job):
    def execute(self, ctx):
        ours = signal.getsignal(signal.SIGTERM)
        assert all(terminated() == -signal.SIGTERM for _ in range(10))
        with fork.Pool(1) as pool:
            assert pool.apply(signal.getsignal, [signal.SIGINT]) is signal.default_int_handler
            assert not pool.apply(signal.pthread_sigmask, [signal.SIG_BLOCK, []])
        if not (pid := os.fork()):
            sys.exit(7)
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 7
        assert signal.getsignal(signal.SIGTERM) is ours and not signal.pthread_sigmask(signal.SIG_BLOCK, [])
        sys.exit()
"""
# With SIGINT as in a terminal, however the tests were started.
PRELUDE = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
IN_POD = """
from pathlib import Path
from jobgate.sdk import pod
raise SystemExit(pod.main("work:Spread", Path(), Path("verdict")))
"""
UNDER_RUN = """
import os, threading
from jobgate import Scheduler
from work import Spread

def watch():
    while signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        os.sched_yield()
    run = scheduler.wait(scheduler.submit("spread"))
    print(run.phase, flush=True)
    os.kill(os.getpid(), signal.SIGTERM)

scheduler = Scheduler([Spread()], path="jobs.db")
threading.Thread(target=watch).start()
scheduler.run()
"""


@pytest.fixture
def python(tmp_path):
    (tmp_path / "work.py").write_text(JOB)

    def run(program):
        command = [sys.executable, "-c", PRELUDE + program]
        done = subprocess.run(command, cwd=tmp_path, env={"PATH": os.defpath}, capture_output=True, timeout=60)
        assert done.returncode == 0, done.stderr.decode()
        return done

    return run


def test_in_a_pod(python, tmp_path):
    (tmp_path / "context.json").write_text(context().model_dump_json())
    python(IN_POD)
    assert json.loads((tmp_path / "verdict").read_text().removeprefix(RESULT_PREFIX))["result"] == "Succeeded"


def test_under_a_scheduler_that_still_obeys_signals_itself(python):
    done = python(UNDER_RUN)
    assert done.stdout == b"Succeeded\n", done.stderr.decode()
