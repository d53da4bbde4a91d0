"""When may a hold be freed? Only when its work is known to have stopped. Silence alone does not show that.

The rules of this file follow in the order of these cases:

1. The pod was ended before it got a node, its kubelet has confirmed that it has stopped, or it has a final phase and
   its node has been Ready for long enough to have stopped it: `pod_has_stopped`.
2. The pod's node was deleted, or is silent and tainted out-of-service, and the grace period is over: `node_loss`.
3. The worker's container, pod or node has ended: `worker_end`.
4. The job has `releaseAfter`, and its worker was silent for that long: `released_by_timer`.
5. The remote executor has reported the result. Until then even a dead adapter's pod counts: `shows_remote_job`.
6. A person releases a hold that shows NoEvidence: `hold_or_release`. A worker and a damaged record can be released too.
7. The kubelet has seen every container exit, and no result could make the run keep its hold: `may_free_before_result`.
   Only the hold ends. The attempt stays open until case 1, 2 or 6 gives its result.

A pod that no record shows counts as a hold until one of cases 1 to 6 applies, or the pod is gone: `is_unaccounted`.
Those cases apply to each pod of existing work. Its trace counts until the record shows one of them: `is_accounted_for`.
The run itself keeps its hold until its Job can make no more pods, or is suspended (existing/executor.py).

The remaining cases need no rule here:

- No work is running: the launch is not bound, its adapter ended before the start, or the run is between two attempts
  and does not have `keepHold`.
- The worker reports the result, or reports that it does not have the run (worker/executor.py, worker/holds.py).
- A JobHold's process says that its work has ended, or had not begun. A JobHold with no process is released by a person,
  or by a run that repairs the failure (run/job_holds.py, run/failure_holds.py).
- After a restore, the JobRun's status or a later pod shows that the attempt ended (run/job_runs.py, pod/adoption.py).
"""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from jobgate.core.model.pods import Container, Node, Pod
from jobgate.core.model.records import Attempt, Outcome, Run, WorkloadPod
from jobgate.core.model.workers import Worker
from jobgate.core.run import lifecycle
from jobgate.resources.base import format_duration, format_time
from jobgate.resources.reasons import Reason
from jobgate.resources.run import Phase

# Longer than a node can be dead and still show as Ready.
KUBELET_CATCH_UP = timedelta(seconds=90)
SILENCE = timedelta(seconds=30)
_STOP_TIMEOUT = timedelta(seconds=60)


def pod_has_stopped(pod: Pod, node: Node | None, now: datetime) -> bool:
    """1. Whether no container of the pod runs or can still start."""
    if pod.node is None:
        return pod.meta.deleting or pod.terminal
    containers = pod.containers.values()
    if not pod.terminal or any(each.running for each in containers):
        return False
    # The pod garbage collector does not change the containers' states, so only the kubelet can have written these.
    exited = all(each.ended for each in containers if not each.init and not each.sidecar) or any(
        each.init and each.exit_code for each in containers
    )
    if pod.phase == "Succeeded" or (exited and not pod.restarts) or (pod.ended_by_kubelet and not pod.rejected):
        return True
    # A pod that was rejected, or deleted before its first container started, never gets such a state.
    return node is not None and not node.out_of_service and node.was_ready_at(caught_up_at(pod, node), now)


def caught_up_at(pod: Pod, node: Node) -> datetime:
    """When a healthy kubelet must have stopped a pod that has a final phase, but no final container states."""
    return (max(node.since, pod.rejection_seen_at) if pod.rejected else node.since) + KUBELET_CATCH_UP


def node_loss(name: str | None, node: Node | None, grace_end: datetime | None, now: datetime) -> Outcome | None:
    """2. `grace_end` is the end of the grace period that began when the node was found to be off."""
    if grace_end is None or now < grace_end:
        return None
    how = "was deleted" if node is None else "is silent and tainted out-of-service"
    return lifecycle.failed(Reason.NODE_LOST, f"node {name} {how}")


def node_is_off(node: Node | None) -> bool:
    """Whether someone has declared that the machine is off, in the same way as for a StatefulSet."""
    return node is None or (node.silent and node.out_of_service)


def after_grace(owner: Attempt | Worker | Pod | WorkloadPod, since: datetime | None) -> datetime | None:
    """None if the grace period is not known: a guess that is too short would free a hold."""
    return since + timedelta(seconds=owner.grace_seconds) if since and owner.grace_seconds is not None else None


@dataclass(frozen=True)
class WorkerPod:
    """What has been seen of a worker's pod and its node."""

    last: Pod | None = None
    """The pod as it was last seen. It has no finalizer, so it can leave the cache before its status is checked."""
    gone_at: datetime | None = None
    node_lost_at: datetime | None = None

    def seeing(self, pod: Pod | None, node: Node | None, now: datetime) -> "WorkerPod":
        """`pod` and `node` are None only if they are known to be gone."""
        node_lost_at = (self.node_lost_at or now) if node_is_off(node) else None
        return WorkerPod(pod or self.last, gone_at=None if pod else self.gone_at or now, node_lost_at=node_lost_at)


def worker_end(worker: Worker, seen: WorkerPod, node: Node | None, heard_at: datetime, now: datetime) -> Outcome | None:
    """3. How the worker's runs end, if the worker is known to have ended."""
    if seen.last and (death := _death(worker, seen.last, node, now)):
        return death
    if lost := node_loss(worker.node, node, after_grace(worker, seen.node_lost_at), now):
        return lost
    cleared = _cleared_at(worker, seen, node)
    if cleared and node and node.was_ready_at(cleared, now) and now >= heard_at + SILENCE:
        return lifecycle.failed(Reason.WORKER_DIED, f"the pod of worker {worker.identity.host} was deleted")
    return None


def worker_review_at(worker: Worker, seen: WorkerPod, node: Node | None) -> list[datetime]:
    """When `worker_end` may change only because time has passed."""
    caught_up = caught_up_at(seen.last, node) if node and seen.last and seen.last.terminal else None
    return list(filter(None, [after_grace(worker, seen.node_lost_at), _cleared_at(worker, seen, node), caught_up]))


def _death(worker: Worker, pod: Pod, node: Node | None, now: datetime) -> Outcome | None:
    identity = worker.identity
    own = pod.containers.get(identity.container or "")
    candidates = [own] if own else [each for each in pod.containers.values() if not each.init]
    if not pod_has_stopped(pod, node, now) and not all(_has_ended(each, identity.started_at) for each in candidates):
        return None
    cause = next((f" ({each.last_reason})" for each in candidates if each.last_reason), "")
    return lifecycle.failed(Reason.WORKER_DIED, f"the container of worker {identity.host} ended{cause}")


def _has_ended(container: Container, process_start: datetime) -> bool:
    """Compares times from the node's clock. A new process can connect before the restart count is updated."""
    times = (container.finished_at, container.last_finished_at, container.started_at if container.running else None)
    return any(time and time > process_start for time in times)


def _cleared_at(worker: Worker, seen: WorkerPod, node: Node | None) -> datetime | None:
    """When a healthy kubelet must have ended the containers of a pod that was deleted before it was seen to stop."""
    killed_by = after_grace(worker, seen.gone_at)
    return max(killed_by, node.since) + KUBELET_CATCH_UP if killed_by and node and node.ready else None


def is_timer_over(release_after: timedelta | None, heard_at: datetime, now: datetime) -> bool:
    return release_after is not None and now >= heard_at + release_after


def released_by_timer(host: str, release_after: timedelta | None, heard_at: datetime, now: datetime) -> Outcome | None:
    """4. The only case in which silence frees a hold. A job must ask for it."""
    if not release_after or not is_timer_over(release_after, heard_at, now):
        return None
    message = f"worker {host} was silent for {format_duration(release_after)} (releaseAfter)"
    return lifecycle.failed(Reason.WORKER_SILENT, message)


def shows_remote_job(pod: Pod, run: Run | None) -> bool:
    """5. Whether the pod, running or not, is the trace of a remote job that is not known to have ended."""
    if not (pod.attempt and pod.remote) or pod.gated or not pod.has_finalizer:
        return False
    # Compare tokens, since a restored record may have closed a different launch with the same number.
    ended = [*run.delayed_tokens, *(each.token for each in run.attempts if _saw_the_end(each))] if run else []
    return pod.attempt.token not in ended


def _saw_the_end(attempt: Attempt) -> bool:
    """An attempt that did not know of the start proves nothing about the remote job, unless it was released."""
    if attempt.outcome is None or _was_given_up(attempt):
        return False
    return attempt.remote is not None or attempt.outcome.reason == Reason.RELEASED


def _was_given_up(attempt: Attempt) -> bool:
    """Whether it was closed to repair a restored record, and not on evidence."""
    return attempt.outcome is not None and attempt.outcome.reason == Reason.RECORD_LOST


def hold_or_release(run: Run, doubt: str | None, now: datetime) -> Run:
    """6. Without evidence a hold stays until a person releases it. `doubt` says why no evidence is expected."""
    asked = run.user_requests
    if doubt and asked.release is not None and asked.release != asked.refused_release:
        return release(run, asked.release, now)
    if doubt and run.awaits_result:
        advice = f"To end it with no result: {release_run_command(run.namespace, run.name)}"
        return run.with_reason(Reason.NO_EVIDENCE, f"{doubt}, so the result is unknown. Its hold is free. {advice}")
    if doubt:
        advice = f"Once you know that it has stopped: {release_run_command(run.namespace, run.name)}"
        return run.with_reason(Reason.NO_EVIDENCE, f"{doubt}, so the run keeps its hold. {advice}")
    if asked.release is not None:
        note = f"{run.message} (release was ignored: the run is still active. Use jobgate abort to stop it)"
        return run.but(user_requests=asked.but(refused_release=asked.release)).with_reason(run.reason, note)
    return run


def release(run: Run, reason: str, now: datetime) -> Run:
    """The run is never retried: a person is dealing with it, and its work may not have stopped."""
    known, outcome = run.attempts[-1].stop, released(reason)
    if known and known.phase == Phase.SUCCEEDED:
        outcome = known.but(reason=outcome.reason, message=outcome.message)
    return lifecycle.finish(run.but(user_requests=run.user_requests.but(release=reason)), outcome, now)


def released(reason: str) -> Outcome:
    return lifecycle.aborted(Reason.RELEASED, f"released without evidence: {reason}")


def release_run_command(namespace: str, name_or_id: str) -> str:
    return f"jobgate release {name_or_id} -n {namespace} --reason '...'"


def release_worker_command(namespace: str, worker_id: str) -> str:
    return release_run_command(namespace, f"--worker {worker_id}")


def silence(host: str, heard_at: datetime, now: datetime) -> str | None:
    return f"worker {host} has been silent since {format_time(heard_at)}" if now >= heard_at + SILENCE else None


def overdue_stop(attempt: Attempt, what: str, now: datetime) -> str | None:
    if attempt.stop_at and now >= attempt.stop_at + timedelta(seconds=attempt.grace_seconds) + _STOP_TIMEOUT:
        return f"{what} was told to stop at {format_time(attempt.stop_at)} and has not stopped"
    return None


def overdue_result(attempt: Attempt, now: datetime) -> str | None:
    if attempt.freed_at and now >= attempt.freed_at + _STOP_TIMEOUT:
        return f"pod {attempt.pod} had ended by {format_time(attempt.freed_at)}, but its kubelet has not said how"
    return None


def attempt_review_at(attempt: Attempt) -> list[datetime | None]:
    """When `node_loss`, `overdue_stop` and `overdue_result` may change only because time has passed."""
    ends_due = (after_grace(attempt, attempt.stop_at), attempt.freed_at)
    return [after_grace(attempt, attempt.node_lost_at), *(due and due + _STOP_TIMEOUT for due in ends_due)]


def may_free_before_result(run: Run, pod: Pod) -> bool:
    """7. A kubelet that reports this has already given the pod a final phase, and publishes that a second later."""
    exited = all(each.finished_at and each.ended and not each.was_lost for each in pod.containers.values())
    # A pod that is told to stop reports its containers' end together with its final phase, so it would gain nothing.
    told_to_stop = run.attempts[-1].stop or pod.meta.deleting or pod.disruption or pod.reason
    return exited and pod.ends_with_containers and not told_to_stop and not _may_need_hold(run, pod)


def _may_need_hold(run: Run, pod: Pod) -> bool:
    """Exit code 0 does not rule out a failure, since an eviction or a deadline shows only with the final phase."""
    spec = run.spec
    # A retry with no delay goes before younger runs, even without keepHold.
    for_retry = spec.retry.limit and (spec.retry.keep_hold or pod.has_failed_container)
    return bool(for_retry or spec.hold_after_failure or spec.pause_after_failures or spec.remote)


def is_unaccounted(pod: Pod, run: Run | None, node: Node | None, now: datetime) -> bool:
    """Whether the pod's work may be running, or may still start, although no record shows it."""
    if shows_remote_job(pod, run):
        return not is_followed(pod, run)
    known = run is not None and (is_former_adapter(pod, run) or attempt_of(pod, run) is not None)
    # The PodReconciler removes the finalizer once the node has been off for longer than the grace period.
    return not (known or pod_has_stopped(pod, node, now) or (not pod.has_finalizer and node_is_off(node)))


def is_followed(pod: Pod, run: Run | None) -> bool:
    """Whether the pod's remote job belongs to the record's open attempt."""
    return bool(run and run.current and pod.attempt and run.current.token == pod.attempt.token and run.spec.remote)


def is_former_adapter(pod: Pod, run: Run) -> bool:
    """A replaced adapter can only poll its remote job, so it does not matter whether it has stopped."""
    token = pod.attempt.token if pod.attempt else None
    return any(each.token == token and each.remote and each.pod_uid != pod.meta.uid for each in run.attempts)


def attempt_of(pod: Pod, run: Run | None) -> Attempt | None:
    own = (each for each in run.attempts if each.pod_uid == pod.meta.uid) if run else ()
    return next((each for each in own if not _was_given_up(each)), None)


def is_accounted_for(pod: Pod, run: Run) -> bool:
    """For a pod of existing work. A release covers only the pods that had no evidence. The others are stopped."""
    own = (each for each in run.workload.pods if each.uid == pod.meta.uid) if run.workload and not run.damage else ()
    return any(each.ended or (each.doubt and run.reason == Reason.RELEASED) for each in own)


def ended_before_restore(entry: WorkloadPod, pod: Pod | None, pods: Iterable[Pod]) -> bool:
    """A restored record can list a pod whose end is written in its trace, or is shown by a pod of a later attempt."""
    if pod:
        return bool(pod.governed and pod.governed.trace and pod.governed.trace.ended)
    traces = (each.governed.trace for each in pods if each.governed and not each.gated)
    return entry.token > 0 and any(trace and trace.token > entry.token for trace in traces)
