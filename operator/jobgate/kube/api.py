"""Requests to the API server, as plain JSON. The client's typed models would refuse valid pods."""

import asyncio
import json
from collections.abc import Callable, Mapping
from typing import Any

import aiohttp
import aiohttp_socks

from jobgate.connection.errors import ConfigError
from jobgate.connection.login import Credential, Login
from jobgate.connection.replies import decode, retry_after
from jobgate.core.ports import Refused, Unavailable
from jobgate.resources.base import Json

MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
JSON_PATCH = "application/json-patch+json"
_CHUNK_BYTES = 2**17
_SOCKS_ERRORS = (aiohttp_socks.ProxyError, aiohttp_socks.ProxyConnectionError, aiohttp_socks.ProxyTimeoutError)


class _Reply(aiohttp.ClientResponse):
    async def json(self, **options: Any) -> Any:
        return await super().json(**{**options, "loads": lambda text: decode(text.encode())})


class KubeSession:
    """The HTTP session for calls and watches. It uses the proxy and the current credential of a login."""

    def __init__(self, login: Login, connections: int) -> None:
        """With 0 connections, there is no limit."""
        self._login = login
        self._renewal: asyncio.Task[Credential] | None = None
        socks = login.proxy is not None and login.proxy.scheme == "socks5"
        self._http = aiohttp.ClientSession(
            connector=aiohttp_socks.ProxyConnector.from_url(str(login.proxy), limit=connections)
            if socks
            else aiohttp.TCPConnector(limit=connections),
            proxy=None if socks else login.proxy,
            headers={"User-Agent": "jobgate"},
            cookie_jar=aiohttp.DummyCookieJar(),
            response_class=_Reply,
        )

    async def close(self) -> None:
        await self._http.close()

    async def request(
        self, method: str, url: str, headers: Mapping[str, str] | None = None, **options: Any
    ) -> aiohttp.ClientResponse:
        """If no answer comes, it raises ClientConnectionError or TimeoutError."""
        try:
            credential = self._login.current or await self._renew()
            all_headers = [*credential.headers, *(headers or {}).items()]
            reply = await self._http.request(method, url, headers=all_headers, ssl=credential.tls, **options)
        except TimeoutError:
            raise
        except (ConfigError, aiohttp.ClientError, OSError, EOFError, *_SOCKS_ERRORS) as error:
            # Do not pass these errors on: a repr can contain the request's headers, and a message the proxy's password.
            cause = f"{error.status} {error.message}" if isinstance(error, aiohttp.ClientResponseError) else error
            raise aiohttp.ClientConnectionError(f"{type(error).__name__} {cause}") from None
        if reply.status == 401:
            self._login.refuse(credential)
        return reply

    async def _renew(self) -> Credential:
        # A credential plugin can be slow. So all calls share one thread, which continues after they time out.
        if self._renewal is None or self._renewal.done():
            self._renewal = asyncio.create_task(asyncio.to_thread(self._login.credential))
        return await asyncio.shield(self._renewal)


class KubeApi:
    def __init__(self, login: Login) -> None:
        self.login = login
        self.on_error: Callable[[], None] = lambda: None
        self._session = KubeSession(login, connections=100)

    async def close(self) -> None:
        await self._session.close()

    async def send(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Json | None = None,
        content_type: str = "application/json",
        seconds: float = 35,  # A little longer than an admission webhook may take.
        on_chunk: Callable[[bytes], None] | None = None,
    ) -> bytes:
        """`seconds` limits the whole call, including any wait that the API server asks for.

        With `on_chunk`, a successful reply is passed on in parts, and is not returned.
        """
        options: Json = {
            "params": {key: str(value) for key, value in (query or {}).items()},
            "headers": {"Content-Type": content_type},
            "data": None if body is None else json.dumps(body).encode(),
        }
        outcome = f"did not answer {method} {path} within {seconds} s"
        try:
            async with asyncio.timeout(seconds):
                while True:
                    async with await self._session.request(method, self.login.server + path, **options) as reply:
                        if on_chunk and reply.status < 300:
                            await _pass_on(reply, on_chunk)
                        content = await reply.read()
                    if reply.status < 300:
                        return content
                    if reply.status in (401, 403, 429) or reply.status >= 500:
                        self.on_error()
                    message = _error_message(content)
                    outcome = f"answered {method} {path} with {reply.status}: {message}"
                    # Wait even if this call will not retry, so that the caller's next try is delayed too.
                    await asyncio.sleep(wait := retry_after(reply.headers))
                    # Only a 429 means that nothing was done. After other errors, the caller must read, then retry.
                    if not (wait and reply.status == 429):
                        break
        except TimeoutError:
            self.on_error()
            raise Unavailable(f"the API server {outcome}") from None
        except aiohttp.ClientError as error:
            self.on_error()
            raise Unavailable(f"the API server did not answer {method} {path}: {error}") from error
        if reply.status in (401, 429, 502, 503, 504):
            raise Unavailable(f"the API server {outcome}")
        raise Refused(reply.status, message)

    async def call(self, method: str, path: str, body: object = None, **options: Any) -> Json:
        """Like `send`, and decodes the reply."""
        reply: Json = decode(await self.send(method, path, body, **options))
        return reply

    async def get_or_none(self, path: str, **options: Any) -> Json | None:
        try:
            return await self.call("GET", path, **options)
        except Refused as refusal:
            if refusal.status == 404:
                return None
            raise


async def _pass_on(reply: aiohttp.ClientResponse, on_chunk: Callable[[bytes], None]) -> None:
    async for chunk in reply.content.iter_chunked(_CHUNK_BYTES):
        on_chunk(chunk)
        await asyncio.sleep(0)  # Reading does not wait while there is more in the buffer.


def _error_message(content: bytes) -> str:
    try:
        return str(decode(content)["message"])
    except (ValueError, KeyError, TypeError):
        return content.decode(errors="replace").strip()[:500]
