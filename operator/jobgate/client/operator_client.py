"""The client of the operator's HTTP API, for the Client, workers, job pods and the adapter.

It follows no redirect and uses no proxy from the environment, because either would see the token.
"""

import ssl
import threading
from pathlib import Path
from typing import Self, TypeVar

import httpx

from jobgate.client import transport
from jobgate.client.errors import AccessDenied, InvalidRequest, Unreachable
from jobgate.core.model import stored
from jobgate.resources import names
from jobgate.resources.base import Json, Model

M = TypeVar("M", bound=Model)

# A worker counts as silent after 30 s, so a call to a dead operator must fail well before that.
_ASYNC_ANSWER_SECONDS, _ASYNC_CONNECT_SECONDS = 10, 2


class OperatorClient:
    """A call raises a JobError if the operator refuses it or does not answer.

    Async calls need `async with`. They use aiohttp, which takes a fifth of httpx's CPU time for a call.
    """

    def __init__(
        self, url: str, token_file: Path | None, ca_file: str | None, timeout: httpx.Timeout = transport.TIMEOUT
    ) -> None:
        self.url = url.rstrip("/")
        self._token_file, self._ca_file, self._timeout = token_file, ca_file, timeout
        self._lock = threading.RLock()
        self._http: httpx.Client | None = None

    def post(self, result: type[M], path: str, body: Model) -> M:
        fields = body.model_dump(mode="json", exclude_defaults=True)
        return self._read(result, self._send("POST", path, {}, fields, self.read_token()))

    async def post_async(self, result: type[M], path: str, body: Model, wait_seconds: float = 0) -> M:
        """The operator may take `wait_seconds` longer to answer. Cancelling the call closes its connection."""
        import aiohttp

        url, data = self.url + path, body.model_dump_json(exclude_defaults=True).encode()
        headers = {names.TOKEN_HEADER: self.read_token(), "Content-Type": "application/json"}
        timeout = aiohttp.ClientTimeout(_ASYNC_ANSWER_SECONDS + wait_seconds, sock_connect=_ASYNC_CONNECT_SECONDS)
        with transport.reaching(f"the operator at {self.url}", aiohttp.ClientError, OSError):
            reply = await self._session.post(url, data=data, headers=headers, timeout=timeout, allow_redirects=False)
            async with reply:
                content = await reply.read()
        return self._read(result, httpx.Response(reply.status, content=content))

    async def __aenter__(self) -> Self:
        # The command and the adapter make no async calls. Importing aiohttp would cost them time and memory.
        import aiohttp

        # With no limit on connections, a long claim cannot block a report.
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=self._tls_context(), limit=0))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    def close(self) -> None:
        with self._lock:
            if self._http:
                self._http.close()
                self._http = None

    def read_token(self) -> str:
        """Reads the file again for each call, because the kubelet rotates the token."""
        try:
            token = self._token_file.read_text("ascii").strip() if self._token_file else ""
        except (OSError, ValueError) as error:
            raise AccessDenied(f"cannot read a token from {self._token_file}: {error}") from None
        # An HTTP library would refuse such a header, and quote the token in its error.
        if not token or not token.isprintable():
            raise AccessDenied(f"{self._token_file} does not hold a token")
        return token

    def _tls_context(self) -> ssl.SSLContext:
        """With no CA file, it trusts the system's certificate authorities."""
        try:
            return ssl.create_default_context(cafile=self._ca_file)
        except OSError as error:
            raise InvalidRequest(f"cannot read certificates from {self._ca_file}: {error}") from None

    def _send(self, method: str, path: str, query: Json, body: object, token: str) -> httpx.Response:
        with self._lock:
            self._http = self._http or httpx.Client(verify=self._tls_context(), trust_env=False, timeout=self._timeout)
            http = self._http
        with transport.reaching(f"the operator at {self.url}"):
            return http.request(method, self.url + path, params=query, json=body, headers={names.TOKEN_HEADER: token})

    def _location(self) -> str:
        return self.url

    def _read(self, result: type[M], reply: httpx.Response) -> M:
        if not reply.is_success:
            error = transport.error_of(reply)
            if "error" in transport.problem_of(reply) or isinstance(error, AccessDenied):
                raise error
            raise Unreachable(f"no operator answers at {self._location()}: {error}") from error
        try:
            return stored.read(result, transport.json_of(reply, self._location()))
        except stored.Unreadable as cause:
            raise Unreachable(f"cannot read the operator's answer; is it another version? ({cause})") from None
