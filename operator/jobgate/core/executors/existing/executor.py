"""What the state of an existing Job or pod means for its run.

An attempt lasts while pods of the Job run side by side. When all have stopped and the Job makes another, the attempt
closes and the run keeps its hold. So the next pod passes the scheduler again, which matters after a restore.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta

from jobgate.core.executors import freeing_holds
from jobgate.core.executors.base import Executor
from jobgate.core.executors.existing import results, tracking
from jobgate.core.executors.existing.tracking import ObservedWorkload, open_entries, with_workload, workload_of
from jobgate.core.executors.pod.executor import DEADLINE_WAIT, describe
from jobgate.core.model.records import Attempt, Outcome, Run
from jobgate.core.run import lifecycle
from jobgate.core.scheduling.snapshot import Wait
from jobgate.resources.base import format_duration
from jobgate.resources.definition import JobSpec
from jobgate.resources.reasons import Reason
from jobgate.resources.run import Phase

# Jobs are not watched. While one has no pod, it is read again after half the time that it has had none.
_SHORTEST_POLL, _LONGEST_POLL = timedelta(seconds=0.25), timedelta(seconds=15)
# A Job that has had no pod to start for longer than its longest back-off may be waiting for a quota. A gated pod of a
# conflicting run can have taken that quota, so the two would wait for each other.
_LONGEST_WITHOUT_POD = timedelta(minutes=15)


class ExistingExecutor(Executor[ObservedWorkload]):
    has_work_before_launch = True

    def executes(self, spec: JobSpec) -> bool:
        return spec.existing is not None

    def evaluate(self, run: Run, work: ObservedWorkload, now: datetime) -> Run:
        run = _note_workload(tracking.follow(_note_job(run, work), work, now), work, now)
        if entries := open_entries(run):
            doubt = next((each.doubt for each in entries if each.doubt), None)
            return freeing_holds.hold_or_release(_describe(run, work), doubt, now)

        run = _note_completions(run, work)
        workload, attempt = workload_of(run), run.attempts[-1]
        if attempt.stop:
            exit_code = workload.result and workload.result.exit_code
            return lifecycle.finish(_close(run, attempt.stop.but(exit_code=exit_code), now), attempt.stop, now)
        if workload.result is None:
            message = "its pod was not let go under its grant; waiting for a new grant"
            return self.evaluate_waiting(lifecycle.requeue(run, Reason.GRANT_LAPSED, message, now), work, now)
        if end := workload.result if workload.kind == "Pod" else results.of_job(run, work.job is not None, now):
            return lifecycle.finish(_close(run, end, now), end, now)
        if outcome := _reason_to_give_up_hold(run, work, now):
            return self.evaluate_waiting(lifecycle.await_next_attempt(_close(run, outcome, now), now), work, now)
        if tracking.waiting_pods(work.pods):
            return lifecycle.await_next_attempt(_close(run, workload.result, now), now)
        message = f"{workload.result.message}; waiting for {workload.title} to finish or to make its next pod"
        return run.with_reason(Reason.NO_POD, message)

    def evaluate_waiting(self, run: Run, work: ObservedWorkload, now: datetime) -> Run:
        if (adopted := tracking.adopt(run, work.pods)).current:
            return self.evaluate(adopted, work, now)
        run = _note_workload(_note_job(run, work), work, now)
        workload = workload_of(run)
        if end := _end_of_bare_pod(run, work) if workload.kind == "Pod" else results.of_job(run, bool(work.job), now):
            waited = end.phase == Phase.TIMED_OUT
            return lifecycle.finish(run, end.but(message=f"{end.message}: {run.message}") if waited else end, now)
        keeps_hold = run.keeps_hold and not _reason_to_give_up_hold(run, work, now)
        return run.but(keeps_hold=keeps_hold, queued_at=_queued_at(run, work, now))

    def pause(self, run: Run) -> Wait | None:
        workload = workload_of(run)
        if workload.suspended:
            return Wait(Reason.WORKLOAD_SUSPENDED, f"{workload.title} is suspended by its spec.suspend")
        if gates := " and ".join(workload.other_gates):
            return Wait(Reason.SCHEDULING_GATED, f"{workload.title} first waits for its scheduling gate {gates}")
        if workload.no_pod_since:
            return Wait(Reason.NO_POD, f"{workload.title} has no pod that waits to start")
        return None

    def review_at(self, run: Run, work: ObservedWorkload, now: datetime) -> Iterable[datetime | None]:
        if since := workload_of(run).no_pod_since:
            yield now + max(_SHORTEST_POLL, min((now - since) / 2, _LONGEST_POLL))
        if run.current and run.current.stop_at:
            yield run.current.stop_at + DEADLINE_WAIT
        for entry in open_entries(run):
            yield from freeing_holds.attempt_review_at(tracking.as_attempt(run, entry))
        for pod in work.pods:
            if pod.terminal and (node := work.nodes.get(pod.node or "")):
                yield freeing_holds.caught_up_at(pod, node)

    def shows_result(self, run: Run, work: ObservedWorkload) -> bool:
        return any(pod.trace for pod in work.pods)

    def has_time_limits(self, run: Run) -> bool:
        # Work that was found running is never stopped by a timeout. Nor is a Job that only waits to retry.
        return run.attempts[-1].token > 0 and bool(open_entries(run))

    def may_have_run_main(self, attempt: Attempt) -> bool:
        return not attempt.ended_before_main


def _note_job(run: Run, work: ObservedWorkload) -> Run:
    if (job := work.job) is None:
        return run
    facts = {"completions": job.completions, "suspended": job.suspended, "expires_at": job.expires_at}
    return with_workload(run, **facts, verdict=results.verdict_of(job))


def _note_completions(run: Run, work: ObservedWorkload) -> Run:
    """For a Job whose pods have all stopped. It may have counted a deleted pod, and be gone before it has a verdict."""
    if work.job is None or work.job.succeeded < work.job.completions:
        return run
    return with_workload(run, succeeded=max(workload_of(run).succeeded, work.job.succeeded))


def _note_workload(run: Run, work: ObservedWorkload, now: datetime) -> Run:
    waiting, workload = tracking.waiting_pods(work.pods), workload_of(run)
    gates = waiting[0].other_gates if waiting and all(pod.other_gates for pod in waiting) else []
    has_pod = open_entries(run) or (waiting and not gates and not workload.suspended)
    since = None if has_pod else workload.no_pod_since or now
    return with_workload(run, other_gates=gates[:10], no_pod_since=since)


def _reason_to_give_up_hold(run: Run, work: ObservedWorkload, now: datetime) -> Outcome | None:
    """For a Job whose pods have all stopped. While the operator was away, the webhook refused its next pod."""
    workload = workload_of(run)
    if workload.suspended:
        return lifecycle.aborted(Reason.WORKLOAD_SUSPENDED, f"{workload.title} was suspended")
    since = workload.no_pod_since
    if since and now >= max(since, work.listening_since or since) + _LONGEST_WITHOUT_POD:
        message = f"{workload.title} had no pod to start for {format_duration(_LONGEST_WITHOUT_POD)}"
        return lifecycle.failed(Reason.NO_POD, message)
    return None


def _queued_at(run: Run, work: ObservedWorkload, now: datetime) -> datetime | None:
    """When `timeouts.queue` begins. A Job that has begun may be older than its record, and waits from its next pod."""
    job, waiting = work.job, tracking.waiting_pods(work.pods)
    if job is None:
        return run.queued_at
    if job.suspended or (job.has_begun and not waiting):
        return None
    next_pod = waiting[0].meta.created_at if job.has_begun else None
    return max(filter(None, (run.queued_at, job.active_since if run.queued_at else now, next_pod)))


def _end_of_bare_pod(run: Run, work: ObservedWorkload) -> Outcome | None:
    """For a pod that jobgate has not let go."""
    pod = next(iter(work.pods), None)
    if pod and pod.terminal and not (pod.gated and pod.meta.deleting):
        return results.of_pod(pod)
    if pod is None or pod.meta.deleting:
        return lifecycle.aborted(Reason.DELETED, f"{workload_of(run).title} was deleted while it waited")
    return None


def _close(run: Run, outcome: Outcome, now: datetime) -> Run:
    attempt, workload = run.attempts[-1], workload_of(run)
    ended_at = max(workload.last_end_at, attempt.started_at) if workload.last_end_at and attempt.started_at else now
    untouched = attempt.ended_before_main is None and not workload.succeeded
    return run.with_attempt(outcome=outcome, finished_at=ended_at, ended_before_main=untouched)


def _describe(run: Run, work: ObservedWorkload) -> Run:
    entries = open_entries(run)
    own = {each.uid: each for each in entries}
    # A pod that cannot start says more than one that runs.
    pods = sorted((pod for pod in work.pods if pod.meta.uid in own), key=lambda pod: not pod.stuck)
    if not pods:
        return describe(run, None)
    steps = {"main": results.shown_container(pods[0])}
    shown = describe(run.but(attempts=[tracking.as_attempt(run, own[pods[0].meta.uid]).but(steps=steps)]), pods[0])
    others = f" ({len(entries)} pods)" if len(entries) > 1 else ""
    return run.but(phase=shown.phase).with_reason(shown.reason, shown.message + others)
