"""A user's program, which runs unchanged on both versions of the package. It writes tests/chaos's journal."""

import socket
import time
import uuid
from pathlib import Path

from jobgate import Job, Scheduler

SHARED = Path("/shared")


def note(file, *words):
    with (SHARED / file).open("ab", buffering=0) as out:
        out.write(" ".join(map(str, words)).encode() + b"\n")


class Witness(Job):
    when_busy = "Queue"

    def execute(self, ctx):
        me = (uuid.uuid4(), ctx.job, ctx.run_id, ctx.attempt, ctx.fencing_token, socket.gethostname())
        note("journal", "alive", *me)
        while (SHARED / f"pin-{ctx.job}").exists():
            time.sleep(0.25)
        for message in ctx.messages:
            note("bodies", message.body)
        if ctx.slice:
            note("hours", ctx.slice.start.hour)
        ctx.result(f"done on {socket.gethostname()}")
        note("journal", "end", *me)


class Ship(Witness):
    pass


class Mail(Witness):
    topic = "orders"
    batch_size = 1


class Rollup(Witness):
    slices = {"start": "2026-01-01T00:00:00Z", "end": "2026-01-01T03:00:00Z", "step": "1h"}


if __name__ == "__main__":
    # With a slot to spare, it goes on claiming while it is busy.
    Scheduler([Ship(), Mail(), Rollup()], slots=2).run()
