"""Jobs and pods that others create: the webhook that gates them, and the kubelets that run them."""

import asyncio
from dataclasses import dataclass, field
from datetime import datetime

from jobgate.core.executors.existing import mutation
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.workloads import WorkloadRef, owner_of
from jobgate.core.ports import Refused
from jobgate.resources import kinds, names
from tests.simulation.api_server import has_ended, is_batch_pod
from tests.simulation.clock import now
from tests.simulation.job_controller import conditions_of, index_of, is_deleting, owner_reference
from tests.simulation.nodes import GRACE, Nodes
from tests.simulation.overlaps import Work

GATE = {"name": names.SCHEDULING_GATE}
_WORKLOAD = "simulation/workload"
_RESTART_SECONDS = 3
_LOG_SECONDS = 2
_POD_COLLECTION_SECONDS = 20


@dataclass(eq=False)
class Workload:
    """A Job or a bare pod, and what has really happened to it."""

    name: str
    job: str
    """The JobDefinition that is meant to select it."""
    kind: kinds.Kind
    tenant: str
    script: list
    """The seconds and the exit code of each container that starts. The last pair repeats, and none means random."""
    reaction: tuple | None
    """The same, from when a container is told to stop."""
    created_at: datetime
    run_id: str = ""
    raw: dict | None = None
    """As it last was, even if it is gone."""
    works: list = field(default_factory=list)
    escaped: dict = field(default_factory=dict)
    """By UID, since when a pod has been without the gate although jobgate did not let it go."""
    was_suspended: bool = False
    was_orphaned: bool = False
    """Its Job was deleted without its pods, so each waiting pod is a run of its own."""
    kept_from: Work | None = None
    """The first work after a wait for a pod that was so long that the run gave up its hold."""

    @property
    def result(self):
        """Complete or Failed for a Job, and the phase for a pod."""
        if self.kind == kinds.POD:
            return self.raw["status"]["phase"]
        return next(iter(conditions_of(self.raw).keys() & {"Complete", "Failed"}), None)


class Webhook:
    """It decides with jobgate's own functions, and is served by any operator that is up."""

    def __init__(self, sim):
        self.sim, self.is_labelled = sim, True
        sim.api.admit_pod = self._admit

    async def gap(self, job):
        return None if self.is_labelled else f"namespace {job.meta.namespace} lacks the label {names.GOVERN_LABEL}"

    def _admit(self, pod):
        if not (self.is_labelled and is_batch_pod(pod)):
            return pod
        if not self.sim.operators:
            raise Refused(500, "failed calling webhook")
        api = self.sim.api
        selections = [each.existing for each in map(JobDefinition.read, api.all(kinds.JOB_DEFINITION)) if each.existing]
        owner = mutation.job_to_read(pod, selections)
        cron_job = owner and owner_of(api.find(kinds.BATCH_JOB, self.sim.namespace, *owner), kinds.CRON_JOB)
        return mutation.with_gate(pod) if mutation.is_selected(pod, selections, cron_job and cron_job.name) else pod


class Workloads:
    """What their owners do."""

    def __init__(self, sim):
        self.sim, self.api, self.by_name = sim, sim.api, {}
        self._seen = set()
        self.api.watchers.append(self._on_event)

    def __iter__(self):
        return iter(self.by_name.values())

    def of(self, pod):
        return self.by_name.get(pod["metadata"].get("annotations", {}).get(_WORKLOAD))

    def pods(self, workload):
        return [pod for pod in self.api.all(kinds.POD) if self.of(pod) is workload]

    def _on_event(self, kind, raw, gone):
        meta = raw["metadata"]
        if (own := self.by_name.get(meta["name"])) and own.kind == kind:
            own.raw, own.was_suspended = raw, own.was_suspended or raw["spec"].get("suspend", False)
        if kind == kinds.POD and (workload := self.of(raw)):
            workload.was_orphaned |= workload.kind != kind and "ownerReferences" not in meta
            if meta["uid"] not in self._seen and GATE not in raw["spec"].get("schedulingGates", []):
                workload.escaped[meta["uid"]] = now()
            self._seen.add(meta["uid"])

    def create(self, kind, job, *script, tenant="", reaction=None, labels=None, pod=None, cron_job=None, **spec):
        """Its pods have the label `app`, with `job` as the value. `pod` is added to their spec."""
        name = spec.pop("name", None) or f"{job}-{kind.name.lower()}{len(self.by_name) + 1}"
        labels = {"app": job} | ({"tenant": tenant} if tenant else {}) | (labels or {})
        basics = {"restartPolicy": "Never", "terminationGracePeriodSeconds": GRACE, "containers": [{"name": "main"}]}
        body = {"metadata": {"labels": labels, "annotations": {_WORKLOAD: name}}, "spec": basics | (pod or {})}
        if kind == kinds.BATCH_JOB:
            defaults = {} if "parallelism" in spec else {"parallelism": 1, "completions": 1}
            cron = cron_job and owner_reference(kinds.CRON_JOB, {"metadata": {"name": cron_job, "uid": "cron"}})
            body = {
                "metadata": {"ownerReferences": [cron] if cron else []},
                "spec": defaults | spec | {"template": body},
            }
        body["metadata"] |= {"namespace": self.sim.namespace, "name": name}
        self.by_name[name] = workload = Workload(name, job, kind, tenant, list(script), reaction, now())
        try:
            uid = self.api.add(kind, body)["metadata"]["uid"]
        except Refused:
            del self.by_name[name]
            raise
        workload.run_id = WorkloadRef(kind=kind.name, name=name, uid=uid).run_id(self.sim.namespace)
        return workload

    def edit(self, workload, **spec):
        self.api.change(workload.kind, workload.raw, lambda raw: raw["spec"].update(spec))

    def remove_gate(self, pod, gate=GATE):
        if gate == GATE:
            self.of(pod).escaped[pod["metadata"]["uid"]] = now()
        self.api.change(kinds.POD, pod, lambda raw: raw["spec"]["schedulingGates"].remove(gate))


class WorkloadNodes(Nodes):
    def _is_simulated(self, pod):
        return super()._is_simulated(pod) or self.sim.workloads.of(pod) is not None

    def _on_event(self, kind, raw, gone):
        super()._on_event(kind, raw, gone)
        if kind == kinds.POD and self.sim.workloads.of(raw) and is_deleting(raw) and not gone:
            self.sim.spawn(self._clear_away(raw))

    async def _clear_away(self, pod):
        """The kubelet removes a deleted pod's log. The pod garbage collector fails one that has no node."""
        if has_ended(pod):
            await asyncio.sleep(_LOG_SECONDS)
            self.api.logs[pod["metadata"]["uid"]] = None
        elif "nodeName" not in pod["spec"]:
            await asyncio.sleep(self.dice.uniform(0, _POD_COLLECTION_SECONDS))
            self.api.change(kinds.POD, pod, lambda raw: raw["status"].update(phase="Failed"))

    async def _execute(self, pod, node):
        if (workload := self.sim.workloads.of(pod)) is None:
            return await super()._execute(pod, node)
        restarts = 0
        while True:
            ending = await self._start_container(workload, pod, node, restarts)
            if not ending["exitCode"] or pod["spec"]["restartPolicy"] == "Never":
                return ending
            await self._awake(node)
            if not self._told_to_stop(pod):
                self._report(pod, "Running", {"terminated": ending}, restartCount=restarts)
                await asyncio.sleep(1)
                waiting = {"waiting": {"reason": "CrashLoopBackOff"}}
                self._report(pod, "Running", waiting, restartCount=restarts, lastState={"terminated": ending})
                await asyncio.sleep(_RESTART_SECONDS)
            # A kubelet that is cut off restarts the container all the same.
            if node not in self.frozen and self._told_to_stop(pod):
                return ending
            restarts += 1

    async def _start_container(self, workload, pod, node, restarts):
        meta, script = pod["metadata"], workload.script
        course = script[min(len(workload.works), len(script) - 1)] if script else self._any_course()
        escaped_at = workload.escaped.get(meta["uid"])
        context = {"job": workload.job, "run": meta["name"], "parameters": {"tenant": workload.tenant}}
        context |= {"runId": "" if escaped_at else workload.run_id, "workload": workload, "escapedAt": escaped_at}
        context |= {"index": index_of(pod), "node": node, "startedAt": now(), "restarts": restarts}
        workload.works.append(work := Work(context, None, workload.created_at))
        self.api.logs[meta["uid"]] = f"start {len(workload.works)} of {workload.name}\n"
        react = (lambda: workload.reaction) if workload.reaction else self._any_reaction
        try:
            with self.sim.promises.working(work):
                return await self._run_container(pod, node, work, course, react, restartCount=restarts)
        finally:
            context["endedAt"] = now()
