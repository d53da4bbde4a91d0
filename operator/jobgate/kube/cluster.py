"""Implements the controller's Cluster interface with calls to the API server."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import TypeVar

from jobgate.core.logs.kubelet import says_log_is_gone
from jobgate.core.model.objects import Meta
from jobgate.core.ports import Refused, Unavailable
from jobgate.kube.api import JSON_PATCH, MERGE_PATCH, STRATEGIC_PATCH, KubeApi
from jobgate.kube.list_stream import ListStream
from jobgate.resources import kinds, names
from jobgate.resources.base import Json
from jobgate.resources.kinds import Kind

T = TypeVar("T")


class KubeCluster:
    def __init__(self, api: KubeApi, namespaces: Sequence[str] = ()) -> None:
        self._api, self._namespaces = api, namespaces

    async def identity(self) -> str:
        return str((await self._api.call("GET", kinds.NAMESPACE.path(name="kube-system")))["metadata"]["uid"])

    async def list_all(self, kind: Kind, keep: Callable[[Json], T], namespace: str = "") -> tuple[list[T], int]:
        served = [namespace] if namespace else self._namespaces
        first, *others = served if kind.namespaced and served else [None]
        items, version = await self._list(kind, first, {}, keep)
        # List the other namespaces at the same version, so that the results form one consistent listing.
        exact = {"resourceVersion": version, "resourceVersionMatch": "Exact"}
        for more, _ in await asyncio.gather(*(self._list(kind, each, exact, keep) for each in others)):
            items += more
        return items, version

    async def list_cached(self, kind: Kind, keep: Callable[[Json], T], namespace: str) -> tuple[list[T], int]:
        items: list[T] = []
        stream, path = ListStream(lambda raw: items.append(keep(raw))), kind.path(namespace or None)
        # With any other version, the API server may read from etcd. It ends every request after 60 s.
        await self._api.send("GET", path, query={"resourceVersion": 0}, seconds=90, on_chunk=stream.feed)
        try:
            return items, stream.version()
        except ValueError:
            raise Unavailable(f"the API server broke off its answer to GET {path}") from None

    async def _list(
        self, kind: Kind, namespace: str | None, first_page: Json, keep: Callable[[Json], T], **selectors: str
    ) -> tuple[list[T], int]:
        query: Json = {
            "limit": 500,
            **(selectors or ({"labelSelector": names.ROLE_LABEL} if kind == kinds.POD else {})),
        }
        items: list[T] = []
        position = first_page
        while True:
            page = await self._api.call("GET", kind.path(namespace), query=query | position)
            items += map(keep, page.pop("items"))
            if not page["metadata"].get("continue"):
                return items, int(page["metadata"]["resourceVersion"])
            position = {"continue": page["metadata"]["continue"]}

    async def running_batch_pods(self, namespace: str) -> list[Json]:
        fields = "spec.restartPolicy!=Always,status.phase!=Succeeded,status.phase!=Failed"
        labels = f"{names.ROLE_LABEL} notin ({','.join(names.OWN_ROLES)})"
        return (await self._list(kinds.POD, namespace, {}, dict, fieldSelector=fields, labelSelector=labels))[0]

    async def get(self, kind: Kind, namespace: str, name: str) -> Json | None:
        return await self._api.get_or_none(kind.path(namespace, name))

    async def create(self, kind: Kind, body: Json, *, dry_run: bool = False) -> Json:
        # Without Strict, the API server would silently drop a misspelt field in a template.
        query = {"fieldValidation": "Strict", **({"dryRun": "All"} if dry_run else {})}
        return await self._api.call("POST", kind.path(body["metadata"].get("namespace")), body, query=query)

    async def delete(self, kind: Kind, meta: Meta, *, unchanged: bool = False) -> None:
        preconditions = {"uid": meta.uid, **({"resourceVersion": str(meta.version)} if unchanged else {})}
        path = kind.path(meta.namespace, meta.name)
        await self._change("DELETE", path, {"preconditions": preconditions}, "application/json")

    async def mark(self, kind: Kind, meta: Meta, **metadata: dict[str, str]) -> Json | None:
        patch = {"metadata": {"uid": meta.uid, **metadata}}
        return await self._change("PATCH", kind.path(meta.namespace, meta.name), patch, MERGE_PATCH)

    async def write_spec(self, kind: Kind, meta: Meta, spec: Json, finalizers: list[str]) -> Json | None:
        fields = {"/spec": spec, "/metadata/finalizers": finalizers}
        return await self._write_if_unchanged(kind.path(meta.namespace, meta.name), meta, fields)

    async def write_metadata(
        self, kind: Kind, meta: Meta, annotations: dict[str, str], finalizers: list[str]
    ) -> Json | None:
        fields = {"/metadata/annotations": annotations, "/metadata/finalizers": finalizers}
        return await self._write_if_unchanged(kind.path(meta.namespace, meta.name), meta, fields)

    async def write_status(self, kind: Kind, meta: Meta, status: Json) -> Json | None:
        path = f"{kind.path(meta.namespace, meta.name)}/status"
        return await self._write_if_unchanged(path, meta, {"/status": status})

    async def _write_if_unchanged(self, path: str, meta: Meta, fields: Json) -> Json | None:
        patch = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": str(meta.version)},
            *({"op": "add", "path": pointer, "value": value} for pointer, value in fields.items()),
        ]
        return await self._change("PATCH", path, patch, JSON_PATCH)

    async def patch_if_unchanged(self, kind: Kind, meta: Meta, patch: Json, subresource: str = "") -> Json | None:
        path = f"{kind.path(meta.namespace, meta.name)}/{subresource}".removesuffix("/")
        metadata = {**patch.get("metadata", {}), "resourceVersion": str(meta.version)}
        return await self._change("PATCH", path, patch | {"metadata": metadata}, MERGE_PATCH)

    async def open_gate(self, pod: Meta) -> Json | None:
        # Nobody uses server-side apply on these pods, and managedFields would double the cost of every write to them.
        spec = {"schedulingGates": [{"$patch": "delete", "name": names.SCHEDULING_GATE}]}
        return await self._patch_pod(pod, metadata={"managedFields": [{}]}, spec=spec)

    async def stop_pod(self, pod: Meta) -> Json | None:
        return await self._patch_pod(pod, spec={"activeDeadlineSeconds": 1})

    async def remove_finalizer(self, pod: Meta) -> Json | None:
        change = {"resourceVersion": str(pod.version), "$deleteFromPrimitiveList/finalizers": [names.FINALIZER]}
        return await self._patch_pod(pod, metadata=change)

    async def read_log(self, pod: Meta, container: str, most_bytes: int, last_lines: int | None = None) -> bytes | None:
        lines = {"tailLines": last_lines} if last_lines else {}
        content = await self._log(pod, container, {"limitBytes": most_bytes, **lines})
        return None if says_log_is_gone(content) else content

    async def last_log_time(self, pod: Meta, container: str) -> datetime | None:
        content = await self._log(pod, container, {"tailLines": 1, "timestamps": "true", "limitBytes": 40})
        with suppress(ValueError):
            return datetime.fromisoformat(content.partition(b" ")[0].decode())
        return None

    async def events(self, pod: Meta) -> list[Json]:
        query = {"fieldSelector": f"involvedObject.uid={pod.uid}"}
        return list((await self._api.call("GET", kinds.EVENT.path(pod.namespace), query=query, seconds=5))["items"])

    async def _log(self, pod: Meta, container: str, query: Json) -> bytes:
        path = f"{kinds.POD.path(pod.namespace, pod.name)}/log"
        return await self._api.send("GET", path, query={"container": container, **query}, seconds=5)

    async def _patch_pod(self, pod: Meta, metadata: Json | None = None, spec: Json | None = None) -> Json | None:
        patch = {"metadata": {"uid": pod.uid, **(metadata or {})}, "spec": spec or {}}
        return await self._change("PATCH", kinds.POD.path(pod.namespace, pod.name), patch, STRATEGIC_PATCH)

    async def _change(self, method: str, path: str, body: object, content_type: str) -> Json | None:
        try:
            return await self._api.call(method, path, body, content_type=content_type)
        except Refused as refusal:
            # If the object has another UID, the API server refuses the patch as an attempt to change the UID.
            if refusal.status in (404, 409) or (refusal.status == 422 and "metadata.uid" in refusal.message):
                return None
            raise
