"""The user's way into the cluster: HTTP with a login's proxy and its credential of the moment."""

import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx

from jobgate.client import transport
from jobgate.client.errors import AccessDenied, Unreachable
from jobgate.connection.errors import ConfigError, LoginError
from jobgate.connection.login import Login


class Credentials:
    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        with _logging_in():
            self._login = Login(kubeconfig, context)
        self.server, self.namespace = self._login.server, self._login.namespace
        self._lock = threading.Lock()
        self._clients: dict[ssl.SSLContext, httpx.Client] = {}

    def close(self) -> None:
        with self._lock:
            while self._clients:
                self._clients.popitem()[1].close()

    def send(
        self, method: str, path: str, headers: dict[str, str], *, stream: bool = False, **options: Any
    ) -> httpx.Response:
        # A second time after a 401, since a token or a certificate may have been rotated.
        for _ in range(2):
            with _logging_in():
                credential = self._login.credential()
            http = self._client(credential.tls)
            all_headers = httpx.Headers([*credential.headers, *headers.items()], encoding="utf-8")
            reply = http.send(http.build_request(method, path, headers=all_headers, **options), stream=stream)
            if not reply.is_success:
                reply.read()
            # With `error`, it is the operator that refuses its own token, through the service proxy.
            if reply.status_code != 401 or "error" in transport.problem_of(reply):
                break
            self._login.refuse(credential)
        return reply

    def _client(self, tls: ssl.SSLContext) -> httpx.Client:
        with self._lock:
            if tls not in self._clients:
                # The last one stays open, as another thread may be reading a stream.
                for old in list(self._clients)[:-1]:
                    self._clients.pop(old).close()
                proxy = self._login.proxy
                self._clients[tls] = httpx.Client(
                    base_url=self.server,
                    verify=tls,
                    proxy=httpx.Proxy(str(proxy), ssl_context=tls if proxy.scheme == "https" else None)
                    if proxy
                    else None,
                    trust_env=False,
                    timeout=transport.TIMEOUT,
                    # Each waiting thread holds a connection.
                    limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
                )
            return self._clients[tls]


@contextmanager
def _logging_in() -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise (AccessDenied if isinstance(error, LoginError) else Unreachable)(str(error)) from None
