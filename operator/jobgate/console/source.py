"""Reads the lists that several pages share, through a cache. The namespace None means all namespaces."""

from collections.abc import Callable
from functools import partial
from typing import Self, TypeVar

from jobgate.client.client import Client
from jobgate.client.errors import AccessDenied, Unreachable
from jobgate.console.read_cache import Cached, ReadCache
from jobgate.core.model.records import Run

T = TypeVar("T")

_OPERATOR_SECONDS = 10


class Source:
    def __init__(self, client: Client, namespace: str | None, person: str | None = None) -> None:
        self._client, self.namespace = client, namespace
        self.person = person
        """Who has signed in. None in the local console."""
        self.cache = ReadCache()

    @classmethod
    def widest(cls, client: Client, all_namespaces: bool) -> Self:
        """Reads the jobs once, so that an unusable cluster causes an error in the terminal and not in the browser."""
        source = cls(client, None if all_namespaces else client.namespace)
        try:
            source.read(Client.jobs, source.namespace)
        except AccessDenied:
            if not all_namespaces:
                raise
            return cls.widest(client, False)
        return source

    def client(self, namespace: str | None) -> Client:
        return self._client.in_namespace(namespace) if namespace else self._client

    def read(self, method: Callable[..., T], namespace: str | None, timeout: float | None = None) -> Cached[T]:
        """`method` takes a Client and `all_namespaces`, as `Client.jobs` does."""
        load = partial(method, self.client(namespace), all_namespaces=namespace is None)
        return self.cache.get((method, namespace), load, timeout)

    def check_operator(self, namespace: str | None) -> None:
        """The result is cached, so that pages do not each wait for retries while the operator is unreachable."""
        try:
            self.read(_one_record, namespace, _OPERATOR_SECONDS)
        except TimeoutError:
            raise Unreachable(f"no answer within {_OPERATOR_SECONDS} seconds") from None


def _one_record(client: Client, all_namespaces: bool) -> list[Run]:
    return client.search(limit=1, all_namespaces=all_namespaces).runs
