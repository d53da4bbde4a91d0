"""The HTTP session for kopf. Most failures make kopf exit, so this turns them into failures that kopf retries.

| What happens | What kopf sees | What it does |
|---|---|---|
| No answer, or 401 | A connection error | Sends the request again |
| 403, 429 or 5xx | The same | Sends the request again |
| A listing gets another error | A broken body | Lists again from the start |
| A watch gets another error, or an ERROR event | 410 Gone | Lists again from the start |
"""

import logging
from collections.abc import AsyncIterator
from typing import Any

import aiohttp

from jobgate.connection.login import Login
from jobgate.connection.replies import decode, limit_depth
from jobgate.kube.session import KubeSession

log = logging.getLogger(__name__)

_GONE = b'{"type": "ERROR", "object": {"code": 410}}\n'


class WatchSession(KubeSession):
    """Has the members of aiohttp.ClientSession that kopf uses. aiohttp does not allow subclasses of that class."""

    def __init__(self, login: Login) -> None:
        super().__init__(login, connections=0)
        self.headers: dict[str, str] = {}

    @property
    def closed(self) -> bool:
        return self._http.closed

    async def request(self, *args: Any, **options: Any) -> aiohttp.ClientResponse:
        reply = await super().request(*args, **options)
        if reply.status == 401:
            reply.close()
            raise aiohttp.ClientConnectionError("the API server does not accept our credentials")
        if reply.status in (403, 429) or reply.status >= 500:
            return reply
        if "watch" in reply.url.query:
            reply.content = _Events(reply.content, reply.url.path, reply.status)  # type: ignore[assignment]
            reply.status = 200
        elif "limit" in reply.url.query and not reply.ok:
            reply.close()
            _report(reply.url.path, reply.status, reply.reason)
            raise aiohttp.ClientPayloadError
        return reply


class _Events:
    """A watch's body, as whole lines that kopf can decode."""

    def __init__(self, content: aiohttp.StreamReader, path: str, status: int) -> None:
        self._content, self._path, self._status = content, path, status

    def __getattr__(self, name: str) -> Any:
        return getattr(self._content, name)

    async def iter_chunked(self, size: int) -> AsyncIterator[bytes]:
        if self._status != 200:
            _report(self._path, self._status, "the watch was refused")
            yield _GONE
            return
        rest = b""
        async for chunk in self._content.iter_chunked(size):
            *lines, rest = (rest + chunk).split(b"\n")
            yield b"".join(map(self._event, lines))

    def _event(self, line: bytes) -> bytes:
        # The search for the bytes avoids decoding every event twice.
        if b'"ERROR"' in line and (event := decode(line))["type"] == "ERROR":
            _report(self._path, event["object"].get("code"), event["object"].get("message"))
            return _GONE
        return limit_depth(line) + b"\n"


def _report(path: str, status: int | None, message: str | None) -> None:
    level = logging.DEBUG if status == 410 else logging.WARNING
    log.log(level, "listing %s again after error %s: %s", path, status, message)
