import pytest

from jobgate.client.logs import _has_started, _may_write_more, _work_containers, choose_run
from jobgate.client.views import RunView
from jobgate.resources.run import Phase
from tests.unit.builders import draft, running

QUEUED, RUNNING = RunView.of_record(draft()), RunView.of_record(running())
REJECTED, ENDED = QUEUED.but(phase=Phase.REJECTED), RUNNING.but(phase=Phase.FAILED)


@pytest.mark.parametrize(
    ("newest_first", "read", "followed"),
    [
        ([], None, None),
        ([REJECTED], 0, 0),
        ([REJECTED, QUEUED], 1, 1),
        ([REJECTED, ENDED, ENDED], 1, 1),
        ([QUEUED, RUNNING, ENDED], 1, 1),
        ([QUEUED, QUEUED, ENDED], 2, 1),
    ],
)
def test_which_run_of_a_job_is_read(newest_first, read, followed):
    views = [each.but(name=str(number)) for number, each in enumerate(newest_first)]
    chosen = [choose_run(views, follow) for follow in (False, True)]
    assert [each and int(each.name) for each in chosen] == [read, followed]


def existing_pod(annotations=None, phase="Running", restart_policy="OnFailure", **status):
    metadata = {"uid": "u", "labels": {"jobgate.io/role": "existing"}, "annotations": annotations or {}}
    first = [{"name": "proxy", "restartPolicy": "Always"}, {"name": "init"}]
    spec = {"initContainers": first, "containers": [{"name": "wait"}, {"name": "dump"}]}
    statuses = {"phase": phase, "containerStatuses": [{"name": "dump", **status}]}
    return {"metadata": metadata, "spec": spec | {"restartPolicy": restart_policy}, "status": statuses}


def test_the_containers_of_an_existing_pod():
    assert _work_containers(existing_pod()) == ["init", "wait", "dump"]
    with_default = existing_pod({"kubectl.kubernetes.io/default-container": "dump"})
    assert _work_containers(with_default) == ["init", "dump", "wait"]


def ended(code):
    return {"terminated": {"exitCode": code, "startedAt": "2026-01-01T00:00:00Z"}}


@pytest.mark.parametrize(
    ("pod", "followed"),
    [
        (existing_pod(state={"running": {}}), True),
        (existing_pod(state=ended(1)), True),
        (existing_pod(state={"waiting": {}}, lastState=ended(1)), True),
        (existing_pod(state=ended(0), lastState=ended(1)), False),
        (existing_pod(state=ended(1), phase="Failed"), False),
        (existing_pod(state=ended(1), restart_policy="Never"), False),
    ],
)
def test_a_log_is_followed_across_restarts(pod, followed):
    assert (_has_started(pod, "dump"), _may_write_more(pod, "dump")) == (True, followed)
