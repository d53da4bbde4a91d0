"""The rights that a request to Kubernetes needs, worked out as the API server does it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from jobgate.client.errors import AccessDenied
from jobgate.resources import kinds, names
from jobgate.resources.base import Json

_NAME = "[a-z0-9][a-z0-9.-]*"
_PATH = re.compile(
    f"/apis/{re.escape(names.API_VERSION)}(?:/namespaces/(?P<namespace>{_NAME}))?/(?P<plural>[a-z]+)(?:/(?P<name>{_NAME}))?"
)
_KINDS = {kind.plural: kind for kind in kinds.OWN_KINDS}
# By the method, and by whether the path names an object.
_VERBS = {
    ("GET", True): "get",
    ("GET", False): "list",
    ("POST", False): "create",
    ("PATCH", True): "patch",
    ("DELETE", True): "delete",
}


@dataclass(frozen=True)
class Right:
    """On a resource of jobgate's API group. An empty namespace or name means all."""

    verb: str
    resource: str
    namespace: str = ""
    name: str = ""

    def __str__(self) -> str:
        where = f"namespace {self.namespace}" if self.namespace else "the whole cluster"
        return " ".join(filter(None, [self.verb, f"{self.resource}.{names.GROUP}", self.name, "in", where]))


def right_for(method: str, path: str, query: Mapping[str, object], headers: Mapping[str, str]) -> Right:
    """Refuses every request that it does not fully understand."""
    match = _PATH.fullmatch(path)
    kind = _KINDS.get(match["plural"]) if match else None
    verb = _VERBS.get((method, bool(match["name"]))) if match else None
    # Server-side apply can also create an object, which needs another right.
    is_apply = method == "PATCH" and headers.get("Content-Type") != "application/merge-patch+json"
    if not match or not kind or not verb or is_apply or (match["namespace"] and not kind.namespaced):
        raise AccessDenied(f"the hosted console does not make the request {method} {path}")
    name = match["name"] or ""
    if verb == "list":
        one = re.fullmatch(rf"metadata\.name=({_NAME})", str(query.get("fieldSelector", "")))
        verb, name = "watch" if "watch" in query else "list", one[1] if one else ""
    return Right(verb, kind.plural, match["namespace"] or "", name)


def right_to_change_hold(namespace: str, spec: Json) -> Right:
    """The same rule as in the chart's admission policy for JobHolds, which sees only the console's account."""
    if "clusterConstraint" in spec:
        return Right("update", kinds.CLUSTER_CONSTRAINT.plural, "", spec["clusterConstraint"])
    if "afterFailure" in spec:
        return Right("update", kinds.JOB_DEFINITION.plural, namespace, spec["afterFailure"]["job"])
    return Right("update", kinds.CONSTRAINT.plural, namespace, spec["constraint"])
