"""Keeps the record's list of a workload's pods in step with the cluster, and says which pods may be let go.

The first pod of an attempt is let go under the grant. Any other is let go only beside a running pod of the same
attempt. That pod's trace has counted as a hold without a break, so no conflicting run can have started meanwhile.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from jobgate.core.executors import freeing_holds
from jobgate.core.executors.existing import results
from jobgate.core.executors.pod.executor import doubt_about
from jobgate.core.model.pods import Node, Pod
from jobgate.core.model.records import Attempt, Outcome, Run, Workload, WorkloadPod
from jobgate.core.model.workloads import BatchJob, PodTrace
from jobgate.core.run import lifecycle
from jobgate.resources.reasons import Reason
from jobgate.resources.run import Phase

# A Job can have thousands of pods, one after another. Later attempts replace each other in the record.
MAX_KEPT_ATTEMPTS = 100
# The Job controller removes it once the Job's status counts the pod.
_NOT_COUNTED_YET = "batch.kubernetes.io/job-tracking"


@dataclass(frozen=True)
class ObservedWorkload:
    """The Job, a listed pod or a node is missing only if it is known to be gone."""

    job: BatchJob | None = None
    pods: Sequence[Pod] = ()
    nodes: Mapping[str, Node | None] = field(default_factory=dict)
    epoch: str = ""
    listening_since: datetime | None = None


def workload_of(run: Run) -> Workload:
    assert run.workload
    return run.workload


def with_workload(run: Run, **changes: object) -> Run:
    return run.but(workload=workload_of(run).but(**changes))


def open_entries(run: Run) -> list[WorkloadPod]:
    return [each for each in workload_of(run).pods if not each.ended]


def waiting_pods(pods: Sequence[Pod]) -> list[Pod]:
    waiting = (pod for pod in pods if pod.gated and not pod.terminal and not pod.meta.deleting)
    return sorted(waiting, key=lambda pod: (pod.meta.created_at, pod.meta.name))


def _entry(pod: Pod, token: int) -> WorkloadPod:
    index = pod.governed.index if pod.governed else None
    return WorkloadPod(name=pod.meta.name, uid=pod.meta.uid, token=token, index=index, grace_seconds=pod.grace_seconds)


def _shown(pod: Pod) -> dict[str, object]:
    """The attempt's fields for the one pod that stands for it, in statuses and logs."""
    steps = {"main": results.shown_container(pod)}
    return {"pod": pod.meta.name, "pod_uid": pod.meta.uid, "node": pod.node, "steps": steps}


def bind(run: Run, pod: Pod, trace: PodTrace) -> Run:
    """Opens an attempt with its first pod."""
    facts = {"launch": run.launch, "token": trace.token, "bound_at": trace.bound_at, "grace_seconds": pod.grace_seconds}
    attempt = Attempt.model_validate({"number": lifecycle.next_attempt_number(run), **facts, **_shown(pod)})
    bound = lifecycle.bind(run.but(attempts=run.attempts[:MAX_KEPT_ATTEMPTS]), attempt)
    return with_workload(bound, pods=[*workload_of(run).pods, _entry(pod, trace.token)], result=None)


def adopt(run: Run, pods: Sequence[Pod]) -> Run:
    """Adds the pods that were let go, or found running, and that the record does not show."""
    listed = {each.uid for each in workload_of(run).pods}
    for pod in pods:
        if (trace := pod.trace) and not pod.gated and pod.meta.uid not in listed:
            if run.current:
                run = with_workload(run, pods=[*workload_of(run).pods, _entry(pod, trace.token)])
                if trace.token > run.attempts[-1].token:
                    # The record is from before a restore. Its times must not count against this later pod.
                    run = run.with_attempt(token=trace.token, bound_at=trace.bound_at, started_at=None, **_shown(pod))
            else:
                run = bind(run, pod, trace)
            run = run.with_labels(trace.labels)
    return run


def _has_running_pod(attempt: Attempt, pods: Sequence[Pod]) -> bool:
    let_go = (pod.trace for pod in pods if not pod.gated and not pod.terminal)
    return attempt.token > 0 and any(trace and trace.token == attempt.token for trace in let_go)


def cleared_pods(run: Run, pods: Sequence[Pod], epoch: str, now: datetime) -> list[Pod]:
    """The gated pods whose trace lets them go. Any other trace on a gated pod is to be taken back."""
    attempt, limit = run.current, run.spec.timeouts.queue
    if attempt is None or not _wants_pods(run):
        return []
    in_time = not (limit and run.queued_at and run.queued_at + limit <= now)
    beside = _has_running_pod(attempt, pods)
    return [
        pod
        for pod in waiting_pods(pods)
        if (trace := pod.trace)
        and (trace.epoch, trace.token) == (epoch, attempt.token)
        and (in_time and pod.meta.uid == attempt.pod_uid if trace.first else beside)
    ]


def _wants_pods(run: Run) -> bool:
    return not (run.attempts[-1].stop or workload_of(run).verdict or workload_of(run).suspended)


def _with_room(pods: Iterable[Pod], taken: Sequence[WorkloadPod], job: BatchJob | None) -> list[Pod]:
    """At most `parallelism` pods, and one for each index, are let go and not yet known to have stopped."""
    indexes, chosen = {each.index for each in taken}, list[Pod]()
    for pod in pods:
        index = pod.governed.index if pod.governed else None
        if job and len(taken) + len(chosen) < job.parallelism and (index is None or index not in indexes):
            chosen.append(pod)
            indexes.add(index)
    return chosen


def pods_to_trace(run: Run, work: ObservedWorkload) -> list[Pod]:
    """For a run with an open attempt."""
    if not (_wants_pods(run) and _has_running_pod(run.attempts[-1], work.pods)):
        return []
    untraced = (pod for pod in waiting_pods(work.pods) if not pod.trace and not pod.other_gates)
    return _with_room(untraced, open_entries(run), work.job)


def follow(run: Run, work: ObservedWorkload, now: datetime) -> Run:
    """For a run with an open attempt. Lists its new pods, and notes which pods have stopped."""
    run, by_uid = adopt(run, work.pods), {pod.meta.uid: pod for pod in work.pods}
    cleared = {pod.meta.uid: pod for pod in cleared_pods(run, work.pods, work.epoch, now)}
    entries = []
    for entry in workload_of(run).pods:
        pod = by_uid.get(entry.uid)
        if pod and pod.gated:
            # If it is dropped here, its trace still counts until that has been taken back.
            entries += [entry] if cleared.pop(entry.uid, None) else []
        elif entry.ended:
            entries += [entry] if pod and pod.trace else []
        else:
            run, entry = _follow_pod(run, entry, pod, work, now)
            entries.append(entry)
    added = _with_room(cleared.values(), [each for each in entries if not each.ended], work.job)
    return with_workload(run, pods=entries + [_entry(pod, run.attempts[-1].token) for pod in added])


def _follow_pod(
    run: Run, entry: WorkloadPod, pod: Pod | None, work: ObservedWorkload, now: datetime
) -> tuple[Run, WorkloadPod]:
    name = (pod.node if pod else None) or entry.node
    node = work.nodes.get(name or "")
    lost_at = (entry.node_lost_at or now) if name and freeing_holds.node_is_off(node) else None
    entry = entry.but(node=name, node_lost_at=lost_at, doubt=None)
    if pod and pod.ran and not run.attempts[-1].started_at and entry.token == run.attempts[-1].token:
        run = lifecycle.started(run, min(pod.started_at or now, now))
    if entry.uid == run.attempts[-1].pod_uid:
        run = run.with_attempt(node=name)

    if pod and freeing_holds.pod_has_stopped(pod, node, now):
        if _awaits_count(run, pod, work.job):
            return run, entry
        return _note_end(run, results.of_pod(pod), pod, results.may_have_run_main(pod), now), entry.but(ended=True)
    lost = freeing_holds.node_loss(name, node, freeing_holds.after_grace(entry, lost_at), now)
    if lost or freeing_holds.ended_before_restore(entry, pod, work.pods):
        outcome = lost or lifecycle.failed(Reason.RECORD_LOST, f"the result of pod {entry.name} was lost in a restore")
        return _note_end(run, outcome, None, True, now), entry.but(ended=True)
    return run, entry.but(doubt=doubt_about(as_attempt(run, entry), pod, node, now))


def _awaits_count(run: Run, pod: Pod, job: BatchJob | None) -> bool:
    """Only the Job says whether a deleted pod counts as a success. Without our finalizer, it can go before it is read.

    This delays no drain, since the Job controller's own finalizer keeps the pod for as long.
    """
    is_open = job is not None and not job.verdict and not run.attempts[-1].stop
    return is_open and pod.meta.deleting and pod.governed is not None and _NOT_COUNTED_YET in pod.governed.finalizers


def as_attempt(run: Run, entry: WorkloadPod) -> Attempt:
    """The open attempt as if this were its only pod."""
    own = {"node": entry.node, "node_lost_at": entry.node_lost_at, "grace_seconds": entry.grace_seconds}
    return run.attempts[-1].but(pod=entry.name, pod_uid=entry.uid, **own)


def _note_end(run: Run, outcome: Outcome, pod: Pod | None, may_have_run: bool, now: datetime) -> Run:
    workload, success = workload_of(run), outcome.phase == Phase.SUCCEEDED
    # The kubelet's time, like the start time. The operator may have been down at the end.
    times = [each.finished_at for each in pod.containers.values() if each.finished_at] if pod else []
    ended_at = max(filter(None, [min(max(times, default=now), now), workload.last_end_at]))
    run = with_workload(run, succeeded=workload.succeeded + success, last_end_at=ended_at)
    run = run.with_attempt(ended_before_main=False) if may_have_run else run
    if workload.result and _weight(outcome) < _weight(workload.result):
        return run
    return with_workload(run.with_attempt(**_shown(pod)) if pod else run, result=outcome)


def _weight(outcome: Outcome) -> int:
    """A Job that fails deletes its other pods, and their end must not hide the cause."""
    return 0 if outcome.phase == Phase.SUCCEEDED else 1 if outcome.reason == Reason.POD_DELETED else 2
