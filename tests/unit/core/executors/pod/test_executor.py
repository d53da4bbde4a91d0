import pytest

from jobgate.core.executors.pod.executor import ObservedPod
from jobgate.core.executors.registry import POD
from jobgate.core.model.pods import Pod
from jobgate.core.model.records import Report, UserRequests
from jobgate.core.run import lifecycle
from tests.unit.builders import (
    NEVER_RAN,
    NOW,
    OFF,
    READY,
    RUNS,
    SILENT,
    at,
    bind,
    exits,
    job,
    pod,
    queued,
    raw_pod,
    running,
    stamp,
    starting,
    state,
    template,
    waits,
)

RUN, NEW = running(), starting()
STEP = {"command": ["step"]}
STEPS = running(of=job(prepare=STEP, afterExecution=STEP))
SIDE = running(of=job(template=template({"name": "side"}), mainContainer="main"))
RETRIES = job(retry={"limit": 1})
DRAINED = {"conditions": [{"type": "DisruptionTarget", "status": "True", "lastTransitionTime": stamp(4)}]}
NO_ROOM = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/2"}]}


def evaluate(run, seen, its_node=READY, seconds=100):
    return POD.evaluate(
        run, ObservedPod(seen, its_node if run.current.node or (seen and seen.node) else None), at(seconds)
    )


@pytest.mark.parametrize(
    ("run", "phase", "fields", "expected"),
    [
        (NEW, "Pending", {"gated": True}, "Starting/Launched"),
        (NEW, "Pending", {"node": None, "status": NO_ROOM}, "Starting/Unschedulable"),
        (NEW, "Pending", {"main": waits("ImagePullBackOff")}, "Starting/ImagePullBackOff"),
        (NEW, "Running", {"main": RUNS}, "Running/Running"),
        (bind(queued(of=job(prepare=STEP))), "Pending", {"states": {"jobgate-prepare": RUNS}}, "Running/Running"),
        (NEW, "Succeeded", {"main": exits(0)}, "Succeeded/Completed"),
        (RUN, "Failed", {"main": exits(1)}, "Failed/Error"),
        (RUN, "Failed", {"main": exits(99)}, "Failed/Error"),
        (RUN, "Failed", {"main": exits(137, reason="OOMKilled")}, "Failed/OOMKilled"),
        (RUN, "Failed", {"main": exits(137), "status": {"reason": "Evicted"}}, "Failed/Evicted"),
        (RUN, "Failed", {"main": exits(137), "status": {"reason": "DeadlineExceeded"}}, "TimedOut/DeadlineExceeded"),
        # Exit 0 on SIGTERM is no success, but a deletion long after the end changes nothing.
        (RUN, "Succeeded", {"main": exits(0), "deleted": 4}, "Failed/PodDeleted"),
        (RUN, "Succeeded", {"main": exits(0), "deleted": 4, "status": DRAINED}, "Failed/Evicted"),
        (RUN, "Succeeded", {"main": exits(0), "deleted": 90}, "Succeeded/Completed"),
        (RUN, "Running", {"main": RUNS, "deleted": 4}, "Stopping/PodDeleted"),
        (RUN, "Failed", {"main": RUNS}, "Running/NoEvidence"),
        (SIDE, "Running", {"main": RUNS, "side": exits(1)}, "Running/Running"),
        (SIDE, "Running", {"main": exits(0), "side": RUNS}, "Stopping/Completed"),
        (SIDE, "Failed", {"main": exits(0), "side": exits(1)}, "Succeeded/Completed"),
    ],
)
def test_what_a_pod_means(run, phase, fields, expected):
    seen = pod(run, phase, **fields)
    judged = evaluate(run, seen)
    assert state(judged) == expected
    assert judged.phase.final or evaluate(judged, seen) == judged


@pytest.mark.parametrize(
    ("codes", "phase", "step"),
    [
        ([99], "Skipped", "prepare"),
        ([1], "Failed", "prepare"),
        ([0, 99], "Failed", "main"),
        ([0, 0, 2], "Failed", "afterExecution"),
        ([0, 0, 0], "Succeeded", None),
    ],
)
def test_the_record_names_the_step_that_decided(codes, phase, step):
    states = dict(zip(STEPS.current.steps.values(), map(exits, codes), strict=False))
    outcome = evaluate(STEPS, pod(STEPS, "Failed" if any(codes) else "Succeeded", states=states)).attempts[0].outcome
    assert (outcome.phase, outcome.step, outcome.exit_code) == (phase, step, codes[-1])


def test_the_main_result_survives_the_stopping_of_its_sidecars():
    stopping = evaluate(SIDE, pod(SIDE, main=exits(0), side=RUNS))
    ended = pod(SIDE, "Failed", main=exits(0), side=exits(137), status={"reason": "DeadlineExceeded"})
    assert state(evaluate(stopping, ended)) == "Succeeded/Completed"


def test_a_saved_cause_outranks_exit_zero():
    run = lifecycle.stop(RUN, lifecycle.timed_out("ExecutionTimeout", ""), NOW)
    assert state(evaluate(run, pod(run, "Succeeded", main=exits(0)))) == "TimedOut/ExecutionTimeout"


def test_a_reported_result_becomes_the_message():
    run = running(report=Report(launch=1, result="12 rows"))
    assert evaluate(run, pod(run, "Succeeded", main=exits(0))).message == "12 rows"


@pytest.mark.parametrize(
    "seen",
    [
        pod(NEW, "Pending", node=None, deleted=0),
        pod(NEW, "Failed", deleted=0, main=NEVER_RAN),
        pod(NEW, "Failed", status={"reason": "OutOfcpu"}),
    ],
)
def test_a_pod_removed_before_it_started_costs_no_attempt(seen):
    run = evaluate(NEW, seen)
    assert (run.waiting, run.attempts, run.launch) == (True, [], 2)


def test_a_container_that_ran_unseen_and_was_then_lost_costs_its_attempt():
    raw = raw_pod(NEW, "Failed", status={"reason": "Evicted"}, main=NEVER_RAN)
    raw["status"]["containerStatuses"][0]["lastState"] = NEVER_RAN
    run = evaluate(NEW, Pod.read(raw))
    assert (state(run), len(run.attempts)) == ("Failed/Evicted", 1)


def test_a_start_timeout_costs_an_attempt():
    run = lifecycle.stop(starting(of=RETRIES), lifecycle.timed_out("StartTimeout", ""), NOW)
    run = evaluate(run, pod(run, "Pending", node=None, deleted=0))
    assert (state(run), lifecycle.next_attempt_number(run)) == ("Queued/RetryDelay", 2)


@pytest.mark.parametrize(
    ("seen", "its_node"),
    [(None, READY), (None, SILENT), (pod(RUN, main=RUNS), SILENT), (pod(RUN, "Failed", deleted=0, main=RUNS), SILENT)],
)
def test_without_evidence_no_timer_frees_the_hold_but_a_person_may(seen, its_node):
    run = evaluate(running(of=RETRIES), seen, its_node, seconds=10**8)
    assert (run.reason, run.is_closed(1)) == ("NoEvidence", False)
    assert "jobgate release r -n ns" in run.message
    released = evaluate(run.but(user_requests=UserRequests(release="it is unplugged")), seen, its_node)
    assert state(released) == "Aborted/Released"
    assert "it is unplugged" in released.message


def test_a_release_of_work_in_sight_is_ignored_for_good():
    run = evaluate(running(user_requests=UserRequests(release="surely")), pod(RUN, main=RUNS))
    assert "release was ignored" in run.message
    assert state(evaluate(run, None)) == "Running/NoEvidence"


@pytest.mark.parametrize("its_node", [None, OFF])
@pytest.mark.parametrize("seen", [None, pod(RUN, main=RUNS)])
def test_a_lost_node_frees_the_hold_after_the_grace_period(seen, its_node):
    run = evaluate(RUN, seen, its_node, seconds=100)
    assert at(130) in POD.review_at(run, ObservedPod(seen, its_node), at(100))
    assert not evaluate(run, seen, its_node, seconds=129).is_closed(1)
    assert state(evaluate(run, seen, its_node, seconds=130)) == "Failed/NodeLost"


def test_a_node_that_comes_back_restarts_the_grace_period():
    run, seen = RUN, pod(RUN, main=RUNS)
    for seconds, its_node in [(0, None), (20, READY), (25, None), (54, None)]:
        run = evaluate(run, seen, its_node, seconds)
    assert not run.is_closed(1)


def test_a_lost_node_costs_an_attempt_since_it_may_have_started_the_pod():
    seen = pod(NEW, "Pending")
    assert state(evaluate(evaluate(NEW, seen, OFF, 0), seen, OFF, 30)) == "Failed/NodeLost"


def test_an_attempt_ends_when_its_container_did_however_late_that_is_seen():
    ended = pod(RUN, "Succeeded", main=exits(0))
    run = POD.evaluate(RUN, ObservedPod(ended, READY), at(3600))
    assert (run.attempts[-1].finished_at, run.finished_at) == (ended.containers["main"].finished_at, at(3600))


PROXY = {"name": "proxy", "restartPolicy": "Always", "startupProbe": {}}
PROXIED = running(of=job(template=template(initContainers=[PROXY])))
PREPARED = running(of=job(prepare=STEP))


@pytest.mark.parametrize(
    ("run", "states", "since", "words"),
    [
        (PROXIED, {"proxy": RUNS}, 0, "main waits for sidecar proxy to pass its startupProbe"),
        (PROXIED, {"proxy": exits(137)}, 0, "main waits for sidecar proxy to pass its startupProbe"),
        (PROXIED, {"proxy": RUNS, "main": RUNS}, None, "running on n1"),
        (PROXIED, {"proxy": RUNS, "main": exits(0)}, None, "running on n1"),
        (PREPARED, {"jobgate-prepare": RUNS}, None, "preparing on n1"),
        (PREPARED, {"jobgate-prepare": exits(0), "main": waits()}, 5, "waiting for main to start on n1"),
        (PREPARED, {"jobgate-prepare": exits(0), "main": waits("ErrImagePull")}, 5, "container main: ErrImagePull"),
        (RUN, {}, None, "running on n1"),
    ],
)
def test_the_start_timeout_counts_while_the_next_step_waits(run, states, since, words):
    seen = pod(run, "Pending", states=states)
    assert POD.stalled_since(run, ObservedPod(seen)) == (None if since is None else at(since))
    assert evaluate(run, seen).message == words


def test_another_scheduling_gate_is_named():
    raw = raw_pod(NEW, "Pending", node=None)
    raw["spec"]["schedulingGates"] = [{"name": "kueue.x-k8s.io/admission"}]
    run = evaluate(NEW, Pod.read(raw))
    assert state(run) == "Starting/SchedulingGated"
    assert "kueue.x-k8s.io/admission" in run.message


def test_a_running_pod_that_its_kubelet_rejects_is_held_until_the_kubelet_has_caught_up():
    rejected = pod(RUN, "Failed", seen=100, status={"reason": "NodeAffinity"})
    run = evaluate(RUN, rejected, seconds=100)
    assert at(190) in POD.review_at(run, ObservedPod(rejected, READY), at(100))
    assert state(evaluate(run, rejected, seconds=189)) == "Stopping/NodeAffinity"
    assert state(evaluate(run, rejected, SILENT, seconds=190)) == "Stopping/NoEvidence"
    assert state(evaluate(run, rejected, seconds=190)) == "Failed/NodeAffinity"
