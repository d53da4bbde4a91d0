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
from jobgate.core.model.objects import JobRun
from jobgate.core.model.pods import Node, Pod
from jobgate.core.model.records import Run
from jobgate.core.run import job_runs, lifecycle
from jobgate.core.run.deadlines import Deadline, deadlines
from jobgate.core.scheduling.rules import Wait
from jobgate.resources.reasons import Reason

_DELETED = lifecycle.aborted(Reason.DELETED, "its JobRun was deleted")


@dataclass(frozen=True)
class Observed:
    """None means known to be gone, not merely missing from a cache."""

    job_run: JobRun | None = None
    pod: Pod | None = None
    node: Node | None = None
    worker: worker_executor.ObservedWorker | None = None
    job_exists: bool = True
    wait: Wait | None = None
    logs_read: bool = False
    """The record has just been given the time of the pod's last log line."""
    warning: str | None = None
    """The latest that the cluster gave about a pod that is slow to start."""
    listening_since: datetime | None = None
    """Reports from before this may have been missed, so that time does not count as idle."""
    exit_check: eviction.ExitCheck = field(default_factory=eviction.ExitCheck)
    """Whether the kubelet caused a step's exit with code 0."""


def next_record(run: Run, observed: Observed, now: datetime) -> Run:
    # A pod can say how its own work ended. An adapter's says nothing of the remote job.
    pod_can_tell = run.current and observed.pod and not run.current.remote
    if (shown := job_runs.shown_outcome(run, observed.job_run)) and not pod_can_tell:
        return lifecycle.finish(run, shown, job_runs.shown_end(run, observed.job_run, now))
    run = _note_user_requests(run, observed.job_run)
    if observed.exit_check.pending:
        return run
    if observed.exit_check.outcome:
        run = lifecycle.stop(run, observed.exit_check.outcome, now)
    if (
        run.current
        and observed.pod
        and _is_deleted(run, observed)
        and results.was_cut_short_by_deletion(run, observed.pod)
    ):
        # The pod went because its JobRun did, so this is no failure.
        run = lifecycle.stop(run, _DELETED, now)
    if run.current:
        # First, so that work which has already ended keeps its own result.
        run = _judge(run, observed, now)
        if observed.warning and run.reason == Reason.LAUNCHED:
            run = run.with_reason(Reason.POD_NOT_STARTING, observed.warning)
    elif observed.wait:
        run = run.with_reason(observed.wait.reason, observed.wait.message, observed.wait.blocker)
    if run.phase.final:
        return run

    interrupted = _interrupt(run, observed, now)
    if interrupted.current and interrupted.current != run.current:
        return _judge(interrupted, observed, now)
    return interrupted


def is_ended_by_silence(before: Run, after: Run) -> bool:
    def reason(run: Run) -> str | None:
        end = run.attempts and (run.attempts[-1].stop or run.attempts[-1].outcome)
        return end.reason if end else None

    return reason(after) in (Reason.WORKER_SILENT, Reason.IDLE_TIMEOUT) and reason(after) != reason(before)


def _judge(run: Run, observed: Observed, now: datetime) -> Run:
    if observed.worker:
        return worker_executor.evaluate(run, observed.worker, now)
    if run.spec.remote:
        return remote.evaluate(run, observed.pod, observed.node, now)
    return pod_executor.evaluate(run, observed.pod, observed.node, now)


def _note_user_requests(run: Run, job_run: JobRun | None) -> Run:
    asked = run.user_requests
    if job_run and job_run.spec:
        if job_run.spec.abort:
            asked = asked.but(abort=asked.abort or "aborted on request")
        asked = asked.but(
            release=job_run.spec.release, refused_release=job_run.ignored_release or asked.refused_release
        )
    if asked.release is None or not run.current:
        asked = asked.but(refused_release=asked.release)
    return run.but(user_requests=asked)


def _is_deleted(run: Run, observed: Observed) -> bool:
    return run.job_run_uid is not None and (observed.job_run is None or observed.job_run.meta.deleting)


def _interrupt(run: Run, observed: Observed, now: datetime) -> Run:
    if _is_deleted(run, observed):
        return lifecycle.stop(run, _DELETED, now)
    if run.user_requests.abort and (not run.current or run.spec.abortable):
        return lifecycle.stop(run, lifecycle.aborted(Reason.ABORT_REQUESTED, run.user_requests.abort), now)
    if run.waiting and not observed.job_exists:
        return lifecycle.stop(run, lifecycle.aborted(Reason.JOB_DELETED, f"JobDefinition {run.job} was deleted"), now)
    for deadline in _limits(run, observed):
        if deadline.at <= now and not _needs_logs(deadline, observed):
            # Work that has ended keeps its result, even if a sidecar is slow to follow.
            ended = (
                results.result(run, observed.pod) if run.current and observed.pod and not run.current.remote else None
            )
            return lifecycle.stop(run, ended or deadline.outcome, now)
    if run.user_requests.abort:
        return run.with_reason(run.reason, f"{run.message} (abort is ignored, as the job has abortable: false)")
    return run


def _needs_logs(deadline: Deadline, observed: Observed) -> bool:
    return deadline.outcome.reason == Reason.IDLE_TIMEOUT and observed.pod is not None and not observed.logs_read


def _limits(run: Run, observed: Observed) -> list[Deadline]:
    stalled_since = pod_executor.stalled_since(run, observed.pod) if run.current and not run.current.remote else None
    return deadlines(run, stalled_since, observed.listening_since)


def review_at(run: Run, observed: Observed, now: datetime) -> datetime | None:
    """When the record may next change with time alone."""
    times = [deadline.at for deadline in _limits(run, observed)]
    if run.current:
        times += (
            worker_executor.review_at(run, observed.worker)
            if observed.worker
            else pod_executor.review_at(run, observed.pod, observed.node)
        )
        times += [run.current.stop_at + _DEADLINE_PATIENCE] if run.current.stop_at else []
    if _is_being_set_up(run, observed.pod):
        times.append(now + _WARNING_INTERVAL)
    if observed.exit_check.pending:
        times.append(now + _EXIT_CHECK_INTERVAL)
    if observed.pod and (due := idleness.next_read(run, observed.pod, observed.listening_since, now)):
        times.append(due)
    return min((time for time in times if time > now), default=None)
