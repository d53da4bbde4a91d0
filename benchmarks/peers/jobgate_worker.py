"""A jobgate worker. Its argument is the name of its job."""

import sys

from benchmarks.peers.task import Setup, Task
from jobgate import Context, Job, Scheduler

setup = Setup.from_environment()
task = Task(setup)


class Work(Job):
    name = sys.argv[1]

    def execute(self, ctx: Context) -> None:
        task.run(ctx.parameters.get("key", ""))


Scheduler([Work()], slots=setup.slots).run()
