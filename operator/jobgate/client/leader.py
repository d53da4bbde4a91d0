"""Reads Leases to find out whether an operator is running."""

import time
from contextlib import suppress
from datetime import datetime, timedelta

from jobgate.client.cluster import ClusterClient
from jobgate.client.discovery import DiscoveredOperator
from jobgate.client.errors import AccessDenied
from jobgate.resources import kinds, names
from jobgate.resources.base import Json

# Longer than a leader waits between renewals.
_RENEWAL_SECONDS = 5


def find_leader(cluster: ClusterClient, operator: DiscoveredOperator) -> str | None:
    """The holder of a Lease that has not expired, and its namespace."""
    held = _held_leases(cluster, operator)
    live = [lease for lease in held if not has_expired(lease, cluster.now())]
    if held and not live:
        # If the operator's clock is behind, its Lease only looks expired. So wait to see whether it is renewed.
        time.sleep(_RENEWAL_SECONDS)
        live = [lease for lease in _held_leases(cluster, operator) if lease not in held]
    return next((f"{each['spec']['holderIdentity']} in {each['metadata']['namespace']}" for each in live), None)


def held_leases_everywhere(cluster: ClusterClient) -> list[Json]:
    query = {"fieldSelector": f"metadata.name={names.LEASE}"}
    return list(filter(_is_held, cluster.call("GET", kinds.LEASE.path(), query=query)["items"]))


def has_expired(lease: Json, now: datetime) -> bool:
    spec = lease["spec"]
    return datetime.fromisoformat(spec["renewTime"]) + timedelta(seconds=spec.get("leaseDurationSeconds", 0)) <= now


def _held_leases(cluster: ClusterClient, operator: DiscoveredOperator) -> list[Json]:
    if not operator.is_named:
        # An operator that runs outside the cluster has no Service that shows in which namespace its Lease is.
        with suppress(AccessDenied):
            return held_leases_everywhere(cluster)
    lease = cluster.get(kinds.LEASE, operator.namespace, names.LEASE)
    return [lease] if lease and _is_held(lease) else []


def _is_held(lease: Json) -> bool:
    return bool(lease["spec"].get("holderIdentity") and "renewTime" in lease["spec"])
