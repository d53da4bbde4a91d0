"""Reads and changes other people's Jobs and pods."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from jobgate.controller.runtime import Clock, ClusterCache, Conflict, together
from jobgate.core.executors.existing import patches
from jobgate.core.executors.pod.executor import PodAction, stop_action
from jobgate.core.model.events import new_event
from jobgate.core.model.objects import Meta
from jobgate.core.model.pods import Pod
from jobgate.core.model.records import Outcome, Workload
from jobgate.core.model.workloads import BatchJob, PodTrace, WorkloadRef
from jobgate.core.ports import Cluster, Refused, Unavailable
from jobgate.resources import kinds
from jobgate.resources.base import Json
from jobgate.resources.kinds import Kind

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Workloads:
    cluster: Cluster
    cache: ClusterCache
    now: Clock

    async def read_job(self, namespace: str, workload: Workload | WorkloadRef) -> BatchJob | None:
        """None for a bare pod, and for a Job that is gone."""
        raw = await self.cluster.get(kinds.BATCH_JOB, namespace, workload.name) if workload.kind == "Job" else None
        return BatchJob.read(raw) if raw and raw["metadata"]["uid"] == workload.uid else None

    async def job_of(self, namespace: str, workload: Workload | WorkloadRef) -> BatchJob | None:
        """None for a bare pod, and for a Job that is gone or is being deleted before its end."""
        job = await self.read_job(namespace, workload)
        # ttlSecondsAfterFinished deletes in the foreground, so the Job stays for as long as a pod has our finalizer.
        return job if job and (job.verdict or not job.meta.deleting) else None

    async def patch(self, pod: Pod, patch: Json, subresource: str = "") -> Pod:
        """Raises Conflict if the pod has changed, since the decision may then be wrong."""
        written = await self.cluster.patch_if_unchanged(kinds.POD, pod.meta, patch, subresource)
        if written is None:
            await self.cache.pods.fetch(pod.meta.key)
            raise Conflict
        self.cache.pods.observe(written)
        return Pod.read(written)

    async def delete(self, pod: Pod) -> Pod | None:
        """Returns the pod unless it is gone. Raises Conflict if it has changed, since it may have ended by itself."""
        await self.cluster.delete(kinds.POD, pod.meta, unchanged=True)
        if (latest := await self.cache.pods.fetch(pod.meta.key)) is None or latest.meta.uid != pod.meta.uid:
            return None
        if not latest.meta.deleting:
            raise Conflict
        return latest

    async def write_trace(self, pod: Pod, trace: PodTrace | None) -> Pod:
        assert pod.governed
        return await self.patch(pod, patches.write_trace(pod.governed, trace))

    async def end(self, job: BatchJob | None, pods: Sequence[Pod], outcome: Outcome, since: datetime) -> None:
        """Fails the Job, so that it makes no more pods, and ends the given pods."""
        # A Job that fails deletes its own gated pods.
        is_failing = job is not None and await self._fail_job(job, outcome)
        live = (pod for pod in pods if not (pod.terminal or pod.meta.deleting or (pod.gated and is_failing)))
        await together(*(self._end_pod(pod, outcome, since) for pod in live))

    async def _fail_job(self, job: BatchJob, outcome: Outcome) -> bool:
        if job.verdict or job.deadline_seconds == 1:
            return not job.verdict
        try:
            if await self.cluster.patch_if_unchanged(kinds.BATCH_JOB, job.meta, patches.FAIL_JOB) is None:
                raise Conflict
        except Refused as refusal:
            # A webhook may forbid the change. The Job then fails once enough of its pods have.
            log.warning("cannot fail Job %s: %s", job.meta.key, refusal)
            return False
        await self.send_event(kinds.BATCH_JOB, job.meta, outcome.reason, f"jobgate fails this Job: {outcome.message}")
        return True

    async def _end_pod(self, pod: Pod, outcome: Outcome, since: datetime) -> None:
        if pod.gated:
            await self.patch(pod, patches.fail_gated_pod(outcome), "status")
        elif action := stop_action(pod, since, self.now()):
            is_stopping = action is PodAction.STOP and await self._stop(pod)
            if not is_stopping and await self.delete(pod) is None:
                return
        else:
            return
        await self.send_event(kinds.POD, pod.meta, outcome.reason, f"jobgate ends this pod: {outcome.message}")

    async def _stop(self, pod: Pod) -> bool:
        try:
            await self.patch(pod, patches.STOP_POD)
        except Refused:
            return False  # A webhook may forbid the change. Stopping the pod matters more than keeping its log.
        return True

    async def send_event(self, kind: Kind, about: Meta, reason: str, message: str, *, warning: bool = True) -> bool:
        try:
            await self.cluster.create(kinds.EVENT, new_event(kind, about, reason, message, self.now(), warning=warning))
        except (Refused, Unavailable) as error:
            log.info("no Event for %s: %s", about.key, error)
            return False
        return True
