"""Job definitions."""

from collections.abc import Mapping, Sequence

from jobgate.client.base import ClientBase
from jobgate.client.checks import name_of
from jobgate.client.errors import JobNotFound
from jobgate.client.manifests import Manifest, read_manifests
from jobgate.client.views import JobView
from jobgate.resources import kinds, names
from jobgate.resources.base import Json
from jobgate.resources.definition import JobSpec

# Rules first, so that nothing can start before its constraint exists.
_ORDER = (*kinds.RULE_KINDS, kinds.JOB_DEFINITION, kinds.JOB_RUN)


class JobMethods(ClientBase):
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
