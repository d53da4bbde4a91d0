"""One job, which runs unchanged locally, in a pod and on workers."""

import os
import socket
from datetime import timedelta

from jobgate import Context, Job, Scheduler


class Rollup(Job):
    """A placeholder for a job that adds up each hour's orders."""

    slices = {"start": "2026-01-01T00:00:00Z", "end": "2026-01-01T03:00:00Z", "step": "1h"}
    max_concurrent = 4
    retry = {"limit": 3, "delay": "1s"}
    timeouts = {"execution": "5m"}

    def execute(self, ctx: Context) -> int:
        if ctx.slice is None:
            raise ValueError("this job needs a slice; use a backfill to run one again")
        hour, minutes = f"{ctx.slice.start:%Y-%m-%dT%H:%M}", (ctx.slice.end - ctx.slice.start) // timedelta(minutes=1)
        ctx.log("begin", hour, "on", socket.gethostname(), "in process", os.getpid())
        for minute in range(minutes):
            ctx.sleep(0.02)  # Simulates the work. Unlike time.sleep, this ends at once on an abort.
            ctx.progress(100 * (minute + 1) / minutes)
        ctx.log("end", hour)
        return minutes


if __name__ == "__main__":
    Scheduler([Rollup()], app="rollup", slots=2).run()
