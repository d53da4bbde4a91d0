"""Finds selected pods that run with no trace: they began before their JobDefinition, or got past the gate."""

import asyncio
import logging
from dataclasses import dataclass, replace
from weakref import WeakValueDictionary

from jobgate.controller.executors.existing.workloads import Workloads
from jobgate.controller.runtime import Clock, ClusterCache, Conflict, Queues, together
from jobgate.core.executors.existing import selection
from jobgate.core.model.pods import Pod
from jobgate.core.model.workloads import BatchJob, Governed, PodTrace
from jobgate.core.ports import Cluster, Refused, Unavailable
from jobgate.resources import names

log = logging.getLogger(__name__)

# A pod that cannot be labelled is not watched, so only another listing shows its end.
_UNWATCHED_SECONDS = 2


def _can_be_kept(pod: Pod) -> bool:
    """A pod that is being deleted cannot get a finalizer."""
    return pod.has_finalizer or not pod.meta.deleting


@dataclass(eq=False)
class Discovery:
    cluster: Cluster
    cache: ClusterCache
    workloads: Workloads
    queues: Queues
    now: Clock

    def __post_init__(self) -> None:
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._jobs: dict[str, dict[str, BatchJob | None]] = {}
        """By namespace and UID, the Jobs of the last listing. Their owner and their pods' labels do not change."""

    async def recover(self) -> None:
        async def try_in(namespace: str) -> None:
            try:
                await self.reconcile(namespace)
            except Exception:
                # The others must not wait for this namespace. Its own runs do, since it is listed before each grant.
                self.queues.discovery.add(namespace)

        await together(*map(try_in, self.cache.namespaces_with_existing_work()))

    async def reconcile(self, namespace: str) -> None:
        if not (self.cache.existing_definitions(namespace) or namespace in self.cache.found):
            self._jobs.pop(namespace, None)
            return
        async with self._locks.setdefault(namespace, asyncio.Lock()):
            found = await self._find(namespace)
            self._count(namespace, found)
            # A pod that two definitions select has no one run. It counts under both for as long as it is listed.
            single = [(pod, traces[0]) for pod, traces in found if len(traces) == 1 and _can_be_kept(pod)]
            traced = set(await asyncio.gather(*(self._write_trace(*each) for each in single)))
            self._count(namespace, [each for each in found if each[0].meta.uid not in traced])
        if namespace in self.cache.found:
            self.queues.discovery.add(namespace, after=_UNWATCHED_SECONDS)

    async def _find(self, namespace: str) -> list[tuple[Pod, list[PodTrace]]]:
        definitions, known = self.cache.existing_definitions(namespace), self._jobs.get(namespace, {})
        needs_job = any(each.existing and each.existing.cron_job for each in definitions)
        jobs: dict[str, BatchJob | None] = {}
        found = []
        for raw in await self.cluster.running_batch_pods(namespace) if definitions else ():
            governed = Governed.read(raw)
            pod, ref = replace(Pod.read(raw | {"status": {}}), governed=governed), governed.workload
            if pod.trace and not pod.gated and names.ROLE_LABEL not in pod.meta.labels:
                found.append((pod, [pod.trace]))  # It has lost the label that the watch selects by.
            if pod.gated or governed.trace or not (needs_job or selection.selecting(definitions, pod, None)):
                continue
            if ref.uid not in jobs:
                jobs[ref.uid] = known[ref.uid] if ref.uid in known else await self.workloads.read_job(namespace, ref)
            job, rules = jobs[ref.uid], self.cache.rules
            traces = [
                selection.found_trace(each, pod, ref, selection.keys_of(each, pod, job, rules), self.now())
                for each in selection.selecting_running(definitions, pod, job)
            ]
            found += [(pod, traces)] if traces else []
        self._jobs[namespace] = jobs
        return found

    def _count(self, namespace: str, found: list[tuple[Pod, list[PodTrace]]]) -> None:
        before, after = self.cache.found.pop(namespace, []), [trace for _, traces in found for trace in traces]
        if after:
            self.cache.found[namespace] = after
        if {(each.pod_uid, each.job) for each in before} != {(each.pod_uid, each.job) for each in after}:
            self.queues.wake_scheduler()

    async def _write_trace(self, pod: Pod, trace: PodTrace) -> str | None:
        """Returns the pod's UID if it is watched from now on."""
        try:
            return (await self.workloads.write_trace(pod, trace)).meta.uid
        except (Conflict, Refused, Unavailable) as error:
            log.debug("pod %s counts as a holder, but has no trace yet: %s", pod.meta.key, error)
            return None
