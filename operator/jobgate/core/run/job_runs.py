"""A run's JobRun: when one is created, what its status proves after a restore, and when it is pruned."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from jobgate.core.executors.registry import executor_of
from jobgate.core.model.objects import JobRun, admission_mark
from jobgate.core.model.records import Outcome, Run
from jobgate.resources import kinds, names
from jobgate.resources.base import Json
from jobgate.resources.definition import History
from jobgate.resources.run import Phase

# A status has whole seconds, and operators' clocks differ.
_CLOCK_MARGIN = timedelta(seconds=2)


def needs_job_run(run: Run) -> bool:
    return run.waiting and run.job_run_uid is None and executor_of(run.spec).has_job_run


def job_run_for(run: Run) -> Json:
    labels = {names.JOB_LABEL: run.job, names.CREATED_BY_LABEL: names.BY_OPERATOR}
    return kinds.JOB_RUN.manifest(run.job_run_key, {"job": run.job}, labels=labels, annotations=admission_mark(run))


def shown_outcome(run: Run, job_run: JobRun | None) -> Outcome | None:
    """The outcome in the status of the run's JobRun. The operator writes that only from a finished record."""
    if job_run is None or job_run.meta.uid != run.job_run_uid or not job_run.phase.final:
        return None
    attempt = run.current
    if attempt and job_run.finished_at and attempt.bound_at > job_run.finished_at + _CLOCK_MARGIN:
        return None  # The status is older than this attempt.
    if attempt and not executor_of(run.spec).is_in_status(attempt, job_run.status):
        return None
    return Outcome.model_validate(job_run.status)


def shown_end(run: Run, job_run: JobRun | None, now: datetime) -> datetime:
    """When the run really ended. With the time of the restore, it would seem to overlap the runs that followed it."""
    shown = job_run.finished_at if job_run else None
    began = (run.current.started_at or run.current.bound_at) if run.current else run.created_at
    return min(max(shown, began), now) if shown else now


def finished_at(job_run: JobRun) -> datetime:
    return job_run.finished_at or job_run.meta.created_at


def beyond_history(job_runs: Iterable[JobRun], history: History) -> list[JobRun]:
    finished = [each for each in job_runs if each.phase.final]
    finished.sort(key=lambda each: (finished_at(each), each.meta.version), reverse=True)
    good = [each for each in finished if each.phase in (Phase.SUCCEEDED, Phase.SKIPPED)]
    # Counted separately, so that many rejections cannot remove a failure that someone wants to look at.
    refused = [each for each in finished if each.phase == Phase.REJECTED]
    bad = [each for each in finished if each.phase in (Phase.FAILED, Phase.TIMED_OUT, Phase.ABORTED)]
    last_success = next((each for each in good if each.phase == Phase.SUCCEEDED), None)
    surplus = good[history.succeeded :] + bad[history.failed :] + refused[history.failed :]
    return [each for each in surplus if each is not last_success]
