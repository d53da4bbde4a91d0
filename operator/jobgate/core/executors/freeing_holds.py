"""What counts as knowing that work has stopped."""

from datetime import datetime, timedelta

from jobgate.core.model.pods import Node, Pod
from jobgate.core.model.records import Attempt, Run

# Longer than a node can be dead and still show as Ready.
KUBELET_CATCH_UP = timedelta(seconds=90)


def has_stopped(pod: Pod, node: Node | None, now: datetime) -> bool:
    """Whether no container of the pod runs or can still start."""
    if pod.node is None:
        return pod.meta.deleting or pod.terminal
    containers = pod.containers.values()
    if not pod.terminal or any(each.running for each in containers):
        return False
    # The pod garbage collector leaves the containers' states as they were, so these marks are the kubelet's.
    if (
        pod.phase == "Succeeded"
        or all(each.ended for each in containers if not each.init and not each.sidecar)
        or any(each.init and each.exit_code for each in containers)
        or (pod.ended_by_kubelet and not pod.rejected)
    ):
        return True
    # A pod that was rejected, or deleted before its first container started, has no such mark, and will get none.
    return node is not None and not node.out_of_service and node.was_ready_at(caught_up_at(pod, node), now)


def caught_up_at(pod: Pod, node: Node) -> datetime:
    """When a healthy kubelet must have dealt with a pod that has ended without saying that its containers have."""
    return (max(node.since, pod.rejection_seen_at) if pod.rejected else node.since) + KUBELET_CATCH_UP


def is_switched_off(node: Node | None) -> bool:
    """Whether someone has given their word that the machine is off, as they would for a StatefulSet."""
    return node is None or (node.silent and node.out_of_service)


def is_former_adapter(pod: Pod, run: Run) -> bool:
    """It can only poll a remote job, so nothing depends on whether it has stopped."""
    token = pod.attempt.token if pod.attempt else None
    return any(each.token == token and each.remote and each.pod_uid != pod.meta.uid for each in run.attempts)


def shows_remote_job(pod: Pod, run: Run | None) -> bool:
    """Whether the pod, alive or dead, stands for a remote job that is not known to have ended."""
    if not (pod.attempt and pod.remote) or pod.gated or not pod.finalized:
        return False
    if run is None:
        return True
    # By token, since a restored record can have closed a launch of the same number that never was this one.
    token = pod.attempt.token
    ended = (each.token for each in run.attempts if _saw_the_end(each))
    return token not in run.delayed_tokens and token not in ended


def _saw_the_end(attempt: Attempt) -> bool:
    """An attempt that ended without knowing of the start says nothing of the remote job, unless it was released."""
    if attempt.outcome is None or _was_given_up(attempt):
        return False
    return attempt.remote is not None or attempt.outcome.reason == "Released"


def _was_given_up(attempt: Attempt) -> bool:
    """It was closed to repair a restored record, and not on evidence."""
    return attempt.outcome is not None and attempt.outcome.reason == "RecordLost"


def attempt_of(pod: Pod, run: Run | None) -> Attempt | None:
    """The attempt that speaks for the pod."""
    own = (each for each in run.attempts if each.pod_uid == pod.meta.uid) if run else ()
    return next((each for each in own if not _was_given_up(each)), None)


def is_followed(pod: Pod, run: Run | None) -> bool:
    """Whether the record's open attempt is that of the pod's remote job."""
    return bool(run and run.current and pod.attempt and run.current.token == pod.attempt.token and run.spec.remote)


def is_unaccounted(pod: Pod, run: Run | None, node: Node | None, now: datetime) -> bool:
    """Whether the pod's work may be running, or may yet be let through its gate, although no record knows of it."""
    known = run is not None and (is_former_adapter(pod, run) or attempt_of(pod, run) is not None)
    if shows_remote_job(pod, run):
        return not is_followed(pod, run)
    # The sweeper removes the finalizer once it has seen the node's loss outlast the grace period.
    return not (known or has_stopped(pod, node, now) or (not pod.finalized and is_switched_off(node)))
