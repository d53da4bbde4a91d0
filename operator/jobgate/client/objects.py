"""The objects that decide what runs: jobs, constraints, policies and workers."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from jobgate.client.base import ClientBase
from jobgate.client.checks import name_of, valid
from jobgate.client.errors import AccessDenied, JobNotFound, MissingCrd
from jobgate.client.manifests import Manifest, read_manifests
from jobgate.client.views import JobView, PolicyView
from jobgate.core.model.objects import Constraint, JobWorker, Policy
from jobgate.protocol import workers
from jobgate.protocol.runs import Justification
from jobgate.protocol.workers import WorkerBody
from jobgate.resources import kinds, names
from jobgate.resources.base import Json
from jobgate.resources.definition import JobSpec

# Rules first, so that nothing can start before its constraint exists.
_ORDER = (*kinds.RULE_KINDS, kinds.JOB_DEFINITION, kinds.JOB_RUN)


class ObjectMethods(ClientBase):
    def register(self, name: str, spec: JobSpec | Json, *, labels: Mapping[str, str] | None = None) -> JobView:
        """Creates or updates a JobDefinition. A dict is spelled as in YAML."""
        manifest = {
            "apiVersion": names.API_VERSION,
            "kind": kinds.JOB_DEFINITION.name,
            "metadata": {"name": name, "labels": dict(labels or {})},
            "spec": spec.model_dump(mode="json", exclude_none=True, exclude_unset=True)
            if isinstance(spec, JobSpec)
            else spec,
        }
        return JobView.read(self._cluster.apply(kinds.JOB_DEFINITION, self.namespace, manifest))

    def apply(self, manifests: bytes | str | Sequence[Manifest]) -> list[Manifest]:
        """Applies the jobgate objects in YAML or JSON. If the cluster would refuse one, none is applied."""
        if isinstance(manifests, bytes | str):
            manifests, _ = read_manifests(manifests)
        ordered = sorted(manifests, key=lambda each: _ORDER.index(each.kind))
        for dry_run in (True, False):
            for each in ordered:
                namespace = name_of("namespace", each.namespace or self.namespace)
                self._cluster.apply(each.kind, namespace, each.body, dry_run=dry_run)
        return ordered

    def job(self, name: str) -> JobView:
        raw = self._cluster.get(kinds.JOB_DEFINITION, self.namespace, name)
        if raw is None:
            raise JobNotFound(f"there is no JobDefinition {name} in namespace {self.namespace}")
        return JobView.read(raw)

    def jobs(self, *, all_namespaces: bool = False) -> list[JobView]:
        return list(map(JobView.read, self._cluster.find(kinds.JOB_DEFINITION, self._scope(all_namespaces))))

    def constraints(self, *, all_namespaces: bool = False) -> list[Constraint]:
        """With the ClusterJobConstraints if the user may list them."""
        found = self._cluster.find(kinds.CONSTRAINT, self._scope(all_namespaces))
        with suppress(AccessDenied):
            found += self._cluster.find(kinds.CLUSTER_CONSTRAINT, None)
        return list(map(Constraint.read, found))

    def policies(self, *, all_namespaces: bool = False) -> list[PolicyView]:
        """Those in force, with the ClusterJobPolicies if the user may list them."""
        return list(map(PolicyView.read, self._in_force(all_namespaces)[0]))

    def policies_of(self, job: JobView) -> list[PolicyView]:
        """Those in force that apply to the job."""
        policies, _ = self.in_namespace(job.namespace)._in_force(all_namespaces=False)
        return [PolicyView.read(raw) for raw in policies if Policy.read(raw).covers(job.key, job.labels)]

    def _in_force(self, all_namespaces: bool) -> tuple[list[Json], bool]:
        """Also whether the ClusterJobPolicies could be listed."""
        policies, complete = self._cluster.find(kinds.POLICY, self._scope(all_namespaces)), False
        with suppress(AccessDenied):
            policies, complete = policies + self._cluster.find(kinds.CLUSTER_POLICY, None), True
        return [raw for raw in policies if Policy.read(raw).in_force(datetime.now(UTC))], complete

    def workers(self, *, all_namespaces: bool = False) -> list[WorkerBody]:
        """Those heard from in the last ten minutes, and any that may still be running something."""
        return self._ask(workers.Workers, "GET", "/workers", all_namespaces=all_namespaces).workers

    def job_workers(self, *, all_namespaces: bool = False) -> list[JobWorker]:
        """What Kubernetes knows of the workers that may be running something."""
        try:
            return list(map(JobWorker.read, self._cluster.find(kinds.JOB_WORKER, self._scope(all_namespaces))))
        except MissingCrd:
            return []

    def release_worker(self, worker_id: str, reason: str) -> WorkerBody:
        """Frees all the holds of a worker that shows NoEvidence. `reason` says how you know that it has stopped.

        Returns the worker as it was before, so `holding` has the jobs that were freed.
        """
        body = valid(Justification, reason=reason.strip())
        return self._ask(WorkerBody, "POST", f"/workers/{name_of('worker', worker_id)}/release", body=body.to_json())

    def disable_worker(self, worker_id: str) -> WorkerBody:
        """The process finishes what it has, and is given no more."""
        return self._switch_worker(worker_id, disabled=True)

    def enable_worker(self, worker_id: str) -> WorkerBody:
        return self._switch_worker(worker_id, disabled=False)

    def _switch_worker(self, worker_id: str, disabled: bool) -> WorkerBody:
        return self._ask(WorkerBody, "POST", f"/workers/{name_of('worker', worker_id)}", body={"disabled": disabled})


def policy_kind(cluster: bool) -> kinds.Kind:
    return kinds.CLUSTER_POLICY if cluster else kinds.POLICY
