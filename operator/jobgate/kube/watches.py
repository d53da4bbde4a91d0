"""Watches objects with kopf. The handlers only pass events on: they write nothing and decide nothing.

Most failures make kopf exit, so WatchSession turns them into failures that kopf retries:

| What happens | What kopf sees | What it does |
|---|---|---|
| No answer, or 401 | A connection error | Sends the request again |
| 403, 429 or 5xx | The same | Sends the request again |
| A listing gets another error | A broken body | Lists again from the start |
| A watch gets another error, or an ERROR event | 410 Gone | Lists again from the start |
"""

import asyncio
import itertools
import logging
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from typing import Any

import aiohttp
import kopf

from jobgate.connection.login import Login
from jobgate.connection.replies import decode, limit_depth
from jobgate.kube.api import KubeSession
from jobgate.resources import names
from jobgate.resources.base import Json
from jobgate.resources.kinds import Kind

log = logging.getLogger(__name__)

Observer = Callable[[Kind, Json, bool], None]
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


class _EndlessBackoffs:
    """kopf exits after the last backoff. It starts a new iteration for each request."""

    def __iter__(self) -> Iterator[float]:
        return itertools.chain([0.5, 1, 2], itertools.repeat(5))


class _NoDiffs(kopf.AnnotationsDiffBaseStorage):
    """By default, kopf copies every object to find out what changed. Our handlers do not need that."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        """By default, kopf parses an annotation that anyone can set, and drops the event if the parsing fails."""


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True
    settings.posting.enabled = False
    settings.persistence.diffbase_storage = _NoDiffs()
    # kopf removes this finalizer from every object. The default name is the one that other kopf operators use.
    settings.persistence.finalizer = f"{names.GROUP}/unused"
    settings.watching.label_selectors["v1", "pods"] = names.ROLE_LABEL
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    settings.watching.connect_timeout = 10
    settings.watching.chunk_size = 500
    settings.watching.reconnect_backoff = 1
    settings.networking.request_timeout = 60
    settings.networking.error_backoffs = _EndlessBackoffs()
    settings.queueing.idle_timeout = 1
    return settings


async def watch(
    login: Login,
    watched: Iterable[Kind],
    namespaces: Sequence[str],
    observe: Observer,
    started: asyncio.Event,
    stop: asyncio.Event,
) -> None:
    registry = kopf.OperatorRegistry()

    @kopf.on.login(registry=registry)
    async def log_in(**_: Any) -> kopf.AiohttpSession:
        return kopf.AiohttpSession(server=login.server, aiohttp_session=WatchSession(login))  # type: ignore[arg-type]

    def register(kind: Kind) -> None:
        group, _, version = kind.api_version.rpartition("/")

        # It must return nothing: kopf would patch any value into the object's status.
        @kopf.on.event(group, version, kind.plural, registry=registry, id=kind.plural)
        async def on_event(event: kopf.RawEvent, **_: Any) -> None:
            observe(kind, dict(event["object"]), event["type"] == "DELETED")

    for kind in watched:
        register(kind)
    await kopf.operator(
        registry=registry,
        settings=_settings(),
        identity="jobgate",  # type: ignore[arg-type]  # Or kopf looks up a user that the image may not have.
        standalone=True,
        clusterwide=not namespaces,
        namespaces=namespaces,
        ready_flag=started,
        stop_flag=stop,
    )
