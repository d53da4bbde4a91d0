"""What the controller cannot read, save or process, for the statuses, `why` and the metrics."""

from collections import Counter
from dataclasses import dataclass

from jobgate.controller.reconcilers.admission import JobRunAdmission
from jobgate.controller.runtime import ClusterCache, CursorCache, Queues, RecordCache
from jobgate.controller.workers.registry import WorkerRegistry
from jobgate.core.model.records import Run
from jobgate.core.scheduling.snapshot import Wait
from jobgate.core.scheduling.why_waiting import stuck
from jobgate.core.triggers.registry import trigger_of
from jobgate.resources.keys import JobKey, ObjectKey


@dataclass(eq=False)
class Problems:
    cache: ClusterCache
    records: RecordCache
    cursors: CursorCache
    workers: WorkerRegistry
    admission: JobRunAdmission
    queues: Queues

    def of_job_run(self, key: ObjectKey) -> Wait | None:
        """For a JobRun that has no record yet."""
        of_rules = stuck(self.queues.refresh.failures.problem(key.namespace), "read the constraints and policies")
        return stuck(self.admission.failed.get(key), "admit this run") or of_rules

    def of_run(self, run: Run) -> Wait | None:
        if run.phase.final:
            return None
        return (
            stuck(self.queues.runs.failures.problem(run.id), "continue this run")
            or stuck(run.pod_key and self.cache.pods.unreadable.get(run.pod_key), "read the status of its pod")
            or (self.of_job_run(run.job_run_key) if run.waiting or not run.definition else None)
        )

    def of_job(self, key: JobKey) -> Wait | None:
        return stuck(self.queues.triggers.failures.problem(key), "create this job's runs")

    def of_cursor(self, key: JobKey) -> str | None:
        if (job := self.cache.jobs.items.get(key)) is None:
            return None
        return trigger_of(job.spec).cursor_problem(job, self.cursors.of(key), self.cursors.refused.get(key))

    def by_namespace(self) -> Counter[str]:
        """Objects of the whole cluster count under the empty name. Finished records block nothing, and do not count."""
        unreadable = (key for informer in self.cache.informers.values() for key in informer.unreadable)
        cursors = filter(self.of_cursor, {*self.cursors.damaged(), *self.cursors.refused})
        keys = (*unreadable, *cursors, *self.admission.failed, *self.workers.damaged)
        counts = Counter(key.namespace for key in keys)
        counts.update(each.namespace for queue in self.queues.all() for each in queue.failures.stuck.values())
        counts.update(run.namespace for run in self.records.damaged.values())
        return counts
