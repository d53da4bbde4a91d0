"""What counts as knowing that a worker's process has ended. Silence never does."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from jobgate.core.executors import freeing_holds
from jobgate.core.model.pods import Container, Node, Pod
from jobgate.core.model.records import Outcome
from jobgate.core.run import lifecycle
from jobgate.protocol.workers import Worker
from jobgate.resources.base import format_time

SILENCE = timedelta(seconds=30)


@dataclass(frozen=True)
class WorkerPod:
    """What has been seen of a worker's pod and its node."""

    last: Pod | None = None
    """It has no finalizer, so its last status may be gone from the cache before anyone has looked."""
    gone_at: datetime | None = None
    node_lost_at: datetime | None = None

    def seeing(self, pod: Pod | None, node: Node | None, now: datetime) -> "WorkerPod":
        """`pod` and `node` are None only if they are known to be gone."""
        return replace(
            self,
            last=pod or self.last,
            gone_at=None if pod else self.gone_at or now,
            node_lost_at=(self.node_lost_at or now) if freeing_holds.is_switched_off(node) else None,
        )


def end_of(worker: Worker, seen: WorkerPod, node: Node | None, heard_at: datetime, now: datetime) -> Outcome | None:
    """How the worker's runs end, if the worker is known to have ended."""
    if seen.last and (death := _death(worker, seen.last, node, now)):
        return death
    if (lost := _after_grace(worker, seen.node_lost_at)) and now >= lost:
        how = "was deleted" if node is None else "is silent and tainted out-of-service"
        return lifecycle.failed("NodeLost", f"node {worker.node} {how}")
    cleared = _cleared_at(worker, seen, node)
    if cleared and node and node.was_ready_at(cleared, now) and now >= heard_at + SILENCE:
        return lifecycle.failed("WorkerDied", f"the pod of worker {worker.identity.host} was deleted")
    return None


def review_at(worker: Worker, seen: WorkerPod, node: Node | None) -> list[datetime]:
    """When `end_of` may change with time alone."""
    caught_up = freeing_holds.caught_up_at(seen.last, node) if node and seen.last and seen.last.terminal else None
    times = [_after_grace(worker, seen.node_lost_at), _cleared_at(worker, seen, node), caught_up]
    return list(filter(None, times))


def silence(host: str, heard_at: datetime, now: datetime) -> str | None:
    return f"worker {host} has been silent since {format_time(heard_at)}" if now >= heard_at + SILENCE else None


def release_command(namespace: str, worker_id: str) -> str:
    return f"jobgate release --worker {worker_id} -n {namespace} --reason '...'"


def _has_ended(container: Container, process_start: datetime) -> bool:
    """By the node's own clock. Restart counts won't do, since a new process can connect before they are updated."""
    times = (container.finished_at, container.last_finished_at, container.started_at if container.running else None)
    return any(time and time > process_start for time in times)


def _death(worker: Worker, pod: Pod, node: Node | None, now: datetime) -> Outcome | None:
    identity = worker.identity
    own = pod.containers.get(identity.container or "")
    candidates = [own] if own else [each for each in pod.containers.values() if not each.init]
    if not freeing_holds.has_stopped(pod, node, now) and not all(
        _has_ended(each, identity.started_at) for each in candidates
    ):
        return None
    cause = next((f" ({each.last_reason})" for each in candidates if each.last_reason), "")
    return lifecycle.failed("WorkerDied", f"the container of worker {identity.host} ended{cause}")


def _after_grace(worker: Worker, since: datetime | None) -> datetime | None:
    """None if the grace period is not known: a guess that is too short would free a hold."""
    return since + timedelta(seconds=worker.grace_seconds) if since and worker.grace_seconds is not None else None


def _cleared_at(worker: Worker, seen: WorkerPod, node: Node | None) -> datetime | None:
    """When a healthy kubelet must have ended the containers of a pod that was deleted unseen, or by force."""
    killed_by = _after_grace(worker, seen.gone_at)
    if killed_by is None or node is None or not node.ready:
        return None
    return max(killed_by, node.since) + freeing_holds.KUBELET_CATCH_UP
