"""Saves the logs of a pod's containers in its run's record. It reads only the two ends of a long log."""

import asyncio
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field

from jobgate.core.logs.containers import Excerpt, saved_text, writes
from jobgate.core.model.objects import Meta
from jobgate.core.model.records import Run
from jobgate.core.ports import Cluster, Refused, Store, Unavailable
from jobgate.resources.limits import MIB

_TRIES = 3
_SHORT_LINE_BYTES = 4
# A kubelet sends a log line by line, so many short lines take seconds.
_ALWAYS_READ_BYTES = 64 * 1024
_SIZE_OF_LAST_TRY = 4 * 1024


@dataclass(eq=False)
class LogSaver:
    store: Store
    cluster: Cluster
    _locks: weakref.WeakValueDictionary[str, asyncio.Lock] = field(default_factory=weakref.WeakValueDictionary)

    async def save(self, pod: Meta, containers: Sequence[str], run: Run, launch: int) -> None:
        if not (text := await self._read(pod, containers, run.log_bytes)):
            return
        # Two pods of one run must not both take the room that is left.
        async with self._locks.setdefault(run.id, asyncio.Lock()):
            stored = await self.store.logs(run.id) if run.launch > 1 else {}
            for each, new in writes(stored, launch, text, [attempt.launch for attempt in run.attempts]).items():
                await self.store.save_log(run.id, each, new)

    async def _read(self, pod: Meta, containers: Sequence[str], wanted: int) -> str:
        """The last try asks for little, in case the node is too slow to send more."""
        usual, little = (wanted, max(_ALWAYS_READ_BYTES, 2 * wanted)), min(wanted, _SIZE_OF_LAST_TRY)
        for size, most in (usual, usual, (little, 2 * little)):
            try:
                excerpts = {name: await self._excerpt(pod, name, size, most) for name in containers}
                return saved_text(excerpts, size, titled=len(containers) > 1)
            except (Refused, Unavailable):
                await asyncio.sleep(0.2)
        # A log is not worth blocking the deletion of a pod, and perhaps of its namespace.
        return ""

    async def _excerpt(self, pod: Meta, container: str, size: int, most: int) -> Excerpt:
        data = await self.cluster.read_log(pod, container, most + 1) or b""
        # One more byte at each end shows whether a cut would split a character or a line.
        if len(data) <= most:
            return Excerpt(data[: size + 1], data[-size - 1 :], len(data))
        end = await self._end(pod, container, size // _SHORT_LINE_BYTES, most)
        return Excerpt(data[: size + 1], end[-size - 1 :], most, is_longer=True)

    async def _end(self, pod: Meta, container: str, lines: int, most: int) -> bytes:
        """Kubernetes counts a log's end only in lines, and a limit on bytes cuts off the last of those."""
        for tries_left in reversed(range(_TRIES + 1)):
            if not tries_left:
                lines, most = 1, max(most, MIB)  # One line comes quickly, however long it is.
            data = await self.cluster.read_log(pod, container, most + 1, lines) or b""
            if len(data) <= most:
                return data
            lines = max(1, min(lines, data.count(b"\n")) // 2)
        return b""
