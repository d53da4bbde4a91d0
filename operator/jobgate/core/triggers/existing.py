"""Runs of existing work. Their owner starts them, by creating a Job or a pod."""

from collections.abc import Collection
from datetime import datetime

from jobgate.core.model.cursors import Cursors
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.records import Run
from jobgate.core.scheduling.snapshot import Wait
from jobgate.core.triggers.base import Trigger
from jobgate.resources.definition import JobSpec, JobStatus
from jobgate.resources.reasons import Reason

# With concurrencyPolicy: Allow, a CronJob makes a Job at every tick, however many are waiting.
MAX_WAITING_OF_CRON_JOB = 20


class ExistingTrigger(Trigger):
    names = ("Existing",)
    waits_while_suspended = True

    def is_set(self, spec: JobSpec) -> bool:
        return spec.existing is not None

    def status(self, view: JobStatus, job: JobDefinition, cursors: Cursors, now: datetime) -> JobStatus:
        return view.but(trigger=_governed(job))

    def next_run(self, job: JobDefinition, now: datetime) -> str:
        return f"it governs {_governed(job)}, and no pod is waiting"

    def start_command(self, job: JobDefinition) -> str | None:
        cron_job = job.existing and job.existing.cron_job
        return f"kubectl create job NAME --from=cronjob/{cron_job} -n {job.meta.namespace}" if cron_job else None

    def refusal(self, job: JobDefinition, draft: Run, siblings: Collection[Run]) -> Wait | None:
        if draft.workload is None:
            how = self.start_command(job) or "create the Job or the pod as usual"
            return Wait(Reason.INVALID_REQUEST, f"job {draft.job} governs work that others create. To start it: {how}")
        cron_job = draft.workload.cron_job
        waiting = sum(run.waiting for run in siblings if run.workload and run.workload.cron_job == cron_job)
        if cron_job and waiting >= MAX_WAITING_OF_CRON_JOB:
            return Wait(Reason.QUEUE_FULL, f"{MAX_WAITING_OF_CRON_JOB} Jobs of CronJob {cron_job} are already waiting")
        return None


def _governed(job: JobDefinition) -> str:
    assert job.existing
    return job.existing.description
