"""Reading constraints and policies."""

from contextlib import suppress
from datetime import UTC, datetime

from jobgate.client.base import ClientBase
from jobgate.client.errors import AccessDenied
from jobgate.client.views import JobView, PolicyView
from jobgate.core.model.objects import Constraint, Policy
from jobgate.resources import kinds
from jobgate.resources.base import Json


class RuleMethods(ClientBase):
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


def policy_kind(cluster: bool) -> kinds.Kind:
    return kinds.CLUSTER_POLICY if cluster else kinds.POLICY
