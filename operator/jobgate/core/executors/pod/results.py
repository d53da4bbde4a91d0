"""The result of an attempt, by what its pod's status shows."""

from contextlib import suppress
from datetime import timedelta

from jobgate.core.model.pods import Container, Pod
from jobgate.core.model.records import Attempt, Outcome, Run
from jobgate.core.run import lifecycle
from jobgate.protocol.base import StepName
from jobgate.protocol.reports import RESULT_PREFIX, JobResult
from jobgate.resources.limits import read_json
from jobgate.resources.reasons import AnyReason, Reason
from jobgate.resources.run import Phase

SKIP_EXIT_CODE = 99
# The times of a disruption and of an exit come from different clocks, and the first may be written after the second.
_DISRUPTION_MARGIN = timedelta(seconds=10)


def step_containers(attempt: Attempt, pod: Pod) -> dict[StepName, Container]:
    return {step: pod.containers[name] for step, name in attempt.steps.items() if name in pod.containers}


def outcome_by_exit_codes(run: Run, pod: Pod) -> tuple[Outcome, Container] | None:
    """The result by exit codes alone, with the container that decided it. None while steps remain."""
    steps = step_containers(run.attempts[-1], pod)
    step_of = {container.name: step for step, container in steps.items()}
    for container in pod.containers.values():
        step = step_of.get(container.name)
        if not container.exit_code or not (step or container.init):
            continue
        if reported := _result_in(container):
            outcome = lifecycle.outcome_of(reported.but(result="Failed"), run)
            return outcome.but(exit_code=container.exit_code), container
        reason: AnyReason
        if step == "prepare" and container.exit_code == SKIP_EXIT_CODE:
            phase, reason, message = Phase.SKIPPED, Reason.PRECONDITION_NOT_MET, "prepare found nothing to do"
        else:
            phase, reason = Phase.FAILED, container.reason or Reason.ERROR
            message = f"{step or f'init container {container.name}'} exited with code {container.exit_code}"
            message += " (out of memory)" if reason == "OOMKilled" else ""
        if detail := run.latest_report.result or container.message:
            message += f": {detail[-1000:]}"
        return Outcome(phase=phase, reason=reason, message=message, step=step, exit_code=container.exit_code), container
    if not steps or not all(container.ended for container in steps.values()):
        return None
    reported = (_result_in(steps["main"]) if "main" in steps else None) or JobResult(result="Succeeded")
    if reported.result == "Succeeded" and reported.items is None and not (reported.message or run.latest_report.result):
        reported = reported.but(message="exited with code 0")
    return lifecycle.outcome_of(reported, run).but(exit_code=0), [*steps.values()][-1]


def _result_in(container: Container) -> JobResult | None:
    """The SDK writes the result as the termination message, so that it is kept even if the operator is down."""
    if container.message.startswith(RESULT_PREFIX):
        with suppress(ValueError):
            return JobResult.model_validate(read_json(container.message.removeprefix(RESULT_PREFIX)))
    return None


def interruption_of(pod: Pod) -> Outcome | None:
    if pod.reason == "DeadlineExceeded":
        return lifecycle.timed_out(Reason.DEADLINE_EXCEEDED, "the pod passed its template's activeDeadlineSeconds")
    if pod.reason:
        return lifecycle.failed(pod.reason, f"the kubelet ended the pod: {pod.message or pod.reason}")
    if pod.disruption:
        cause = pod.disruption.get("message") or pod.disruption.get("reason")
        return lifecycle.failed(Reason.EVICTED, f"the pod was evicted: {cause}")
    return lifecycle.failed(Reason.POD_DELETED, "the pod was deleted") if pod.meta.deleting else None


def exit_counts(pod: Pod, container: Container) -> bool:
    """A program may exit 0 on SIGTERM. So after an interruption, the exit counts only if it clearly came first."""
    if interruption_of(pod) is None:
        return True
    # The kubelet dates its own disruptions by when it reports them, which is after the slowest container has stopped.
    if pod.disruption.get("reason") == "TerminationByKubelet" and not pod.saw_exit_first(container):
        return False
    ended, disrupted = container.finished_at, pod.disrupted_at
    return bool(ended and disrupted and ended + _DISRUPTION_MARGIN < disrupted)


def _decides(run: Run, pod: Pod, container: Container) -> bool:
    """Once the hold is free, the next run's pod may preempt this one. Such a deletion cannot have caused the exit."""
    phase_follows_exits = pod.phase == ("Failed" if pod.has_failed_container else "Succeeded")
    exited_first = run.awaits_result and phase_follows_exits and not pod.stopped_by_kubelet
    return exited_first or exit_counts(pod, container)


def deciding_container(run: Run, pod: Pod) -> Container | None:
    """The container whose exit is the result, as far as the pod's status shows."""
    own = outcome_by_exit_codes(run, pod)
    return own[1] if own and _decides(run, pod, own[1]) else None


def result(run: Run, pod: Pod) -> Outcome | None:
    own, interruption = outcome_by_exit_codes(run, pod), interruption_of(pod)
    if own is None:
        return interruption
    outcome, container = own
    if interruption is None or _decides(run, pod, container):
        return outcome
    return interruption.but(step=outcome.step, exit_code=outcome.exit_code if container.ran else None)


def early_outcome(run: Run, pod: Pod) -> Outcome | None:
    """The result, if it is already certain although the pod has not stopped yet."""
    if pod.terminal:
        # The kubelet's next status may no longer have the reason. A pod that never started must not use an attempt.
        return result(run, pod) if pod.ended_by_kubelet and (run.attempts[-1].started_at or not pod.rejected) else None
    if pod.meta.deleting and pod.ran and not run.awaits_result:
        return result(run, pod)
    steps = run.attempts[-1].steps.values()
    others = [each for each in pod.containers.values() if not each.init and not each.sidecar and each.name not in steps]
    own = outcome_by_exit_codes(run, pod)
    return result(run, pod) if own and not own[1].init and not all(each.ended for each in others) else None
