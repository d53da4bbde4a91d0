"""The Client's connections and namespace, which all its other methods use."""

import copy
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Self

from jobgate.client import transport
from jobgate.client.checks import name_of
from jobgate.client.cluster import ClusterClient
from jobgate.client.discovery import DiscoveredOperator
from jobgate.client.errors import AccessDenied, JobError, NotFound
from jobgate.client.operator_client import M
from jobgate.client.views import RunView
from jobgate.connection.login import Login
from jobgate.protocol.activity import ActionRequest
from jobgate.resources import kinds
from jobgate.resources.base import Json


class _SameLogin(ClusterClient):
    def __init__(self, original: ClusterClient) -> None:
        super().__init__(None, None)
        self._original = original

    def login(self) -> Login:
        return self._original.login()


class ClientBase:
    def __init__(
        self,
        namespace: str | None = None,
        *,
        kubeconfig: str | os.PathLike[str] | None = None,
        context: str | None = None,
        url: str | None = None,
        operator: str | None = None,
        service_account: str | None = None,
    ) -> None:
        self._namespace = None if namespace is None else name_of("namespace", namespace)
        self._cluster = ClusterClient(os.fspath(kubeconfig) if kubeconfig else None, context)
        self._api = DiscoveredOperator(self._cluster, url, operator, service_account)
        self._requested_under_hold: dict[str, RunView] = {}

    @property
    def namespace(self) -> str:
        return self._namespace or self._cluster.login().namespace

    def in_namespace(self, namespace: str) -> Self:
        """Returns a Client for another namespace. Both Clients share their connections."""
        other = copy.copy(self)
        other._namespace = name_of("namespace", namespace)
        return other

    def user(self) -> str:
        """The caller's user name in Kubernetes. Empty if Kubernetes does not provide it."""
        return self._cluster.user()

    def namespace_is_missing(self) -> bool:
        """False also if the caller is not allowed to read the namespace, or can reach only the operator."""
        with suppress(JobError):
            reply = self._cluster.send("GET", kinds.NAMESPACE.path(None, self.namespace))
            return transport.problem_of(reply).get("reason") == "NotFound"
        return False

    def close(self) -> None:
        self._api.close()
        self._cluster.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def _with_own_connections(self) -> Iterator[Self]:
        """For a thread that may outlive `close`. A read from a closed socket could hit a file that has its number."""
        other = copy.copy(self)
        with closing(_SameLogin(self._cluster)) as other._cluster:
            yield other

    def _scope(self, all_namespaces: bool) -> str | None:
        return None if all_namespaces else self.namespace

    def _require(self, kind: kinds.Kind, name: str, error: type[NotFound] = NotFound, advice: str = "") -> Json:
        """Reads a Kubernetes object that must exist in the Client's namespace."""
        if raw := self._cluster.get(kind, self.namespace, name):
            return raw
        raise error(f"there is no {kind.name} {name} in namespace {self.namespace}{advice}")

    def _find_rules(self, kind: kinds.Kind, cluster_kind: kinds.Kind, all_namespaces: bool) -> tuple[list[Json], bool]:
        """Lists the objects of both kinds. Also returns whether the user may list those of `cluster_kind`."""
        found = self._cluster.find(kind, self._scope(all_namespaces))
        with suppress(AccessDenied):
            return found + self._cluster.find(cluster_kind, None), True
        return found, False

    def _get(self, result: type[M], path: str, query: Json | None = None, all_namespaces: bool = False) -> M:
        """Reads from the operator's API. `path` is the part after the namespace."""
        prefix = "/v1" if all_namespaces else f"/v1/namespaces/{self.namespace}"
        return self._api.call(result, "GET", prefix + path, self.namespace, query)

    def _post(self, result: type[M], path: str, body: Json) -> M:
        return self._api.call(result, "POST", f"/v1/namespaces/{self.namespace}{path}", self.namespace, body=body)

    def _act(self, result: type[M], path: str, request: ActionRequest) -> M:
        """Asks the operator for an action, which it records under the user's name."""
        try:
            user = self.user()
        except JobError:
            user = ""  # The operator may still be in reach. It then records the account of the token.
        return self._post(result, path, request.but(by=user or None).model_dump(mode="json", exclude_defaults=True))
