"""Watches objects with kopf. The handlers only pass events on: they write nothing and decide nothing."""

import asyncio
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import kopf

from jobgate.connection.login import Login
from jobgate.kube.watch_session import WatchSession
from jobgate.resources import names
from jobgate.resources.base import Json
from jobgate.resources.kinds import Kind

Observer = Callable[[Kind, Json, bool], None]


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
