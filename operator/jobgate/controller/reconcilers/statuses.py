"""The one writer of status. It runs off the critical path, and writes only on change."""

import logging
from contextlib import nullcontext
from typing import Any

from jobgate.controller.reconcilers import damage, problems
from jobgate.controller.reconcilers.template_check import check_template
from jobgate.controller.runtime.failures import Conflict
from jobgate.controller.runtime.informer import Informer
from jobgate.controller.semaphore import SemaphoreState
from jobgate.controller.state import State
from jobgate.core import status
from jobgate.core.executors.worker import job_workers
from jobgate.core.model.objects import Constraint, JobDefinition, JobRun, Meta, Policy, admission_mark
from jobgate.core.model.records import Run, RunQuery, key_of
from jobgate.core.ports import Refused, Unavailable
from jobgate.core.scheduling import holds
from jobgate.core.scheduling.rules import Wait
from jobgate.core.scheduling.scheduler import wait_for_worker
from jobgate.resources import kinds, names
from jobgate.resources.base import Json, Model, format_time
from jobgate.resources.definition import JobStatus
from jobgate.resources.reasons import Reason
from jobgate.resources.run import FAILURES, RESULTS, JobRunStatus, Phase

log = logging.getLogger(__name__)

_LOST_WORK_SECONDS = 2
_TROUBLES = (Reason.NO_EVIDENCE, Reason.STUCK, Reason.RETRY_DELAY, Reason.RELEASED)


class StatusReconciler:
    def __init__(self, state: State) -> None:
        self._state = state

    async def _write(self, cache: Informer[Any], meta: Meta, old: Json, new: Model) -> bool:
        if (body := new.to_json()) == old:
            return False
        written = await self._state.cluster.write_status(cache.kind, meta, body)
        if written is None:
            await cache.fetch(meta.key)
            raise Conflict
        cache.observe(written)
        return True

    async def reconcile_run(self, key: str) -> None:
        state, requests = self._state, self._state.cache.job_runs
        request = requests.items.get(key)
        if request is None or request.phase.final:
            return
        if not state.semaphore.ready:
            # An operator that has been superseded leaves the status to the one that is at work.
            problem = state.semaphore.state is not SemaphoreState.SUPERSEDED and state.semaphore.problem
            if problem and not request.status and request.may_be_admitted:
                message = f"nothing starts until jobgate can use its store. {problem}"
                await self._show_waiting(request, Wait(Reason.STORE_UNAVAILABLE, message))
            return

        run = await state.records.get(request.run_id)
        if run is None or (run.namespace, run.name) != (request.meta.namespace, request.meta.name):
            await self._show_orphan(request, run)
            return
        if request.admitted_as is None:
            # A copy that was backed up without this would run again.
            async with state.throttle.urgent(request.meta.namespace):
                marked = await state.cluster.mark(kinds.JOB_RUN, request.meta, annotations=admission_mark(run))
            if marked is None:
                return
            requests.observe(marked)
            request = JobRun.read(marked)
        if not request.phase.final:
            await self._show(request, state.records.peek(run.id) or run)

    async def _show(self, request: JobRun, run: Run) -> None:
        state = self._state
        state.throttle.defer(state.queues.run_statuses, request.meta.key, status.patience(request, run.phase))
        view = status.run_status(run)
        view = view.but(ignored_release=request.ignored_release or view.ignored_release)
        if stuck := problems.of_run(state, run):
            view = view.but(reason=stuck.reason, message=stuck.message)
        async with state.throttle.urgent(run.namespace) if view.phase.final else nullcontext():
            written = await self._write(state.cache.job_runs, request.meta, request.status, view)
        if written:
            await self._announce(request, view)

    async def _show_waiting(self, request: JobRun, wait: Wait) -> None:
        """For a JobRun that has no record yet."""
        view = JobRunStatus(phase=Phase.QUEUED, reason=wait.reason, message=wait.message, run_id=request.run_id)
        if await self._write(self._state.cache.job_runs, request.meta, request.status, view):
            await self._announce(request, view)

    async def _show_orphan(self, request: JobRun, known: Run | None) -> None:
        """`known` is a record that has its id, but is another run's."""
        state = self._state
        if request.may_be_admitted:
            if stuck := problems.of_request(state, request.meta.key):
                await self._show_waiting(request, stuck)
            return
        # The record may have gone in a wipe that recovery has yet to notice, and to repair from the pod.
        if not await state.semaphore.has_own_ledger() or state.records.peek(request.run_id) != known:
            state.queues.scheduler.add()
            raise Conflict
        view = status.orphan_status(request, state.now())
        if wait := self._wait_for_lost_work(request):
            # Its work may still run, and a worker may yet bring its record back.
            state.queues.run_statuses.add(request.meta.key, after=_LOST_WORK_SECONDS)
            view = status.doubtful_status(request, wait)
        await self._write(state.cache.job_runs, request.meta, request.status, view)

    def _wait_for_lost_work(self, request: JobRun) -> Wait | None:
        for hold in self._state.workers.holds() if request.status else ():
            if hold.worker and hold.job == request.job_key and hold.run in ("", request.run_id):
                cause = "its record was lost from MongoDB"
                return wait_for_worker(request.meta.namespace, hold.job, hold.worker, cause, answered=bool(hold.run))
        return None

    async def _announce(self, before: JobRun, view: JobRunStatus) -> None:
        """Events are for what someone may have to act on. A run that goes well has none."""
        trouble = view.phase in (*FAILURES, Phase.REJECTED) or view.reason in _TROUBLES
        if not trouble or (before.phase, before.status.get("reason")) == (view.phase, view.reason):
            return
        meta, now = before.meta, format_time(self._state.now())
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
            await self._state.cluster.create(kinds.EVENT, event)
        except (Refused, Unavailable) as error:
            log.info("no Event for %s: %s", meta.key, error)

    async def reconcile_job(self, key: str) -> None:
        state = self._state
        job = state.cache.jobs.items.get(key)
        if job is None:
            state.new_results.pop(key, None)
        if job is None or not state.semaphore.ready:
            return
        if status.is_routine(job, state.cache.rules, state.now()):
            state.throttle.defer(state.queues.job_statuses, key)
        reason, problem = await check_template(state, job)
        rules, now = state.cache.rules, state.now()
        view = status.job_status(
            job, problem, state.records.of_job(key), rules, now, state.unrecorded_work[key], reason
        )
        news = state.new_results.get(key)
        if news or not job.status:
            view = await self._with_results(view, job)
        topic = job.spec.messages.topic if job.spec and job.spec.messages else None
        backlog = await state.store.backlog(job.meta.namespace, topic) if topic else 0
        view = status.with_trigger(view, job, state.cursors.of(key), backlog, now)
        if stuck := problems.of_job(state, key):
            view = view.but(message=stuck.message)
        await self._write(state.cache.jobs, job.meta, job.status, damage.in_status(state, job, view))
        if state.new_results.get(key) == news:
            state.new_results.pop(key, None)

    async def _with_results(self, view: JobStatus, job: JobDefinition) -> JobStatus:
        store, query = self._state.store, RunQuery(namespace=job.meta.namespace, job=job.meta.name)
        recent = await store.find_runs(query.but(phases=RESULTS, limit=10))
        successes = [run for run in recent if run.phase == Phase.SUCCEEDED]
        if recent and not successes:
            successes = await store.find_runs(query.but(phases=(Phase.SUCCEEDED,), limit=1))
        return status.with_results(view, recent, next(iter(successes), None))

    async def reconcile_rule(self, key: str) -> None:
        state = self._state
        plural, _, object_key = key.partition(":")
        cache = next(each for each in state.cache.rule_informers if each.kind.plural == plural)
        rule = cache.items.get(object_key)
        if rule is None or not state.semaphore.ready:
            return
        pending = self._untraced_members(rule) if isinstance(rule, Constraint) and rule.spec.selector else set()
        if pending:
            state.queues.rule_statuses.add(key, after=1)
        view = status.rule_status(rule, state.cache.rules, state.now(), pending)
        await self._write(cache, rule.meta, rule.status, view)
        if isinstance(rule, Policy) and rule.in_force(state.now()):
            state.wake_at(state.queues.rule_statuses, key, rule.spec.until)

    def _untraced_members(self, rule: Constraint) -> set[str]:
        """Jobs with work whose pod or JobWorker lacks their new labels, so that a wipe could still undo the change."""
        cache = self._state.cache
        traces = [(holds.of_pod(pod).job, pod.label_history) for pod in cache.unsettled_pods() if not pod.terminal]
        for stored in cache.job_workers.items.values():
            traces += [(key_of(stored.meta.namespace, job.name), job.labels) for job in stored.spec.jobs]
        return {
            key
            for key, history in traces
            if (job := cache.jobs.items.get(key))
            and rule.covers(key, job.meta.labels)
            and not rule.covers(key, *history)
        }

    async def reconcile_worker(self, key: str) -> None:
        state = self._state
        stored, session = state.cache.job_workers.items.get(key), state.workers.sessions.get(key)
        if stored is None or session is None or not state.semaphore.ready:
            return
        state.throttle.defer(state.queues.worker_statuses, key)
        view = job_workers.status(stored, not session.holds.unanswered, state.workers.doubt(session))
        await self._write(state.cache.job_workers, stored.meta, stored.status, view)
