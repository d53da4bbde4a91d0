"""Existing work in stories that are told step by step. Each story must keep the promises of a history too."""

import asyncio
import inspect
from datetime import timedelta

from jobgate.resources import kinds
from tests.simulation import history
from tests.simulation.existing import ExistingHistory
from tests.simulation.operators import Operator
from tests.simulation.overlaps import ALWAYS
from tests.simulation.rig import OPTIONS, until


class Story(ExistingHistory):
    """Nothing goes wrong by itself. It has the jobs and constraints of the history, without their limits on time."""

    def __init__(self, tell):
        super().__init__(0)
        self._tell, self.fault_rate = tell, 0
        self.options |= {"resync_seconds": OPTIONS.resync_seconds, "takeover_delay": timedelta(seconds=2)}
        del self.specs["ship"]
        self.nodes._any_course = lambda: (1, 0)

    async def storm(self):
        for name in ("n1", "n2", "n3"):
            self.nodes.add(name, since=ALWAYS)
        for job in self.specs:
            self.define(job, timeouts=None, history=None)
        for name in self.constraints:
            self.constrain(name)
        await self.start()
        await self._tell(self)

    async def drain(self):
        for _ in range(300):
            await asyncio.sleep(1)
            if not await self.store.active_runs():
                break
        await asyncio.sleep(4)
        await self.promises.at_rest()
        await self.check_workloads()

    # The operator.

    async def start(self):
        self.operators.append(operator := Operator(self))
        await until(lambda: operator.manager.scheduler.has_recovered)

    def stop(self):
        self.operators.pop().crash()

    def restore(self, copy=None):
        """With no copy, it is a wipe."""
        self.promises.data_lost = True
        self.store.load(copy or self.store.copies[0])

    def holds(self):
        return sorted(hold.job.name for hold in self.operators[-1].manager.semaphore.holds())

    # What users do.

    def job(self, job="hook", *script, **spec):
        spec |= {"cron_job": "pg-backup"} if job == "backup" else {}
        return self.workloads.create(kinds.BATCH_JOB, job, *script or [(2, 0)], **{"reaction": (0, 143)} | spec)

    def pod(self, job="hook", *script, **options):
        return self.workloads.create(kinds.POD, job, *script or [(2, 0)], **{"reaction": (0, 143)} | options)

    def ask_for(self, job="migrate", seconds=2, **spec):
        self._asked += 1
        self.nodes._any_course = lambda: (seconds, 0)
        return self.apply(kinds.JOB_RUN, f"{job}-{self._asked}", {"job": job, **spec})["metadata"]["name"]

    async def block(self, seconds, job="migrate"):
        """Returns once a job of jobgate's own is running."""
        name = self.ask_for(job, seconds)
        await until(lambda: self.promises.running_of(job))
        return name

    def order(self, run, **spec):
        job_run = self.api.find(kinds.JOB_RUN, self.namespace, run.name)
        self.api.change(kinds.JOB_RUN, job_run, lambda raw: raw["spec"].update(spec))

    def undefine(self, job):
        self.api.remove(kinds.JOB_DEFINITION, self.api.find(kinds.JOB_DEFINITION, self.namespace, job))

    # What users see.

    def status(self, name, kind=kinds.JOB_RUN):
        return (self.api.find(kind, self.namespace, name) or {}).get("status", {})

    def events(self, raw):
        own = (each for each in self.api.all(kinds.EVENT) if each["involvedObject"]["uid"] == raw["metadata"]["uid"])
        return [(each["reason"], each["message"]) for each in own]

    async def record(self, workload):
        return next(iter(await self.store.runs([workload.run_id])), None)

    async def logs(self, run):
        await asyncio.sleep(1)  # They are saved after the result.
        return await self.store.logs(run.id)

    async def shows(self, workload, state, message="", within=60):
        """Waits until the record and the JobRun have `state`, such as Queued/Constraint. Returns the record."""
        for _ in range(within * 4):
            run = await self.record(workload)
            # A run that ends as it is admitted gets no JobRun.
            status = {} if not run else self.status(run.name) if run.job_run_uid or not run.phase.final else dict(run)
            seen = [run and f"{run.phase}/{run.reason}", f"{status.get('phase')}/{status.get('reason')}"]
            if seen == [state, state] and message in run.message and message in status["message"]:
                return run
            await asyncio.sleep(0.25)
        raise AssertionError(f"{workload.name} shows {seen} and not {state}: {run and run.message}")

    async def succeeds(self, workload, within=60):
        return await self.shows(workload, "Succeeded/Completed", within=within)

    async def runs(self, workload):
        return await self.shows(workload, "Running/Running")


def play(tell, kind=Story):
    return history.play(0, lambda _: kind(tell))


def story(tell, kind=Story):
    """Makes a test of a coroutine whose first parameter is the Story."""

    def test(**parameters):
        play(lambda sim: tell(sim, **parameters), kind)

    signature = inspect.signature(tell)
    test.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    return test
