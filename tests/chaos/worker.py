"""A worker whose runs write to the journal. Usage: python -m tests.chaos.worker JOURNAL JOB..."""

import sys
import time
import uuid
from fnmatch import fnmatch
from pathlib import Path

from jobgate import Job, Scheduler
from tests.chaos.journal import WORKER, append, failing


class Witness(Job):
    def __init__(self, journal, name):
        self.journal, self.name = journal, name

    def execute(self, ctx):
        key = ctx.slice.start.strftime("%Y-%m-%dT%H:%M:%SZ") if ctx.slice else ctx.parameters["shard"]
        me = (uuid.uuid4(), ctx.job, ctx.run_id, ctx.attempt, ctx.fencing_token, WORKER, key)
        append(self.journal, "alive", *me)
        # It ignores aborts, and a few runs last long enough to span a fault.
        time.sleep(4 if ctx.run_id.endswith("0") else 0.3)
        while self.journal.with_name(f"pin-{ctx.job}").exists():
            time.sleep(0.25)
        if fnmatch(f"{ctx.attempt}{ctx.run_id}", failing(ctx.job)):
            append(self.journal, "fail", *me)
            raise RuntimeError("an attempt that fails")
        append(self.journal, "end", *me)


if __name__ == "__main__":
    Scheduler([Witness(Path(sys.argv[1]), name) for name in sys.argv[2:]], slots=24).run()
