"""Which finished runs keep their pods and JobRuns."""

from collections.abc import Iterable
from datetime import datetime

from jobgate.core.model.objects import JobRun
from jobgate.resources.definition import History
from jobgate.resources.run import Phase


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
