"""The JobEpoch kind. It is in Kubernetes, so that a restore of MongoDB cannot bring back an old value."""

import hashlib
from collections.abc import Collection

from jobgate.resources.base import Model


class JobEpochSpec(Model):
    """Names the operator that may start work. jobgate creates it."""

    epoch: str
    """A random value. It changes each time an operator reloads its records from the database."""
    operator: str
    """The operator that began this epoch."""
    namespaces: list[str] = []
    """The namespaces that this epoch applies to. If the list is empty, it applies to all."""

    def overlaps(self, other: "JobEpochSpec") -> bool:
        return not self.namespaces or not other.namespaces or bool({*self.namespaces} & {*other.namespaces})


def epoch_name(namespaces: Collection[str]) -> str:
    """Operators share a JobEpoch if they serve the same namespaces, even if they run in different namespaces."""
    digest = hashlib.sha256(",".join(sorted(set(namespaces))).encode()).hexdigest()[:10]
    return f"namespaces-{digest}" if namespaces else "all-namespaces"
