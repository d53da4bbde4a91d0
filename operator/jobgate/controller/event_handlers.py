"""Says which change wakes which loop. A handler only adds keys to queues."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter

from jobgate.controller.reconcilers.admission import JobRunAdmission
from jobgate.controller.reconcilers.pruning import SETTLE
from jobgate.controller.reconcilers.scheduler import SchedulerLoop
from jobgate.controller.reconcilers.statuses import JobStatusReconciler
from jobgate.controller.runtime import Clock, ClusterCache, CursorCache, Queues, RecordCache
from jobgate.controller.runtime.informer import Object
from jobgate.controller.semaphore import Semaphore
from jobgate.controller.triggers.base import TriggerDriver
from jobgate.controller.triggers.outbox import EVERYTHING
from jobgate.controller.workers.registry import WorkerRegistry
from jobgate.core.model.graph import MAX_CHILDREN
from jobgate.core.model.job_holds import JobHold
from jobgate.core.model.objects import Constraint, JobDefinition, JobRun, JobWorker, Policy
from jobgate.core.model.pods import Node, Pod
from jobgate.core.model.records import Run
from jobgate.core.triggers.registry import trigger_of
from jobgate.resources import names
from jobgate.resources.keys import JobKey, ObjectKey
from jobgate.resources.kinds import Kind

# Statuses that are about to change again are not worth a write.
_RUN_STATUS_DELAY = 0.3
# While other runs wait, a finished run's status and log are delayed, so that the next launch is served first.
_HANDOVER_DELAY = 0.2
_SUMMARY_DELAY = 1.0
_stage = attrgetter("phase", "launch", "awaits_result")
_health = attrgetter("since", "ready", "silent", "out_of_service")


def _only_status_changed(old: Object | None, new: Object | None) -> bool:
    if old is None or new is None:
        return False
    before, after = ((each.meta.uid, each.meta.generation, each.meta.labels) for each in (old, new))
    return before == after


@dataclass(eq=False)
class EventHandlers:
    cache: ClusterCache
    records: RecordCache
    cursors: CursorCache
    semaphore: Semaphore
    workers: WorkerRegistry
    scheduler: SchedulerLoop
    admission: JobRunAdmission
    job_statuses: JobStatusReconciler
    triggers: Sequence[TriggerDriver]
    queues: Queues
    now: Clock

    def __post_init__(self) -> None:
        self.scheduler.after_recovery = self.after_recovery
        self.records.listeners.append(self._record_changed)
        self.records.loss_listeners.append(lambda _: self.scheduler.request_resync())
        self.cursors.listeners.append(self._cursors_changed)
        self.cache.jobs.listeners.append(self._job_changed)
        self.cache.job_runs.listeners.append(self._job_run_changed)
        self.cache.job_holds.listeners.append(self._job_hold_changed)
        self.cache.pods.listeners.append(self._pod_changed)
        self.cache.nodes.listeners.append(self._node_changed)
        self.cache.job_workers.listeners.append(self._job_worker_changed)
        self.queues.runs.failures.on_change = self._wake_run_status
        self.queues.refresh.failures.on_change = self._stuck_namespace_changed
        self.queues.triggers.failures.on_change = self._stuck_job_changed
        for informer in self.cache.rule_informers:
            informer.listeners.append(partial(self._rule_changed, informer.kind))

    def after_recovery(self, was_interrupted: bool) -> None:
        """The other loops drop their work while the semaphore is not ready, so all of it is queued again."""
        queues, cache = self.queues, self.cache
        if was_interrupted:
            self.workers.start_listening()
        for run in self.records.active.values():
            if was_interrupted or not run.waiting or run.workload or self.semaphore.grant_of(run):
                queues.runs.add(run.id)
            if run.worker_key:
                queues.workers.add(run.worker_key)
        for hold in cache.job_holds.items.values():
            queues.runs.add(hold.meta.uid)
        for key in cache.job_workers.items:
            queues.workers.add(key)
        for pod in cache.pods.items.values():
            if pod.has_finalizer or pod.trace or not pod.terminal:
                self._wake_pod(pod)
        for namespace in cache.namespaces_with_existing_work():
            queues.discovery.add(namespace, after=_SUMMARY_DELAY)
        for key, job_run in cache.job_runs.items.items():
            if not job_run.phase.final:
                self.admission.keys.add(key)
                queues.run_statuses.add(key, after=_RUN_STATUS_DELAY)
        if was_interrupted:
            self._wake_all_jobs()
            self._wake_rule_statuses(None)
        else:
            for job in cache.jobs.items.values():
                if any(driver.needs_resync(job) for driver in self.triggers):
                    queues.triggers.add(job.key)
        for driver in self.triggers:
            driver.after_resync()
        queues.outbox.add(EVERYTHING)

    def _wake_all_jobs(self) -> None:
        """There can be thousands of idle jobs, and those that have something to do must not wait behind them."""
        queues, now = self.queues, self.now()
        due, not_due, idle = [], [], []
        for job in self.cache.jobs.items.values():
            key, time = job.key, trigger_of(job.spec).may_be_due_at(job, now)
            if time and time <= now:
                due.append((time, key))
            else:
                not_due.append(key)
                queues.triggers.add_at(key, time)
            if self.records.of_job(key) or key in self.job_statuses.new_results:
                queues.job_statuses.add(key, after=_SUMMARY_DELAY)
            else:
                idle.append(key)
            self._wake_lateness(key)
        for _, key in sorted(due):
            queues.triggers.add(key)
        queues.triggers.add_to_backlog(not_due)
        queues.job_statuses.add_to_backlog(idle, after=_SUMMARY_DELAY)

    def clock_stepped(self) -> None:
        self.queues.wake_scheduler()
        self.after_recovery(was_interrupted=True)

    def _record_changed(self, old: Run | None, run: Run) -> None:
        queues = self.queues
        if (before := old.worker_key if old else None) != run.worker_key:
            for key in filter(None, (before, run.worker_key)):
                queues.workers.add(key, after=_SUMMARY_DELAY)
        handover = _HANDOVER_DELAY if self.scheduler.waits else 0
        queues.run_statuses.add(run.job_run_key, after=handover if run.phase.final else _RUN_STATUS_DELAY)
        if run.workload and (old or not run.phase.final or not run.attempts):
            queues.workloads.add(ObjectKey.of(run.namespace, run.id))
            if old and run.waiting and old.workload != run.workload:
                queues.wake_scheduler()
        has_ended = run.phase.final and not (old and old.phase.final)
        if (has_ended and run.root) or (run.outbox and (old is None or has_ended or run.outbox.events)):
            queues.outbox.add(run.chain_key)
        if not run.phase.final or run.hold:
            queues.runs.add(run.id)
        elif old is None and run.attempts:
            return  # An old record was read from the store, and nothing has changed.
        if old is None or _stage(old) != _stage(run):
            queues.job_statuses.add(run.job_key, after=_SUMMARY_DELAY)
            queues.triggers.add(run.job_key)
            self._wake_lateness(run.job_key)
        if old is None or has_ended:
            self._wake_dependent_jobs(run.job_key)
        began_waiting = old is not None and run.waiting and not old.waiting
        if old is None or began_waiting or (old.phase.final, old.launch) != (run.phase.final, run.launch):
            queues.wake_scheduler()
            for pod in self.cache.pods_of(run.namespace, run.id):
                self._wake_pod(pod, after=0 if pod.meta.deleting else handover)
        elif old.pod_key and run.current and not run.pod_key:
            # A remote job no longer uses this adapter pod.
            queues.pods.add(old.pod_key)
        elif old.awaits_result != run.awaits_result:
            queues.wake_scheduler()
        if run.phase.final:
            self.job_statuses.new_results[run.job_key] = run.id
            queues.pruning.add(run.job_key, after=SETTLE.total_seconds())

    def _wake_run_status(self, run_id: str) -> None:
        if run := self.records.peek(run_id):
            self.queues.run_statuses.add(run.job_run_key)

    def _stuck_namespace_changed(self, namespace: str) -> None:
        self.queues.wake_scheduler()
        for key, job_run in self.cache.job_runs.items.items():
            if job_run.meta.namespace == namespace and not job_run.phase.final:
                self.queues.run_statuses.add(key)

    def _stuck_job_changed(self, job_key: JobKey) -> None:
        self.queues.wake_scheduler()
        self.queues.job_statuses.add(job_key)

    def _cursors_changed(self, job_key: JobKey) -> None:
        self.queues.triggers.add(job_key)
        self.queues.job_statuses.add(job_key, after=_SUMMARY_DELAY)
        self._wake_lateness(job_key)
        if self.cache.graph.is_sliced(job_key):
            self.queues.wake_scheduler()
            self._wake_dependent_jobs(job_key)

    def _wake_dependent_jobs(self, job_key: JobKey) -> None:
        graph = self.cache.graph
        if graph.is_sliced(job_key):
            for child in graph.children(job_key):
                self.queues.triggers.add(child)
        elif not graph.parents(job_key):
            for descendant in graph.descendants(job_key):
                self._wake_lateness(descendant)

    def _wake_lateness(self, job_key: JobKey) -> None:
        job = self.cache.jobs.items.get(job_key)
        if (job and job.spec and job.spec.late_after) or self.cursors.of(job_key).lateness:
            self.queues.lateness.add(job_key, after=_SUMMARY_DELAY)

    def _wake_relatives(self, old: JobDefinition | None, job: JobDefinition) -> None:
        """Whether these jobs are valid, and what they wait for, depends on this one."""
        graph = self.cache.graph
        parents = [JobKey.of(job.meta.namespace, name) for name in (old.parents if old else ())]
        crowded = (
            each for parent in parents if len(siblings := graph.children(parent)) >= MAX_CHILDREN for each in siblings
        )
        for key in (*graph.descendants(job.key), *crowded):
            self._wake_job(key)
        if parents or graph.children(job.key):
            self.queues.outbox.add(EVERYTHING, after=_SUMMARY_DELAY)  # A join may no longer have to wait.

    def _job_changed(self, old: JobDefinition | None, new: JobDefinition | None) -> None:
        job = new or old
        if job is None or _only_status_changed(old, new):
            return
        if self.semaphore.ready:  # Otherwise recovery wakes all jobs.
            self._wake_job(job.key)
            self._wake_relatives(old, job)
        self._wake_rule_statuses(job.meta.namespace)
        if any(each and each.existing for each in (old, new)):
            self._wake_existing_work(job.meta.namespace)
        for hold in self.cache.holds_after_failure(job.key):
            self.queues.runs.add(hold.meta.uid)
        for session in self.workers.sessions_holding(job):
            self.queues.workers.add(session.worker.key)
        if old and new:
            self.queues.pruning.add(job.key, after=_SUMMARY_DELAY)

    def _job_run_changed(self, old: JobRun | None, new: JobRun | None) -> None:
        if old and (new is None or not _only_status_changed(old, new) or new.meta.deleting):
            self.queues.runs.add(old.run_id)
        if old and old.meta.key in self.admission.failed and not _only_status_changed(old, new):
            self.admission.add(old.meta.key)
        if new is None:
            return
        if not new.phase.final:
            self.queues.run_statuses.add(new.meta.key, after=_RUN_STATUS_DELAY)
            if new.may_be_admitted and (old is None or old.meta.uid != new.meta.uid):
                self.admission.add(new.meta.key)
        elif old is None or not old.phase.final:
            self.queues.pruning.add(new.job_key, after=SETTLE.total_seconds())

    def _job_hold_changed(self, old: JobHold | None, new: JobHold | None) -> None:
        for hold in filter(None, (old, new)):
            self.queues.runs.add(hold.meta.uid)
        before, after = (None if each is None or each.phase.final else each.trace for each in (old, new))
        if before != after:
            self.queues.wake_scheduler()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        pod = new or old
        assert pod
        self._wake_pod(pod)
        if old and old.governed and (new is None or new.run_id != old.run_id):
            # A pod can leave its run, if its Job is deleted without it or another pod takes its name.
            self._wake_pod(old)
            self.queues.runs.add(old.run_id)
        if old and old.trace and not (new and new.trace):
            self.queues.wake_scheduler()
        if new and new.governed and not (new.gated or new.terminal or new.governed.trace):
            self.queues.discovery.add(new.meta.namespace)
        for key, session in self.workers.sessions.items():
            if session.worker.pod_uid == pod.meta.uid:
                session.pod = replace(session.pod, last=pod)
                self.queues.workers.add(key)
        if pod.run_id in self.records.active:
            self.queues.runs.add(pod.run_id)
        if "Unknown" in (old and old.phase, new and new.phase):
            self._wake_run_status(pod.run_id)
        if pod.meta.key in self.semaphore.counted_pods and not (new and new.gated and not new.meta.deleting):
            self.queues.wake_scheduler()

    def _wake_pod(self, pod: Pod, after: float = 0) -> None:
        if pod.governed:
            self.queues.workloads.add(ObjectKey.of(pod.meta.namespace, pod.run_id), after)
        else:
            self.queues.pods.add(pod.meta.key, after)

    def _wake_existing_work(self, namespace: str) -> None:
        if not self.semaphore.ready:
            return  # Recovery wakes all of it.
        self.queues.discovery.add(namespace)
        for job in self.cache.existing_definitions(namespace):
            self.queues.job_statuses.add(job.key, after=_RUN_STATUS_DELAY)
        for pod in self.cache.pods.items.values():
            if pod.governed and pod.gated and pod.meta.namespace == namespace:
                self._wake_pod(pod)

    def _job_worker_changed(self, old: JobWorker | None, new: JobWorker | None) -> None:
        if stored := new or old:
            self.queues.workers.add(stored.meta.key, after=0 if stored.meta.deleting else _SUMMARY_DELAY)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        node = new or old
        if node is None or (old and new and _health(old) == _health(new)):
            return
        for run in self.records.active.values():
            if node.meta.name in run.nodes:
                self.queues.runs.add(run.id)
        for pod in self.cache.unsettled_pods():
            if pod.node == node.meta.name and pod.meta.deleting:
                self.queues.pods.add(pod.meta.key)
        for pod, _ in self.cache.traced_pods():
            if pod.node == node.meta.name:
                self._wake_pod(pod)
        for key, session in self.workers.sessions.items():
            if session.worker.pod and session.worker.node == node.meta.name:
                self.queues.workers.add(key)

    def _rule_changed(self, kind: Kind, old: Constraint | Policy | None, new: Constraint | Policy | None) -> None:
        rule = new or old
        # The start and the end of a policy are noticed when its status changes.
        before, after = (each and each.status.get("state") for each in (old, new))
        if rule is None or (_only_status_changed(old, new) and before == after):
            return
        self.queues.rule_statuses.add(f"{kind.plural}:{rule.meta.key}")
        self.queues.wake_scheduler()
        if isinstance(rule, Constraint) and not (old and new):
            for hold in self.cache.job_holds.items.values():
                if hold.job_key.name == names.hold_job(rule.meta.name):
                    self.queues.runs.add(hold.meta.uid)
        if isinstance(rule, Policy) and self.semaphore.ready:
            for job in self.cache.jobs.items.values():
                if any(each and each.covers(job.key, job.meta.labels) for each in (old, new)):
                    self._wake_job(job.key)

    def _wake_job(self, key: JobKey) -> None:
        self.queues.wake_scheduler()
        self.queues.triggers.add(key)
        self._wake_lateness(key)
        self.queues.job_statuses.add(key, after=_RUN_STATUS_DELAY)
        for run in self.records.of_job(key):
            self.queues.runs.add(run.id)

    def _wake_rule_statuses(self, namespace: str | None) -> None:
        for informer in self.cache.rule_informers:
            for key, rule in informer.items.items():
                if namespace is None or rule.meta.namespace in (namespace, ""):
                    self.queues.rule_statuses.add(f"{informer.kind.plural}:{key}", after=_SUMMARY_DELAY)
