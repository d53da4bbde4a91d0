"""The driver of runs of existing work. Their owner creates the pods, and this lets them go."""

from contextlib import suppress
from dataclasses import dataclass

from jobgate.controller.executors.base import ExecutorDriver
from jobgate.controller.executors.existing.enforcement import Enforcement
from jobgate.controller.executors.existing.workloads import Workloads
from jobgate.controller.executors.pod_logs import LogSaver
from jobgate.controller.runtime import (
    Clock,
    ClusterCache,
    Conflict,
    RecordCache,
    ReportListener,
    WriteThrottle,
    together,
)
from jobgate.controller.semaphore import Semaphore
from jobgate.core.executors.existing import patches, selection, tracking
from jobgate.core.executors.existing.cleanup import logged_containers
from jobgate.core.executors.existing.tracking import ObservedWorkload
from jobgate.core.model import labels
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.pods import Node, Pod
from jobgate.core.model.records import Run
from jobgate.core.ports import Refused, Unavailable
from jobgate.core.run import lifecycle
from jobgate.core.run.reconcile import Observed
from jobgate.core.scheduling import why_waiting
from jobgate.core.scheduling.ledger import Grant
from jobgate.core.scheduling.snapshot import Wait
from jobgate.protocol.errors import Unstorable
from jobgate.resources.keys import ObjectKey
from jobgate.resources.reasons import Reason


@dataclass(eq=False)
class ExistingDriver(ExecutorDriver[ObservedWorkload]):
    cache: ClusterCache
    records: RecordCache
    semaphore: Semaphore
    workloads: Workloads
    enforcement: Enforcement
    logs: LogSaver
    listener: ReportListener
    throttle: WriteThrottle
    now: Clock

    async def check(self, job: JobDefinition) -> Wait | None:
        return await self.enforcement.gap(job)

    def note(self, job: JobDefinition) -> str | None:
        return self.enforcement.note(job)

    async def launch(self, run: Run, grant: Grant) -> Run:
        epoch, workload = self.semaphore.epoch.value, tracking.workload_of(run)
        waiting = tracking.waiting_pods(self.cache.governed_pods(run.namespace, run.id))
        pod = next((each for each in waiting if not each.other_gates), None)
        if pod is None or workload.suspended:
            return lifecycle.requeue(run, Reason.NO_POD, f"{workload.title} has no pod that waits to start", self.now())
        trace = selection.trace_for(run, pod, grant.token, epoch, self.now())
        try:
            async with self.throttle.urgent(run.namespace):
                pod = await self.workloads.write_trace(pod, trace)
        except Refused as refusal:
            message = f"pod {pod.meta.name} may not be changed, so it cannot be let go: {refusal}"
            return lifecycle.requeue(run, Reason.POD_REFUSED, message, self.now())
        # The trace counts as a hold for this operator and for every later one.
        await self.semaphore.confirm(epoch)
        if self.semaphore.grant_of(run) != grant:
            raise Conflict
        # The job may have been paused since the grant.
        if pause := why_waiting.pause(self.cache.rules, run.job_key, self.now()):
            return lifecycle.requeue(run, pause.reason, pause.message, self.now())
        return tracking.bind(run, pod, trace)

    async def observe(self, run: Run) -> tuple[Run, ObservedWorkload]:
        epoch, workload, entries = self.semaphore.epoch.value, tracking.workload_of(run), tracking.open_entries(run)
        job, is_bare = await self.workloads.job_of(run.namespace, workload), workload.kind == "Pod"
        known = {each.uid: each.name for each in entries} | ({workload.uid: workload.name} if is_bare else {})
        pods = {uid: await self.cache.pods.find(ObjectKey.of(run.namespace, name), uid) for uid, name in known.items()}
        pods |= {pod.meta.uid: pod for pod in self.cache.governed_pods(run.namespace, run.id)}
        if job and any(pod and pod.meta.deleting for pod in (pods[each.uid] for each in entries)):
            # The Job must be newer than the pod, or it may not show how it has counted that pod.
            job = await self.workloads.job_of(run.namespace, workload)
        on_node = {each.uid: each.node for each in entries}
        on_node |= {uid: pod.node for uid, pod in pods.items() if pod and (pod.trace or uid in on_node)}
        nodes: dict[str, Node | None] = {}
        for uid, name in on_node.items():
            # A node that was just read from the API server is good for all its pods.
            if name and not ((node := nodes.get(name)) and node.read_at):
                nodes[name] = await self.cache.node_as_evidence(name, pods[uid], self.now())
        return run, ObservedWorkload(job, list(filter(None, pods.values())), nodes, epoch, self.listener.since)

    async def act(self, run: Run, observed: Observed) -> None:
        work: ObservedWorkload = observed.work
        attempt, listed = run.attempts[-1], {each.uid for each in tracking.open_entries(run)}
        if attempt.stop and attempt.stop_at:
            await self._save_log_before_stop(run, work)
            await self.workloads.end(work.job, work.pods, attempt.stop, attempt.stop_at)
            return
        cleared = tracking.cleared_pods(run, work.pods, work.epoch, self.now())
        if bound := [pod for pod in cleared if pod.meta.uid in listed]:
            # The traces were read before this. So a later operator has seen them, and if it takes one back, we fail.
            await self.semaphore.confirm(work.epoch)
            await together(*(self._open_gate(run, pod) for pod in bound))
        await together(*(self._write_trace(run, pod, work.epoch) for pod in tracking.pods_to_trace(run, work)))
        for pod in work.pods:
            if pod.trace and not pod.gated and not labels.includes(pod.trace.labels, run.label_history):
                # On the pod, the labels survive a wipe. A webhook may forbid the change.
                with suppress(Refused):
                    history = labels.merged(pod.trace.labels, run.label_history)
                    await self.workloads.write_trace(pod, pod.trace.but(labels=history))

    async def _write_trace(self, run: Run, pod: Pod, epoch: str) -> None:
        trace = selection.trace_for(run, pod, run.attempts[-1].token, epoch, self.now())
        async with self.throttle.urgent(run.namespace):
            await self.workloads.write_trace(pod, trace)

    async def _save_log_before_stop(self, run: Run, work: ObservedWorkload) -> None:
        """A Job that fails deletes its pods, and their logs are gone a moment later."""
        attempt = run.attempts[-1]
        pod = next((each for each in work.pods if each.meta.uid == attempt.pod_uid), None)
        if pod and work.job and not work.job.verdict and work.job.deadline_seconds != 1:
            # Stopping the work matters more than keeping its log.
            with suppress(Unavailable, Unstorable):
                await self.logs.save(pod.meta, logged_containers(pod), run, attempt.launch)

    async def _open_gate(self, run: Run, pod: Pod) -> None:
        async with self.throttle.urgent(run.namespace):
            # The run may have been aborted during the wait for a turn.
            if (latest := self.records.active.get(run.id)) is None or latest.revision != run.revision:
                raise Conflict
            exclusions = self.cache.rules.exclusions(run.job_key, self.now())
            await self.workloads.patch(pod, patches.open_gate(pod, exclusions))
