"""Finds out from its Lease whether an operator is at work."""

import time
from datetime import datetime, timedelta

from jobgate.client.base import ClientBase
from jobgate.client.errors import AccessDenied
from jobgate.resources import kinds, names
from jobgate.resources.base import Json

# Longer than a leader waits between renewals.
_RENEWAL_SECONDS = 5


class Leader(ClientBase):
    def _leader(self) -> str | None:
        """Who holds a fresh Lease, and where."""
        held = self._held_leases()
        fresh = self._fresh(held)
        if held and not fresh:
            # It may only look old, if the operator's clock is behind.
            time.sleep(_RENEWAL_SECONDS)
            fresh = [lease for lease in self._held_leases() if lease not in held]
        return next((f"{each['spec']['holderIdentity']} in {each['metadata']['namespace']}" for each in fresh), None)

    def _fresh(self, leases: list[Json]) -> list[Json]:
        return [lease for lease in leases if _is_held(lease) and _expiry(lease) > self._cluster.now()]

    def _held_leases(self) -> list[Json]:
        return list(filter(_is_held, self._leases()))

    def _leases_everywhere(self) -> list[Json]:
        query = {"fieldSelector": f"metadata.name={names.LEASE}"}
        return list(self._cluster.call("GET", kinds.LEASE.path(), query=query)["items"])

    def _leases(self) -> list[Json]:
        if not self._api.is_named:
            try:
                # An operator that runs from a kubeconfig has no Service to show where its Lease is.
                return self._leases_everywhere()
            except AccessDenied:
                pass
        lease = self._cluster.get(kinds.LEASE, self._api.namespace, names.LEASE)
        return [lease] if lease else []


def _is_held(lease: Json) -> bool:
    return bool(lease["spec"].get("holderIdentity") and "renewTime" in lease["spec"])


def _expiry(lease: Json) -> datetime:
    spec = lease["spec"]
    return datetime.fromisoformat(spec["renewTime"]) + timedelta(seconds=spec.get("leaseDurationSeconds", 0))
