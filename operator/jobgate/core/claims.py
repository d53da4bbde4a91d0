"""The life of a run on a worker: claimed, reported on, and judged when the worker falls silent."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from jobgate.core import adoption, evidence, judging, lifecycle
from jobgate.core.context import RunContext
from jobgate.core.objects import Job
from jobgate.core.pods import Container, Node, Pod
from jobgate.core.records import Attempt, ClaimedBy, Outcome, Run, Verdict
from jobgate.core.workers import Assignment, Worker
from jobgate.resources.base import format_duration, format_time
from jobgate.resources.definition import JobSpec
from jobgate.resources.executors import WorkerSpec
from jobgate.resources.run import Phase

SILENCE = timedelta(seconds=30)


def bind(run: Run, worker: Worker, claim: int, token: int, now: datetime) -> Run:
    identity = worker.identity
    claimed = ClaimedBy(
        id=identity.id,
        app=identity.app,
        host=identity.host,
        claim=claim,
        started_at=identity.started_at,
        pod=worker.pod,
        pod_uid=worker.pod_uid,
        container=identity.container,
    )
    number = lifecycle.next_attempt_number(run)
    attempt = Attempt(number=number, launch=run.launch, token=token, bound_at=now, worker=claimed, node=worker.node)
    return _describe(lifecycle.started(lifecycle.bind(run, attempt), now))


def assignment(run: Run) -> Assignment:
    attempt = run.attempts[-1]
    assert attempt.worker and run.spec.worker
    context = RunContext.of(run, attempt)
    return Assignment(
        context=context, launch=attempt.launch, claim=attempt.worker.claim, release_after=run.spec.worker.release_after
    )


def adopt(run: Run | None, held: Assignment, worker: Worker, job: Job | None, now: datetime) -> Run:
    """Binds a run that the worker has, and that the store lost in a wipe or a restore."""
    if run is None or run.definition is None:
        spec = job.spec if job and job.spec else JobSpec(worker=WorkerSpec())
        rebuilt = adoption.from_context(held.context, spec, dict(job.meta.labels) if job else {}, now)
        run = rebuilt.but(revision=run.revision, job_run_uid=run.job_run_uid) if run else rebuilt
    run = adoption.close_outdated(run, now).but(launch=held.launch)
    return bind(run, worker, held.claim, held.context.fencing_token, now).with_attempt(number=held.context.attempt)


def end(run: Run, verdict: Verdict, now: datetime) -> Run:
    stop = run.attempts[-1].stop
    return lifecycle.end_attempt(
        run, stop.but(items=verdict.items) if stop else lifecycle.outcome_of(verdict, run), now
    )


def never_arrived(run: Run, now: datetime) -> Run:
    if stop := run.attempts[-1].stop:
        return lifecycle.end_attempt(run, stop, now)
    return lifecycle.put_back(run, "ClaimLost", "its worker does not have it; waiting for another", now)


@dataclass(frozen=True)
class WorkerSight:
    heard_at: datetime
    """When the worker was last heard from, or when this operator began to listen."""
    pod: Pod | None = None
    """The worker's pod as last seen, even if it has since gone."""
    pod_gone: bool = False


def _has_ended(container: Container, process_start: datetime) -> bool:
    """By the node's own clock. Restart counts won't do, since a new process can connect before they are updated."""
    times = (container.finished_at, container.last_finished_at, container.started_at if container.running else None)
    return any(time and time > process_start for time in times)


def _death(claimed: ClaimedBy, pod: Pod, node: Node | None, now: datetime) -> Outcome | None:
    own = pod.containers.get(claimed.container or "")
    candidates = [own] if own else [each for each in pod.containers.values() if not each.init]
    if not evidence.has_stopped(pod, node, now) and not all(
        _has_ended(each, claimed.started_at) for each in candidates
    ):
        return None
    cause = next((f" ({each.last_reason})" for each in candidates if each.last_reason), "")
    return lifecycle.failed("WorkerDied", f"the container of worker {claimed.host} ended{cause}")


def judge(run: Run, sight: WorkerSight, node: Node | None, now: datetime) -> Run:
    claimed = run.attempts[-1].worker
    assert claimed and run.spec.worker
    limit = run.spec.worker.release_after
    if claimed.pod:
        run = judging.note_node(run, node, now)
        if sight.pod and sight.pod.grace_seconds != run.attempts[-1].grace_seconds:
            # Not worth a write of its own until it matters.
            in_doubt = sight.pod_gone or run.attempts[-1].node_lost_at
            run = run.with_attempt(grace_seconds=sight.pod.grace_seconds) if in_doubt else run
        if sight.pod_gone and not run.attempts[-1].pod_gone_at:
            run = run.with_attempt(pod_gone_at=now)
    attempt = run.attempts[-1]

    outcome = (_death(claimed, sight.pod, node, now) if sight.pod else None) or judging.node_loss(attempt, node, now)
    if not outcome and (cleared := _cleared_at(attempt, node)) and now >= max(cleared, sight.heard_at + SILENCE):
        outcome = lifecycle.failed("WorkerDied", f"the pod of worker {claimed.host} was deleted")
    if not outcome and limit and now >= sight.heard_at + limit:
        outcome = lifecycle.failed(
            "WorkerSilent", f"worker {claimed.host} was silent for {format_duration(limit)} (releaseAfter)"
        )
    if outcome:
        return lifecycle.end_attempt(run, attempt.stop or outcome, now)

    doubt = judging.overdue_stop(attempt, f"worker {claimed.host}", now)
    if now >= sight.heard_at + SILENCE:
        doubt = f"worker {claimed.host} has been silent since {format_time(sight.heard_at)}"
    return judging.hold_or_release(_describe(run), doubt, now)


def _cleared_at(attempt: Attempt, node: Node | None) -> datetime | None:
    """When a healthy kubelet must have ended the containers of a pod that was deleted unseen, or by force."""
    if attempt.pod_gone_at is None or node is None or not node.ready:
        return None
    return max(attempt.pod_gone_at + timedelta(seconds=attempt.grace_seconds), node.since) + evidence.KUBELET_CATCH_UP


def review_at(run: Run, sight: WorkerSight, node: Node | None) -> list[datetime]:
    attempt, limit = run.attempts[-1], run.spec.worker.release_after if run.spec.worker else None
    times = [sight.heard_at + SILENCE, sight.heard_at + limit if limit else None, _cleared_at(attempt, node)]
    return [*filter(None, times), *judging.review_at(run, sight.pod, node)]


def _describe(run: Run) -> Run:
    attempt = run.attempts[-1]
    assert attempt.worker
    if attempt.stop:
        return run.saying(attempt.stop.reason, f"{attempt.stop.message}; waiting for the worker to stop it")
    return run.but(phase=Phase.RUNNING).saying(
        "Running", run.latest_report.message or f"running on worker {attempt.worker.host}"
    )
