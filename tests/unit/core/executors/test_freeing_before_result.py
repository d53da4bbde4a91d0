"""The hold of a pod whose containers have all exited, and which has no final phase yet."""

import pytest

from jobgate.core.executors import freeing_holds
from jobgate.core.executors.pod.eviction import ExitCheck
from jobgate.core.model.pods import Pod
from jobgate.core.run import lifecycle
from jobgate.core.run.reconcile import next_record, review_at
from tests.unit.builders import (
    NEVER_RAN,
    READY,
    RUNS,
    SILENT,
    at,
    exits,
    holding,
    job,
    observed,
    pod,
    raw_pod,
    request,
    running,
    stamp,
    starting,
    state,
    template,
    waits,
)

RUN = running()
STEPS = running(of=job(prepare={"command": ["check"]}, afterExecution={"command": ["tell"]}))
PREPARE, AFTER = "jobgate-prepare", "jobgate-after-execution"
RULES = {"restartPolicyRules": [{"action": "RestartAllContainers"}]}
RETRY, KEEP = {"limit": 1}, {"limit": 1, "keepHold": True}
LOST = exits(137, reason="ContainerStatusUnknown")


def beside(**fields):
    return running(of=job(template=template({"name": "side", **fields}), mainContainer="main"))


def before(**fields):
    return running(of=job(template=template(initContainers=[{"name": "side", **fields}])))


def disrupted(reason):
    condition = {"type": "DisruptionTarget", "status": "True", "reason": reason, "lastTransitionTime": stamp(6)}
    return {"conditions": [condition]}


NATIVE = before(restartPolicy="Always")
CASES = {
    "succeeded": (RUN, {}, True),
    "failed": (RUN, {"main": exits(1)}, True),
    "running": (RUN, {"main": RUNS}, False),
    "no status": (beside(), {}, False),
    "never started": (RUN, {"main": NEVER_RAN}, False),
    "lost by the kubelet": (RUN, {"main": LOST}, False),
    "lost by containerd": (RUN, {"main": exits(255, reason="Unknown")}, False),
    "all steps done": (STEPS, {"states": {PREPARE: exits(0), AFTER: exits(0)}}, True),
    "between two steps": (STEPS, {"states": {PREPARE: exits(0), AFTER: waits("PodInitializing")}}, False),
    "a step's exit is assumed": (STEPS, {"states": {PREPARE: {"terminated": {"exitCode": 0}}, AFTER: exits(0)}}, False),
    "sidecar ended": (beside(), {"side": exits(0)}, True),
    "sidecar runs on": (beside(), {"side": RUNS}, False),
    "sidecar restarts": (beside(restartPolicy="OnFailure"), {"side": exits(1)}, False),
    "sidecar has rules": (beside(restartPolicy="Never", **RULES), {"side": exits(0)}, False),
    "native sidecar was stopped": (NATIVE, {"side": exits(143)}, True),
    "native sidecar runs on": (NATIVE, {"side": RUNS}, False),
    "native sidecar backs off": (NATIVE, {"side": waits("CrashLoopBackOff")}, False),
    "native sidecar has rules": (before(restartPolicy="Always", **RULES), {"side": exits(0)}, False),
    "init container restarts": (before(restartPolicy="OnFailure"), {"side": exits(0)}, False),
    "deleted": (RUN, {"deleted": 0}, False),
    "preempted": (RUN, {"status": disrupted("PreemptionByScheduler")}, False),
    "told to stop": (lifecycle.stop(RUN, lifecycle.failed("Error", "stop"), at(1)), {}, False),
    "may retry, and succeeded": (running(of=job(retry=RETRY)), {}, True),
    "may retry, and failed": (running(of=job(retry=RETRY)), {"main": exits(1)}, False),
    "keepHold": (running(of=job(retry=KEEP)), {}, False),
    "keepHold with no retry": (running(of=job(retry={"keepHold": True})), {}, True),
    "holdAfterFailure": (running(of=job(holdAfterFailure=True)), {}, False),
    "pauseAfterFailures": (running(of=job(pauseAfterFailures=3)), {}, False),
}


@pytest.mark.parametrize("case", CASES)
def test_when_the_hold_is_freed_before_the_result(case):
    run, shown, freed = CASES[case]
    after = next_record(run, observed(pod=pod(run, **{"main": exits(0)} | shown), node=READY), at(6))
    assert after.current
    assert (holding(after) == [], after.reason == "AwaitingResult") == (freed, freed)


@pytest.mark.parametrize(
    ("spec", "status"),
    [
        ({"restartPolicy": "OnFailure"}, {}),
        ({"restartPolicy": "Always"}, {}),
        ({"ephemeralContainers": [{"name": "debugger"}]}, {}),
        ({"shareProcessNamespace": True}, {}),
        ({"hostPID": True}, {}),
        ({}, {"lastState": LOST}),
    ],
    ids=str,
)
def test_a_pod_that_may_have_another_process_keeps_its_hold(spec, status):
    raw = raw_pod(RUN, main=exits(0))
    raw["spec"] |= spec
    raw["status"]["containerStatuses"][0] |= status
    assert not freeing_holds.may_free_before_result(RUN, Pod.read(raw))


EXITED = pod(RUN, main=exits(0))
FREED = next_record(RUN, observed(pod=EXITED, node=READY), at(6))
PREEMPTED = {"deleted": 6, "status": disrupted("PreemptionByScheduler")}
LATER = {
    "succeeded": (pod(RUN, "Succeeded", main=exits(0)), "Succeeded/Completed"),
    "evicted": (pod(RUN, "Failed", main=exits(0), status={"reason": "Evicted"}), "Failed/Evicted"),
    "shut down": (pod(RUN, "Succeeded", main=exits(0), status=disrupted("TerminationByKubelet")), "Failed/Evicted"),
    "collected": (pod(RUN, "Failed", main=exits(0), status=disrupted("DeletionByPodGC")), "Failed/Evicted"),
    "preempted after the exit": (pod(RUN, main=exits(0), **PREEMPTED), "Running/AwaitingResult"),
    "preempted, and succeeded": (pod(RUN, "Succeeded", main=exits(0), **PREEMPTED), "Succeeded/Completed"),
    "rejected by a restarted kubelet": (pod(RUN, "Failed", seen=7, status={"reason": "OutOfcpu"}), "Stopping/OutOfcpu"),
    "vanished": (None, "Running/NoEvidence"),
}


@pytest.mark.parametrize("case", LATER)
def test_the_result_follows_and_the_hold_stays_free(case):
    seen, expected = LATER[case]
    after = next_record(FREED, observed(pod=seen, node=READY), at(7))
    assert (state(after), after.attempts[-1].finished_at, holding(after)) == (expected, at(5), [])


@pytest.mark.parametrize(
    ("final", "status", "expected"),
    [("Succeeded", {}, "Succeeded/Completed"), ("Failed", {"reason": "Evicted"}, "Aborted/AbortRequested")],
)
def test_an_abort_after_the_exit_only_cancels_a_retry(final, status, expected):
    run, aborted = running(of=job(retry=RETRY)), request(abort=True)
    for job_run in (request(), aborted):
        run = next_record(run, observed(job_run, pod(run, main=exits(0)), READY), at(6))
    assert state(run) == "Running/AwaitingResult"
    ended = pod(run, final, main=exits(0), status=status)
    assert state(next_record(run, observed(aborted, ended, READY), at(7))) == expected


@pytest.mark.parametrize(
    ("run", "states", "expected"),
    [
        (RUN, {"main": exits(1)}, "Failed/Error"),
        (beside(), {"main": exits(0), "side": exits(1)}, "Succeeded/Completed"),
    ],
)
def test_a_preemption_after_a_failed_exit_does_not_change_the_result(run, states, expected):
    freed = next_record(run, observed(pod=pod(run, **states), node=READY), at(6))
    after = next_record(freed, observed(pod=pod(run, "Failed", **states, **PREEMPTED), node=READY), at(7))
    assert state(after) == expected


def test_the_wait_for_the_result_and_the_records_place_in_history_follow_the_operators_clock():
    freed = next_record(RUN, observed(pod=EXITED, node=READY), at(100))
    assert freed.reason == "AwaitingResult"
    ended = next_record(freed, observed(pod=pod(RUN, "Succeeded", main=exits(0)), node=READY), at(130))
    assert (ended.finished_at, ended.sorted_at) == (at(5), at(130))


def test_a_container_that_is_seen_to_run_again_counts_again():
    after = next_record(FREED, observed(pod=pod(RUN, main=RUNS), node=READY), at(7))
    assert (state(after), len(holding(after))) == ("Running/Running", 1)


@pytest.mark.parametrize(("node", "when"), [(SILENT, 7), (READY, 66)])
def test_a_result_that_does_not_come_is_left_to_a_person(node, when):
    assert review_at(FREED, observed(pod=EXITED, node=READY), at(6)) == at(66)
    after = next_record(FREED, observed(pod=EXITED, node=node), at(when))
    assert (after.reason, holding(after)) == ("NoEvidence", [])
    assert "the result is unknown. Its hold is free. To end it with no result: jobgate release r" in after.message
    assert freeing_holds.release(after, "gone", at(99)).attempts[-1].finished_at == at(5)


def test_the_hold_does_not_wait_for_the_event_of_a_failed_probe():
    run = starting()
    seen = observed(pod=pod(run, "Succeeded", main=exits(0)), node=READY, exit_check=ExitCheck(pending=True))
    after = next_record(run, seen, at(6))
    assert (state(after), holding(after)) == ("Running/AwaitingResult", [])


def test_the_hold_ends_by_the_operators_clock_at_the_latest():
    ahead = {"main": exits(0, when=100)}
    freed = next_record(RUN, observed(pod=pod(RUN, **ahead), node=READY), at(6))
    ended = next_record(freed, observed(pod=pod(RUN, "Succeeded", **ahead), node=READY), at(8))
    assert ended.attempts[-1].finished_at == at(6)
