"""Jobs that depend on each other, in stories that are told step by step. All work succeeds unless a story says not."""

import asyncio
import json
from collections import defaultdict
from datetime import datetime, timedelta
from functools import partial

from jobgate.controller.triggers.outbox import read_chain
from jobgate.core.executors.pod.template import Installation
from jobgate.core.triggers import chains
from jobgate.protocol.remote import AdapterReport
from jobgate.protocol.reports import JobResult, Update
from jobgate.protocol.slices import BackfillRequest, CursorMove
from jobgate.resources import kinds, names
from jobgate.resources.base import format_time
from jobgate.resources.keys import JobKey, ObjectKey
from tests.simulation import story as stories
from tests.simulation.clock import now
from tests.simulation.dependency_promises import DependencyPromises
from tests.simulation.history import POD, History
from tests.simulation.job_controller import JobController
from tests.simulation.operators import Operator
from tests.simulation.overlaps import ALWAYS
from tests.simulation.rig import OPTIONS
from tests.simulation.workloads import Webhook, WorkloadNodes, Workloads
from tests.unit.builders import ANN

INSTALLATION = Installation("http://operator", "image")
NOTHING_TO_DO = 99
_EXECUTORS = {"worker", "remote", "existing", "notify", "template"}
_PREPARE = "jobgate-prepare"


def at(text):
    return datetime.fromisoformat(text)


class QuickLine:
    """Every call takes the same short time, and none is lost."""

    def __init__(self, operator, target, failure):
        self.operator, self.target = operator, target

    def __getattr__(self, method):
        return partial(self.call, method)

    async def call(self, method, *args, **kwargs):
        await asyncio.sleep(0.005)
        await self.operator.thawed.wait()
        return await getattr(self.target, method)(*args, **kwargs)


class ScriptedNodes(WorkloadNodes):
    async def _execute(self, pod, node):
        sim, meta = self.sim, pod["metadata"]
        if sim.workloads.of(pod):
            return await super()._execute(pod, node)
        context = json.loads(meta["annotations"][names.CONTEXT_ANNOTATION])
        job, state = context["job"], {"startedAt": format_time(now())}
        with sim.promises.running(context, node) as work:
            code = sim.exit_code(context)
            self._report(pod, "Running", {"running": state})
            await self._tell(pod, context, starting=True)
            await asyncio.sleep(sim.seconds.get(job, 1))
            while job in sim.kept_running and not self._told_to_stop(pod):  # noqa: ASYNC110
                await asyncio.sleep(1)
            await self._awake(node)
            if job in sim.data:
                update = Update(data=sim.data[job])
                await sim.manager.run_service.report(context["runId"], context["attempt"], update)
            work.result = "Failed" if code else "Succeeded"
        await self._tell(pod, context, uri="http://executor/jobs/1", verdict=JobResult(result=work.result))
        return state | {"exitCode": code, "reason": "Error" if code else "Completed", "finishedAt": format_time(now())}

    async def _tell(self, pod, context, **news):
        if "remote" in self.sim.specs[context["job"]]:
            key = ObjectKey.of(self.sim.namespace, pod["metadata"]["name"])
            await self.sim.manager.adapter_service.report(key, pod["metadata"]["uid"], AdapterReport(**news))

    def _report(self, pod, phase, state, **status):
        if state.get("terminated", {}).get("exitCode") != NOTHING_TO_DO:
            return super()._report(pod, phase, state, **status)
        shown = {"phase": phase, "initContainerStatuses": [{"name": _PREPARE, "state": state}]}
        return self.api.change(kinds.POD, pod, lambda raw: raw.update(status=shown))


class Pipeline(History):
    kubelets, checks, line = ScriptedNodes, DependencyPromises, QuickLine

    def __init__(self, tell):
        super().__init__(0)
        self._tell, self.fault_rate, self.shares_epoch = tell, 0, True
        self.specs, self.labels, self.constraints, self.done_before = {}, {}, {}, {}
        self.seconds, self.data, self.kept_running, self._exits = {}, {}, set(), defaultdict(list)
        self.workloads, self.jobs = Workloads(self), JobController(self)
        self.options = {
            "webhook": Webhook(self), "installation": INSTALLATION, "namespaces": (),
            "resync_seconds": OPTIONS.resync_seconds, "takeover_delay": timedelta(seconds=2),
        }  # fmt: skip

    async def storm(self):
        self.nodes.add("n1", since=ALWAYS)
        await self.start()
        await self._tell(self)

    async def drain(self):
        await self.promises.check_slices()

    async def until(self, condition, seconds=120):
        async with asyncio.timeout(seconds):
            while not condition():  # noqa: ASYNC110
                await asyncio.sleep(0.25)

    async def settle(self, seconds=8):
        """Waits until no record has changed for longer than a pod takes to start, or an event to be taken."""
        self.promises.changed_at = now()
        await self.until(lambda: now() > self.promises.changed_at + timedelta(seconds=seconds), 1000)

    # The operator.

    @property
    def manager(self):
        return self.operators[-1].manager

    async def start(self):
        self.operators.append(operator := Operator(self, self.line))
        await self.until(lambda: operator.manager.scheduler.has_recovered)

    def stop(self):
        self.operators.pop().crash()

    async def restart(self, after=0):
        """Time passes at no cost while no operator runs."""
        self.stop()
        await asyncio.sleep(after)
        await self.start()

    async def prune(self, manager=None):
        for job in await self.store.job_keys():
            await (manager or self.manager).pruner.reconcile(job)

    # What the work does.

    def fail(self, job, times=1, code=1, **context):
        """The next runs of the job fail, if their contexts have these values."""
        self._exits[job] += [(context, code)] * times

    def exit_code(self, context):
        for planned in self._exits[context["job"]]:
            if planned[0].items() <= context.items():
                self._exits[context["job"]].remove(planned)
                return planned[1]
        return 0

    # What users do.

    def key(self, job):
        return JobKey.of(self.namespace, job)

    def job(self, name, *parents, labels=None, **spec):
        self.specs[name] = (
            ({} if _EXECUTORS & {*spec} else POD) | ({"after": {"jobs": parents}} if parents else {}) | spec
        )
        self.labels[name] = labels or {}
        self.define(name)

    def diamond(self, **spec):
        self.job("export", **spec)
        for name in ("clean", "enrich"):
            self.job(name, "export", **spec)
        self.job("report", "clean", "enrich", **spec)

    def sliced(self, name, step, start, end, *parents, zone="UTC", **spec):
        slices = {"start": start, "step": step, "timeZone": zone, "after": parents} | ({"end": end} if end else {})
        self.job(name, slices=slices, **{"maxConcurrent": 24} | spec)

    def subscriber(self, name="tell", types=None, jobs=None, interval="1s", **spec):
        events = ({"jobs": jobs} if jobs else {"selector": {}}) | ({"types": types} if types else {})
        self.job(name, events=events | {"interval": interval}, **spec)

    def undefine(self, job):
        self.api.remove(kinds.JOB_DEFINITION, self.api.find(kinds.JOB_DEFINITION, self.namespace, job))

    def limit(self, name, **spec):
        self.constraints[name] = spec
        self.constrain(name)

    def pause(self, *jobs):
        """Returns a function that ends the pause. With no jobs, it pauses all."""
        self._asked += 1
        policy = self.apply(kinds.POLICY, f"pause-{self._asked}", {"suspend": True} | ({"jobs": jobs} if jobs else {}))
        return partial(self.api.remove, kinds.POLICY, policy)

    def ask_for(self, job, **spec):
        """Returns the id of the run."""
        self._asked += 1
        return self.apply(kinds.JOB_RUN, f"{job}-{self._asked}", {"job": job, **spec})["metadata"]["uid"]

    async def run(self, job, **spec):
        """Returns its record, once all that follows it has happened."""
        await asyncio.sleep(0.2)
        run_id = self.ask_for(job, **spec)
        await self.settle()
        return self.promises.records[run_id]

    async def rerun(self, run):
        return await self.run(run.job, rerunOf=run.id)

    async def backfill(self, job, start=None, end=None, mode="Rerun", **options):
        request = BackfillRequest(start=start, end=end, mode=mode, **options)
        return await self.manager.trigger_service.backfill(self.key(job), request, ANN)

    async def move_cursor(self, job, to, **options):
        return await self.manager.trigger_service.move_cursor(self.key(job), CursorMove(to=to, **options), ANN)

    # What users see.

    def status(self, job):
        return self.api.find(kinds.JOB_DEFINITION, self.namespace, job).get("status", {})

    def records(self, job):
        """Oldest first, and pruned ones too."""
        return [run for run in self.promises.records.values() if run.job == job]

    def states(self, job):
        return [f"{run.phase}/{run.reason}" for run in self.records(job)]

    def contexts(self, job):
        return [each.context for each in self.promises.executions.of(job)]

    def ran(self):
        """The job of each piece of work that has started, in order."""
        return [each.job for each in self.promises.executions.all]

    def spans(self, job):
        return [each.span for each in self.promises.executions.of(job)]

    def told(self, subscriber="tell"):
        """The job and the type of each event that its work was given."""
        return [(each["job"], each["type"]) for context in self.contexts(subscriber) for each in context["events"]]

    async def chain(self, run):
        return chains.view(run, await read_chain(self.store, run.chain_key))

    async def coverage(self, job):
        return await self.manager.trigger_service.coverage(self.key(job))

    async def why(self, job_or_run):
        async def may_read(namespace):
            return True

        service = self.manager.explanation_service
        if isinstance(job_or_run, str):
            return await service.explain_job(self.key(job_or_run), may_read)
        return await service.explain_run(job_or_run, may_read)


story = partial(stories.story, kind=Pipeline)
