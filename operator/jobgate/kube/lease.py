"""Leader election. It only avoids duplicate work. If there are two leaders, the epoch and the ledger keep runs safe."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from jobgate.core.ports import Refused, Unavailable
from jobgate.kube.api import KubeApi
from jobgate.resources import kinds, names
from jobgate.resources.base import Json

log = logging.getLogger(__name__)

DURATION = 15
_RENEW_EVERY = 3
_POLL_EVERY = 1
# Nobody can lead while the API server is slower than this. It leaves time for a second try within DURATION.
_CALL_TIMEOUT = 7
_ADDRESS = f"{names.GROUP}/address"


class Election:
    def __init__(self, api: KubeApi, namespace: str, identity: str, address: str) -> None:
        self._api, self._namespace, self._identity, self._address = api, namespace, identity, address
        self._lease: Json | None = None
        # Only our own monotonic clock is used, so skew between machines does not matter.
        self._changed_at = time.monotonic()

    @property
    def leader_address(self) -> str | None:
        """The address of the leader, if another replica is the leader."""
        if self._lease is None or self._holder in ("", self._identity):
            return None
        address: str | None = self._lease["metadata"].get("annotations", {}).get(_ADDRESS)
        return address

    @property
    def _holder(self) -> str:
        return str(self._lease["spec"].get("holderIdentity", "")) if self._lease else ""

    async def run(self, lead: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Runs `lead` whenever this process holds the Lease."""
        try:
            while True:
                while not await self._acquire():  # noqa: ASYNC110
                    await asyncio.sleep(_POLL_EVERY)
                log.info("leading")
                async with asyncio.TaskGroup() as tasks:
                    leading = tasks.create_task(lead())
                    await self._keep_renewing()
                    leading.cancel()
                log.warning("lost the Lease; standing by")
        finally:
            if self._holder == self._identity:
                with suppress(Refused, Unavailable):
                    await self._read()
                    if self._holder == self._identity:
                        await self._write("")

    async def _keep_renewing(self) -> None:
        """Returns as soon as another replica holds the Lease or is allowed to take it, even in the middle of a call."""
        clock = asyncio.get_running_loop().time
        with suppress(TimeoutError):
            async with asyncio.timeout(DURATION) as deadline:
                began = clock()
                while self._holder == self._identity:
                    await asyncio.sleep(began + _RENEW_EVERY - clock())
                    began = clock()
                    if await self._acquire():
                        deadline.reschedule(clock() + DURATION)

    async def _acquire(self) -> bool:
        try:
            await self._read()
            if self._holder not in ("", self._identity) and time.monotonic() - self._changed_at < DURATION:
                return False
            await self._write(self._identity)
        except (Refused, Unavailable) as error:
            if not (isinstance(error, Refused) and error.status == 409):
                log.warning("cannot take Lease %s/%s: %s", self._namespace, names.LEASE, error)
            return False
        return True

    async def _read(self) -> None:
        lease = await self._api.get_or_none(kinds.LEASE.path(self._namespace, names.LEASE), seconds=_CALL_TIMEOUT)
        if lease != self._lease:
            self._lease, self._changed_at = lease, time.monotonic()

    async def _write(self, holder: str) -> None:
        metadata = self._lease["metadata"] if self._lease else {"name": names.LEASE}
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        body = {
            "metadata": {**metadata, "annotations": {_ADDRESS: self._address}},
            "spec": {"holderIdentity": holder, "leaseDurationSeconds": DURATION, "renewTime": now},
        }
        method, name = ("PUT", names.LEASE) if self._lease else ("POST", None)
        self._lease = await self._api.call(method, kinds.LEASE.path(self._namespace, name), body, seconds=_CALL_TIMEOUT)
