"""Knows since when the API server refuses false names."""

import asyncio
import logging
from datetime import datetime

from jobgate.core.ports import Refused, Unavailable
from jobgate.kube.api import KubeApi
from jobgate.resources.kinds import POLICY_BINDING

log = logging.getLogger(__name__)

# Helm creates the binding after the operator's Deployment.
_SECONDS_WHILE_MISSING = 5


class NamePolicy:
    def __init__(self, api: KubeApi, name: str | None) -> None:
        self._api, self._name = api, name
        self._since: datetime | None = None

    def since(self) -> datetime | None:
        """None if no name is checked."""
        return self._since

    async def refresh(self) -> None:
        if self._name is None:
            return
        try:
            binding = await self._api.call("GET", POLICY_BINDING.path(None, self._name))
        except Refused as refusal:
            if self._since or refusal.status != 404:
                log.warning("names are recorded as unverified: %s", refusal)
            self._since = None
        except Unavailable as error:
            log.warning("cannot read %s %s: %s", POLICY_BINDING.name, self._name, error)
        else:
            denies = "Deny" in binding["spec"]["validationActions"]
            self._since = datetime.fromisoformat(binding["metadata"]["creationTimestamp"]) if denies else None

    async def follow(self, seconds: float) -> None:
        while True:
            await asyncio.sleep(seconds if self._since else _SECONDS_WHILE_MISSING)
            await self.refresh()
