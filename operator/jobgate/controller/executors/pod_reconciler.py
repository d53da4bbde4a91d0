"""Cleans up jobgate's pods: saves the log, removes the finalizer once the launch is closed, deletes unwanted ones."""

from dataclasses import dataclass, field
from functools import partial

from jobgate.controller.executors.pod import stop_pod
from jobgate.controller.executors.pod_logs import LogSaver
from jobgate.controller.executors.stopped_pods import StopEvidence
from jobgate.controller.runtime import Clock, ClusterCache, RecordCache, WorkQueue, WriteThrottle
from jobgate.controller.semaphore import Semaphore
from jobgate.core.executors import freeing_holds, remote
from jobgate.core.executors.pod import adoption
from jobgate.core.executors.pod.template import pod_name
from jobgate.core.model.pods import Pod
from jobgate.core.model.records import Attempt, Run
from jobgate.core.ports import Cluster
from jobgate.resources import kinds
from jobgate.resources.keys import ObjectKey


@dataclass(eq=False)
class PodReconciler:
    logs: LogSaver
    cluster: Cluster
    cache: ClusterCache
    records: RecordCache
    semaphore: Semaphore
    throttle: WriteThrottle
    evidence: StopEvidence
    queue: WorkQueue[ObjectKey]
    now: Clock
    _logs_saved: dict[ObjectKey, str] = field(default_factory=dict)
    """The UID of each stopped pod that only needs its finalizer removed."""

    async def reconcile(self, key: ObjectKey) -> None:
        pod = self.cache.pods.items.get(key)
        if pod is None or (not pod.has_finalizer and (pod.terminal or pod.meta.deleting)):
            self._logs_saved.pop(key, None)
            self.evidence.forget(key)
            return
        if pod.governed or not self.semaphore.ready:
            return
        run = await self.records.get(pod.run_id) if pod.run_id else None
        if run and run.namespace != pod.meta.namespace:
            run = None
        attempt = freeing_holds.attempt_of(pod, run)
        for earlier in remote.predecessors(pod, self._pods_beside(pod)):
            self.queue.add(earlier.meta.key)

        if run and attempt:
            await self._clean_up_bound(pod, run, attempt)
        elif run and freeing_holds.is_former_adapter(pod, run):
            # A gated pod may be the next adapter, about to be bound.
            if not pod.gated or pod.meta.deleting or pod.meta.name != pod_name(run):
                await self._delete(pod)
                await self._remove_finalizer(pod, run)
        elif self._is_unwanted(pod, run):
            await self._remove_unwanted(pod, run)
        elif (
            run is None and pod.attempt and (pod.terminal or pod.meta.deleting) and await self._is_beyond_recovery(pod)
        ):
            await self._remove_finalizer_on_evidence(pod, None)

    async def _is_beyond_recovery(self, pod: Pod) -> bool:
        """Whether no record can be rebuilt from the pod, so that nothing would ever remove its finalizer."""
        raw = await self.cluster.get(kinds.POD, pod.meta.namespace, pod.meta.name)
        return raw is not None and adoption.rebuild(raw, self.cache.jobs.items.get(pod.job_key)) is None

    def _pods_beside(self, pod: Pod) -> list[Pod]:
        return self.cache.pods_of(pod.meta.namespace, pod.run_id)

    async def _clean_up_bound(self, pod: Pod, run: Run, attempt: Attempt) -> None:
        # A deleted pod's log is removed with its containers, so save it before the attempt ends.
        if (attempt.outcome or pod.meta.deleting) and self._logs_saved.get(pod.meta.key) != pod.meta.uid:
            await self._save_log(pod, run, attempt)
        if attempt.remote and remote.is_outlived(pod) and pod.deadline_seconds != 1:
            await stop_pod(self.cluster, self.cache, pod)
        if attempt.outcome is None or remote.is_leaving(pod, attempt):
            return
        stopped = freeing_holds.pod_has_stopped(pod, self.cache.node(pod.node), self.now())
        if stopped and not pod.meta.deleting:
            self._logs_saved[pod.meta.key] = pod.meta.uid
            self.throttle.defer(self.queue, pod.meta.key)
        # An adapter that no JobRun owns would never be garbage collected.
        is_orphan = attempt.remote and pod.owner_uid is None
        # A pod that was released without evidence must not continue if its node comes back.
        if is_orphan or not (pod.meta.deleting or stopped):
            await self.cluster.delete(kinds.POD, pod.meta)
        await self._remove_finalizer(pod, run)

    @staticmethod
    def _is_unwanted(pod: Pod, run: Run | None) -> bool:
        if pod.attempt is None:
            return pod.meta.deleting
        if run is None:
            # With no record it can never be bound. Recovery adopts a pod whose scheduling gate is already removed.
            return pod.gated
        return run.is_closed(pod.attempt.launch) or (run.current is not None and run.launch == pod.attempt.launch)

    async def _remove_unwanted(self, pod: Pod, run: Run | None) -> None:
        if not pod.meta.deleting:
            await self._delete(pod)
        else:
            await self._remove_finalizer_on_evidence(pod, run)

    async def _remove_finalizer_on_evidence(self, pod: Pod, run: Run | None) -> None:
        if pod.attempt is None or await self.evidence.is_over(pod, partial(self.queue.add_at, pod.meta.key)):
            await self._remove_finalizer(pod, run)

    async def _delete(self, pod: Pod) -> None:
        # Another operator may have bound a gated pod meanwhile, and removed its scheduling gate.
        await self.cluster.delete(kinds.POD, pod.meta, unchanged=pod.gated)

    async def _remove_finalizer(self, pod: Pod, run: Run | None) -> None:
        if pod.has_finalizer and not remote.is_last_trace(pod, run, self._pods_beside(pod)):
            self.cache.pods.observe(dropped := await self.cluster.remove_finalizer(pod.meta))
            if dropped is None:
                await self.cache.pods.fetch(pod.meta.key)

    async def _save_log(self, pod: Pod, run: Run, attempt: Attempt) -> None:
        steps = attempt.steps.values()
        work = [each.name for each in pod.containers.values() if each.ran and (each.init or each.name in steps)]
        await self.logs.save(pod.meta, work, run, attempt.launch)
