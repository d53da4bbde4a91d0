"""The decisions that differ between executors. controller/executors/base.py has the I/O that goes with them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from datetime import datetime
from typing import Generic, TypeVar

from jobgate.core.model.records import Attempt, Outcome, Run
from jobgate.core.scheduling.snapshot import Wait
from jobgate.resources.base import Json
from jobgate.resources.definition import JobSpec

Work = TypeVar("Work")
"""What an executor's driver has observed of an open attempt."""


class Executor(ABC, Generic[Work]):
    """A method that gets `work` is called only for a run that has an open attempt, or has_work_before_launch."""

    has_job_run = True
    """Whether a triggered run gets a JobRun before it is launched."""
    uses_worker_pool = False
    """Whether the scheduler must find a free worker for the run."""
    has_work_before_launch = False
    """Whether the work is observed while the run waits too. `evaluate_waiting` and `review_at` then get it."""

    @abstractmethod
    def executes(self, spec: JobSpec) -> bool: ...

    @abstractmethod
    def evaluate(self, run: Run, work: Work, now: datetime) -> Run:
        """The next record. It may close the attempt only by a rule in freeing_holds.py."""

    @abstractmethod
    def review_at(self, run: Run, work: Work, now: datetime) -> Iterable[datetime | None]:
        """The times at which `evaluate` may give another answer although nothing has changed."""

    def evaluate_waiting(self, run: Run, work: Work, now: datetime) -> Run:
        """The next record of a waiting run."""
        return run

    def pause(self, run: Run) -> Wait | None:
        """Why the work of this waiting run could not be launched now. The run then reserves nothing."""
        return None

    def is_observed(self, run: Run) -> bool:
        return run.current is not None or (self.has_work_before_launch and run.waiting)

    def is_undecided(self, work: Work) -> bool:
        """Whether the work has ended, but its result is not certain yet."""
        return False

    def evaluate_undecided(self, run: Run, work: Work, now: datetime) -> Run:
        """The next record while `is_undecided`. The attempt stays open."""
        return run

    def shows_result(self, run: Run, work: Work) -> bool:
        """Whether `work` will show how the attempt ends. If not, a restored record trusts its JobRun's status."""
        return False

    def was_deleted(self, run: Run, work: Work) -> bool:
        """Whether the work was interrupted by the deletion of its Kubernetes object."""
        return False

    def stalled_since(self, run: Run, work: Work) -> datetime | None:
        """When the work last made progress, if it has begun but its next step cannot start."""
        return None

    def has_time_limits(self, run: Run) -> bool:
        """Whether the job's timeouts apply to the open attempt at present."""
        return True

    def outcome_at_deadline(self, run: Run, work: Work, timeout: Outcome) -> Outcome | None:
        """How the attempt ends now that a timeout has passed. None if that cannot be decided yet."""
        return timeout

    @abstractmethod
    def may_have_run_main(self, attempt: Attempt) -> bool:
        """For a closed attempt. It decides whether holdAfterFailure applies."""

    def status_fields(self, attempt: Attempt) -> Json:
        """This executor's fields of a JobRun's status. It is asked about the attempts of all executors."""
        return {}

    def is_in_status(self, attempt: Attempt, status: Json) -> bool:
        """Whether a JobRun's final status can belong to this attempt."""
        return True
