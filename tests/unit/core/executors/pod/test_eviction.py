"""A step that exits 0 because its kubelet told it to stop."""

import pytest

from jobgate.core.executors.pod import eviction
from jobgate.core.model.events import Event, last_warning
from jobgate.core.run import reconcile
from tests.unit.builders import MAIN, READY, RUNS, at, exits, job, observed, pod, running, stamp, state, template

SMALL_DISK = MAIN | {"resources": {"limits": {"ephemeral-storage": "1Mi"}}}
SIDECAR = {"name": "side", "restartPolicy": "Always"}
PLAIN = running()
LIMITED = running(of=job(template=template(main=SMALL_DISK)))
SMALL_VOLUME = running(of=job(template=template(volumes=[{"name": "v", "emptyDir": {"sizeLimit": "1Mi"}}])))
WITH_SIDECAR = running(of=job(template=template(main=SMALL_DISK, initContainers=[SIDECAR])))
READINESS = running(of=job(template=template(main=SMALL_DISK | {"readinessProbe": {}})))
LIVENESS = running(of=job(template=template(main=MAIN | {"livenessProbe": {}})))


def event(reason, message="", container=None, when=4, type_="Warning", version=1):
    subject = {"fieldPath": f"spec.containers{{{container}}}"} if container else {}
    said = {"reason": reason, "message": message, "type": type_, "firstTimestamp": stamp(when)}
    return Event.read({"metadata": {"resourceVersion": str(version)}, "involvedObject": subject, **said})


def ended(run, unready, sandbox_down=6, *more, **fields):
    """Its main container exited 0 at second 5."""
    times = {"ContainersReady": unready, "PodReadyToStartContainers": sandbox_down}
    conditions = [{"type": key, "status": "False", "lastTransitionTime": stamp(when)} for key, when in times.items()]
    return pod(run, "Succeeded", main=exits(0), side=exits(0), status={"conditions": [*conditions, *more]}, **fields)


def judge(run, seen, events=(), log_gone=False, seconds=7):
    step = eviction.step_to_check(run, seen)
    finding = eviction.find(seen, step, events, log_gone, at(seconds)) if step else eviction.ExitCheck()
    return reconcile.next_record(run, observed(pod=seen, node=READY, exit_check=finding), at(seconds))


@pytest.mark.parametrize("run", [LIMITED, SMALL_VOLUME, WITH_SIDECAR])
@pytest.mark.parametrize("unready", [5, 6])
def test_the_event_outranks_exit_0(run, unready):
    judged = judge(run, ended(run, unready), [event("Evicted", "too much. ")])
    assert (state(judged), judged.message) == ("Failed/Evicted", "the pod was evicted: too much.")
    assert judged.attempts[0].outcome.exit_code == 0


@pytest.mark.parametrize(("run", "unready"), [(LIMITED, 6), (WITH_SIDECAR, 6), (WITH_SIDECAR, 0), (READINESS, 5)])
def test_a_status_that_fits_an_eviction_waits_a_moment_for_other_signs(run, unready):
    seen = ended(run, unready)
    assert state(judge(run, seen)) == "Running/AwaitingResult"
    assert state(judge(run, seen, seconds=10)) == "Succeeded/Completed"
    assert state(judge(run, seen, seconds=-3600)) == "Succeeded/Completed"
    assert state(judge(run, seen, log_gone=True, seconds=7200)) == "Failed/Evicted"
    assert state(judge(run, seen, [event("Killing", "Stopping container main", "main")])) == "Failed/Evicted"


@pytest.mark.parametrize(("run", "unready"), [(LIMITED, 5), (LIMITED, 0), (WITH_SIDECAR, 5)])
def test_an_ordinary_exit_does_not_wait(run, unready):
    events = [event("Killing", "Stopping container side", "side"), event("Evicted", when=6)]
    assert state(judge(run, ended(run, unready), events, log_gone=True)) == "Succeeded/Completed"


def test_a_pod_with_no_limit_and_no_probe_is_not_checked():
    assert eviction.step_to_check(PLAIN, ended(PLAIN, 6)) is None


def test_a_later_deletion_explains_a_missing_log():
    assert state(judge(LIMITED, ended(LIMITED, 6, deleted=90), log_gone=True, seconds=99)) == "Succeeded/Completed"


def test_a_failed_probe_outranks_exit_0():
    killing, seen = event("Killing", "Stopping container main", "main"), ended(LIVENESS, 5)
    unhealthy, unready = (event("Unhealthy", f"{kind} probe failed: ", "main") for kind in ("Liveness", "Readiness"))
    judged = judge(LIVENESS, seen, [unhealthy, killing])
    assert (state(judged), judged.message) == ("Failed/ProbeFailed", "the kubelet stopped it: Liveness probe failed")
    for events in ([], [unhealthy], [unready, killing]):
        assert state(judge(LIVENESS, seen, events)) == "Running/AwaitingResult", "the Events may be late"
        assert state(judge(LIVENESS, seen, events, seconds=10)) == "Succeeded/Completed"


@pytest.mark.parametrize(("unready", "expected"), [(35, "Failed/Evicted"), (6, "Succeeded/Completed")])
def test_the_kubelets_own_disruption_is_dated_after_the_slowest_sidecar(unready, expected):
    late = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}
    seen = ended(WITH_SIDECAR, unready, 35, late | {"lastTransitionTime": stamp(35)})
    assert state(judge(WITH_SIDECAR, seen, seconds=36)) == expected


def test_a_reason_that_the_next_status_lacks_is_kept_and_frees_nothing():
    stopping = judge(LIMITED, pod(LIMITED, "Failed", main=RUNS, status={"reason": "Evicted"}))
    assert (state(stopping), stopping.is_closed(1)) == ("Stopping/Evicted", False)
    assert state(judge(stopping, ended(LIMITED, 5))) == "Failed/Evicted"


def test_the_last_warning_is_from_after_scheduling():
    events = [event("FailedMount", "new", version=10), event("FailedMount", "old", version=9)]
    others = [event("FailedScheduling", "no room", version=11), event("Pulled", "ok", type_="Normal", version=12)]
    assert (last_warning(events + others), last_warning(others)) == ("new", None)
