"""Gives each existing Job or pod its record, fails it if its run has ended, and cleans up the traces on its pods."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from jobgate.controller.executors.existing.notices import Notices
from jobgate.controller.executors.existing.workloads import Workloads
from jobgate.controller.executors.pod_logs import LogSaver
from jobgate.controller.executors.stopped_pods import StopEvidence
from jobgate.controller.reconcilers.admission import Admitter
from jobgate.controller.runtime import Clock, ClusterCache, Queues, RecordCache, together
from jobgate.controller.semaphore import Semaphore
from jobgate.core.executors.existing import selection, tracking
from jobgate.core.executors.existing.cleanup import TraceAction, is_log_due, logged_containers, trace_action
from jobgate.core.model.pods import Pod
from jobgate.core.model.records import Outcome, Run
from jobgate.core.model.workloads import BatchJob, PodTrace
from jobgate.core.ports import Refused, StoreUnavailable
from jobgate.core.run import job_runs, lifecycle
from jobgate.core.scheduling import admission
from jobgate.core.scheduling.snapshot import Wait
from jobgate.resources.base import format_duration
from jobgate.resources.keys import JobKey, ObjectKey
from jobgate.resources.reasons import Reason
from jobgate.resources.run import Phase

log = logging.getLogger(__name__)


@dataclass(eq=False)
class WorkloadReconciler:
    """A key is the namespace and the run's id."""

    logs: LogSaver
    cache: ClusterCache
    records: RecordCache
    semaphore: Semaphore
    admitter: Admitter
    workloads: Workloads
    notices: Notices
    evidence: StopEvidence
    queues: Queues
    now: Clock
    _logs_saved: set[str] = field(default_factory=set)
    """The UIDs of the stopped pods whose log is saved, and whose trace has not ended yet."""

    async def reconcile(self, key: ObjectKey) -> None:
        try:
            await self._reconcile(key)
        except StoreUnavailable:
            # The scheduler then notices the outage too, so that the owner gets an Event about it.
            self.queues.wake_scheduler()
            raise

    async def _reconcile(self, key: ObjectKey) -> None:
        pods = self.cache.governed_pods(key.namespace, key.name)
        has_work = any(pod.trace or pod.has_finalizer for pod in pods) or tracking.waiting_pods(pods)
        if not self.semaphore.ready:
            if problem := self.semaphore.store_problem:
                self.notices.set(key, problem)
            return
        run = await self.records.get(key.name) if has_work else self.records.peek(key.name)
        if run is None and has_work:
            run = await self._admit(key, pods)
        if run and run.damage and not run.phase.final:
            return
        if run or not has_work:
            self.notices.set(key, None)
        pods = self.cache.governed_pods(key.namespace, key.name)
        cleared = self._cleared(run, pods)
        ending = [self._end_workload(run, pods)] if run and run.phase.final else []
        await together(*ending, *(self._clean_up(key, pod, run, cleared) for pod in pods))

    async def _admit(self, key: ObjectKey, pods: list[Pod]) -> Run | None:
        let_go = next((pod.trace for pod in pods if pod.trace and not pod.gated), None)
        waiting = tracking.waiting_pods(pods)
        if not (let_go or waiting):
            return None
        assert pods[0].governed
        job = await self.workloads.job_of(key.namespace, pods[0].governed.workload)
        if let_go:
            return await self._adopt(key, pods, job, let_go)

        definitions = selection.selecting(self.cache.existing_definitions(key.namespace), waiting[0], job)
        last_chance = waiting[0].meta.created_at + admission.DEFINITION_WAIT
        usable = len(definitions) == 1 and definitions[0].spec
        if not usable and (len(definitions) > 1 or last_chance <= self.now()):
            # The work is about to be failed, so the definitions must not be outdated.
            await self.cache.jobs.relist_in(key.namespace)
            definitions = selection.selecting(self.cache.existing_definitions(key.namespace), waiting[0], job)
        if not definitions or (len(definitions) == 1 and definitions[0].spec is None and self.now() < last_chance):
            await self._wait_for_definition(key, waiting, job, definitions[0].problem if definitions else None)
            return None

        first = definitions[0]
        draft = selection.draft(first.key, pods, job, self.cache.job_runs.group(first.key), self.now())
        draft = draft.but(parameters=selection.keys_of(first, waiting[0], job, self.cache.rules))
        if len(definitions) > 1:
            message = selection.selected_twice(tracking.workload_of(draft).title, definitions)
            # A rejection would raise no alert, although the work can never run.
            failed = lifecycle.finish(draft, lifecycle.failed(Reason.SELECTED_TWICE, message), self.now())
            return await self.records.save(failed)
        async with self.admitter.one_at_a_time(first.key):
            return await self.admitter.save(self.admitter.decide(draft))

    async def _wait_for_definition(
        self, key: ObjectKey, waiting: list[Pod], job: BatchJob | None, problem: str | None
    ) -> None:
        reason = Reason.INVALID_DEFINITION if problem else Reason.JOB_NOT_FOUND
        cause = f"its JobDefinition is invalid: {problem}" if problem else "no JobDefinition selects it"
        limit = format_duration(admission.DEFINITION_WAIT)
        last_chance = waiting[0].meta.created_at + admission.DEFINITION_WAIT
        if self.now() < last_chance:
            self.notices.set(key, Wait(reason, f"{cause}; it is failed if that lasts for {limit}"))
            self.queues.workloads.add_at(key, last_chance)
        else:
            await self.workloads.end(job, waiting, lifecycle.failed(reason, f"{cause}, after {limit}"), self.now())

    async def _adopt(self, key: ObjectKey, pods: list[Pod], job: BatchJob | None, trace: PodTrace) -> Run:
        job_key = JobKey.of(key.namespace, trace.job)
        draft = selection.draft(job_key, pods, job, self.cache.job_runs.group(job_key), self.now())
        run = tracking.adopt(selection.already_running(draft, trace, self.cache.jobs.items.get(job_key)), pods)
        if run.job_run_uid is None:
            # The work runs anyway, so its record does not depend on the JobRun.
            with suppress(Refused):
                created = await self.cache.job_runs.create(job_runs.job_run_for(run))
                run = run.but(job_run_uid=created["metadata"]["uid"])
        log.info("adopted %s, which had no record", tracking.workload_of(run).title, extra={"run_id": run.id})
        return await self.records.save(run)

    def _cleared(self, run: Run | None, pods: Sequence[Pod]) -> set[str]:
        if run is None or run.phase.final:
            return set()
        if grant := self.semaphore.grant_of(run):
            return {pod.meta.uid for pod in pods if pod.trace and pod.trace.token == grant.token}
        return {pod.meta.uid for pod in tracking.cleared_pods(run, pods, self.semaphore.epoch.value, self.now())}

    async def _end_workload(self, run: Run, pods: Sequence[Pod]) -> None:
        """Nothing lets its pods go any more, so they must not be left waiting."""
        if run.workload is None:
            left = tracking.waiting_pods(pods)
            workload = left[0].governed.workload if left and left[0].governed else None
            job = await self.workloads.job_of(run.namespace, workload) if workload else None
        else:
            left = [pod for pod in pods if pod.gated or (pod.trace and (pod.trace.token or run.attempts))]
            # Without its definition, a Job that has no waiting pod is simply not governed any more.
            is_free = run.reason == Reason.JOB_DELETED and not left
            may_go_on = run.phase != Phase.SUCCEEDED and not run.workload.verdict and not is_free
            job = await self.workloads.job_of(run.namespace, run.workload) if may_go_on else None
        outcome = Outcome(phase=run.phase, reason=run.reason, message=run.message)
        await self.workloads.end(job, left, outcome, run.sorted_at)

    async def _clean_up(self, key: ObjectKey, pod: Pod, run: Run | None, cleared: set[str]) -> None:
        if run and pod.trace:
            await self._save_log(pod, run)
        action = trace_action(pod, run, cleared)
        if action is TraceAction.END_ON_EVIDENCE and not await self.evidence.is_over(
            pod, partial(self.queues.workloads.add_at, key)
        ):
            return
        if action is TraceAction.TAKE_BACK:
            await self.workloads.write_trace(pod, None)
        elif action and pod.trace:
            if not (pod.terminal or pod.meta.deleting):
                # It must not continue if its node comes back.
                if (deleted := await self.workloads.delete(pod)) is None:
                    return
                pod = deleted
            await self.workloads.write_trace(pod, pod.trace and pod.trace.but(ended=True))
            self._logs_saved.discard(pod.meta.uid)
            self.evidence.forget(pod.meta.key)

    async def _save_log(self, pod: Pod, run: Run) -> None:
        """As early as possible, since an owner may delete the pod, and with it the log, as soon as it has ended."""
        attempt = next((each for each in reversed(run.attempts) if each.pod_uid == pod.meta.uid), None)
        is_kept = attempt and (attempt.number <= tracking.MAX_KEPT_ATTEMPTS or run.phase.final)
        if attempt and is_kept and is_log_due(pod, attempt) and pod.meta.uid not in self._logs_saved:
            await self.logs.save(pod.meta, logged_containers(pod), run, attempt.launch)
            if pod.terminal:
                self._logs_saved.add(pod.meta.uid)
