"""Watches objects with kopf. The handlers only pass events on: they write nothing and decide nothing.

Most failures make kopf exit, so WatchSession turns them into failures that kopf retries:

| What happens | What kopf sees | What it does |
|---|---|---|
| No answer, or 401 | A connection error | Sends the request again |
| 403, 429 or 5xx | The same | Sends the request again |
| A listing gets another error | A broken body | Lists again from the start |
| A watch gets another error, or an ERROR event | 410 Gone | Lists again from the start |

kopf starts a task for each object that it lists, and handles the events of different objects in any order. So for the
kind of a Follower, the session lets the Follower do kopf's listing, and gives it the events as they are read.
"""

import asyncio
import itertools
import logging
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Protocol, Self

import aiohttp
import kopf
from yarl import URL

from jobgate.connection.login import Login
from jobgate.connection.replies import decode, limit_depth
from jobgate.core.ports import Refused, Unavailable
from jobgate.kube.api import KubeSession
from jobgate.resources import names
from jobgate.resources.base import Json
from jobgate.resources.kinds import Kind

log = logging.getLogger(__name__)

Observer = Callable[[Kind, Json, bool], None]
_GONE = b'{"type": "ERROR", "object": {"code": 410}}\n'


class Follower(Protocol):
    kind: Kind
    watches: Sequence[str]
    """The namespace of each watch, or "" for a watch of all."""

    async def begin_watch(self, namespace: str, on_object: Callable[[Json], None]) -> int: ...

    def follow(self, namespace: str, raw: Json, deleted: bool) -> None: ...


class WatchSession(KubeSession):
    """Has the members of aiohttp.ClientSession that kopf uses. aiohttp does not allow subclasses of that class."""

    def __init__(self, login: Login) -> None:
        super().__init__(login, connections=0)
        self.headers: dict[str, str] = {}

    @property
    def closed(self) -> bool:
        return self._http.closed

    def _on_event(self, url: URL) -> Callable[[Json, bool], None] | None:
        return None

    async def request(self, *args: Any, **options: Any) -> aiohttp.ClientResponse:
        reply = await super().request(*args, **options)
        if reply.status == 401:
            reply.close()
            raise aiohttp.ClientConnectionError("the API server does not accept our credentials")
        if reply.status in (403, 429) or reply.status >= 500:
            return reply
        if "watch" in reply.url.query:
            events = _Events(reply.content, reply.url.path, reply.status, self._on_event(reply.url))
            reply.content = events  # type: ignore[assignment]
            reply.status = 200
        elif "limit" in reply.url.query and not reply.ok:
            reply.close()
            _report(reply.url.path, reply.status, reply.reason)
            raise aiohttp.ClientPayloadError
        return reply


class _FollowedSession(WatchSession):
    def __init__(self, login: Login, follower: Follower, observe: Observer) -> None:
        super().__init__(login)
        self._follower, self._observe = follower, observe

    def _followed_namespace(self, url: URL) -> str | None:
        kind, watches = self._follower.kind, self._follower.watches
        return next((each for each in watches if url.path.endswith(kind.path(each or None))), None)

    def _on_event(self, url: URL) -> Callable[[Json, bool], None] | None:
        namespace = self._followed_namespace(url)
        return None if namespace is None else partial(self._follower.follow, namespace)

    async def request(self, method: str, url: str, *args: Any, **options: Any) -> Any:
        namespace, kind = self._followed_namespace(URL(url)), self._follower.kind
        if namespace is None or "watch" in URL(url).query:
            return await super().request(method, url, *args, **options)
        try:
            return _EmptyListing(
                await self._follower.begin_watch(namespace, lambda raw: self._observe(kind, raw, False))
            )
        except (Refused, Unavailable) as error:
            raise aiohttp.ClientConnectionError(str(error)) from None


class _EmptyListing:
    """A reply from which kopf learns only where its watch must begin."""

    status = 200

    def __init__(self, version: int) -> None:
        self._version = version

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    async def json(self) -> Json:
        return {"items": [], "metadata": {"resourceVersion": str(self._version)}}


class _Events:
    """A watch's body, as whole lines that kopf can decode."""

    def __init__(
        self, content: aiohttp.StreamReader, path: str, status: int, on_event: Callable[[Json, bool], None] | None
    ) -> None:
        self._content, self._path, self._status, self._on_event = content, path, status, on_event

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
        if self._on_event and line.strip() and (event := decode(line))["type"] != "BOOKMARK":
            self._on_event(event["object"], event["type"] == "DELETED")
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
    follower: Follower | None = None,
) -> None:
    """`observe` gets every listed object and every event, even those that `follower` gets."""
    registry = kopf.OperatorRegistry()

    @kopf.on.login(registry=registry)
    async def log_in(**_: Any) -> kopf.AiohttpSession:
        session = _FollowedSession(login, follower, observe) if follower else WatchSession(login)
        return kopf.AiohttpSession(server=login.server, aiohttp_session=session)  # type: ignore[arg-type]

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
