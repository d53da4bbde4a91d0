"""A worker whose runs write to the journal. Usage: python -m tests.chaos.worker JOURNAL JOB..."""

import sys
import time
import uuid
from pathlib import Path

from jobgate import Job, Scheduler
from tests.chaos.journal import WORKER, append


class Witness(Job):
    def __init__(self, journal, name):
        self.journal, self.name = journal, name

    def execute(self, ctx):
        me = (uuid.uuid4(), ctx.job, ctx.run_id, ctx.attempt, ctx.fencing_token, WORKER)
        append(self.journal, "alive", *me)
        # It ignores aborts, and a few runs last long enough to span a fault.
        time.sleep(4 if ctx.run_id.endswith("0") else 0.3)
        while self.journal.with_name(f"pin-{ctx.job}").exists():
            time.sleep(0.25)
        append(self.journal, "end", *me)
        if ctx.attempt == 1 and ctx.run_id.startswith("0"):
            raise RuntimeError("a first attempt that fails")


if __name__ == "__main__":
    Scheduler([Witness(Path(sys.argv[1]), name) for name in sys.argv[2:]], slots=24).run()
