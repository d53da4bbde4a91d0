"""What the state of its pod means for a run."""

from contextlib import suppress
from datetime import datetime, timedelta

from jobgate.core.executors import freeing_holds
from jobgate.core.model.pods import Container, Node, Pod
from jobgate.core.model.records import VERDICT_PREFIX, Attempt, Outcome, Run, StepName, Verdict
from jobgate.core.run import lifecycle
from jobgate.resources.base import format_time
from jobgate.resources.limits import read_json
from jobgate.resources.run import Phase

SKIP_EXIT_CODE = 99
NO_EVIDENCE = "NoEvidence"
# The times of a disruption and of an exit come from different clocks, and the first may be written after the second.
_DISRUPTION_MARGIN = timedelta(seconds=10)
_STOP_PATIENCE = timedelta(seconds=60)


def judge(run: Run, pod: Pod | None, node: Node | None, now: datetime) -> Run:
    """The next record of a run whose launch is bound. `pod` and `node` are None only if they are known to be gone."""
    run = _note_facts(run, pod, node, now)
    attempt = run.attempts[-1]
    if pod and freeing_holds.has_stopped(pod, node, now):
        return _dated(_close(run, pod, now), attempt, pod, now)
    if lost := node_loss(attempt, node, now):
        # It counts as an attempt even if nothing was seen to start, since a silent node may have started it unseen.
        return lifecycle.end_attempt(run, attempt.stop or lost, now)

    if pod and not attempt.stop and (outcome := _early_outcome(run, pod)):
        run = lifecycle.stop(run, outcome, now)
    return hold_or_release(_describe(run, pod), _doubt(run.attempts[-1], pod, node, now), now)


def hold_or_release(run: Run, doubt: str | None, now: datetime) -> Run:
    """Without evidence a hold stays, until a person releases it. `doubt` says why evidence cannot be expected."""
    orders = run.orders
    wanted = orders.release is not None and orders.release != orders.refused_release
    if doubt and wanted:
        return release(run, orders.release or "", now)
    if doubt:
        command = f"jobgate release {run.name} -n {run.namespace} --reason '...'"
        return run.saying(
            NO_EVIDENCE, f"{doubt}, so the run keeps its hold. Once you know that it has stopped: {command}"
        )
    if orders.release is not None:
        note = f"{run.message} (release was ignored, as the work is in sight: use abort)"
        return run.but(orders=orders.but(refused_release=orders.release)).saying(run.reason, note)
    return run


def release(run: Run, reason: str, now: datetime) -> Run:
    """It never retries: a person is dealing with the run, and the work may not even have stopped."""
    known = run.attempts[-1].stop
    outcome = known if known and known.phase == Phase.SUCCEEDED else lifecycle.aborted("Released", "")
    released = run.but(orders=run.orders.but(release=reason))
    return lifecycle.finish(
        released, outcome.but(reason="Released", message=f"released without evidence: {reason}"), now
    )


def review_at(run: Run, pod: Pod | None, node: Node | None) -> list[datetime]:
    """When the judgement may change with time alone."""
    attempt = run.attempts[-1]
    grace = timedelta(seconds=attempt.grace_seconds)
    times = [attempt.node_lost_at + grace] if attempt.node_lost_at else []
    if attempt.stop_at:
        times.append(attempt.stop_at + grace + _STOP_PATIENCE)
    if pod and pod.terminal and node:
        times.append(freeing_holds.caught_up_at(pod, node))
    return times


def stalled_since(run: Run, pod: Pod | None) -> datetime | None:
    """When the pod last got anywhere, if it has begun and its next step has yet to start."""
    attempt = run.attempts[-1]
    if pod is None or not _awaited_step(attempt, pod):
        return None
    ends = [each.finished_at for each in pod.containers.values() if each.init and each.finished_at]
    return max([attempt.bound_at, *ends])


def _note_facts(run: Run, pod: Pod | None, node: Node | None, now: datetime) -> Run:
    attempt = run.attempts[-1]
    if pod and pod.node and not attempt.node:
        run = run.with_attempt(node=pod.node)
    if pod and pod.unschedulable and attempt.exclusions and not run.unschedulable_at:
        run = run.but(unschedulable_at=now)
    if pod and pod.ran and not attempt.started_at:
        run = lifecycle.started(run, min(pod.started_at or now, now))
    return note_node(run, node, now)


def note_node(run: Run, node: Node | None, now: datetime) -> Run:
    attempt = run.attempts[-1]
    lost = attempt.node is not None and freeing_holds.is_switched_off(node)
    return run if lost == bool(attempt.node_lost_at) else run.with_attempt(node_lost_at=now if lost else None)


def node_loss(attempt: Attempt, node: Node | None, now: datetime) -> Outcome | None:
    if attempt.node_lost_at is None or now < attempt.node_lost_at + timedelta(seconds=attempt.grace_seconds):
        return None
    how = "was deleted" if node is None else "is silent and tainted out-of-service"
    return lifecycle.failed("NodeLost", f"node {attempt.node} {how}")


def overdue_stop(attempt: Attempt, what: str, now: datetime) -> str | None:
    if attempt.stop_at and now >= attempt.stop_at + timedelta(seconds=attempt.grace_seconds) + _STOP_PATIENCE:
        return f"{what} was told to stop at {format_time(attempt.stop_at)} and has not"
    return None


def _step_containers(attempt: Attempt, pod: Pod) -> dict[StepName, Container]:
    return {step: pod.containers[name] for step, name in attempt.steps.items() if name in pod.containers}


def _awaited_step(attempt: Attempt, pod: Pod) -> StepName | None:
    """The next step of a pod that has begun, while no step or init container is at work."""
    steps = _step_containers(attempt, pod)
    work = [*steps.values(), *(each for each in pod.containers.values() if each.init)]
    if pod.terminal or not pod.ran or any(each.running or each.exit_code for each in work):
        return None
    return next((step for step, each in steps.items() if not each.ran), None)


def _own_outcome(run: Run, pod: Pod) -> tuple[Outcome, Container] | None:
    """The result by exit codes alone, with the container that decided it. None while steps remain."""
    steps = _step_containers(run.attempts[-1], pod)
    step_of = {container.name: step for step, container in steps.items()}
    for container in pod.containers.values():
        step = step_of.get(container.name)
        if not container.exit_code or not (step or container.init):
            continue
        if verdict := _verdict(container):
            return lifecycle.outcome_of(verdict.but(result="Failed"), run).but(exit_code=container.exit_code), container
        if step == "prepare" and container.exit_code == SKIP_EXIT_CODE:
            phase, reason, message = Phase.SKIPPED, "PreconditionNotMet", "prepare found nothing to do"
        else:
            phase, reason = Phase.FAILED, container.reason or "Error"
            message = f"{step or f'init container {container.name}'} exited with code {container.exit_code}"
            message += " (out of memory)" if reason == "OOMKilled" else ""
        if said := run.latest_report.result or container.message:
            message += f": {said[-1000:]}"
        return Outcome(phase=phase, reason=reason, message=message, step=step, exit_code=container.exit_code), container
    if not steps or not all(container.ended for container in steps.values()):
        return None
    verdict = (_verdict(steps["main"]) if "main" in steps else None) or Verdict(result="Succeeded")
    plain = (
        verdict.result == "Succeeded" and verdict.items is None and not verdict.message and not run.latest_report.result
    )
    outcome = lifecycle.outcome_of(verdict.but(message="exited with code 0") if plain else verdict, run)
    return outcome.but(exit_code=0), [*steps.values()][-1]


def _verdict(container: Container) -> Verdict | None:
    """The SDK leaves its verdict as the termination message, which gets through even if the operator is away."""
    if container.message.startswith(VERDICT_PREFIX):
        with suppress(ValueError):
            return Verdict.model_validate(read_json(container.message.removeprefix(VERDICT_PREFIX)))
    return None


def _interruption(pod: Pod) -> Outcome | None:
    if pod.reason == "DeadlineExceeded":
        return lifecycle.timed_out("DeadlineExceeded", "the pod passed its template's activeDeadlineSeconds")
    if pod.reason:
        return lifecycle.failed(pod.reason, f"the kubelet ended the pod: {pod.message or pod.reason}")
    if pod.disruption:
        cause = pod.disruption.get("message") or pod.disruption.get("reason")
        return lifecycle.failed("Evicted", f"the pod was evicted: {cause}")
    return lifecycle.failed("PodDeleted", "the pod was deleted") if pod.meta.deleting else None


def _exit_stands(pod: Pod, container: Container) -> bool:
    """A program may exit 0 on SIGTERM, so an interruption outranks an exit that did not clearly come first."""
    if _interruption(pod) is None:
        return True
    # The kubelet dates its own disruptions by when it reports them, which is after the slowest container has stopped.
    if pod.disruption.get("reason") == "TerminationByKubelet" and not pod.saw_exit_first(container):
        return False
    ended, disrupted = container.finished_at, pod.disrupted_at
    return bool(ended and disrupted and ended + _DISRUPTION_MARGIN < disrupted)


def deciding_container(run: Run, pod: Pod) -> Container | None:
    """The one whose exit is the result, as far as the pod's status shows."""
    own = _own_outcome(run, pod)
    return own[1] if own and _exit_stands(pod, own[1]) else None


def result(run: Run, pod: Pod) -> Outcome | None:
    own, interruption = _own_outcome(run, pod), _interruption(pod)
    if own is None:
        return interruption
    outcome, container = own
    if interruption is None or _exit_stands(pod, container):
        return outcome
    return interruption.but(step=outcome.step, exit_code=outcome.exit_code if container.ran else None)


def was_cut_short_by_deletion(run: Run, pod: Pod) -> bool:
    outcome = result(run, pod)
    return outcome is not None and outcome.reason == "PodDeleted"


def _early_outcome(run: Run, pod: Pod) -> Outcome | None:
    """The result, where it is settled although the pod has yet to stop."""
    if pod.terminal:
        # The kubelet's next status may no longer have the reason. A pod that never started is to cost no attempt.
        return result(run, pod) if pod.ended_by_kubelet and (run.attempts[-1].started_at or not pod.rejected) else None
    if pod.meta.deleting and pod.ran:
        return result(run, pod)
    steps = run.attempts[-1].steps.values()
    others = [each for each in pod.containers.values() if not each.init and not each.sidecar and each.name not in steps]
    own = _own_outcome(run, pod)
    return result(run, pod) if own and not own[1].init and not all(each.ended for each in others) else None


def _close(run: Run, pod: Pod, now: datetime) -> Run:
    attempt, own = run.attempts[-1], _own_outcome(run, pod)
    if attempt.stop:
        outcome = attempt.stop
        if own and own[1].ran and outcome.exit_code is None:
            outcome = outcome.but(step=outcome.step or own[0].step, exit_code=own[0].exit_code)
        return lifecycle.end_attempt(run, outcome, now)
    outcome = result(run, pod) or lifecycle.failed("PodFailed", pod.message or "the pod ended before its steps did")
    if pod.phase == "Succeeded" and outcome.reason == "PodFailed":
        outcome = lifecycle.outcome_of(Verdict(result="Succeeded"), run)
    if not attempt.started_at and outcome.phase != Phase.TIMED_OUT and _interruption(pod):
        return lifecycle.put_back(run, "PodRemoved", f"{outcome.message} before it started; launching another", now)
    return lifecycle.end_attempt(run, outcome, now)


def _dated(run: Run, closed: Attempt, pod: Pod, now: datetime) -> Run:
    """By the kubelet's clock, like its start: the operator may have been away when the attempt ended."""
    ended = max((each.finished_at for each in pod.containers.values() if each.finished_at), default=None)
    if ended is None or not closed.started_at or not run.attempts or run.attempts[-1].launch != closed.launch:
        return run
    return run.with_attempt(finished_at=min(max(ended, closed.started_at), now))


def _describe(run: Run, pod: Pod | None) -> Run:
    attempt = run.attempts[-1]
    if attempt.stop:
        return run.saying(attempt.stop.reason, f"{attempt.stop.message}; waiting for the pod to stop")
    run = run.but(phase=Phase.RUNNING if attempt.started_at else Phase.STARTING)
    if pod is None:
        return run
    if pod.rejected:
        cause = f"node {pod.node} rejected pod {attempt.pod} ({pod.message or pod.reason})"
        return run.saying(pod.reason, f"{cause}; waiting until nothing of it can be running")
    running = next((step for step, each in _step_containers(attempt, pod).items() if each.running), None)
    if not running and (stuck := pod.stuck):
        return run.saying(stuck.reason, f"container {stuck.name}: {stuck.message or stuck.reason}")
    if awaited := _awaited_step(attempt, pod):
        if sidecar := next((each for each in pod.containers.values() if each.holds_up_steps), None):
            return run.saying("SidecarNotReady", f"{awaited} waits for sidecar {sidecar.name} to pass its startupProbe")
        return run.saying("Running", f"waiting for {awaited} to start on {pod.node}")
    if attempt.started_at:
        activity = {"prepare": "preparing", "afterExecution": "running afterExecution"}.get(running or "", "running")
        return run.saying("Running", run.latest_report.message or f"{activity} on {pod.node}")
    if pod.other_gates:
        gates = " and ".join(pod.other_gates)
        return run.saying("SchedulingGated", f"pod {attempt.pod} waits for its scheduling gate {gates} to be removed")
    if pod.unschedulable:
        hint = " Some nodes are excluded for this job." if attempt.exclusions else ""
        return run.saying("Unschedulable", f"{pod.scheduling.get('message', 'no node fits')}{hint}")
    return run.saying("Launched", f"pod {attempt.pod} is starting")


def _doubt(attempt: Attempt, pod: Pod | None, node: Node | None, now: datetime) -> str | None:
    if attempt.node_lost_at:
        end = attempt.node_lost_at + timedelta(seconds=attempt.grace_seconds)
        return f"node {attempt.node} is gone, but the pod's grace period lasts until {format_time(end)}"
    if pod is None:
        return f"pod {attempt.pod} vanished before it was seen to stop"
    if node and node.silent:
        return f"node {attempt.node} has been silent since {format_time(node.since)}"
    if overdue := overdue_stop(attempt, f"pod {attempt.pod}", now):
        return overdue
    # A kubelet that ends a pod may write the phase a moment before the containers' states.
    if pod.terminal and not pod.rejected and not (attempt.stop and pod.ended_by_kubelet):
        return f"pod {attempt.pod} is marked {pod.phase}, but its kubelet has not confirmed that it stopped"
    return None
