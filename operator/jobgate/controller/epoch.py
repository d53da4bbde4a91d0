"""The JobEpoch object. Beginning an epoch stops every earlier operator from starting work, whatever MongoDB says."""

import asyncio
from collections.abc import Collection
from contextlib import AbstractAsyncContextManager, nullcontext

from jobgate.controller.runtime import Conflict, new_version, unless_exists
from jobgate.core.model.objects import Meta
from jobgate.core.ports import Cluster
from jobgate.resources import kinds
from jobgate.resources.base import Json
from jobgate.resources.epoch import JobEpochSpec, epoch_name
from jobgate.resources.keys import ObjectKey


class Epoch:
    def __init__(self, cluster: Cluster, namespaces: Collection[str], operator: str) -> None:
        self.value = ""
        """The epoch that this operator last began."""
        self._cluster, self._operator = cluster, operator
        self._namespaces, self._name = sorted(set(namespaces)), epoch_name(namespaces)
        self._tried: set[str] = set()
        self._last_sent: asyncio.Task[Json | None] | None = None
        self._next_read: asyncio.Task[Json | None] | None = None

    async def begin(self) -> None:
        spec = JobEpochSpec(epoch=new_version(), operator=self._operator, namespaces=self._namespaces)
        self._tried.add(spec.epoch)
        await self._write(await self._read(), spec)
        self.value, self._tried = spec.epoch, {spec.epoch}
        # An operator with another list of namespaces has another object, and must stop too.
        for other in (await self._cluster.list_all(kinds.JOB_EPOCH, dict))[0]:
            theirs = JobEpochSpec.model_validate(other["spec"])
            if other["metadata"]["name"] != self._name and theirs.overlaps(spec):
                await self._write(other, spec.but(namespaces=theirs.namespaces))

    async def _write(self, stored: Json | None, spec: JobEpochSpec) -> None:
        if stored:
            written = await self._cluster.write_spec(kinds.JOB_EPOCH, Meta.read(stored), spec.to_json(), [])
        else:
            manifest = kinds.JOB_EPOCH.manifest(ObjectKey.of("", self._name), spec.to_json())
            written = await unless_exists(self._cluster.create(kinds.JOB_EPOCH, manifest))
        if not written:
            raise Conflict

    async def is_stored(self, epoch: str, turn: AbstractAsyncContextManager[None] | None = None) -> bool:
        """A caller that must wait for its `turn` needs no read of its own if another was sent during that wait."""
        sent_before = self._last_sent
        async with turn or nullcontext():
            sent = self._last_sent
            stored = await (asyncio.shield(sent) if sent and sent is not sent_before else self._read())
        return stored is not None and stored["spec"]["epoch"] == epoch

    async def successor(self) -> JobEpochSpec | None:
        """The epoch that another operator has begun after this operator's epoch, if any."""
        stored = await self._read() if self.value else None
        spec = JobEpochSpec.model_validate(stored["spec"]) if stored else None
        return spec if spec and spec.epoch not in self._tried else None

    async def _read(self) -> Json | None:
        """Callers share a read, but never one that was sent before they called."""
        if self._next_read is None:
            self._next_read = asyncio.create_task(self._read_after(self._last_sent))
            # The callers get any error. Without this, asyncio would log it if all of them were cancelled.
            self._next_read.add_done_callback(lambda read: read.cancelled() or read.exception())
        return await asyncio.shield(self._next_read)

    async def _read_after(self, previous: asyncio.Task[Json | None] | None) -> Json | None:
        if previous:
            await asyncio.wait([previous])
        self._last_sent, self._next_read = self._next_read, None
        return await self._cluster.get(kinds.JOB_EPOCH, "", self._name)
