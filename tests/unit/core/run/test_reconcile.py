from dataclasses import replace

import pytest

from jobgate.core.executors.pod import executor as pod_executor
from jobgate.core.executors.pod.executor import PodAction
from jobgate.core.executors.registry import POD
from jobgate.core.run import lifecycle, reconcile
from jobgate.core.run.reconcile import next_record
from jobgate.core.scheduling.snapshot import Wait
from tests.unit.builders import (
    NOW,
    READY,
    RUNS,
    at,
    bind,
    exits,
    job,
    observed,
    pod,
    queued,
    request,
    running,
    stamp,
    starting,
    state,
    template,
    waits,
)

RUN, NEW = running(job_run_uid="r"), starting(job_run_uid="r")
WAITING = queued(job_run_uid="r")
LIVE = {"pod": pod(RUN, main=RUNS), "node": READY}
DONE = {"pod": pod(RUN, "Succeeded", main=exits(0)), "node": READY}
ABORT = request(abort=True)
FIRM = running(of=job(abortable=False), job_run_uid="r")


def timed(**timeouts):
    return job(timeouts=timeouts)


@pytest.mark.parametrize(
    ("run", "seen", "expected"),
    [
        (WAITING, {"wait": Wait("Constraint", "waiting for x")}, "Queued/Constraint"),
        (WAITING, {"job_run": ABORT}, "Aborted/AbortRequested"),
        (WAITING, {"job_run": None}, "Aborted/Deleted"),
        (WAITING, {"job_run": request(metadata={"deletionTimestamp": stamp(0)})}, "Aborted/Deleted"),
        (WAITING, {"job_exists": False}, "Aborted/JobDeleted"),
        (queued(of=job(abortable=False)), {"job_run": ABORT}, "Aborted/AbortRequested"),
        (queued(of=timed(queue="60s")), {}, "TimedOut/QueueTimeout"),
        (queued(of=timed(queue="62s")), {}, "Queued/Admitted"),
        (queued(of=job(retry={"limit": 3}), start_by=at(60)), {}, "TimedOut/StartByPassed"),
        (starting(of=timed(start="60s")), {"pod": pod(NEW, "Pending", node=None)}, "Stopping/StartTimeout"),
        (RUN, {**LIVE, "job_run": ABORT}, "Stopping/AbortRequested"),
        (RUN, {**LIVE, "job_run": None}, "Stopping/Deleted"),
        (RUN, {**LIVE, "job_exists": False}, "Running/Running"),
        (RUN, {"node": READY, "job_run": ABORT}, "Stopping/NoEvidence"),
        (RUN, {"node": READY, "job_run": request(release="it is off")}, "Aborted/Released"),
        (FIRM, {**LIVE, "job_run": ABORT}, "Running/Running"),
        (running(of=timed(execution="60s")), LIVE, "Stopping/ExecutionTimeout"),
        (running(of=timed(execution="62s")), LIVE, "Running/Running"),
        (running(of=timed(idle="60s")), {**LIVE, "logs_read": True}, "Stopping/IdleTimeout"),
        (running(of=timed(idle="60s")), LIVE, "Running/Running"),
        (RUN, {**DONE, "job_run": ABORT}, "Succeeded/Completed"),
        (running(of=timed(execution="30s")), DONE, "Succeeded/Completed"),
    ],
)
def test_the_next_record(run, seen, expected):
    seen = observed(**{"job_run": request(), **seen})
    after = next_record(run, seen, at(60))
    assert state(after) == expected
    # Otherwise each save would wake the loop to save again.
    assert after.phase.final or next_record(after, seen, at(61)) == after


def test_an_abort_prevents_the_retry():
    run = running(of=job(retry={"limit": 3}))
    assert next_record(run, observed(ABORT, pod(run, "Failed", main=exits(1)), READY), NOW).phase == "Aborted"


def test_a_release_given_while_queued_does_not_free_a_later_hold():
    early = request(release="just in case")
    run = bind(next_record(WAITING, observed(early), NOW))
    assert next_record(run, observed(early), NOW).reason == "NoEvidence"


def test_a_restored_record_takes_the_end_that_its_job_run_shows():
    shown = request(status={"phase": "Succeeded", "reason": "Completed", "message": "done"})
    assert state(next_record(WAITING, observed(shown), NOW)) == "Succeeded/Completed"
    assert state(next_record(RUN, observed(shown, **LIVE), NOW)) == "Running/Running"


@pytest.mark.parametrize("limit", ["execution", "idle"])
def test_work_that_ended_in_time_succeeds_however_long_a_native_sidecar_takes(limit):
    sidecar = {"name": "side", "restartPolicy": "Always"}
    run = running(of=job(template=template(initContainers=[sidecar]), timeouts={limit: "20s"}))
    run = next_record(run, observed(pod=pod(run, main=exits(0, when=5), side=RUNS), node=READY, logs_read=True), at(30))
    run = next_record(
        run, observed(pod=pod(run, "Succeeded", main=exits(0, when=5), side=exits(137)), node=READY), at(35)
    )
    assert run.phase == "Succeeded"


def test_a_job_run_deleted_while_the_operator_was_away_ends_aborted():
    collected = pod(RUN, "Failed", deleted=4, main=exits(143))
    assert state(next_record(RUN, observed(None, collected, READY), at(60))) == "Aborted/Deleted"


STOPPED = lifecycle.stop(RUN, lifecycle.aborted("Why", ""), NOW)


@pytest.mark.parametrize(
    ("run", "seen", "exclusions", "seconds", "action"),
    [
        (NEW, pod(NEW, "Pending", gated=True), "", 0, PodAction.OPEN),
        (NEW, pod(NEW, "Pending", gated=True), "new", 0, PodAction.REPLACE),
        (NEW, pod(NEW, "Pending", node=None), "new", 0, PodAction.REPLACE),
        (NEW, pod(NEW, "Pending", gated=True, deleted=0), "", 0, None),
        (RUN, LIVE["pod"], "new", 0, None),
        (STOPPED, pod(NEW, "Pending", gated=True), "", 0, PodAction.DELETE),
        (STOPPED, pod(NEW, "Pending", main=waits()), "", 9, PodAction.STOP),
        (STOPPED, pod(NEW, "Pending", main=waits()), "", 10, PodAction.DELETE),
        (STOPPED, LIVE["pod"], "", 0, PodAction.STOP),
        (STOPPED, replace(LIVE["pod"], deadline_seconds=3600), "", 0, PodAction.STOP),
        (STOPPED, replace(LIVE["pod"], deadline_seconds=1), "", 20, None),
        (STOPPED, DONE["pod"], "", 20, None),
    ],
)
def test_what_is_done_to_the_pod(run, seen, exclusions, seconds, action):
    assert POD.action(run, seen, exclusions, at(seconds)) is action


@pytest.mark.parametrize(
    ("run", "seen", "expected"),
    [
        (WAITING, {}, None),
        (queued(of=timed(queue="60s"), start_by=at(40)), {}, at(40)),
        (running(of=timed(execution="60s")), LIVE, at(60)),
        (STOPPED, LIVE, at(10)),
    ],
)
def test_when_to_look_again(run, seen, expected):
    assert reconcile.review_at(run, observed(**seen), NOW) == expected


def test_a_slow_start_shows_the_clusters_warning():
    run = starting(of=timed(start="60s"))
    creating = pod(run, "Pending", main=waits())
    assert [pod_executor.is_slow_to_start(run, creating, at(seconds)) for seconds in (9, 10)] == [False, True]
    assert not pod_executor.is_slow_to_start(run, pod(run, main=RUNS), at(10))

    seen = observed(pod=creating, node=READY, warning='secret "db" not found')
    assert reconcile.review_at(run, seen, at(10)) == at(20)
    assert state(next_record(run, seen, at(10))) == "Starting/PodNotStarting"
    assert next_record(run, seen, at(60)).current.stop.message == 'not started within 1m: secret "db" not found'


def test_a_pod_first_seen_running_long_after_its_start_is_not_idle_until_its_log_is_read():
    run = starting(of=timed(idle="8s"))
    work = observed(pod=pod(run, main=RUNS), node=READY)
    seen = next_record(run, work, at(20))
    assert state(seen) == "Running/Running"
    assert reconcile.review_at(seen, work, at(20)) == at(22)


def test_a_kubelet_that_is_obeying_a_stop_gives_no_cause_for_release_until_it_is_overdue():
    run = lifecycle.stop(running(), lifecycle.timed_out("IdleTimeout", "silent"), NOW)
    seen = observed(pod=pod(run, "Failed", status={"reason": "DeadlineExceeded"}, main=RUNS), node=READY)
    assert state(next_record(run, seen, at(1))) == "Stopping/IdleTimeout"
    assert state(next_record(run, seen, at(90))) == "Stopping/NoEvidence"


@pytest.mark.parametrize(("shown", "recorded"), [(20, 20), (-1, 0), (99, 60)])
def test_a_run_that_a_restore_reopened_keeps_the_end_that_its_job_run_shows(shown, recorded):
    view = request(status={"phase": "Succeeded", "reason": "Completed", "message": "done", "finishedAt": stamp(shown)})
    ended = next_record(RUN, observed(view), at(60))
    assert ended.finished_at == ended.attempts[-1].finished_at == at(recorded)


def test_the_end_that_a_job_run_shows_frees_no_work_that_was_bound_after_it():
    view = request(status={"phase": "Succeeded", "reason": "Completed", "message": "done", "finishedAt": stamp(-3)})
    assert state(next_record(RUN, observed(view), at(60))) == "Running/NoEvidence"
