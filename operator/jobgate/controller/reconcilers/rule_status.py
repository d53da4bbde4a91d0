"""Writes the status of constraints and policies. A key is `plural:namespace/name`."""

from dataclasses import dataclass

from jobgate.controller.runtime.clock import Clock
from jobgate.controller.runtime.cluster_cache import ClusterCache
from jobgate.controller.runtime.workqueue import WorkQueue
from jobgate.controller.semaphore import Semaphore
from jobgate.core import status
from jobgate.core.model.objects import Constraint, Policy
from jobgate.resources.keys import JobKey, ObjectKey


@dataclass(eq=False)
class RuleStatusReconciler:
    cache: ClusterCache
    semaphore: Semaphore
    queue: WorkQueue[str]
    now: Clock

    async def reconcile(self, key: str) -> None:
        plural, _, object_key = key.partition(":")
        informer = next(each for each in self.cache.rule_informers if each.kind.plural == plural)
        rule = informer.items.get(ObjectKey(object_key))
        if rule is None or not self.semaphore.ready:
            return
        pending = self._untraced_members(rule) if isinstance(rule, Constraint) and rule.spec.selector else set()
        if pending:
            self.queue.add(key, after=1)
        view = status.rule_status(rule, self.cache.rules, self.now(), pending)
        await informer.write_status(rule.meta, rule.status, view)
        if isinstance(rule, Policy) and rule.in_force(self.now()):
            self.queue.add_at(key, rule.spec.until)

    def _untraced_members(self, rule: Constraint) -> set[JobKey]:
        """Jobs with work whose pod or JobWorker lacks their new labels, so that a wipe could still undo the change."""
        cache = self.cache
        traces = [(pod.job_key, pod.label_history) for pod in cache.unsettled_pods() if not pod.terminal]
        for stored in cache.job_workers.items.values():
            traces += [(JobKey.of(stored.meta.namespace, job.name), job.labels) for job in stored.spec.jobs]
        return {
            key
            for key, history in traces
            if (job := cache.jobs.items.get(key))
            and rule.covers(key, job.meta.labels)
            and not rule.covers(key, *history)
        }
