"""The scheduler, the garbage collectors and the kubelets. What runs here is the truth that promises are checked by."""

import asyncio
import json

from jobgate.resources import kinds, names
from jobgate.resources.base import format_time
from tests.simulation.api_server import has_ended, node_terms
from tests.simulation.clock import now

GRACE = 8
SIDECAR = {"name": "proxy", "restartPolicy": "Always"}
RESTARTS_ALL = {"restartPolicyRules": [{"action": "RestartAllContainers"}]}
_LINGER_SECONDS = 4
_LOST = {"exitCode": 137, "reason": "ContainerStatusUnknown"}
_DISRUPTED = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}
_EVICTED = {"phase": "Failed", "reason": "Evicted", "conditions": [_DISRUPTED]}


def _sidecars(pod):
    inits = pod["spec"].get("initContainers", [])
    return {each["name"]: each for each in inits if each.get("restartPolicy") == "Always"}


def fits(pod, node):
    def holds(requirement, facts):
        key, operator = requirement["key"], requirement["operator"]
        found = facts.get(key) in requirement["values"] if operator in ("In", "NotIn") else key in facts
        return found == (operator in ("In", "Exists"))

    meta = node["metadata"]
    facts = {"matchFields": {"metadata.name": meta["name"]}, "matchExpressions": meta.get("labels", {})}
    return not node_terms(pod) or any(
        all(holds(each, facts[field]) for field, listed in term.items() for each in listed) for term in node_terms(pod)
    )


class Nodes:
    def __init__(self, sim):
        self.sim, self.api, self.dice = sim, sim.api, sim.dice
        self.frozen = set()
        self.evicted = set()
        """The UIDs of the pods whose container exited because its kubelet evicted it."""
        self._tasks = {}
        self.api.watchers.append(self._on_event)

    def add(self, name, since=None):
        self._show(self.api.add(kinds.NODE, {"metadata": {"name": name}, "spec": {}}), "True", since)

    def _show(self, node, ready, since=None):
        condition = {"type": "Ready", "status": ready, "lastTransitionTime": format_time(since or now())}
        self.api.change(kinds.NODE, node, lambda raw: raw.update(status={"conditions": [condition]}))

    async def freeze(self, name, seconds, then_delete):
        """Its containers run on. A deleted node's end within their grace period, as its admin has promised."""
        node = self.api.find(kinds.NODE, "", name)
        if name in self.frozen or node is None:
            return
        self.frozen.add(name)
        await asyncio.sleep(10)
        self._show(node, "Unknown")
        await asyncio.sleep(seconds)
        if not then_delete:
            self._show(node, "True")
            self.frozen.discard(name)
            return
        self.api.remove(kinds.NODE, node)
        doomed = [pod for pod in self.api.all(kinds.POD) if pod["spec"].get("nodeName") == name]
        for pod in doomed:
            if not has_ended(pod):
                self.api.change(kinds.POD, pod, lambda raw: raw["status"].update(phase="Failed"))
            self.api.remove(kinds.POD, pod, force=True)
        self.add(f"{name}x")
        await asyncio.sleep(GRACE - 1)
        for (_, on), task in self._tasks.items():
            if on == name:
                task.cancel()

    def _on_event(self, kind, raw, gone):
        meta = raw["metadata"]
        if kind == kinds.JOB_RUN and gone:
            self.sim.spawn(self._collect(meta["uid"]))
        free = kind == kinds.POD and self._is_simulated(raw) and not raw["spec"].get("schedulingGates")
        if free and (meta["uid"], None) not in self._tasks:
            self._tasks[meta["uid"], None] = self.sim.spawn(self._schedule(raw))

    def _is_simulated(self, pod):
        return names.CONTEXT_ANNOTATION in pod["metadata"].get("annotations", {})

    async def _collect(self, owner):
        await asyncio.sleep(self.dice.uniform(0, 2))
        for pod in self.api.all(kinds.POD):
            if any(each["uid"] == owner for each in pod["metadata"].get("ownerReferences", [])):
                self.api.remove(kinds.POD, pod)

    def _current(self, pod):
        meta = pod["metadata"]
        return self.api.find(kinds.POD, meta["namespace"], meta["name"], meta["uid"])

    async def _schedule(self, pod):
        while True:
            await asyncio.sleep(self.dice.uniform(0.01, 1))
            current = self._current(pod)
            if current is None or "deletionTimestamp" in current["metadata"]:
                return
            ready = [raw for raw in self.api.all(kinds.NODE) if raw["status"]["conditions"][0]["status"] == "True"]
            if fitting := [raw["metadata"]["name"] for raw in ready if fits(pod, raw)]:
                break
        node = self.dice.choice(fitting)
        self.api.change(kinds.POD, pod, lambda raw: raw["spec"].update(nodeName=node))
        self._tasks[pod["metadata"]["uid"], node] = self.sim.spawn(self._run(pod, node))

    async def _awake(self, node):
        while node in self.frozen:  # noqa: ASYNC110
            await asyncio.sleep(1)

    def _told_to_stop(self, pod):
        current = self._current(pod)
        return (
            current is None or "deletionTimestamp" in current["metadata"] or "activeDeadlineSeconds" in current["spec"]
        )

    def _report(self, pod, phase, state, sidecar=None, **status):
        def edit(raw):
            name = raw["spec"]["containers"][0]["name"]
            raw["status"] = {"phase": phase, "containerStatuses": [{"name": name, "state": state, **status}]}
            if sidecars := _sidecars(raw):
                raw["status"]["initContainerStatuses"] = [{"name": it, "state": sidecar or state} for it in sidecars]
            if phase != "Running" and raw["metadata"]["uid"] in self.evicted:
                raw["status"] |= _EVICTED
            elif phase != "Running" and "activeDeadlineSeconds" in raw["spec"]:
                raw["status"] |= {"phase": "Failed", "reason": "DeadlineExceeded"}

        self.api.change(kinds.POD, pod, edit)

    async def _run(self, pod, node):
        await asyncio.sleep(self.dice.uniform(0.1, 1.5))
        await self._awake(node)
        ending = _LOST if self._told_to_stop(pod) else await self._execute(pod, node)
        await asyncio.sleep(self.dice.uniform(0.1, 1))
        await self._awake(node)
        if self.sim.fault_rate and not self._told_to_stop(pod):
            await self._delay_final_phase(pod, node, ending)
        self._report(pod, "Failed" if ending["exitCode"] else "Succeeded", {"terminated": ending})
        if (current := self._current(pod)) and "deletionTimestamp" in current["metadata"]:
            self.api.remove(kinds.POD, pod, force=True)

    async def _delay_final_phase(self, pod, node, ending):
        """A kubelet reports the exit first, and the phase once it has torn the pod down."""
        self._report(pod, "Running", {"terminated": ending})
        await asyncio.sleep(self.dice.choice([0.1, 1.1, 1.1, 1.1, 7]))
        # If the node were lost now, nobody could ever know of the eviction.
        if pod["metadata"]["uid"] not in self.evicted:
            await self._awake(node)

    def _any_course(self):
        """How many seconds a container runs, and its exit code."""
        return self.dice.choice([0.2, 1, 3, 6, 20]), self.dice.choice([0, 0, 0, 1])

    def _any_reaction(self):
        """The same, from when it is told to stop."""
        return self.dice.choice([0, GRACE]), self.dice.choice([0, 143])

    async def _execute(self, pod, node):
        context = json.loads(pod["metadata"]["annotations"][names.CONTEXT_ANNOTATION])
        with self.sim.promises.running(context, node) as work:
            ending = await self._run_container(pod, node, work, self._any_course(), self._any_reaction)
            return await self._seem_to_end(pod, node, work, ending) if self.sim.fault_rate else ending

    async def _seem_to_end(self, pod, node, work, ending):
        """The ways in which a pod shows an exit although its work goes on, or has not succeeded."""
        sidecars, chance = _sidecars(pod).values(), self.dice.random()
        if node in self.frozen or self._told_to_stop(pod):
            return ending
        if chance < 0.5 and any("restartPolicyRules" in each for each in sidecars):
            self._report(pod, "Running", {"terminated": ending})
            await asyncio.sleep(_LINGER_SECONDS)
            return await self._run_container(pod, node, work, self._any_course(), self._any_reaction, restartCount=1)
        if sidecars:
            state = self.dice.choice([{"running": {"startedAt": ending["startedAt"]}}, {"terminated": ending | _LOST}])
            self._report(pod, "Running", {"terminated": ending}, sidecar=state)
            await asyncio.sleep(_LINGER_SECONDS)
        elif chance < 0.05:
            self._report(pod, "Running", {"terminated": _LOST})
            await asyncio.sleep(_LINGER_SECONDS)
        elif chance < 0.1:
            self.evicted.add(pod["metadata"]["uid"])
            work.result = "Failed"
        return ending

    async def _run_container(self, pod, node, work, course, react, **status):
        started, (left, code), signalled = format_time(now()), course, False
        while left > 0:
            await asyncio.sleep(min(left, 0.5))
            left -= 0.5
            if node not in self.frozen:
                self._report(pod, "Running", {"running": {"startedAt": started}}, **status)
                if not signalled and self._told_to_stop(pod):
                    signalled, (most, code) = True, react()
                    left = min(left, most)
        work.result = "Failed" if code else "Succeeded"
        return {
            "exitCode": code,
            "reason": "Error" if code else "Completed",
            "startedAt": started,
            "finishedAt": format_time(now()),
        }
