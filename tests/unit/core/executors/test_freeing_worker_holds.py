"""When a worker is known to have ended."""

from dataclasses import replace

import pytest

from jobgate.core.executors.freeing_holds import WorkerPod, worker_end
from jobgate.core.model.pods import Pod
from jobgate.core.model.workers import Worker
from jobgate.protocol.workers import Identity
from tests.unit.builders import NOW, OFF, READY, RUNS, SILENT, at, exits, meta, stamp

IDENTITY = Identity(id="process-1", app="a", host="w1", pid=1, started_at=at(1), container="app", jobs=[], slots=1)
WORKER = Worker(namespace="ns", identity=IDENTITY, user="u", pod="ns/w1", pod_uid="w1", node="n1", last_seen=NOW)
WORKER = WORKER.but(grace_seconds=30)


def pod(app=RUNS, proxy=RUNS):
    states = {"app": app, "proxy": proxy}
    spec = {"nodeName": "n1", "containers": [{"name": name} for name in states]}
    statuses = [{"name": name, "state": state} for name, state in states.items()]
    return Pod.read(
        {"metadata": meta("w1"), "spec": spec, "status": {"phase": "Running", "containerStatuses": statuses}}
    )


@pytest.mark.parametrize(
    ("seen", "node", "seconds", "reason"),
    [
        (pod(), READY, 10**6, None),
        (pod(), SILENT, 10**6, None),
        (pod(proxy=exits(1)), READY, 10**6, None),
        (pod(app=exits(137)), READY, 0, "WorkerDied"),
        (pod(app={"running": {"startedAt": stamp(9)}}), READY, 0, "WorkerDied"),
        (None, READY, 119, None),
        (None, READY, 120, "WorkerDied"),
        (None, SILENT, 10**6, None),
        (pod(), OFF, 29, None),
        (pod(), OFF, 30, "NodeLost"),
        (None, None, 30, "NodeLost"),
    ],
)
def test_silence_alone_is_never_evidence(seen, node, seconds, reason):
    end = worker_end(WORKER, WorkerPod().seeing(seen, node, NOW), node, NOW, at(seconds))
    assert (end and end.reason) == reason


def test_a_worker_that_still_reports_has_not_ended_with_its_pod():
    assert worker_end(WORKER, WorkerPod().seeing(None, READY, NOW), READY, at(999), at(1000)) is None


@pytest.mark.parametrize(("grace", "seconds", "ended"), [(3600, 3689, False), (3600, 3690, True), (None, 10**6, False)])
def test_a_worker_may_outlive_its_pod_by_its_own_grace_period(grace, seconds, ended):
    gone = WorkerPod().seeing(None, READY, NOW)
    assert bool(worker_end(WORKER.but(grace_seconds=grace), gone, READY, NOW, at(seconds))) is ended


@pytest.mark.parametrize("read_at", [None, at(12)])
def test_an_old_or_cached_reading_of_a_node_does_not_show_that_it_stayed_ready(read_at):
    node = replace(READY, read_at=read_at)
    assert worker_end(WORKER, WorkerPod().seeing(None, node, NOW), node, NOW, at(1000)) is None
