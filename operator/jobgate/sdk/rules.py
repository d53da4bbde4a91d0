"""Constraints, the policies of one job, and the removal of one policy."""

from contextlib import suppress

from jobgate.core.objects import Constraint, Policy
from jobgate.core.records import key_of
from jobgate.resources import kinds
from jobgate.sdk.errors import AccessDenied, NotFound, WrongState
from jobgate.sdk.switches import Switches
from jobgate.sdk.views import JobView, PolicyView


class Rules(Switches):
    def constraints(self, *, all_namespaces: bool = False) -> list[Constraint]:
        """With the ClusterJobConstraints if the user may list them."""
        found = self._cluster.find(kinds.CONSTRAINT, self._scope(all_namespaces))
        with suppress(AccessDenied):
            found += self._cluster.find(kinds.CLUSTER_CONSTRAINT, None)
        return list(map(Constraint.read, found))

    def policies_of(self, job: JobView) -> list[PolicyView]:
        """Those in force that apply to the job."""
        policies, _ = self.in_namespace(job.namespace)._in_force(all_namespaces=False)
        return [PolicyView.of(each) for each in policies if each.covers(key_of(job.namespace, job.name), job.labels)]

    def lift_policy(self, name: str, *, cluster: bool = False) -> PolicyView:
        """Deletes one pause or exclusion that jobgate made."""
        kind = kinds.CLUSTER_POLICY if cluster else kinds.POLICY
        raw = self._cluster.get(kind, self.namespace, name)
        if raw is None:
            raise NotFound(f"there is no {kind.name} {name}")
        policy = PolicyView.of(Policy.read(raw))
        if not policy.own:
            raise WrongState(f"jobgate did not make {kind.name} {name}; remove it where it is defined")
        self._cluster.call("DELETE", kind.path(self.namespace, name))
        return policy
