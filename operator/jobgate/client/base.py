"""What every topic of the Client builds on."""

import copy
import os
from contextlib import suppress
from typing import Self

from jobgate.client import transport
from jobgate.client.checks import name_of
from jobgate.client.cluster import ClusterClient
from jobgate.client.discovery import DiscoveredOperator
from jobgate.client.errors import JobError
from jobgate.client.operator_client import M
from jobgate.resources import kinds
from jobgate.resources.base import Json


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

    @property
    def namespace(self) -> str:
        return self._namespace or self._cluster.credentials().namespace

    def in_namespace(self, namespace: str) -> Self:
        """A Client for another namespace, which shares this one's connections."""
        other = copy.copy(self)
        other._namespace = name_of("namespace", namespace)
        return other

    def user(self) -> str:
        """Who Kubernetes says that the caller is. Empty if it will not say."""
        return self._cluster.user()

    def namespace_is_missing(self) -> bool:
        """True only if Kubernetes says so. The caller may lack the right to ask, or reach only the operator."""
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

    def _scope(self, all_namespaces: bool) -> str | None:
        return None if all_namespaces else self.namespace

    def _ask(
        self,
        result: type[M],
        method: str,
        path: str,
        query: Json | None = None,
        body: object = None,
        *,
        all_namespaces: bool = False,
    ) -> M:
        """Calls the HTTP API. `path` is what follows the namespace."""
        prefix = "/v1" if all_namespaces else f"/v1/namespaces/{self.namespace}"
        return self._api.call(result, method, prefix + path, self.namespace, query, body)
