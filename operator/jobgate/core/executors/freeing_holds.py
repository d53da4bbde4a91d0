"""When may a hold be freed? Only when its work is known to have stopped. Silence is never enough.

These are all the cases:

- No work was started: the launch was not bound yet, or the worker reports that it never got the run.
- The kubelet has confirmed that the pod has stopped: `pod_has_stopped`.
- The node was deleted, or is silent and tainted out-of-service, and the grace period is over: `node_loss`.
- The worker reports the result, or its container, pod or node has ended: `worker_end`.
- The remote executor reports the result. Until then the adapter's pod counts, even if it is dead: `shows_remote_job`.
- The job has `releaseAfter`, and its worker was silent for that long: `released_by_timer`.
- A person releases a hold that shows NoEvidence: `hold_or_release`.

A pod that no record knows counts as a hold until one of these cases applies to it: `is_unaccounted`.
"""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from jobgate.core.model.pods import Container, Node, Pod
from jobgate.core.model.records import Attempt, Outcome, Run
from jobgate.core.model.workers import Worker
from jobgate.core.run import lifecycle
from jobgate.resources.base import format_duration, format_time
from jobgate.resources.reasons import Reason
from jobgate.resources.run import Phase

# Longer than a node can be dead and still show as Ready.
KUBELET_CATCH_UP = timedelta(seconds=90)

_STOP_TIMEOUT = timedelta(seconds=60)
SILENCE = timedelta(seconds=30)


def pod_has_stopped(pod: Pod, node: Node | None, now: datetime) -> bool:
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


def node_is_off(node: Node | None) -> bool:
    """Whether someone has given their word that the machine is off, as they would for a StatefulSet."""
    return node is None or (node.silent and node.out_of_service)


def is_former_adapter(pod: Pod, run: Run) -> bool:
    """It can only poll a remote job, so nothing depends on whether it has stopped."""
    token = pod.attempt.token if pod.attempt else None
    return any(each.token == token and each.remote and each.pod_uid != pod.meta.uid for each in run.attempts)


def shows_remote_job(pod: Pod, run: Run | None) -> bool:
    """Whether the pod, alive or dead, stands for a remote job that is not known to have ended."""
    if not (pod.attempt and pod.remote) or pod.gated or not pod.has_finalizer:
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
    return attempt.remote is not None or attempt.outcome.reason == Reason.RELEASED


def _was_given_up(attempt: Attempt) -> bool:
    """It was closed to repair a restored record, and not on evidence."""
    return attempt.outcome is not None and attempt.outcome.reason == Reason.RECORD_LOST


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
    return not (known or pod_has_stopped(pod, node, now) or (not pod.has_finalizer and node_is_off(node)))


def hold_or_release(run: Run, doubt: str | None, now: datetime) -> Run:
    """Without evidence a hold stays, until a person releases it. `doubt` says why evidence cannot be expected."""
    asked = run.user_requests
    wanted = asked.release is not None and asked.release != asked.refused_release
    if doubt and wanted:
        return release(run, asked.release or "", now)
    if doubt:
        command = f"jobgate release {run.name} -n {run.namespace} --reason '...'"
        return run.with_reason(
            Reason.NO_EVIDENCE, f"{doubt}, so the run keeps its hold. Once you know that it has stopped: {command}"
        )
    if asked.release is not None:
        note = f"{run.message} (release was ignored, as the work is in sight: use abort)"
        return run.but(user_requests=asked.but(refused_release=asked.release)).with_reason(run.reason, note)
    return run


def release(run: Run, reason: str, now: datetime) -> Run:
    """It never retries: a person is dealing with the run, and the work may not even have stopped."""
    known = run.attempts[-1].stop
    outcome = known if known and known.phase == Phase.SUCCEEDED else lifecycle.aborted(Reason.RELEASED, "")
    released = run.but(user_requests=run.user_requests.but(release=reason))
    return lifecycle.finish(
        released, outcome.but(reason=Reason.RELEASED, message=f"released without evidence: {reason}"), now
    )


def note_node(run: Run, node: Node | None, now: datetime) -> Run:
    attempt = run.attempts[-1]
    lost = attempt.node is not None and node_is_off(node)
    return run if lost == bool(attempt.node_lost_at) else run.with_attempt(node_lost_at=now if lost else None)


def node_loss(attempt: Attempt, node: Node | None, now: datetime) -> Outcome | None:
    if attempt.node_lost_at is None or now < attempt.node_lost_at + timedelta(seconds=attempt.grace_seconds):
        return None
    how = "was deleted" if node is None else "is silent and tainted out-of-service"
    return lifecycle.failed(Reason.NODE_LOST, f"node {attempt.node} {how}")


def attempt_review_at(attempt: Attempt) -> list[datetime | None]:
    """When `node_loss` and `overdue_stop` may change only because time has passed."""
    grace = timedelta(seconds=attempt.grace_seconds)
    return [
        attempt.node_lost_at and attempt.node_lost_at + grace,
        attempt.stop_at and attempt.stop_at + grace + _STOP_TIMEOUT,
    ]


def overdue_stop(attempt: Attempt, what: str, now: datetime) -> str | None:
    if attempt.stop_at and now >= attempt.stop_at + timedelta(seconds=attempt.grace_seconds) + _STOP_TIMEOUT:
        return f"{what} was told to stop at {format_time(attempt.stop_at)} and has not"
    return None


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
            node_lost_at=(self.node_lost_at or now) if node_is_off(node) else None,
        )


def worker_end(worker: Worker, seen: WorkerPod, node: Node | None, heard_at: datetime, now: datetime) -> Outcome | None:
    """How the worker's runs end, if the worker is known to have ended."""
    if seen.last and (death := _death(worker, seen.last, node, now)):
        return death
    if (lost := _after_grace(worker, seen.node_lost_at)) and now >= lost:
        how = "was deleted" if node is None else "is silent and tainted out-of-service"
        return lifecycle.failed(Reason.NODE_LOST, f"node {worker.node} {how}")
    cleared = _cleared_at(worker, seen, node)
    if cleared and node and node.was_ready_at(cleared, now) and now >= heard_at + SILENCE:
        return lifecycle.failed(Reason.WORKER_DIED, f"the pod of worker {worker.identity.host} was deleted")
    return None


def worker_review_at(worker: Worker, seen: WorkerPod, node: Node | None) -> list[datetime]:
    """When `end_of` may change with time alone."""
    caught_up = caught_up_at(seen.last, node) if node and seen.last and seen.last.terminal else None
    times = [_after_grace(worker, seen.node_lost_at), _cleared_at(worker, seen, node), caught_up]
    return list(filter(None, times))


def released_by_timer(host: str, release_after: timedelta | None, heard_at: datetime, now: datetime) -> Outcome | None:
    """The only case in which silence frees a hold. A job must ask for it."""
    if release_after is None or now < heard_at + release_after:
        return None
    message = f"worker {host} was silent for {format_duration(release_after)} (releaseAfter)"
    return lifecycle.failed(Reason.WORKER_SILENT, message)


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
    if not pod_has_stopped(pod, node, now) and not all(_has_ended(each, identity.started_at) for each in candidates):
        return None
    cause = next((f" ({each.last_reason})" for each in candidates if each.last_reason), "")
    return lifecycle.failed(Reason.WORKER_DIED, f"the container of worker {identity.host} ended{cause}")


def _after_grace(worker: Worker, since: datetime | None) -> datetime | None:
    """None if the grace period is not known: a guess that is too short would free a hold."""
    return since + timedelta(seconds=worker.grace_seconds) if since and worker.grace_seconds is not None else None


def _cleared_at(worker: Worker, seen: WorkerPod, node: Node | None) -> datetime | None:
    """When a healthy kubelet must have ended the containers of a pod that was deleted unseen, or by force."""
    killed_by = _after_grace(worker, seen.gone_at)
    if killed_by is None or node is None or not node.ready:
        return None
    return max(killed_by, node.since) + KUBELET_CATCH_UP
