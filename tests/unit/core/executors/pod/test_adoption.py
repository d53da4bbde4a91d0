import json

import pytest

from jobgate.core.executors.pod import adoption
from jobgate.core.model.objects import admission_mark
from jobgate.core.model.pods import Pod
from jobgate.core.run import job_runs, lifecycle
from tests.unit.builders import FORCE, NOW, RUNS, bind, job, pod, queued, raw_pod, request, retrying, running

FIRST, SECOND = running(), bind(retrying())
ENDED = {"phase": "Failed", "reason": "Error", "message": "it broke", "exitCode": 3}


@pytest.mark.parametrize("definition", [job(maxConcurrent=4), None])
def test_a_record_is_rebuilt_from_its_pod(definition):
    lost = bind(retrying(of=job(labels={"db": "x"}), priority=FORCE, parameters={"x": "$(y)"}, job_run_uid="uid"))
    raw = raw_pod(lost, main=RUNS)
    run = adoption.catch_up(adoption.rebuild(raw, definition), [Pod.read(raw)], NOW)
    for field in ("id", "job_key", "name", "job_run_uid", "priority", "parameters", "labels", "launch", "current"):
        assert getattr(run, field) == getattr(lost, field)
    assert run.spec.max_concurrent == (4 if definition else 1)


@pytest.mark.parametrize(
    ("run", "pods"),
    [
        (queued(), []),
        (queued(), [pod(FIRST, gated=True)]),
        (FIRST, [pod(FIRST)]),
        (FIRST.with_attempt(pod_uid="another"), [pod(FIRST)]),
        (retrying(), [pod(FIRST)]),
        (lifecycle.finish(FIRST, lifecycle.aborted("Why", ""), NOW), [pod(SECOND)]),
    ],
)
def test_gated_pods_closed_launches_and_copies_are_never_adopted(run, pods):
    assert adoption.catch_up(run, pods, NOW) == run


@pytest.mark.parametrize("restored", [queued(), FIRST, retrying()])
def test_a_restored_record_is_bound_to_its_newest_pod(restored):
    run = adoption.catch_up(restored, [pod(SECOND), pod(FIRST)], NOW)
    assert (run.launch, run.current.number, run.current.pod_uid) == (2, 2, "pod-2")
    assert all(each.outcome for each in run.attempts[:-1])


def test_only_the_runs_own_finished_job_run_shows_its_end():
    run = queued(job_run_uid="r")
    assert job_runs.shown_outcome(run, request(status=ENDED)).exit_code == 3
    for other in (None, request(status={"phase": "Running"}), request(status=ENDED, metadata={"uid": "copy"})):
        assert job_runs.shown_outcome(run, other) is None


@pytest.mark.parametrize(
    ("name", "uid", "status", "runs"),
    [
        ("r", "r", {"phase": "Queued"}, True),
        ("r", "r", {"phase": "Queued", "attempt": 1}, False),
        ("r", "r", {"phase": "Running"}, False),
        ("r", "r", ENDED, False),
        ("r", "restored", {}, False),
        ("renamed", "copy", {}, True),
    ],
)
def test_which_job_runs_may_run_when_they_have_no_record(name, uid, status, runs):
    assert request(name, status, {"uid": uid, "annotations": admission_mark(queued("r"))}).may_be_admitted is runs


@pytest.mark.parametrize("field", ["token", "launch", "number"])
def test_a_pod_with_a_number_that_the_store_cannot_hold_is_not_ours(field):
    raw = raw_pod(FIRST)
    annotations = raw["metadata"]["annotations"]
    note = json.loads(annotations["jobgate.io/launch"])
    annotations["jobgate.io/launch"] = json.dumps(note | {"attempt": note["attempt"] | {field: 2**63}})
    assert Pod.read(raw).attempt is None
