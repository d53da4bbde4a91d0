"""What `audit` has read of the records, the holds and the objects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from jobgate.core.model.objects import Constraint, JobDefinition, JobRun
from jobgate.core.model.records import Run
from jobgate.protocol.runs import HoldBody


@dataclass(frozen=True)
class Reading:
    now: datetime
    """When the reading ended."""
    since: datetime
    """Records that finished before this may be left out, except those of the holds and JobRuns."""
    runs: Mapping[str, Run]
    holds: Sequence[HoldBody]
    jobs: Mapping[str, JobDefinition]
    constraints: Sequence[Constraint]
    requests: Sequence[JobRun]
    edited: Mapping[str, datetime]
    """The time of the last edit of each job and constraint, by UID."""
    skew: timedelta
    """How far two clocks may differ."""

    def settled_at(self, rule: JobDefinition | Constraint) -> datetime:
        # Kubernetes rounds its times down to the second.
        return self.edited[rule.meta.uid] + timedelta(seconds=1) + self.skew

    def kept_from(self, job: JobDefinition) -> datetime:
        """No record from after this time can have been pruned."""
        assert job.spec
        return max(self.settled_at(job), self.now - job.spec.history.records + self.skew)
