"""Requests to the API server, as plain JSON. The client's typed models would refuse valid pods."""

import json
import os
from collections.abc import Callable
from typing import Self

import aiohttp
from kubernetes.aio import config
from kubernetes.aio.client import ApiClient, Configuration

from jobgate.core.ports import Refused, Unavailable
from jobgate.resources import names
from jobgate.resources.base import Json

MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
JSON_PATCH = "application/json-patch+json"


class NoCluster(Exception):
    pass


def _in_cluster() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ and "KUBECONFIG" not in os.environ


class Api:
    def __init__(self, configuration: Configuration) -> None:
        self.configuration = configuration
        self.on_error: Callable[[], None] = lambda: None
        self._client = ApiClient(configuration)
        self._client.user_agent = "jobgate"

    @classmethod
    async def connect(cls) -> Self:
        configuration = Configuration()
        await _load(configuration)
        return cls(configuration)

    async def close(self) -> None:
        await self._client.close()

    async def renew_credentials(self) -> None:
        await _load(self.configuration)

    @staticmethod
    def default_namespace() -> str:
        if _in_cluster():
            return names.OWN_NAMESPACE_FILE.read_text().strip()
        return str(config.list_kube_config_contexts()[1]["context"].get("namespace", "default"))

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
        _, url, headers, _, _ = await self._client.param_serialize(
            method,
            path,
            query_params=list((query or {}).items()),
            header_params={"Content-Type": content_type},
            auth_settings=["BearerToken"],
        )
        try:
            response = await self._client.call_api(method, url, headers, body, _request_timeout=seconds)
            content: bytes = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            self.on_error()
            # The repr of some of these errors holds the request's headers, and so our token.
            cause = f"{type(error).__name__} {error}".strip()
            raise Unavailable(f"the API server did not answer {method} {path}: {cause}") from error
        if response.status < 300:
            return content
        if response.status in (401, 403, 429) or response.status >= 500:
            self.on_error()
        message = _error_message(content)
        if response.status == 401:
            await self.renew_credentials()
        if response.status in (401, 429, 502, 503, 504):
            raise Unavailable(f"the API server answered {method} {path} with {response.status}: {message}")
        raise Refused(response.status, message)

    async def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Json | None = None,
        content_type: str = "application/json",
        seconds: float = 35,
    ) -> Json:
        reply: Json = json.loads(
            await self.send(method, path, body, query=query, content_type=content_type, seconds=seconds)
        )
        return reply


def _error_message(content: bytes) -> str:
    try:
        return str(json.loads(content)["message"])
    except (ValueError, KeyError, TypeError):
        return content.decode(errors="replace").strip()[:500]


async def _load(configuration: Configuration) -> None:
    try:
        if _in_cluster():
            config.load_incluster_config(configuration)
        else:
            await config.load_kube_config(client_configuration=configuration, persist_config=False)
    except config.ConfigException as error:
        raise NoCluster(f"no cluster to connect to; run in a pod or set KUBECONFIG ({error})") from error
