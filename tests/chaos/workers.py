"""Worker processes outside the cluster. They have no pod, so their death leaves no evidence."""

import os
import signal
import sys
from contextlib import contextmanager

from sandbox.host import CHECKOUT
from tests.chaos.load import CHAIN_JOBS, RIVALS, WORKER_JOBS


class Workers:
    def __init__(self, ns, processes, url, journal, more_jobs):
        self.dead = set()
        """The ids of those whose process is known to have ended."""
        self._ns, self._processes = ns, processes
        token_file = processes.folder / "worker-token"
        token_file.write_text(ns.kube.token(ns.name, ns.account("worker", "jobgate-worker")))
        env = [f"JOBGATE_URL={url}", f"JOBGATE_TOKEN_FILE={token_file}"]
        env += [f"JOBGATE_NAMESPACE={ns.name}", f"PYTHONPATH={CHECKOUT}"]
        self._command = ["env", "-i", *env, sys.executable, "-m", "tests.chaos.worker", journal]
        self._jobs = dict.fromkeys(("worker-1", "worker-2"), (*WORKER_JOBS, *CHAIN_JOBS, *more_jobs))
        self._jobs |= {f"worker-{job}": (job,) for job in RIVALS}
        for name in self._jobs:
            self._start(name)

    def _start(self, name):
        self._processes.start(name, [*self._command, *self._jobs[name]])

    @contextmanager
    def frozen(self, name):
        os.kill(pid := self._processes.pid(name), signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGCONT)

    def kill_and_replace(self, name):
        """For a busy worker, which must have a JobWorker."""
        pid = self._processes.pid(name)
        (own,) = (each for each in self._ns.list("JobWorker") if each["spec"]["pid"] == pid)
        self._processes.stop(name)
        self.dead.add(own["metadata"]["name"])
        self._start(name)
