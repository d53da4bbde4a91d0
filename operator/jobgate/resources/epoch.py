"""JobEpoch: which operator may start work, kept where a restore of MongoDB cannot bring back an old value."""

import hashlib
from collections.abc import Collection

from jobgate.resources.base import Model


class JobEpochSpec(Model):
    epoch: str
    """Random, and new each time that an operator reads its records afresh."""
    operator: str
    """The operator that began this epoch."""
    namespaces: list[str] = []
    """The namespaces that this object is for. Without any, it is for all."""

    def overlaps(self, other: "JobEpochSpec") -> bool:
        return not self.namespaces or not other.namespaces or bool({*self.namespaces} & {*other.namespaces})


def epoch_name(namespaces: Collection[str]) -> str:
    """Operators share a JobEpoch if they serve the same namespaces, wherever they themselves run."""
    digest = hashlib.sha256(",".join(sorted(set(namespaces))).encode()).hexdigest()[:10]
    return f"namespaces-{digest}" if namespaces else "all-namespaces"
