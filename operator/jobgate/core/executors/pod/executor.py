"""What the state of its pod means for a run, and what must then be done to the pod."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import Enum, auto

from jobgate.core.executors import freeing_holds
from jobgate.core.executors.base import Executor
from jobgate.core.executors.pod import idleness, results
from jobgate.core.executors.pod.eviction import ExitCheck
from jobgate.core.model.pods import Node, Pod
from jobgate.core.model.records import Attempt, Outcome, Run
from jobgate.core.run import lifecycle
from jobgate.protocol.base import StepName
from jobgate.protocol.reports import JobResult
from jobgate.resources.base import format_time
from jobgate.resources.definition import JobSpec
from jobgate.resources.reasons import Reason
from jobgate.resources.run import Phase

# A kubelet that is waiting for a volume or an image does not look at deadlines.
DEADLINE_WAIT = timedelta(seconds=10)
# Only the pod's Events say why a volume or a network cannot be set up. They are read this often during a slow start.
_WARNING_INTERVAL = timedelta(seconds=10)
_EXIT_CHECK_INTERVAL = timedelta(seconds=1)


@dataclass(frozen=True)
class ObservedPod:
    """`pod` and `node` are None only if they are known to be gone, and not if they are just missing from a cache."""

    pod: Pod | None = None
    node: Node | None = None
    listening_since: datetime | None = None
    logs_read: bool = False
    """The record has just been given the time of the pod's last log line."""
    warning: str | None = None
    """The latest warning Event of a pod that is slow to start."""
    exit_check: ExitCheck = field(default_factory=ExitCheck)
    """Whether the kubelet caused a step's exit with code 0."""


class PodAction(Enum):
    OPEN = auto()
    STOP = auto()
    DELETE = auto()
    REPLACE = auto()
    """Delete it only if it is unchanged, since it must be left alone once it has a node."""


class PodExecutor(Executor[ObservedPod]):
    def executes(self, spec: JobSpec) -> bool:
        return spec.template is not None or spec.notify is not None

    def evaluate(self, run: Run, work: ObservedPod, now: datetime) -> Run:
        if work.exit_check.outcome:
            run = lifecycle.stop(run, work.exit_check.outcome, now)
        run = _evaluate(_note_facts(run, work.pod, work.node, now), work.pod, work.node, now)
        if work.warning and run.reason == Reason.LAUNCHED:
            return run.with_reason(Reason.POD_NOT_STARTING, work.warning)
        return run

    def review_at(self, run: Run, work: ObservedPod, now: datetime) -> Iterable[datetime | None]:
        attempt, pod, node = run.attempts[-1], work.pod, work.node
        return [
            *freeing_holds.attempt_review_at(attempt),
            freeing_holds.caught_up_at(pod, node) if pod and pod.terminal and node else None,
            attempt.stop_at and attempt.stop_at + DEADLINE_WAIT,
            now + _WARNING_INTERVAL if _is_being_set_up(run, pod) else None,
            now + _EXIT_CHECK_INTERVAL if work.exit_check.pending else None,
            idleness.next_read(run, pod, work.listening_since, now) if pod else None,
        ]

    def is_undecided(self, work: ObservedPod) -> bool:
        return work.exit_check.pending

    def evaluate_undecided(self, run: Run, work: ObservedPod, now: datetime) -> Run:
        noted = _note_exits(_note_facts(run, work.pod, work.node, now), work.pod, now)
        return describe(noted, work.pod) if noted.awaits_result or run.awaits_result else run

    def shows_result(self, run: Run, work: ObservedPod) -> bool:
        return work.pod is not None

    def was_deleted(self, run: Run, work: ObservedPod) -> bool:
        outcome = work.pod and results.result(run, work.pod)
        return outcome is not None and outcome.reason == Reason.POD_DELETED

    def stalled_since(self, run: Run, work: ObservedPod) -> datetime | None:
        attempt, pod = run.attempts[-1], work.pod
        if pod is None or not self.shows_result(run, work) or not _awaited_step(attempt, pod):
            return None
        ends = [each.finished_at for each in pod.containers.values() if each.init and each.finished_at]
        return max([attempt.bound_at, *ends])

    def has_time_limits(self, run: Run) -> bool:
        return not run.awaits_result

    def outcome_at_deadline(self, run: Run, work: ObservedPod, timeout: Outcome) -> Outcome | None:
        if timeout.reason == Reason.IDLE_TIMEOUT and work.pod and not work.logs_read:
            return None
        # Work that has ended keeps its result, even if a sidecar is slow to stop.
        return (results.result(run, work.pod) if work.pod and self.shows_result(run, work) else None) or timeout

    def may_have_run_main(self, attempt: Attempt) -> bool:
        return not attempt.ended_before_main

    def action(self, run: Run, pod: Pod, exclusions: str, now: datetime) -> PodAction | None:
        """What to do to the pod. It depends only on the saved record, so it can be repeated after a crash."""
        attempt = run.attempts[-1]
        if pod.meta.deleting or pod.terminal:
            return None
        if attempt.stop_at and self._stops_with_pod(attempt):
            return stop_action(pod, attempt.stop_at, now)
        if pod.node is None and attempt.exclusions != exclusions:
            return PodAction.REPLACE
        return PodAction.OPEN if pod.gated else None

    def _stops_with_pod(self, attempt: Attempt) -> bool:
        return True


def stop_action(pod: Pod, stop_at: datetime, now: datetime) -> PodAction | None:
    """For a pod that has not ended. A deadline keeps its log, so it is deleted only if a deadline cannot work."""
    if pod.node is None or (not pod.ran and now >= stop_at + DEADLINE_WAIT):
        return PodAction.DELETE
    return None if pod.deadline_seconds == 1 else PodAction.STOP


def _evaluate(run: Run, pod: Pod | None, node: Node | None, now: datetime) -> Run:
    attempt = run.attempts[-1]
    if pod and freeing_holds.pod_has_stopped(pod, node, now):
        run = run.with_attempt(ended_before_main=True) if _ended_before_main(attempt, pod) else run
        return _dated(_close(run, pod, now), attempt, pod, now)
    grace_end = freeing_holds.after_grace(attempt, attempt.node_lost_at)
    if lost := freeing_holds.node_loss(attempt.node, node, grace_end, now):
        # It counts as an attempt even if nothing was seen to start, since a silent node may have started it.
        return lifecycle.end_attempt(run, attempt.stop or lost, now)

    run = _note_exits(run, pod, now)
    if pod and not attempt.stop and (outcome := results.early_outcome(run, pod)):
        run = lifecycle.stop(run, outcome, now)
    return freeing_holds.hold_or_release(describe(run, pod), doubt_about(run.attempts[-1], pod, node, now), now)


def _note_facts(run: Run, pod: Pod | None, node: Node | None, now: datetime) -> Run:
    attempt = run.attempts[-1]
    if pod and pod.node and not attempt.node:
        run = run.with_attempt(node=pod.node)
    if pod and pod.unschedulable and attempt.exclusions and not run.unschedulable_at:
        run = run.but(unschedulable_at=now)
    if pod and pod.ran and not attempt.started_at:
        run = lifecycle.started(run, min(pod.started_at or now, now))
    lost = run.attempts[-1].node is not None and freeing_holds.node_is_off(node)
    return run if lost == bool(attempt.node_lost_at) else run.with_attempt(node_lost_at=now if lost else None)


def _note_exits(run: Run, pod: Pod | None, now: datetime) -> Run:
    """Frees the hold before the result. It stays free if a restarted kubelet then erases the containers' states."""
    if pod and not run.awaits_result and freeing_holds.may_free_before_result(run, pod):
        return run.with_attempt(finished_at=_end_of(run.attempts[-1], pod, now), freed_at=now)
    if pod and run.awaits_result and any(each.running for each in pod.containers.values()):
        # No kubelet should do this, but work that is seen to run must count.
        return run.with_attempt(finished_at=None, freed_at=None)
    return run


def _awaited_step(attempt: Attempt, pod: Pod) -> StepName | None:
    """The next step of a pod that has started, while no step or init container is running."""
    steps = results.step_containers(attempt, pod)
    work = [*steps.values(), *(each for each in pod.containers.values() if each.init)]
    if pod.terminal or not pod.ran or any(each.running or each.exit_code for each in work):
        return None
    return next((step for step, each in steps.items() if not each.ran), None)


def _ended_before_main(attempt: Attempt, pod: Pod) -> bool:
    """For a pod that has stopped. A kubelet may have erased the state of a container that ran."""
    main = results.step_containers(attempt, pod).get("main")
    if main is None or main.ran:
        return False
    failed_earlier = any(each.init and each.ran and each.exit_code for each in pod.containers.values())
    return not attempt.started_at or main.waiting or failed_earlier


def _close(run: Run, pod: Pod, now: datetime) -> Run:
    attempt, own = run.attempts[-1], results.outcome_by_exit_codes(run, pod)
    if attempt.stop:
        outcome = attempt.stop
        if own and own[1].ran and outcome.exit_code is None:
            outcome = outcome.but(step=outcome.step or own[0].step, exit_code=own[0].exit_code)
        return lifecycle.end_attempt(run, outcome, now)
    ended_early = lifecycle.failed(Reason.POD_FAILED, pod.message or "the pod ended before its steps did")
    outcome = results.result(run, pod) or ended_early
    if pod.phase == "Succeeded" and outcome.reason == Reason.POD_FAILED:
        outcome = lifecycle.outcome_of(JobResult(result="Succeeded"), run)
    if not attempt.started_at and outcome.phase != Phase.TIMED_OUT and results.interruption_of(pod):
        message = f"{outcome.message} before it started; launching another"
        return lifecycle.requeue(run, Reason.POD_REMOVED, message, now)
    return lifecycle.end_attempt(run, outcome, now)


def _dated(run: Run, closed: Attempt, pod: Pod, now: datetime) -> Run:
    is_kept = run.attempts and run.attempts[-1].launch == closed.launch
    return run.with_attempt(finished_at=closed.finished_at or _end_of(closed, pod, now)) if is_kept else run


def _end_of(attempt: Attempt, pod: Pod, now: datetime) -> datetime:
    """Takes the end time from the kubelet, like the start time. The operator may have been down at the end."""
    return min(max(pod.finished_at, attempt.started_at), now) if pod.finished_at and attempt.started_at else now


def describe(run: Run, pod: Pod | None) -> Run:
    attempt = run.attempts[-1]
    if attempt.stop:
        return run.with_reason(attempt.stop.reason, f"{attempt.stop.message}; waiting for the pod to stop")
    run = run.but(phase=Phase.RUNNING if attempt.started_at else Phase.STARTING)
    if run.awaits_result:
        message = "its containers have ended, and its hold is free; waiting for the kubelet to confirm the result"
        return run.with_reason(Reason.AWAITING_RESULT, message)
    if pod is None:
        return run
    if pod.rejected:
        cause = f"node {pod.node} rejected pod {attempt.pod} ({pod.message or pod.reason})"
        return run.with_reason(pod.reason, f"{cause}; waiting until none of its containers can be running")
    running = next((step for step, each in results.step_containers(attempt, pod).items() if each.running), None)
    if not running and (stuck := pod.stuck):
        return run.with_reason(stuck.reason, f"container {stuck.name}: {stuck.message or stuck.reason}")
    if awaited := _awaited_step(attempt, pod):
        if sidecar := next((each for each in pod.containers.values() if each.blocks_steps), None):
            message = f"{awaited} waits for sidecar {sidecar.name} to pass its startupProbe"
            return run.with_reason(Reason.SIDECAR_NOT_READY, message)
        return run.with_reason(Reason.RUNNING, f"waiting for {awaited} to start on {pod.node}")
    if attempt.started_at:
        activity = {"prepare": "preparing", "afterExecution": "running afterExecution"}.get(running or "", "running")
        return run.with_reason(Reason.RUNNING, run.latest_report.message or f"{activity} on {pod.node}")
    if pod.other_gates:
        message = f"pod {attempt.pod} waits for its scheduling gate {' and '.join(pod.other_gates)} to be removed"
        return run.with_reason(Reason.SCHEDULING_GATED, message)
    if pod.unschedulable:
        hint = " Some nodes are excluded for this job." if attempt.exclusions else ""
        return run.with_reason(Reason.UNSCHEDULABLE, f"{pod.scheduling.get('message', 'no node fits')}{hint}")
    return run.with_reason(Reason.LAUNCHED, f"pod {attempt.pod} is starting")


def doubt_about(attempt: Attempt, pod: Pod | None, node: Node | None, now: datetime) -> str | None:
    if end := freeing_holds.after_grace(attempt, attempt.node_lost_at):
        return f"node {attempt.node} is gone, but the pod's grace period lasts until {format_time(end)}"
    if pod is None:
        awaited = "it had a final phase" if attempt.finished_at else "it was seen to stop"
        return f"pod {attempt.pod} vanished before {awaited}"
    if node and node.silent:
        return f"node {attempt.node} has been silent since {format_time(node.since)}"
    if overdue := freeing_holds.overdue_stop(attempt, f"pod {attempt.pod}", now):
        return overdue
    if overdue := freeing_holds.overdue_result(attempt, now):
        return overdue
    # A kubelet that ends a pod may write the phase a moment before the containers' states.
    if pod.terminal and not pod.rejected and not (attempt.stop and pod.ended_by_kubelet):
        return f"pod {attempt.pod} is marked {pod.phase}, but its kubelet has not confirmed that it stopped"
    return None


def _is_being_set_up(run: Run, pod: Pod | None) -> bool:
    return bool(run.current and not run.current.stop and pod and pod.node and not pod.ran and not pod.stuck)


def is_slow_to_start(run: Run, pod: Pod, now: datetime) -> bool:
    return _is_being_set_up(run, pod) and now >= run.attempts[-1].bound_at + _WARNING_INTERVAL
