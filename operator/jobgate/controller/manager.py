"""Starts the loops, and says which change wakes which."""

import asyncio
from dataclasses import replace
from functools import partial

from jobgate.controller.reconcilers.pods import PodReconciler
from jobgate.controller.reconcilers.pruning import SETTLE, Pruner
from jobgate.controller.reconcilers.runs import RunReconciler
from jobgate.controller.reconcilers.scheduler import SchedulerLoop
from jobgate.controller.reconcilers.statuses import StatusReconciler
from jobgate.controller.reconcilers.triggers import TriggerReconciler
from jobgate.controller.runtime.clock import watch_for_steps
from jobgate.controller.runtime.informer import Object
from jobgate.controller.state import Clock, Options, State, wall_clock
from jobgate.controller.workers.reconciler import WorkerReconciler
from jobgate.core.model.objects import Constraint, JobDefinition, JobRun, JobWorker, Policy
from jobgate.core.model.pods import Node, Pod
from jobgate.core.model.records import Run, key_of
from jobgate.core.ports import Cluster, Store, Unavailable
from jobgate.resources.kinds import Kind

# Statuses that are about to change again are not worth a write.
_RUN_STATUS_DELAY = 0.3
# While others wait, a finished run's status and log give the next launch a head start at the API server.
_HANDOVER = 0.2
_SUMMARY_DELAY = 1.0
_PRUNE_EVERY = 3600


def _same_intent(old: Object | None, new: Object | None) -> bool:
    """Whether only the status changed."""
    if old is None or new is None:
        return False
    before, after = ((each.meta.uid, each.meta.generation, each.meta.labels) for each in (old, new))
    return before == after


class Manager:
    def __init__(self, store: Store, cluster: Cluster, options: Options, clock: Clock = wall_clock) -> None:
        self.state = state = State(store, cluster, clock, options)
        self._queues, self._cache = state.queues, state.cache
        self._scheduler = SchedulerLoop(state, self._after_recovery)
        state.records.listeners.append(self._record_changed)
        state.records.loss_listeners.append(lambda _: state.want_resync())
        state.cursors.listeners.append(self._cursors_changed)
        state.cache.jobs.listeners.append(self._job_changed)
        state.cache.job_runs.listeners.append(self._request_changed)
        state.cache.pods.listeners.append(self._pod_changed)
        state.cache.nodes.listeners.append(self._node_changed)
        state.cache.job_workers.listeners.append(self._job_worker_changed)
        state.queues.runs.failures.on_change = self._stuck_changed
        state.queues.refresh.failures.on_change = self._stuck_namespace_changed
        state.queues.triggers.failures.on_change = state.queues.job_statuses.add
        for cache in state.cache.rule_informers:
            cache.listeners.append(partial(self._rule_changed, cache.kind))

    async def run(self) -> None:
        state, queues = self.state, self._queues
        statuses = StatusReconciler(state)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(queues.scheduler.run(self._scheduler.reconcile))
            tasks.create_task(queues.refresh.run(state.refresher.reconcile, per_namespace=4))
            tasks.create_task(queues.runs.run(RunReconciler(state).reconcile, per_namespace=16))
            tasks.create_task(queues.workers.run(WorkerReconciler(state).reconcile, per_namespace=16))
            tasks.create_task(queues.triggers.run(TriggerReconciler(state).reconcile, per_namespace=16))
            tasks.create_task(queues.pods.run(PodReconciler(state).reconcile, per_namespace=4))
            tasks.create_task(queues.run_statuses.run(statuses.reconcile_run, per_namespace=4))
            tasks.create_task(queues.job_statuses.run(statuses.reconcile_job, per_namespace=2))
            tasks.create_task(queues.rule_statuses.run(statuses.reconcile_rule))
            tasks.create_task(queues.worker_statuses.run(statuses.reconcile_worker))
            tasks.create_task(queues.pruning.run(Pruner(state).reconcile))
            tasks.create_task(self._prune_regularly())
            tasks.create_task(watch_for_steps(state.now, self._clock_stepped))
            for cache in self._cache.informers.values():
                tasks.create_task(cache.resync(state.options.resync_seconds))
            while True:
                state.want_resync()
                await asyncio.sleep(state.options.resync_seconds)

    async def _prune_regularly(self) -> None:
        """Records age out even when their job never runs again."""
        pause = self.state.options.resync_seconds
        while True:
            await asyncio.sleep(pause)
            try:
                keys = await self.state.store.job_keys()
            except Unavailable:
                continue
            for position, key in enumerate(keys):
                self._queues.pruning.add(key, after=_PRUNE_EVERY * position / len(keys))
            pause = _PRUNE_EVERY

    def _after_recovery(self, was_in_doubt: bool) -> None:
        """While the store was in doubt the other loops dropped their work, so all of it is queued again."""
        queues, cache = self._queues, self._cache
        if was_in_doubt:
            self.state.workers.start_listening()
        for run in self.state.records.active.values():
            if was_in_doubt or not run.waiting or self.state.semaphore.grant_of(run):
                queues.runs.add(run.id)
            if run.worker_key:
                queues.workers.add(run.worker_key)
        for key in cache.job_workers.items:
            queues.workers.add(key)
        for key, pod in cache.pods.items.items():
            if pod.has_finalizer or not pod.terminal:
                queues.pods.add(key)
        for key, request in cache.job_runs.items.items():
            if not request.phase.final:
                self._scheduler.requests.keys.add(key)
                queues.run_statuses.add(key, after=_RUN_STATUS_DELAY)
        for key, job in cache.jobs.items.items():
            # Another operator may have stored messages that this one was not told of.
            if was_in_doubt or (job.spec and job.spec.messages):
                queues.triggers.add(key)
        if was_in_doubt:
            for key in cache.jobs.items:
                queues.job_statuses.add(key, after=_SUMMARY_DELAY)
            self._wake_rule_statuses(None)

    def _clock_stepped(self) -> None:
        self._queues.scheduler.add()
        self._after_recovery(was_in_doubt=True)

    def _record_changed(self, old: Run | None, run: Run) -> None:
        queues = self._queues
        if (before := old.worker_key if old else None) != run.worker_key:
            for key in filter(None, (before, run.worker_key)):
                queues.workers.add(key, after=_SUMMARY_DELAY)
        handover = _HANDOVER if self.state.waits else 0
        queues.run_statuses.add(
            key_of(run.namespace, run.name), after=handover if run.phase.final else _RUN_STATUS_DELAY
        )
        if not run.phase.final:
            queues.runs.add(run.id)
        elif old is None and run.attempts:
            return  # Only read back from the store.
        if old is None or (old.phase, old.launch) != (run.phase, run.launch):
            queues.job_statuses.add(run.job_key, after=_SUMMARY_DELAY)
            queues.triggers.add(run.job_key)
        if old is None or (old.phase.final, old.launch, old.waiting and run.waiting) != (
            run.phase.final,
            run.launch,
            run.waiting,
        ):
            queues.scheduler.add()
            for pod in self._cache.pods_of(run.namespace, run.id):
                queues.pods.add(pod.meta.key, after=0 if pod.meta.deleting else handover)
        elif old.current and old.current.pod and run.current and not run.current.pod:
            # A remote job has given up on its adapter.
            queues.pods.add(key_of(run.namespace, old.current.pod))
        if run.phase.final:
            self.state.new_results[run.job_key] = run.id
            queues.pruning.add(run.job_key, after=SETTLE.total_seconds())

    def _stuck_changed(self, run_id: str) -> None:
        if run := self.state.records.peek(run_id):
            self._queues.run_statuses.add(key_of(run.namespace, run.name))

    def _stuck_namespace_changed(self, namespace: str) -> None:
        self._queues.scheduler.add()
        for key, request in self._cache.job_runs.items.items():
            if request.meta.namespace == namespace and not request.phase.final:
                self._queues.run_statuses.add(key)

    def _cursors_changed(self, job_key: str) -> None:
        self._queues.triggers.add(job_key)
        self._queues.job_statuses.add(job_key, after=_SUMMARY_DELAY)

    def _job_changed(self, old: JobDefinition | None, new: JobDefinition | None) -> None:
        job = new or old
        assert job
        if _same_intent(old, new):
            return
        self._wake_job(job.meta.key)
        self._wake_rule_statuses(job.meta.namespace)
        for session in self.state.workers.sessions_holding(job):
            self._queues.workers.add(session.worker.key)
        if old and new:
            self._queues.pruning.add(job.meta.key, after=_SUMMARY_DELAY)

    def _request_changed(self, old: JobRun | None, new: JobRun | None) -> None:
        if old and (new is None or not _same_intent(old, new) or new.meta.deleting):
            self._queues.runs.add(old.run_id)
        if old and old.meta.key in self.state.unadmitted and not _same_intent(old, new):
            self._scheduler.requests.add(old.meta.key)
        if new is None:
            return
        if not new.phase.final:
            self._queues.run_statuses.add(new.meta.key, after=_RUN_STATUS_DELAY)
            if new.may_be_admitted and (old is None or old.meta.uid != new.meta.uid):
                self._scheduler.requests.add(new.meta.key)
        elif old is None or not old.phase.final:
            self._queues.pruning.add(new.job_key, after=SETTLE.total_seconds())

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        assert pod
        self._queues.pods.add(pod.meta.key)
        for key, session in self.state.workers.sessions.items():
            if session.worker.pod_uid == pod.meta.uid:
                session.pod = replace(session.pod, last=pod)
                self._queues.workers.add(key)
        if pod.run_id in self.state.records.active:
            self._queues.runs.add(pod.run_id)
        if "Unknown" in (old and old.phase, new and new.phase):
            self._stuck_changed(pod.run_id)
        if pod.meta.key in self.state.semaphore.counted_pods and not (new and new.gated and not new.meta.deleting):
            self._queues.scheduler.add()

    def _job_worker_changed(self, old: JobWorker | None, new: JobWorker | None) -> None:
        stored = new or old
        assert stored
        self._queues.workers.add(stored.meta.key, after=0 if stored.meta.deleting else _SUMMARY_DELAY)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        node = new or old
        assert node
        if (
            old
            and new
            and (old.since, old.ready, old.silent, old.out_of_service)
            == (new.since, new.ready, new.silent, new.out_of_service)
        ):
            return
        for run in self.state.records.active.values():
            if run.current and run.current.node == node.meta.name:
                self._queues.runs.add(run.id)
        for pod in self._cache.unsettled_pods():
            if pod.node == node.meta.name and pod.meta.deleting:
                self._queues.pods.add(pod.meta.key)
        for key, session in self.state.workers.sessions.items():
            if session.worker.pod and session.worker.node == node.meta.name:
                self._queues.workers.add(key)

    def _rule_changed(self, kind: Kind, old: Constraint | Policy | None, new: Constraint | Policy | None) -> None:
        rule = new or old
        assert rule
        # The status turning Expired is how a policy's end is noticed.
        expired = old and new and old.status.get("state") == "Active" != new.status.get("state")
        if _same_intent(old, new) and not expired:
            return
        self._queues.rule_statuses.add(f"{kind.plural}:{rule.meta.key}")
        self._queues.scheduler.add()
        if isinstance(rule, Policy):
            for key, job in self._cache.jobs.items.items():
                if any(each and each.covers(key, job.meta.labels) for each in (old, new)):
                    self._wake_job(key)

    def _wake_job(self, key: str) -> None:
        self._queues.scheduler.add()
        self._queues.triggers.add(key)
        self._queues.job_statuses.add(key, after=_RUN_STATUS_DELAY)
        for run in self.state.records.of_job(key):
            self._queues.runs.add(run.id)

    def _wake_rule_statuses(self, namespace: str | None) -> None:
        for cache in self._cache.rule_informers:
            for key, rule in cache.items.items():
                if namespace is None or rule.meta.namespace in (namespace, ""):
                    self._queues.rule_statuses.add(f"{cache.kind.plural}:{key}", after=_SUMMARY_DELAY)
