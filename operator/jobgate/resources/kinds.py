"""Every Kubernetes kind that jobgate reads or writes, and its path on the API server."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from jobgate.resources.keys import ObjectKey
from jobgate.resources.names import API_VERSION


@dataclass(frozen=True)
class Kind:
    name: str
    plural: str
    api_version: str = API_VERSION
    namespaced: bool = True

    def path(self, namespace: str | None = None, name: str | None = None) -> str:
        parts = ["api" if self.api_version == "v1" else "apis", self.api_version]
        if namespace and self.namespaced:
            parts += ["namespaces", quote(namespace, safe="")]
        parts += [self.plural, quote(name, safe="")] if name else [self.plural]
        return "/" + "/".join(parts)

    def manifest(self, key: ObjectKey, spec: object, **metadata: object) -> dict[str, Any]:
        where = {"namespace": key.namespace, "name": key.name} if self.namespaced else {"name": key.name}
        return {"apiVersion": self.api_version, "kind": self.name, "metadata": where | metadata, "spec": spec}


JOB_DEFINITION = Kind("JobDefinition", "jobdefinitions")
JOB_RUN = Kind("JobRun", "jobruns")
CONSTRAINT = Kind("JobConstraint", "jobconstraints")
CLUSTER_CONSTRAINT = Kind("ClusterJobConstraint", "clusterjobconstraints", namespaced=False)
POLICY = Kind("JobPolicy", "jobpolicies")
CLUSTER_POLICY = Kind("ClusterJobPolicy", "clusterjobpolicies", namespaced=False)
JOB_HOLD = Kind("JobHold", "jobholds")
JOB_WORKER = Kind("JobWorker", "jobworkers")
JOB_EPOCH = Kind("JobEpoch", "jobepochs", namespaced=False)
RULE_KINDS = (CONSTRAINT, CLUSTER_CONSTRAINT, POLICY, CLUSTER_POLICY)
# The kinds that users apply. Only the operator writes JobWorkers and JobEpochs.
USER_KINDS = (JOB_DEFINITION, JOB_RUN, *RULE_KINDS, JOB_HOLD)
OWN_KINDS = (*USER_KINDS, JOB_WORKER, JOB_EPOCH)

POD = Kind("Pod", "pods", "v1")
BATCH_JOB = Kind("Job", "jobs", "batch/v1")
CRON_JOB = Kind("CronJob", "cronjobs", "batch/v1")
NODE = Kind("Node", "nodes", "v1", namespaced=False)
NAMESPACE = Kind("Namespace", "namespaces", "v1", namespaced=False)
EVENT = Kind("Event", "events", "v1")
SECRET = Kind("Secret", "secrets", "v1")
LEASE = Kind("Lease", "leases", "coordination.k8s.io/v1")
POLICY_BINDING = Kind(
    "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings", "admissionregistration.k8s.io/v1", False
)
ADMISSION_POLICY = Kind(
    "ValidatingAdmissionPolicy", "validatingadmissionpolicies", "admissionregistration.k8s.io/v1", False
)


def name_policy_objects(name: str) -> list[tuple[Kind, str]]:
    """False names are refused only while all of these exist."""
    return [(kind, each) for each in (name, f"{name}-in-tokens") for kind in (ADMISSION_POLICY, POLICY_BINDING)]
