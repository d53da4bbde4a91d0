"""One worker process, as the store keeps it."""

from functools import lru_cache

from jobgate.protocol.workers import Identity, Totals
from jobgate.resources.base import Instant, Model
from jobgate.resources.keys import JobKey, ObjectKey


class Worker(Model):
    namespace: str
    identity: Identity
    user: str
    pod: ObjectKey | None = None
    pod_uid: str | None = None
    grace_seconds: int | None = None
    """Its pod's termination grace period."""
    node: str
    last_seen: Instant
    busy: int = 0
    totals: Totals = Totals()
    draining: bool = False
    disabled: bool = False
    damage: str | None = None
    """Why the stored worker cannot be read."""

    @property
    def key(self) -> ObjectKey:
        return ObjectKey.of(self.namespace, self.identity.id)

    @property
    def job_keys(self) -> tuple[JobKey, ...]:
        return _job_keys(self.namespace, *self.identity.jobs)


@lru_cache(maxsize=4096)  # The scheduler asks for every worker's jobs in every pass.
def _job_keys(namespace: str, *jobs: str) -> tuple[JobKey, ...]:
    return tuple(JobKey.of(namespace, job) for job in jobs)
