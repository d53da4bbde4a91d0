"""The controller's cached view of the cluster."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from jobgate.controller.runtime.clock import Clock
from jobgate.controller.runtime.informer import Informer, T
from jobgate.controller.runtime.warm_informer import WarmInformer
from jobgate.controller.runtime.workqueue import together
from jobgate.core.executors import freeing_holds
from jobgate.core.model.graph import JobGraph
from jobgate.core.model.job_holds import JobHold
from jobgate.core.model.objects import Constraint, JobDefinition, JobRun, JobWorker, Policy
from jobgate.core.model.pods import Node, Pod
from jobgate.core.model.records import Run
from jobgate.core.model.workloads import PodTrace
from jobgate.core.ports import Cluster
from jobgate.core.scheduling.rules import Rules
from jobgate.core.triggers.messages import topic_of
from jobgate.resources import kinds, names
from jobgate.resources.base import Json
from jobgate.resources.keys import JobKey, ObjectKey
from jobgate.resources.kinds import Kind

WATCHED = (*kinds.USER_KINDS, kinds.JOB_WORKER, kinds.POD, kinds.NODE)


def _run_of(pod: Pod) -> str:
    # A Job keeps all its finished pods, and there can be thousands.
    is_settled = pod.governed and pod.terminal and not pod.trace and not pod.has_finalizer
    return ObjectKey.of(pod.meta.namespace, "" if is_settled else pod.run_id)


def _group_of(job: JobDefinition) -> str:
    """Existing work has no topic, and a topic's key is never just a namespace."""
    return job.meta.namespace if job.existing else topic_of(job)


def definitions_informer(cluster: Cluster, namespaces: Sequence[str]) -> WarmInformer:
    """For a process that watches these namespaces, or all if there are none."""
    return WarmInformer(cluster, _group_of, list(dict.fromkeys(namespaces)) or [""])


def _declared(job: JobDefinition) -> object:
    return job.meta.uid, job.meta.labels, job.spec, job.problem, job.parents, job.sliced, job.events


def _without_status(raw: Json) -> Json:
    """With an unknown status, a pod counts as possibly running, and a node gives no evidence."""
    return raw | {"status": {"phase": "Unknown"}}


def _items_of(informers: list[Informer[T]]) -> list[T]:
    return [item for informer in informers for item in informer.items.values()]


class ClusterCache:
    def __init__(
        self,
        cluster: Cluster,
        names_checked_since: Callable[[], datetime | None],
        now: Clock,
        jobs: Informer[JobDefinition] | None = None,
    ) -> None:
        def with_names(read: Callable[[Json, datetime | None], T]) -> Callable[[Json], T]:
            return lambda raw: read(raw, names_checked_since())

        def read_pod(raw: Json) -> Pod:
            pod = Pod.read(raw)
            if (known := self.pods.items.get(pod.meta.key)) and known.meta.uid == pod.meta.uid:
                if known.deleted_at and pod.deleted_at:
                    # The kubelet deletes a pod again once it has stopped, which moves the time to after the exit.
                    pod = replace(pod, deleted_at=min(known.deleted_at, pod.deleted_at))
                if known.rejected:
                    return replace(pod, rejection_seen_at=known.rejection_seen_at)
            return replace(pod, rejection_seen_at=now()) if pod.rejected else pod

        self.jobs = jobs or Informer(cluster, kinds.JOB_DEFINITION, JobDefinition.read, _group_of)
        self.job_runs = Informer(cluster, kinds.JOB_RUN, with_names(JobRun.read), lambda job_run: job_run.job_key)
        self.pods: Informer[Pod] = Informer(
            cluster, kinds.POD, read_pod, _run_of, lambda raw: read_pod(_without_status(raw))
        )
        self.nodes = Informer(cluster, kinds.NODE, Node.read, read_safely=lambda raw: Node.read(_without_status(raw)))
        self.job_workers = Informer(cluster, kinds.JOB_WORKER, JobWorker.read, read_safely=JobWorker.read_jobs_only)
        self.job_holds = Informer(cluster, kinds.JOB_HOLD, with_names(JobHold.read), lambda hold: hold.job_key)
        constraint_kinds = (kinds.CONSTRAINT, kinds.CLUSTER_CONSTRAINT)
        self.constraints = [Informer(cluster, kind, Constraint.read) for kind in constraint_kinds]
        self.policies = [
            Informer(cluster, kind, with_names(Policy.read)) for kind in (kinds.POLICY, kinds.CLUSTER_POLICY)
        ]
        self.rule_informers: list[Informer[Any]] = [*self.constraints, *self.policies]
        others: list[Informer[Any]] = [
            self.jobs,
            self.job_runs,
            self.job_holds,
            self.job_workers,
            self.pods,
            self.nodes,
        ]
        self.informers = {informer.kind: informer for informer in others + self.rule_informers}
        self.found: dict[str, list[PodTrace]] = {}
        """By namespace, the traces of selected pods that are running, and that could not be written on them yet."""
        self.graph = JobGraph(self.jobs.items)
        self._rules: Rules | None = None
        for informer in self.rule_informers:
            informer.listeners.append(self._forget_rules)
        self.jobs.listeners.append(self._job_changed)

    def _job_changed(self, old: JobDefinition | None, new: JobDefinition | None) -> None:
        if not (old and new) or _declared(old) != _declared(new):
            self.graph.update(old, new)
            self._forget_rules()

    def _forget_rules(self, *_: object) -> None:
        self._rules = None

    @property
    def rules(self) -> Rules:
        """Returns a new object after each change that can affect a plan."""
        if self._rules is None:
            self._rules = Rules(self.jobs.items, _items_of(self.constraints), _items_of(self.policies), self.graph)
        return self._rules

    def observe(self, kind: Kind, raw: Json, deleted: bool) -> None:
        """Handles a watch event."""
        self.informers[kind].unannounced = 0
        self.informers[kind].observe(raw, deleted)

    def pods_of(self, namespace: str, run_id: str) -> list[Pod]:
        return self.pods.group(ObjectKey.of(namespace, run_id))

    def unsettled_pods(self) -> list[Pod]:
        """The pods of runs, except those that have ended and whose end is recorded."""
        return [pod for pod in self.pods.items.values() if pod.attempt and (pod.has_finalizer or not pod.terminal)]

    def governed_pods(self, namespace: str, run_id: str) -> list[Pod]:
        return [pod for pod in self.pods_of(namespace, run_id) if pod.governed]

    def traced_pods(self) -> list[tuple[Pod, PodTrace]]:
        """The pods of existing work whose trace counts."""
        return [(pod, trace) for pod in self.pods.items.values() if pod.governed and (trace := pod.trace)]

    def existing_definitions(self, namespace: str) -> list[JobDefinition]:
        return self.jobs.group(namespace)

    def namespaces_with_existing_work(self) -> list[str]:
        return sorted({job.meta.namespace for job in self.jobs.items.values() if job.existing})

    def holds_after_failure(self, job_key: JobKey) -> list[JobHold]:
        found = self.job_holds.group(ObjectKey.of(job_key.namespace, names.hold_job(job_key.name)))
        return [each for each in found if each.spec.after_failure]

    def job_run_of(self, run: Run) -> JobRun | None:
        """The JobRun that has the run's name. It may belong to another run."""
        return self.job_runs.items.get(run.job_run_key)

    def node(self, name: str | None) -> Node | None:
        return self.nodes.items.get(ObjectKey.of("", name or ""))

    async def node_as_evidence(
        self, name: str | None, pod: Pod | None, now: datetime, suspect: bool = False
    ) -> Node | None:
        if name is None:
            return None
        cached = self.node(name)
        # If the node's state could free a hold, it must be read from the API server and not from the cache.
        unconfirmed = pod is not None and pod.terminal and not freeing_holds.pod_has_stopped(pod, None, now)
        if cached and not (suspect or cached.out_of_service or unconfirmed):
            return cached
        fetched = await self.nodes.fetch(ObjectKey.of("", name))
        return fetched and replace(fetched, read_at=now)

    async def refresh_rules(self, namespace: str) -> None:
        """Lists again the constraints and policies that can apply to the namespace's jobs."""
        informers = self.rule_informers
        await together(*(each.relist_in(namespace) if each.kind.namespaced else each.relist() for each in informers))

    async def list_work_once(self) -> None:
        work: list[Informer[Any]] = [self.job_runs, self.job_holds, self.pods]
        await together(*(informer.relist() for informer in work if not informer.was_listed))

    async def catch_up(self) -> None:
        await together(*(informer.catch_up() for informer in self.informers.values()))
