"""kopf, as the watch layer only. Its handlers write nothing and decide nothing."""

import asyncio
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import kopf

from jobgate.kube.api import Api
from jobgate.resources import names
from jobgate.resources.base import Json
from jobgate.resources.kinds import Kind

Observer = Callable[[Kind, Json, bool], None]


class _ForEver:
    """kopf ends the operator when its backoffs run out. It iterates them anew for each request."""

    def __iter__(self) -> Iterator[float]:
        return itertools.chain([0.5, 1, 2], itertools.repeat(5))


class _NoDiffs(kopf.AnnotationsDiffBaseStorage):
    """kopf would copy every object to see what changed, which only handlers that we lack need to know."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True
    settings.posting.enabled = False
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.watching.label_selectors["v1", "pods"] = names.ROLE_LABEL
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    settings.watching.connect_timeout = 10
    settings.watching.chunk_size = 500
    settings.networking.request_timeout = 60
    settings.networking.error_backoffs = _ForEver()
    settings.queueing.idle_timeout = 1
    return settings


async def watch(
    api: Api,
    watched: Iterable[Kind],
    namespaces: Sequence[str],
    observe: Observer,
    started: asyncio.Event,
    stop: asyncio.Event,
) -> None:
    registry = kopf.OperatorRegistry()

    @kopf.on.login(registry=registry)
    async def login(**_: Any) -> kopf.ConnectionInfo:
        await api.renew_credentials()
        config = api.configuration
        header = await config.get_api_key_with_prefix("BearerToken") or ""
        return kopf.ConnectionInfo(
            server=config.host,
            ca_path=config.ssl_ca_cert,
            insecure=not config.verify_ssl,
            token=header.rpartition(" ")[2] or None,
            certificate_path=config.cert_file,
            private_key_path=config.key_file,
            proxy_url=config.proxy,
            # This rereads rotated tokens. It also makes each login distinct: after a 401, kopf refuses an equal one.
            expiration=datetime.now(UTC) + timedelta(minutes=30),
        )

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
