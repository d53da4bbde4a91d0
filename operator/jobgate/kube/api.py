"""Requests to the API server, as plain JSON. The client's typed models would refuse valid pods."""

import asyncio
import json
from collections.abc import Callable
from typing import Any

import aiohttp

from jobgate.connection.login import Login
from jobgate.connection.replies import decode, retry_after
from jobgate.core.ports import Refused, Unavailable
from jobgate.kube.session import KubeSession
from jobgate.resources.base import Json

MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
JSON_PATCH = "application/json-patch+json"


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
    ) -> bytes:
        """`seconds` limits the whole call, including any wait that the API server asks for."""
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


def _error_message(content: bytes) -> str:
    try:
        return str(decode(content)["message"])
    except (ValueError, KeyError, TypeError):
        return content.decode(errors="replace").strip()[:500]
