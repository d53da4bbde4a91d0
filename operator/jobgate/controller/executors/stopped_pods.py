"""The evidence that a pod has stopped, which is needed before its finalizer is removed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime

from jobgate.controller.runtime import Clock, ClusterCache
from jobgate.core.executors import freeing_holds
from jobgate.core.model.pods import Pod
from jobgate.resources.keys import ObjectKey


@dataclass(eq=False)
class StopEvidence:
    """For a pod that has no open attempt, so the times are kept here."""

    cache: ClusterCache
    now: Clock
    _node_lost_at: dict[ObjectKey, datetime] = field(default_factory=dict)

    def forget(self, key: ObjectKey) -> None:
        self._node_lost_at.pop(key, None)

    async def is_over(self, pod: Pod, ask_again_at: Callable[[datetime | None], None]) -> bool:
        key, asked_at = pod.meta.key, self.now()
        node = await self.cache.node_as_evidence(pod.node, pod, asked_at, suspect=True)
        if freeing_holds.pod_has_stopped(pod, node, asked_at):
            return True
        if pod.node is None or not freeing_holds.node_is_off(node):
            self.forget(key)
            if pod.terminal and node and asked_at < (due := freeing_holds.caught_up_at(pod, node)):
                ask_again_at(due)
            return False
        grace_end = freeing_holds.after_grace(pod, self._node_lost_at.setdefault(key, self.now()))
        lost = freeing_holds.node_loss(pod.node, node, grace_end, asked_at)
        ask_again_at(None if lost else grace_end)
        return lost is not None
