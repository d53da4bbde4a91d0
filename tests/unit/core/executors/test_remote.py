import json

import pytest

from jobgate.core.executors import freeing_holds, remote
from jobgate.core.executors.pod import adoption
from jobgate.core.executors.pod.executor import ObservedPod, PodAction
from jobgate.core.executors.pod.template import Installation, build_pod, pod_name
from jobgate.core.executors.registry import REMOTE
from jobgate.core.model.pods import START_ANNOTATION, Pod
from jobgate.core.model.records import Report
from jobgate.core.run import lifecycle, reconcile
from jobgate.core.scheduling.affinity import Exclusions, UnbuildablePod
from jobgate.protocol.remote import AdapterReport
from jobgate.protocol.reports import JobResult
from jobgate.resources.names import FINALIZER
from tests.unit.builders import (
    NOW,
    READY,
    RUNS,
    SILENT,
    at,
    bind,
    exits,
    job,
    observed,
    request,
    stamp,
    starting,
    state,
    waits,
)

URI = "http://executor/jobs/a/1"
SPEC = {"url": "http://executor/$(x)/", "scripts": "files", "secret": "login"}
ABORT = lifecycle.aborted("AbortRequested", "enough")
SUCCESS, FAILURE = JobResult(result="Succeeded"), JobResult(result="Failed", message="it broke")


def launched(start_by=None, **spec):
    return starting(of=job(template=None, remote=SPEC, **spec), start_by=start_by)


def told(run, **news):
    return remote.apply_report(run, AdapterReport(**news), NOW)[0]


def raw_adapter(run, phase="Running", container=RUNS, proxy=None, **metadata):
    """`proxy` is the state of a container that a webhook has put first."""
    raw = build_pod(run, run.current, Exclusions(), Installation("http://operator", "image"))
    raw["metadata"] |= {"uid": run.current.pod_uid, "resourceVersion": "1", "creationTimestamp": stamp(0), **metadata}
    raw["spec"] |= {"nodeName": "n1", "schedulingGates": []}
    statuses = [{"name": "adapter", "state": container}]
    if proxy:
        raw["spec"]["containers"].insert(0, {"name": "proxy"})
        statuses.append({"name": "proxy", "state": proxy})
    return raw | {"status": {"phase": phase, "containerStatuses": statuses}}


def noting(start, raw):
    """With None, a pod from before the annotation."""
    annotations = raw["metadata"]["annotations"]
    del annotations[START_ANNOTATION]
    annotations |= {START_ANNOTATION: start} if start else {}
    return raw


def adapter(run, *args, **metadata):
    return Pod.read(raw_adapter(run, *args, **metadata))


NEW = launched()
SENT = told(NEW, starting=True)
FOLLOWED = told(SENT, uri=URI)
LOSSES = [
    (None, None),
    (adapter(NEW, "Failed", exits(137)), READY),
    (adapter(NEW, "Succeeded", exits(0)), READY),
    (adapter(NEW, deletionTimestamp=stamp(30)), READY),
    (adapter(NEW, "Running", exits(137), RUNS), READY),
    (adapter(NEW), SILENT),
    (adapter(NEW), None),
]


@pytest.mark.parametrize(
    ("run", "may_start", "stop"),
    [
        (NEW, True, False),
        (SENT, True, False),
        (launched(start_by=at(1)), True, False),
        (FOLLOWED, False, False),
        (told(SENT, trouble="no answer"), False, False),
        (lifecycle.stop(NEW, ABORT, NOW), False, True),
        (launched(start_by=NOW), False, True),
    ],
)
def test_leave_to_start_is_recorded_and_never_given_once_used(run, may_start, stop):
    heard, orders = remote.apply_report(run, AdapterReport(starting=True), NOW)
    assert (orders.may_start, orders.stop) == (may_start, stop)
    assert heard.current.remote == (SENT if may_start else run).current.remote


@pytest.mark.parametrize(
    ("run", "verdict", "code", "expected"),
    [
        (FOLLOWED, SUCCESS, 0, "Succeeded/Completed"),
        (FOLLOWED, FAILURE, 3, "Failed/Error"),
        (lifecycle.stop(FOLLOWED, ABORT, NOW), SUCCESS, 0, "Aborted/AbortRequested"),
        (told(launched(retry={"limit": 1}), uri=URI), FAILURE, 3, "Queued/RetryDelay"),
        (told(launched(retry={"limit": 1, "fatalExitCodes": [3]}), uri=URI), FAILURE, 3, "Failed/Error"),
    ],
)
def test_a_verdict_closes_the_attempt(run, verdict, code, expected):
    ended = told(run, uri=URI, verdict=verdict, exit_code=code)
    assert (state(ended), ended.current, ended.attempts[0].outcome.exit_code) == (expected, None, code)


@pytest.mark.parametrize("uri", [None, "http://executor/jobs/a/2"])
def test_a_verdict_on_anything_but_the_recorded_job_is_no_evidence(uri):
    assert told(FOLLOWED, uri=uri, verdict=FAILURE) == FOLLOWED


@pytest.mark.parametrize(("phase", "proxy", "last"), [("Failed", None, "Failed"), ("Running", RUNS, "Stopping")])
def test_an_adapter_that_dies_before_asking_leave_is_replaced_three_times(phase, proxy, last):
    run, seen = NEW, []
    for _ in range(4):
        run = reconcile.next_record(run, observed(pod=adapter(run, phase, exits(1), proxy), node=READY), NOW)
        seen.append(state(run))
        run = bind(run) if run.waiting else run
    assert seen == [*["Queued/AdapterLost"] * 3, f"{last}/Error"]


@pytest.mark.parametrize(("pod", "node"), LOSSES)
def test_a_start_with_no_answer_stays_held_and_gets_no_other_adapter(pod, node):
    run = reconcile.next_record(SENT, observed(pod=pod, node=node), at(86400))
    assert (state(run), run.current) == ("Running/NoEvidence", SENT.current)


@pytest.mark.parametrize(("pod", "node"), LOSSES)
def test_a_lost_adapter_is_replaced_within_the_attempt(pod, node):
    run = reconcile.next_record(FOLLOWED, observed(pod=pod, node=node), NOW)
    assert (state(run), run.launch, run.current.pod, run.current.remote.relaunch_at) == (
        "Running/Running",
        1,
        None,
        NOW,
    )
    assert "launching another" in run.message
    assert pod_name(run) != FOLLOWED.current.pod
    assert reconcile.next_record(run, observed(), at(1)) == run


def test_relaunches_slow_down_to_one_a_minute():
    run, pauses = FOLLOWED, []
    for _ in range(15):
        run = REMOTE.evaluate(run.with_attempt(pod="next"), ObservedPod(None, None), NOW)
        pauses.append((run.current.remote.relaunch_at - NOW).total_seconds())
    assert pauses == [*range(0, 60, 5), 60, 60, 60]


def test_the_run_shows_the_executors_message_and_its_adapters_state():
    run = FOLLOWED.but(report=Report(launch=1, message="table 2"))
    seen = REMOTE.evaluate(run, ObservedPod(adapter(run), READY), NOW)
    assert (seen.message, seen.current.node) == ("table 2", "n1")
    stuck = REMOTE.evaluate(run, ObservedPod(adapter(run, "Pending", waits("ErrImagePull")), READY), NOW)
    assert stuck.message == "table 2 (its adapter cannot start: ErrImagePull)"


def test_trouble_allows_a_release_only_while_it_lasts():
    pod, troubled = adapter(NEW), told(FOLLOWED, uri=URI, trouble="it answered 404")
    assert state(REMOTE.evaluate(troubled, ObservedPod(pod, READY), NOW)) == "Running/NoEvidence"
    troubled = troubled.but(user_requests=troubled.user_requests.but(release="it is off"))
    assert state(REMOTE.evaluate(troubled, ObservedPod(pod, READY), NOW)) == "Aborted/Released"
    assert state(REMOTE.evaluate(told(troubled, uri=URI), ObservedPod(pod, READY), NOW)) == "Running/Running"


def test_a_stop_spares_the_adapter_and_waits_for_the_executor():
    pod, run = adapter(NEW), lifecycle.stop(FOLLOWED, ABORT, NOW)
    assert REMOTE.action(lifecycle.stop(NEW, ABORT, NOW), pod, "", NOW) == PodAction.STOP
    assert REMOTE.action(run, pod, "", NOW) is None
    assert state(REMOTE.evaluate(run, ObservedPod(pod, READY), at(89))) == "Stopping/AbortRequested"
    assert state(REMOTE.evaluate(run, ObservedPod(pod, READY), at(90))) == "Stopping/NoEvidence"


def test_a_later_adapter_gets_the_uri_as_text():
    spec = raw_adapter(FOLLOWED)["spec"]
    (settings,) = [each["value"] for each in spec["containers"][0]["env"] if each["name"] == "JOBGATE_REMOTE"]
    assert (json.loads(settings)["uri"], json.loads(settings)["remote"]["url"]) == (URI, "http://executor/$$(x)/")
    with pytest.raises(UnbuildablePod, match="JOBGATE_IMAGE"):
        build_pod(NEW, NEW.current, Exclusions(), Installation())


@pytest.mark.parametrize("definition", [job(template=None, remote=SPEC), job(), None])
@pytest.mark.parametrize(
    ("lost", "start", "container", "uri"),
    [
        (NEW, "sent", waits(), None),
        (NEW, URI, exits(137), URI),
        (NEW, None, RUNS, None),
        (FOLLOWED, URI, waits(), URI),
        (FOLLOWED, None, waits(), URI),
    ],
)
def test_a_rebuilt_record_knows_that_the_job_may_be_running(definition, lost, start, container, uri):
    raw = noting(start, raw_adapter(lost, container=container, proxy=RUNS))
    run = adoption.catch_up(adoption.rebuild(raw, definition), [Pod.read(raw)], NOW)
    assert (run.spec.remote, run.current.remote.uri) == (NEW.spec.remote, uri)
    assert adoption.catch_up(run, [Pod.read(raw)], at(9)) == run


def test_a_run_that_is_rebuilt_after_its_job_moved_into_pods_can_still_get_an_adapter():
    raw = raw_adapter(FOLLOWED)
    run = adoption.rebuild(raw, job(prepare={"command": ["check"]}, mainContainer="main"))
    spec = raw_adapter(adoption.catch_up(run, [Pod.read(raw)], NOW))["spec"]
    assert (remote.spec_in(spec), "initContainers" in spec) == (NEW.spec.remote, False)


@pytest.mark.parametrize(("start", "container"), [("unsent", exits(137)), (None, waits())])
def test_an_adapter_that_never_had_leave_is_no_sign_of_a_job(start, container):
    assert Pod.read(noting(start, raw_adapter(NEW, container=container))).remote is None


@pytest.mark.parametrize(
    ("run", "finalizers", "unaccounted"),
    [
        (None, [FINALIZER], True),
        (NEW.but(attempts=[]), [FINALIZER], True),
        (FOLLOWED, [FINALIZER], False),
        (NEW.but(attempts=[], launch=2), [FINALIZER], True),
        (NEW.with_attempt(token=8, pod_uid="later"), [FINALIZER], True),
        (NEW.but(attempts=[], launch=3, delayed_tokens=[7, 8]), [FINALIZER], False),
        (None, [], False),
    ],
)
def test_a_dead_adapter_counts_as_work_until_it_is_let_go(run, finalizers, unaccounted):
    pod = adapter(FOLLOWED, "Failed", exits(137), finalizers=finalizers)
    assert freeing_holds.is_unaccounted(pod, run, READY, NOW) is unaccounted


@pytest.mark.parametrize(("token", "final"), [(7, True), (6, False), (8, False), (None, False)])
@pytest.mark.parametrize("pod", [None, adapter(NEW, "Failed", exits(1))])
def test_a_job_run_ends_its_rebuilt_record_only_with_the_result_of_that_very_job(token, final, pod):
    shown = request(status={"phase": "Aborted", "reason": "Any", "message": "", "attempt": 1, "remoteToken": token})
    run = reconcile.next_record(SENT.but(job_run_uid="r"), observed(job_run=shown, pod=pod, node=READY), NOW)
    assert run.phase.final is final


@pytest.mark.parametrize(
    ("container", "proxy", "outlived"),
    [(exits(0), RUNS, True), (exits(0), waits(), True), (RUNS, RUNS, False), (exits(0), None, False)],
)
def test_only_a_pod_that_will_not_end_by_itself_is_stopped(container, proxy, outlived):
    assert remote.is_outlived(adapter(NEW, "Running", container, proxy)) is outlived


@pytest.mark.parametrize(("lost", "container"), [(NEW, RUNS), (FOLLOWED, waits())])
@pytest.mark.parametrize(("execution", "expected"), [("2h", "Running/Running"), ("1h", "Stopping/ExecutionTimeout")])
def test_a_rebuilt_record_counts_its_time_from_the_real_start(lost, container, execution, expected):
    raw = noting(URI, raw_adapter(lost, container=container))
    pod, definition = Pod.read(raw), job(template=None, remote=SPEC, timeouts={"execution": execution})
    run = adoption.catch_up(adoption.rebuild(raw, definition), [pod], at(3600)).but(job_run_uid=None)
    assert state(reconcile.next_record(run, observed(pod=pod, node=READY), at(3600))) == expected


@pytest.mark.parametrize("uid", ["a", "z"])
def test_a_rebuilt_record_is_bound_to_the_latest_adapter(uid):
    relaunched = REMOTE.evaluate(FOLLOWED, ObservedPod(None, None), NOW).with_attempt(pod="second")
    first, second = raw_adapter(NEW, uid="m"), raw_adapter(relaunched, uid=uid)
    run = adoption.catch_up(adoption.rebuild(first, None), [Pod.read(first), Pod.read(second)], NOW)
    assert (run.current.pod_uid, run.current.remote.uri) == (uid, URI)
