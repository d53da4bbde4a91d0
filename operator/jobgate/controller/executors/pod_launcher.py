"""Creates a run's pod, with a scheduling gate so that it cannot start yet."""

from dataclasses import dataclass

from jobgate.controller.runtime.clock import Clock
from jobgate.controller.runtime.cluster_cache import ClusterCache
from jobgate.controller.runtime.throttle import WriteThrottle
from jobgate.core.executors.pod import karpenter, refusals
from jobgate.core.executors.pod.template import Installation, build_pod, pod_name, steps_of
from jobgate.core.model import definitions
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.pods import Pod
from jobgate.core.model.records import Attempt, Run
from jobgate.core.ports import Cluster, Refused
from jobgate.core.run import lifecycle
from jobgate.core.scheduling.affinity import Exclusions, UnbuildablePod
from jobgate.core.scheduling.snapshot import Wait
from jobgate.resources import kinds
from jobgate.resources.base import Json
from jobgate.resources.keys import ObjectKey
from jobgate.resources.reasons import Reason

_LARGE_BYTES = 100_000


def is_large(run: Run) -> bool:
    return len(definitions.stored_form(run.spec).text) > _LARGE_BYTES


@dataclass(eq=False)
class PodLauncher:
    cluster: Cluster
    cache: ClusterCache
    throttle: WriteThrottle
    installation: Installation
    now: Clock

    async def create(self, run: Run, token: int) -> Pod | None:
        """The new pod, or the one that has its name already."""
        try:
            async with self.throttle.urgent(run.namespace, large=is_large(run)):
                return Pod.read(await self.cache.pods.create(await self._build(run, token)))
        except Refused as refusal:
            # An earlier try may have succeeded. A quota then counts that pod, and refuses before the name is checked.
            existing = await self.cache.pods.fetch(ObjectKey.of(run.namespace, pod_name(run)))
            if existing is None and refusal.status != 409:
                raise
            return existing

    async def dry_run(self, job: JobDefinition) -> Wait | None:
        """Tries the job's pod without creating it, so that a mistake shows before the first run."""
        assert job.spec
        meta = job.meta
        where = {"namespace": meta.namespace, "job": meta.name, "name": meta.name}
        trial = Run(
            id=meta.uid, created_at=meta.created_at, definition=job.spec, parameters=job.spec.parameters, **where
        )
        try:
            await self.cluster.create(kinds.POD, await self._build(trial, token=0), dry_run=True)
        except UnbuildablePod as error:
            return Wait(Reason.INVALID_TEMPLATE, str(error))
        except Refused as refusal:
            kind, cause = refusals.kind_of(refusal), refusals.cause_of(refusal, job.spec)
            if kind is Reason.POD_REFUSED:
                return Wait(kind, f"its pod is refused at present, so the template could not be checked: {cause}")
            # The quota is checked last, so a pod that only exceeds it has passed every other check.
            return Wait(Reason.INVALID_TEMPLATE, cause) if kind is Reason.INVALID_POD else None
        return None

    async def _build(self, run: Run, token: int) -> Json:
        exclusions, now, number = await self.exclusions(run), self.now(), lifecycle.next_attempt_number(run)
        new = Attempt(number=number, launch=run.launch, token=token, bound_at=now, steps=steps_of(run.spec))
        attempt = (run.current or new).but(pod=pod_name(run), exclusions=exclusions.digest)
        return build_pod(run, attempt, exclusions, self.installation)

    async def exclusions(self, run: Run) -> Exclusions:
        """The nodes that the run's pod must avoid at present."""
        nodes, now = self.cache.nodes, self.now()
        exclusions = self.cache.rules.exclusions(run.job_key, now)
        if exclusions.nodes and karpenter.turn_ends_at(run, now) and karpenter.manages_any(nodes.items.values()):
            named = [await nodes.find(ObjectKey.of("", name)) for name in exclusions.nodes]
            # The rules may have changed meanwhile.
            latest = self.cache.rules.exclusions(run.job_key, self.now())
            return (
                karpenter.without_names(latest) if latest == exclusions and not karpenter.manages_any(named) else latest
            )
        return exclusions
