"""Writes the statuses that core/status.py computes. No launch waits for these writes."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field

from jobgate.controller.executors.base import ExecutorDrivers
from jobgate.controller.reconcilers.problems import Problems
from jobgate.controller.reconcilers.scheduler import SchedulerLoop
from jobgate.controller.runtime import Clock, ClusterCache, CursorCache, Queues, RecordCache, WorkQueue, WriteThrottle
from jobgate.controller.runtime.failures import Conflict
from jobgate.controller.semaphore import Semaphore
from jobgate.controller.triggers.base import TriggerDriver
from jobgate.controller.workers.registry import WorkerRegistry
from jobgate.core import activity, status
from jobgate.core.executors.registry import executor_of
from jobgate.core.model.events import new_event
from jobgate.core.model.objects import Constraint, JobDefinition, JobRun, Policy, admission_mark
from jobgate.core.model.records import Run, RunQuery
from jobgate.core.ports import Cluster, Refused, Store, Unavailable
from jobgate.core.run import damage
from jobgate.core.scheduling.snapshot import Wait
from jobgate.core.scheduling.why_waiting import suspension, wait_for_worker
from jobgate.resources import kinds, links
from jobgate.resources.definition import JobStatus
from jobgate.resources.keys import JobKey, ObjectKey
from jobgate.resources.policy import PolicyStatus
from jobgate.resources.reasons import Reason
from jobgate.resources.run import FAILURES, RESULTS, JobRunStatus, Phase

log = logging.getLogger(__name__)

_LOST_WORK_SECONDS = 2
_GRANT_SECONDS = 1
_TROUBLES = (Reason.NO_EVIDENCE, Reason.STUCK, Reason.RETRY_DELAY, Reason.RELEASED)


@dataclass(eq=False)
class RunStatusReconciler:
    cluster: Cluster
    cache: ClusterCache
    records: RecordCache
    semaphore: Semaphore
    workers: WorkerRegistry
    problems: Problems
    throttle: WriteThrottle
    queues: Queues
    now: Clock
    console_url: str | None

    async def reconcile(self, key: ObjectKey) -> None:
        job_run = self.cache.job_runs.items.get(key)
        if job_run is None or job_run.phase.final:
            return
        if not self.semaphore.ready:
            if (wait := self.semaphore.store_problem) and not job_run.status and job_run.may_be_admitted:
                await self._show_waiting(job_run, wait)
            return

        run = await self.records.get(job_run.run_id)
        if run is None or run.job_run_key != key:
            await self._show_orphan(job_run, run)
            return
        if job_run.admitted_as is None:
            # Without this annotation, a JobRun that is restored from a backup would run again.
            async with self.throttle.urgent(job_run.meta.namespace):
                marks = admission_mark(run) | activity.missing_mark(job_run)
                marked = await self.cache.job_runs.mark(job_run.meta, annotations=marks)
            if marked is None:
                return
            job_run = JobRun.read(marked)
        if not job_run.phase.final:
            await self._show(job_run, self.records.peek(run.id) or run)

    async def _show(self, job_run: JobRun, run: Run) -> None:
        self.throttle.defer(self.queues.run_statuses, job_run.meta.key, status.max_delay(job_run, run.phase))
        view = status.run_status(run).but(url=links.run_url(self.console_url, run.namespace, run.id))
        view = view.but(ignored_release=job_run.ignored_release or view.ignored_release)
        if stuck := self.problems.of_run(run):
            view = view.but(reason=stuck.reason, message=stuck.message)
        async with self.throttle.urgent(run.namespace) if view.phase.final else nullcontext():
            written = await self.cache.job_runs.write_status(job_run.meta, job_run.status, view)
        if written:
            await self._send_event(job_run, view)

    async def _show_waiting(self, job_run: JobRun, wait: Wait) -> None:
        """For a JobRun that has no record yet."""
        view = JobRunStatus(phase=Phase.QUEUED, reason=wait.reason, message=wait.message, run_id=job_run.run_id)
        if await self.cache.job_runs.write_status(job_run.meta, job_run.status, view):
            await self._send_event(job_run, view)

    async def _show_orphan(self, job_run: JobRun, known: Run | None) -> None:
        """For a JobRun with no record. `known` is a record with the same id that belongs to another run."""
        if job_run.may_be_admitted:
            if stuck := self.problems.of_job_run(job_run.meta.key):
                await self._show_waiting(job_run, stuck)
            return
        # The record may be lost in a wipe that has not been noticed yet. Recovery would rebuild it from the pod.
        if not await self.semaphore.has_own_ledger() or self.records.peek(job_run.run_id) != known:
            self.queues.wake_scheduler()
            raise Conflict
        governed = self.cache.governed_pods(job_run.meta.namespace, job_run.run_id)
        if known is None and any(pod.trace or (pod.gated and not pod.terminal) for pod in governed):
            # The record is about to be made again from these pods.
            self.queues.run_statuses.add(job_run.meta.key, after=_LOST_WORK_SECONDS)
            return
        view = status.orphan_status(job_run, self.now())
        if wait := self._wait_for_lost_work(job_run):
            # The work may still be running, and a worker's report may still restore the record.
            self.queues.run_statuses.add(job_run.meta.key, after=_LOST_WORK_SECONDS)
            view = status.doubtful_status(job_run, wait)
        await self.cache.job_runs.write_status(job_run.meta, job_run.status, view)

    def _wait_for_lost_work(self, job_run: JobRun) -> Wait | None:
        for hold in self.workers.holds() if job_run.status else ():
            if hold.worker and hold.job == job_run.job_key and hold.run in ("", job_run.run_id):
                cause = "its record was lost from MongoDB"
                return wait_for_worker(job_run.meta.namespace, hold.job, hold.worker, cause, answered=bool(hold.run))
        return None

    async def _send_event(self, before: JobRun, view: JobRunStatus) -> None:
        """Events are for what someone may have to act on. A run that goes well has none."""
        trouble = view.phase in (*FAILURES, Phase.REJECTED) or view.reason in _TROUBLES
        if not trouble or (before.phase, before.status.get("reason")) == (view.phase, view.reason):
            return
        event = new_event(kinds.JOB_RUN, before.meta, view.reason, view.message, self.now())
        try:
            await self.cluster.create(kinds.EVENT, event)
        except (Refused, Unavailable) as error:
            log.info("no Event for %s: %s", before.meta.key, error)


@dataclass(eq=False)
class JobStatusReconciler:
    store: Store
    cache: ClusterCache
    records: RecordCache
    cursors: CursorCache
    semaphore: Semaphore
    scheduler: SchedulerLoop
    problems: Problems
    drivers: ExecutorDrivers
    triggers: Sequence[TriggerDriver]
    throttle: WriteThrottle
    queues: Queues
    now: Clock
    console_url: str | None
    new_results: dict[JobKey, str] = field(default_factory=dict)
    """The id of a run that has ended, and may not be in its job's status yet."""

    async def reconcile(self, key: JobKey) -> None:
        job = self.cache.jobs.items.get(key)
        if job is None:
            self.new_results.pop(key, None)
        if job is None or not self.semaphore.ready:
            return
        if status.is_routine(job, self.cache.rules, self.now()):
            self.throttle.defer(self.queues.job_statuses, key)
        executor = self.drivers[executor_of(job.spec)]
        refusal = await executor.check(job) if job.spec else None
        if not self.semaphore.ready:
            return  # A recovery has begun during the check, so the runs are not known.
        if refusal and refusal.reason is Reason.POD_REFUSED:
            self.queues.job_statuses.add_at(key, status.next_check(job, self.now()))
        now, active = self.now(), self.records.of_job(key)
        granted = self._may_start_despite_pause(key, active)
        if granted:
            # A grant can be withdrawn with no change to the record.
            self.queues.job_statuses.add(key, after=_GRANT_SECONDS)
        unrecorded = self.scheduler.unrecorded_work[key]
        view = status.job_status(job, refusal, active, self.cache.rules, now, unrecorded, granted)
        url = links.job_url(self.console_url, key.namespace, key.name)
        view = view.but(message=view.message or executor.note(job), url=url)
        newest = self.new_results.get(key)
        if newest or not job.status:
            view = await self._with_results(view, job)
        for driver in self.triggers:
            view = await driver.add_status(view, job)
        view = status.with_trigger(view, job, self.cursors.of(key), now)
        if stuck := self.problems.of_job(key):
            view = view.but(message=stuck.message)
        view = damage.in_status(view, job, self.problems.of_cursor(key), self.records.damaged_of_job(key), self.now())
        await self.cache.jobs.write_status(job.meta, job.status, view)
        if self.new_results.get(key) == newest:
            self.new_results.pop(key, None)

    def _may_start_despite_pause(self, key: JobKey, active: Iterable[Run]) -> int:
        """A run whose start is just being saved will still start, and maintenance begins once the job shows no runs."""
        if suspension(self.cache.rules, key, self.now()) is None:
            return 0
        return sum(run.phase == Phase.QUEUED and self.semaphore.grant_of(run) is not None for run in active)

    async def _with_results(self, view: JobStatus, job: JobDefinition) -> JobStatus:
        query = RunQuery(namespace=job.meta.namespace, job=job.meta.name)
        recent = await self.store.find_runs(query.but(phases=RESULTS, limit=10))
        successes = [run for run in recent if run.phase == Phase.SUCCEEDED]
        if recent and not successes:
            successes = await self.store.find_runs(query.but(phases=(Phase.SUCCEEDED,), limit=1))
        return status.with_results(view, recent, next(iter(successes), None))

    async def recover(self) -> None:
        """The last operator may have died before it wrote the latest results into their jobs' statuses."""
        latest, jobs = await self.store.find_runs(RunQuery(phases=RESULTS, limit=500)), self.cache.jobs.items.values()
        busy = [job.key for job in jobs if status.shows_runs(job)]
        self.new_results |= {run.job_key: run.id for run in latest} | dict.fromkeys(busy, "unknown")


@dataclass(eq=False)
class RuleStatusReconciler:
    cache: ClusterCache
    semaphore: Semaphore
    queue: WorkQueue[str]
    now: Clock

    async def reconcile(self, key: str) -> None:
        """A key is `plural:namespace/name`."""
        plural, _, object_key = key.partition(":")
        informer = next(each for each in self.cache.rule_informers if each.kind.plural == plural)
        rule = informer.items.get(ObjectKey(object_key))
        if rule is None or not self.semaphore.ready:
            return
        pending = self._untraced_members(rule) if isinstance(rule, Constraint) else set()
        if pending:
            self.queue.add(key, after=1)
        view = status.rule_status(rule, self.cache.rules, self.now(), pending)
        await informer.write_status(rule.meta, rule.status, view)
        if isinstance(view, PolicyStatus) and isinstance(rule, Policy):
            self.queue.add_at(key, {"Scheduled": rule.spec.from_, "Active": rule.spec.until}.get(view.state))

    def _untraced_members(self, rule: Constraint) -> set[JobKey]:
        """Jobs with work whose pod or JobWorker lacks their new labels, so that a wipe could still undo the change."""
        if not (rule.spec.selector or (rule.spec.shared and rule.spec.shared.selector)):
            return set()
        traces = [(pod.job_key, pod.label_history) for pod in self.cache.unsettled_pods() if not pod.terminal]
        traces += [(JobKey.of(pod.meta.namespace, trace.job), trace.labels) for pod, trace in self.cache.traced_pods()]
        for stored in self.cache.job_workers.items.values():
            traces += [(JobKey.of(stored.meta.namespace, job.name), job.labels) for job in stored.spec.jobs]
        jobs = self.cache.jobs.items

        def is_stricter_now(key: JobKey, history: list[dict[str, str]]) -> bool:
            present = [*history, jobs[key].meta.labels]
            return any(check(key, *history) != check(key, *present) for check in (rule.covers, rule.shares))

        return {key for key, history in traces if key in jobs and is_stricter_now(key, history)}
