"""Knows since when the API server refuses false names."""

import asyncio
import logging
from datetime import datetime

from jobgate.core.ports import Refused, Unavailable
from jobgate.kube.api import KubeApi
from jobgate.resources.kinds import name_policy_objects

log = logging.getLogger(__name__)

# Helm creates the policy after the operator's Deployment.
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
            found = [
                await self._api.call("GET", kind.path(None, name)) for kind, name in name_policy_objects(self._name)
            ]
        except Refused as refusal:
            if self._since or refusal.status != 404:
                log.warning("names are recorded as unverified: %s", refusal)
            self._since = None
        except Unavailable as error:
            log.warning("cannot read the admission policy %s: %s", self._name, error)
        else:
            denies = all("Deny" in each["spec"].get("validationActions", ["Deny"]) for each in found)
            created = max(datetime.fromisoformat(each["metadata"]["creationTimestamp"]) for each in found)
            self._since = created if denies else None

    async def follow(self, seconds: float) -> None:
        while True:
            await asyncio.sleep(seconds if self._since else _SECONDS_WHILE_MISSING)
            await self.refresh()
