"""The objects that decide what runs: jobs, constraints, policies and workers."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from jobgate.client.base import ClientBase
from jobgate.client.checks import name_of, valid
from jobgate.client.errors import JobNotFound, MissingCrd
from jobgate.client.manifests import Manifest, read_manifests
from jobgate.client.views import JobView, PolicyView
from jobgate.core.model.objects import Constraint, JobWorker, Policy
from jobgate.core.scheduling.calendars import in_force, is_scheduled
from jobgate.protocol.runs import Justification
from jobgate.protocol.workers import WorkerBody, Workers, WorkerUpdate
from jobgate.resources import kinds
from jobgate.resources.base import Json
from jobgate.resources.definition import JobSpec

# Constraints and policies are applied first, so that no run can start before they exist.
_ORDER = (*kinds.RULE_KINDS, kinds.JOB_DEFINITION, kinds.JOB_HOLD, kinds.JOB_RUN)


class ObjectMethods(ClientBase):
    def register(self, name: str, spec: JobSpec | Json, *, labels: Mapping[str, str] | None = None) -> JobView:
        """Creates or updates a JobDefinition. In a dict, the fields have the same names as in YAML."""
        if isinstance(spec, JobSpec):
            spec = spec.model_dump(mode="json", exclude_none=True, exclude_unset=True)
        kind, metadata = kinds.JOB_DEFINITION, {"name": name, "labels": dict(labels or {})}
        manifest = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, "spec": spec}
        return JobView.read(self._cluster.apply(kind, self.namespace, manifest))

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
        return JobView.read(self._require(kinds.JOB_DEFINITION, name, JobNotFound))

    def jobs(self, *, all_namespaces: bool = False) -> list[JobView]:
        return list(map(JobView.read, self._cluster.find(kinds.JOB_DEFINITION, self._scope(all_namespaces))))

    def constraints(self, *, all_namespaces: bool = False) -> list[Constraint]:
        """Includes the ClusterJobConstraints if the user may list them."""
        found, _ = self._find_rules(kinds.CONSTRAINT, kinds.CLUSTER_CONSTRAINT, all_namespaces)
        return list(map(Constraint.read, found))

    def policies(self, *, all_namespaces: bool = False) -> list[PolicyView]:
        """The policies in force. Includes the ClusterJobPolicies if the user may list them."""
        return list(map(PolicyView.read, self._in_force(all_namespaces)[0]))

    def scheduled_policies(self, *, all_namespaces: bool = False) -> list[PolicyView]:
        """The policies whose `from` is still ahead. Includes the ClusterJobPolicies if the user may list them."""
        policies, _ = self._find_rules(kinds.POLICY, kinds.CLUSTER_POLICY, all_namespaces)
        return [each for each in map(PolicyView.read, policies) if is_scheduled(each.spec, datetime.now(UTC))]

    def policies_of(self, job: JobView) -> list[PolicyView]:
        """The policies in force that apply to the job."""
        policies, _ = self.in_namespace(job.namespace)._in_force(all_namespaces=False)
        return [PolicyView.read(raw) for raw in policies if Policy.read(raw).covers(job.key, job.labels)]

    def _in_force(self, all_namespaces: bool) -> tuple[list[Json], bool]:
        """Returns the policies in force, and whether the ClusterJobPolicies could be listed."""
        policies, complete = self._find_rules(kinds.POLICY, kinds.CLUSTER_POLICY, all_namespaces)
        return [raw for raw in policies if in_force(Policy.read(raw).spec, datetime.now(UTC))], complete

    def workers(self, *, all_namespaces: bool = False) -> list[WorkerBody]:
        """The workers that reported in the last ten minutes, and any that may still be running a job."""
        return self._get(Workers, "/workers", all_namespaces=all_namespaces).workers

    def job_workers(self, *, all_namespaces: bool = False) -> list[JobWorker]:
        """The JobWorker objects of the workers that may be running a job. Unlike `workers`, this needs no token."""
        try:
            return list(map(JobWorker.read, self._cluster.find(kinds.JOB_WORKER, self._scope(all_namespaces))))
        except MissingCrd:
            return []

    def release_worker(self, worker_id: str, reason: str) -> WorkerBody:
        """Frees all the holds of a worker that shows NoEvidence. `reason` says how you know that it has stopped.

        Returns the worker as it was before, so `holding` has the jobs that were freed.
        """
        body = valid(Justification, reason=reason.strip())
        return self._act(WorkerBody, f"/workers/{name_of('worker', worker_id)}/release", body)

    def disable_worker(self, worker_id: str, *, reason: str | None = None) -> WorkerBody:
        """The worker finishes its current runs, and gets no new runs."""
        update = valid(WorkerUpdate, disabled=True, reason=reason)
        return self._act(WorkerBody, f"/workers/{name_of('worker', worker_id)}", update)

    def enable_worker(self, worker_id: str, *, reason: str | None = None) -> WorkerBody:
        update = valid(WorkerUpdate, disabled=False, reason=reason)
        return self._act(WorkerBody, f"/workers/{name_of('worker', worker_id)}", update)
