"""One worker process, as the store keeps it."""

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
        return tuple(JobKey.of(self.namespace, job) for job in self.identity.jobs)
