"""The JobEpoch object. Beginning an epoch stops every earlier operator from starting work, whatever MongoDB says."""

import asyncio

from jobgate.controller.queue import Conflict
from jobgate.controller.records import new_version
from jobgate.core.objects import Meta
from jobgate.core.ports import Cluster, Refused
from jobgate.resources import kinds, names
from jobgate.resources.base import Json
from jobgate.resources.epoch import JobEpochSpec


class Epoch:
    def __init__(self, cluster: Cluster, name: str, operator: str) -> None:
        self.value = ""
        """The one that this operator last began."""
        self._cluster, self._name, self._operator = cluster, name, operator
        self._tried: set[str] = set()
        self._last_read: asyncio.Task[Json | None] | None = None
        self._next_read: asyncio.Task[Json | None] | None = None

    async def begin(self) -> None:
        stored, spec = await self._read(), JobEpochSpec(epoch=new_version(), operator=self._operator)
        self._tried.add(spec.epoch)
        if stored is None:
            await self._create(spec)
        elif not await self._cluster.write_spec(kinds.JOB_EPOCH, Meta.read(stored), spec.to_json(), []):
            raise Conflict
        self.value, self._tried = spec.epoch, {spec.epoch}

    async def _create(self, spec: JobEpochSpec) -> None:
        kind, metadata = kinds.JOB_EPOCH, {"name": self._name}
        try:
            body = {"apiVersion": names.API_VERSION, "kind": kind.name, "metadata": metadata, "spec": spec.to_json()}
            await self._cluster.create(kind, body)
        except Refused as refusal:
            if refusal.status != 409:
                raise
            raise Conflict from None

    async def is_stored(self, epoch: str) -> bool:
        stored = await self._read()
        return stored is not None and stored["spec"]["epoch"] == epoch

    async def rival(self) -> JobEpochSpec | None:
        """The epoch that another operator has begun since this one's."""
        stored = await self._read() if self.value else None
        spec = JobEpochSpec.model_validate(stored["spec"]) if stored else None
        return spec if spec and spec.epoch not in self._tried else None

    async def _read(self) -> Json | None:
        """Callers share a read, but never one that was sent before they called."""
        if self._next_read is None:
            self._last_read = self._next_read = asyncio.create_task(self._read_after(self._last_read))
            self._next_read.add_done_callback(_ignore_failure)
        return await asyncio.shield(self._next_read)

    async def _read_after(self, previous: asyncio.Task[Json | None] | None) -> Json | None:
        if previous:
            await asyncio.wait([previous])
        self._next_read = None
        return await self._cluster.get(kinds.JOB_EPOCH, "", self._name)


def _ignore_failure(read: asyncio.Task[Json | None]) -> None:
    """Those who wait for it get the error. If all were cancelled, asyncio would log it."""
    if not read.cancelled():
        read.exception()
