"""One run's next record, given all that can be seen of it, and what must then be done to its pod."""

from dataclasses import dataclass, field
from datetime import datetime

from jobgate.core.executors import remote
from jobgate.core.executors.pod import eviction, idleness, results
from jobgate.core.executors.pod import executor as pod_executor
from jobgate.core.executors.pod.executor import (
    _DEADLINE_PATIENCE,
    _EXIT_CHECK_INTERVAL,
    _WARNING_INTERVAL,
    _is_being_set_up,
)
from jobgate.core.executors.worker import executor as worker_executor
from jobgate.core.model.objects import Request
from jobgate.core.model.pods import Node, Pod
from jobgate.core.model.records import Run
from jobgate.core.run import job_runs, lifecycle
from jobgate.core.run.deadlines import Deadline, deadlines
from jobgate.core.scheduling.rules import Wait

_DELETED = lifecycle.aborted("Deleted", "its JobRun was deleted")


@dataclass(frozen=True)
class Sight:
    """None means known to be gone, not merely missing from a cache."""

    request: Request | None = None
    pod: Pod | None = None
    node: Node | None = None
    worker: worker_executor.WorkerSight | None = None
    job_exists: bool = True
    wait: Wait | None = None
    logs_read: bool = False
    """The record has just been given the time of the pod's last log line."""
    warning: str | None = None
    """The latest that the cluster gave about a pod that is slow to start."""
    listening_since: datetime | None = None
    """Reports from before this may have been missed, so that time does not count as idle."""
    exit_check: eviction.Finding = field(default_factory=eviction.Finding)
    """Whether the kubelet caused a step's exit with code 0."""


def advance(run: Run, sight: Sight, now: datetime) -> Run:
    # A pod can say how its own work ended. An adapter's says nothing of the remote job.
    pod_can_tell = run.current and sight.pod and not run.current.remote
    if (shown := job_runs.shown_outcome(run, sight.request)) and not pod_can_tell:
        return lifecycle.finish(run, shown, job_runs.shown_end(run, sight.request, now))
    run = _take_orders(run, sight.request)
    if sight.exit_check.pending:
        return run
    if sight.exit_check.outcome:
        run = lifecycle.stop(run, sight.exit_check.outcome, now)
    if run.current and sight.pod and _is_deleted(run, sight) and results.was_cut_short_by_deletion(run, sight.pod):
        # The pod went because its JobRun did, so this is no failure.
        run = lifecycle.stop(run, _DELETED, now)
    if run.current:
        # First, so that work which has already ended keeps its own result.
        run = _judge(run, sight, now)
        if sight.warning and run.reason == "Launched":
            run = run.saying("PodNotStarting", sight.warning)
    elif sight.wait:
        run = run.saying(sight.wait.reason, sight.wait.message, sight.wait.blocker)
    if run.phase.final:
        return run

    interrupted = _interrupt(run, sight, now)
    if interrupted.current and interrupted.current != run.current:
        return _judge(interrupted, sight, now)
    return interrupted


def is_ended_by_silence(before: Run, after: Run) -> bool:
    def reason(run: Run) -> str | None:
        end = run.attempts and (run.attempts[-1].stop or run.attempts[-1].outcome)
        return end.reason if end else None

    return reason(after) in ("WorkerSilent", "IdleTimeout") and reason(after) != reason(before)


def _judge(run: Run, sight: Sight, now: datetime) -> Run:
    if sight.worker:
        return worker_executor.judge(run, sight.worker, now)
    if run.spec.remote:
        return remote.judge(run, sight.pod, sight.node, now)
    return pod_executor.judge(run, sight.pod, sight.node, now)


def _take_orders(run: Run, request: Request | None) -> Run:
    orders = run.orders
    if request and request.spec:
        if request.spec.abort:
            orders = orders.but(abort=orders.abort or "aborted on request")
        orders = orders.but(
            release=request.spec.release, refused_release=request.ignored_release or orders.refused_release
        )
    if orders.release is None or not run.current:
        orders = orders.but(refused_release=orders.release)
    return run.but(orders=orders)


def _is_deleted(run: Run, sight: Sight) -> bool:
    return run.job_run_uid is not None and (sight.request is None or sight.request.meta.deleting)


def _interrupt(run: Run, sight: Sight, now: datetime) -> Run:
    if _is_deleted(run, sight):
        return lifecycle.stop(run, _DELETED, now)
    if run.orders.abort and (not run.current or run.spec.abortable):
        return lifecycle.stop(run, lifecycle.aborted("AbortRequested", run.orders.abort), now)
    if run.waiting and not sight.job_exists:
        return lifecycle.stop(run, lifecycle.aborted("JobDeleted", f"JobDefinition {run.job} was deleted"), now)
    for deadline in _limits(run, sight):
        if deadline.at <= now and not _needs_logs(deadline, sight):
            # Work that has ended keeps its result, even if a sidecar is slow to follow.
            ended = results.result(run, sight.pod) if run.current and sight.pod and not run.current.remote else None
            return lifecycle.stop(run, ended or deadline.outcome, now)
    if run.orders.abort:
        return run.saying(run.reason, f"{run.message} (abort is ignored, as the job has abortable: false)")
    return run


def _needs_logs(deadline: Deadline, sight: Sight) -> bool:
    return deadline.outcome.reason == "IdleTimeout" and sight.pod is not None and not sight.logs_read


def _limits(run: Run, sight: Sight) -> list[Deadline]:
    stalled_since = pod_executor.stalled_since(run, sight.pod) if run.current and not run.current.remote else None
    return deadlines(run, stalled_since, sight.listening_since)


def review_at(run: Run, sight: Sight, now: datetime) -> datetime | None:
    """When the record may next change with time alone."""
    times = [deadline.at for deadline in _limits(run, sight)]
    if run.current:
        times += (
            worker_executor.review_at(run, sight.worker)
            if sight.worker
            else pod_executor.review_at(run, sight.pod, sight.node)
        )
        times += [run.current.stop_at + _DEADLINE_PATIENCE] if run.current.stop_at else []
    if _is_being_set_up(run, sight.pod):
        times.append(now + _WARNING_INTERVAL)
    if sight.exit_check.pending:
        times.append(now + _EXIT_CHECK_INTERVAL)
    if sight.pod and (due := idleness.next_read(run, sight.pod, sight.listening_since, now)):
        times.append(due)
    return min((time for time in times if time > now), default=None)
