"""The HTTP session for calls and watches. It uses the proxy and the current credential of a login."""

import asyncio
from collections.abc import Mapping
from typing import Any

import aiohttp
import aiohttp_socks

from jobgate.connection.errors import ConfigError
from jobgate.connection.login import Credential, Login
from jobgate.connection.replies import decode

_SOCKS_ERRORS = (aiohttp_socks.ProxyError, aiohttp_socks.ProxyConnectionError, aiohttp_socks.ProxyTimeoutError)


class _Reply(aiohttp.ClientResponse):
    async def json(self, **options: Any) -> Any:
        return await super().json(**{**options, "loads": lambda text: decode(text.encode())})


class KubeSession:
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
