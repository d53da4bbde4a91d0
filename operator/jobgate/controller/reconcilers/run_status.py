"""Shows each record in its JobRun's status, and sends Events. No launch waits for this."""

import logging
from contextlib import nullcontext
from dataclasses import dataclass

from jobgate.controller.reconcilers.problems import Problems
from jobgate.controller.runtime.clock import Clock
from jobgate.controller.runtime.cluster_cache import ClusterCache
from jobgate.controller.runtime.failures import Conflict
from jobgate.controller.runtime.queues import Queues
from jobgate.controller.runtime.records import RecordCache
from jobgate.controller.runtime.throttle import WriteThrottle
from jobgate.controller.semaphore import Semaphore, SemaphoreState
from jobgate.controller.workers.registry import WorkerRegistry
from jobgate.core import status
from jobgate.core.model.objects import JobRun, admission_mark
from jobgate.core.model.records import Run
from jobgate.core.ports import Cluster, Refused, Unavailable
from jobgate.core.scheduling.snapshot import Wait
from jobgate.core.scheduling.why_waiting import wait_for_worker
from jobgate.resources import kinds, names
from jobgate.resources.base import format_time
from jobgate.resources.keys import ObjectKey
from jobgate.resources.reasons import Reason
from jobgate.resources.run import FAILURES, JobRunStatus, Phase

log = logging.getLogger(__name__)

_LOST_WORK_SECONDS = 2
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

    async def reconcile(self, key: ObjectKey) -> None:
        job_run = self.cache.job_runs.items.get(key)
        if job_run is None or job_run.phase.final:
            return
        if not self.semaphore.ready:
            # An operator that has been superseded leaves the status to the one that is at work.
            problem = self.semaphore.state is not SemaphoreState.SUPERSEDED and self.semaphore.problem
            if problem and not job_run.status and job_run.may_be_admitted:
                message = f"nothing starts until jobgate can use its store. {problem}"
                await self._show_waiting(job_run, Wait(Reason.STORE_UNAVAILABLE, message))
            return

        run = await self.records.get(job_run.run_id)
        if run is None or run.job_run_key != key:
            await self._show_orphan(job_run, run)
            return
        if job_run.admitted_as is None:
            # A copy that was backed up without this would run again.
            async with self.throttle.urgent(job_run.meta.namespace):
                marked = await self.cache.job_runs.mark(job_run.meta, annotations=admission_mark(run))
            if marked is None:
                return
            job_run = JobRun.read(marked)
        if not job_run.phase.final:
            await self._show(job_run, self.records.peek(run.id) or run)

    async def _show(self, job_run: JobRun, run: Run) -> None:
        self.throttle.defer(self.queues.run_statuses, job_run.meta.key, status.patience(job_run, run.phase))
        view = status.run_status(run)
        view = view.but(ignored_release=job_run.ignored_release or view.ignored_release)
        if stuck := self.problems.of_run(run):
            view = view.but(reason=stuck.reason, message=stuck.message)
        async with self.throttle.urgent(run.namespace) if view.phase.final else nullcontext():
            written = await self.cache.job_runs.write_status(job_run.meta, job_run.status, view)
        if written:
            await self._announce(job_run, view)

    async def _show_waiting(self, job_run: JobRun, wait: Wait) -> None:
        """For a JobRun that has no record yet."""
        view = JobRunStatus(phase=Phase.QUEUED, reason=wait.reason, message=wait.message, run_id=job_run.run_id)
        if await self.cache.job_runs.write_status(job_run.meta, job_run.status, view):
            await self._announce(job_run, view)

    async def _show_orphan(self, job_run: JobRun, known: Run | None) -> None:
        """`known` is a record that has its id, but is another run's."""
        if job_run.may_be_admitted:
            if stuck := self.problems.of_job_run(job_run.meta.key):
                await self._show_waiting(job_run, stuck)
            return
        # The record may have gone in a wipe that recovery has yet to notice, and to repair from the pod.
        if not await self.semaphore.has_own_ledger() or self.records.peek(job_run.run_id) != known:
            self.queues.wake_scheduler()
            raise Conflict
        view = status.orphan_status(job_run, self.now())
        if wait := self._wait_for_lost_work(job_run):
            # Its work may still run, and a worker may yet bring its record back.
            self.queues.run_statuses.add(job_run.meta.key, after=_LOST_WORK_SECONDS)
            view = status.doubtful_status(job_run, wait)
        await self.cache.job_runs.write_status(job_run.meta, job_run.status, view)

    def _wait_for_lost_work(self, job_run: JobRun) -> Wait | None:
        for hold in self.workers.holds() if job_run.status else ():
            if hold.worker and hold.job == job_run.job_key and hold.run in ("", job_run.run_id):
                cause = "its record was lost from MongoDB"
                return wait_for_worker(job_run.meta.namespace, hold.job, hold.worker, cause, answered=bool(hold.run))
        return None

    async def _announce(self, before: JobRun, view: JobRunStatus) -> None:
        """Events are for what someone may have to act on. A run that goes well has none."""
        trouble = view.phase in (*FAILURES, Phase.REJECTED) or view.reason in _TROUBLES
        if not trouble or (before.phase, before.status.get("reason")) == (view.phase, view.reason):
            return
        meta, now = before.meta, format_time(self.now())
        subject = {"apiVersion": names.API_VERSION, "kind": kinds.JOB_RUN.name, "namespace": meta.namespace}
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"namespace": meta.namespace, "generateName": f"{meta.name}-"},
            "involvedObject": {**subject, "name": meta.name, "uid": meta.uid},
            "type": "Warning",
            "reason": view.reason,
            "message": view.message[:1000],
            "source": {"component": "jobgate"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        try:
            await self.cluster.create(kinds.EVENT, event)
        except (Refused, Unavailable) as error:
            log.info("no Event for %s: %s", meta.key, error)
