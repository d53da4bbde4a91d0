"""The I/O of a trigger. core/triggers/base.py has the decisions that go with it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from jobgate.controller.reconcilers.admission import Admitter
from jobgate.controller.runtime import Clock, ClusterCache, Queues, RecordCache
from jobgate.core.model.objects import JobDefinition
from jobgate.core.scheduling import admission, why_waiting
from jobgate.resources.definition import JobStatus
from jobgate.resources.keys import JobKey


@dataclass(eq=False)
class TriggerDriver(ABC):
    """A driver stores a run's record first, and only then moves its cursor. So a crash loses and repeats nothing."""

    cache: ClusterCache
    records: RecordCache
    admitter: Admitter
    queues: Queues
    now: Clock

    @abstractmethod
    async def reconcile(self, job_key: JobKey, job: JobDefinition | None) -> None:
        """Called for every job, since one that had this trigger may need cleanup. `job` is None if invalid or gone."""

    async def recover(self) -> None:  # noqa: B027
        """Completes what a crash may have left half done."""

    def after_resync(self) -> None:  # noqa: B027
        """Queues the work that belongs to no existing definition."""

    def needs_resync(self, job: JobDefinition) -> bool:
        """Whether another operator can make the job's runs due without this one being told."""
        return False

    async def add_status(self, view: JobStatus, job: JobDefinition) -> JobStatus:
        """Adds the fields that must be read from the store."""
        return view

    def _free_slots(self, job: JobDefinition) -> int:
        """How many runs to make now, for a trigger that makes them only when slots are free."""
        if job.spec is None or why_waiting.pause(self.cache.rules, job.key, self.now()):
            self.queues.triggers.add_at(job.key, self.cache.rules.next_change(job.key, self.now()))
            return 0
        return min(admission.free_slots(job.spec, self.records.of_job(job.key)), admission.MAX_CUT_AT_ONCE)
