"""The decisions that differ between triggers. controller/triggers/base.py has the I/O that goes with them."""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from itertools import dropwhile, pairwise
from typing import Literal, NamedTuple

from jobgate.core.model.cursors import Cursors
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.records import Run
from jobgate.core.run.lifecycle import Deadline
from jobgate.core.scheduling.snapshot import Wait
from jobgate.protocol.base import TriggerName
from jobgate.resources.base import Json
from jobgate.resources.definition import JobSpec, JobStatus


class CursorAhead(NamedTuple):
    """A cursor was moved by a clock that was ahead. A person must decide whether those times come again."""

    message: str
    command: str


class BrokenSequence(NamedTuple):
    check: Literal["Gap", "Repeat"]
    run: Run
    message: str


class Trigger:
    """A job has one trigger. These defaults are those of a job that runs only when it is requested.

    A method that gets `job` and no `runs` is called only for a valid job that has this trigger.
    """

    names: tuple[TriggerName, ...] = ("Request",)
    """The values of `trigger` in the records that it makes."""
    waits_while_suspended = False
    """Whether a suspended job queues the runs that it makes. It is set if nothing would ask for them again."""

    def is_set(self, spec: JobSpec) -> bool:
        return False

    def status(self, view: JobStatus, job: JobDefinition, cursors: Cursors, now: datetime) -> JobStatus:
        """Adds this trigger's fields to the job's status."""
        return view

    def next_run(self, job: JobDefinition, now: datetime) -> str:
        """What an idle job waits for, as shown by `jobgate why`."""
        return "nothing has asked for a run"

    def may_be_due_at(self, job: JobDefinition, now: datetime) -> datetime | None:
        """A quick guess at when the job next has a run to make. It only decides which jobs a new leader takes first."""
        return now if job.spec and self.is_set(job.spec) else None

    def start_command(self, job: JobDefinition) -> str | None:
        return f"jobgate run {job.meta.name} -n {job.meta.namespace}"

    def refusal(self, job: JobDefinition, draft: Run, siblings: Collection[Run]) -> Wait | None:
        """Why the job rejects this new run. `siblings` are its unfinished runs."""
        return None

    def cursor_ahead(self, job: JobDefinition, cursors: Cursors, now: datetime) -> CursorAhead | None:
        return None

    def cursor_problem(self, job: JobDefinition, cursors: Cursors, refusal: str | None) -> str | None:
        """Why the cursor prevents new runs of the job. `refusal` is why the store refused the last write."""
        return None

    def context_fields(self, run: Run) -> Json:
        """The fields that this trigger adds to a run's context."""
        return {}

    def launch_deadline(self, run: Run) -> Deadline | None:
        """For a waiting run that this trigger made."""
        return None

    def audit(self, job: JobDefinition, runs: list[Run], complete_from: datetime) -> Iterator[BrokenSequence]:
        """For any valid job, since its trigger may have changed. No record after `complete_from` is missing."""
        return iter(())

    def unchecked(self, job: JobDefinition, runs: list[Run]) -> str | None:
        """What `audit` cannot check, and why."""
        return None


def unsaved_cursor(refusal: str | None) -> str | None:
    return refusal and f"its cursor cannot be saved: {refusal}. jobgate keeps trying, and then the job continues"


def consecutive(runs: Iterable[Run], complete_from: datetime) -> Iterable[tuple[Run, Run]]:
    """The pairs between which no record can have been pruned, and which were made under the job's present spec."""
    # A range of skipped ticks may belong to an earlier schedule, however late it was written.
    return pairwise(dropwhile(lambda run: run.created_at <= complete_from or run.skipped_through is not None, runs))
