import pytest

from jobgate import RunView
from jobgate.client import states
from jobgate.core.executors.freeing_holds import hold_or_release, release_worker_command
from jobgate.core.model.records import ClaimedBy
from jobgate.core.scheduling.snapshot import OnWorker
from jobgate.core.scheduling.why_waiting import wait_for_worker
from jobgate.resources.keys import JobKey
from tests.unit.builders import NOW, at, draft, running
from tests.unit.cli.fixed_client import COVERAGE, JOBS, MESSAGE, job_view, job_worker, worker
from tests.unit.triggers import HOUR, T0, hours

JOB = {job.name: job for job in JOBS}


@pytest.mark.parametrize(
    ("name", "state", "executor"),
    [
        ("a", "Running", "pod of app"),
        ("ship", "Idle", "a worker's claim"),
        ("far", "Suspended", "remote job at http://far.test"),
        ("new", "Unseen", "pod of app"),
    ],
)
def test_a_jobs_state_and_executor(name, state, executor):
    assert (states.job_state(JOB[name]), states.executor_summary(JOB[name].spec)) == (state, executor)


@pytest.mark.parametrize(
    ("state", "schedule", "since"),
    [
        ("Idle", {"next_time": at(-60)}, None),
        ("Idle", {"next_time": at(-600)}, at(-600)),
        ("Running", {"next_time": at(600), "owed_since": at(-3000)}, at(-3000)),
        ("Suspended", {"next_time": at(600), "owed_since": at(-3000)}, None),
    ],
)
def test_overdue(state, schedule, since):
    job = job_view("a", {"state": state, "schedule": {"description": "", **schedule}})
    assert states.overdue_since(job, NOW) == since


@pytest.mark.parametrize(
    ("job", "progress", "some_facts"),
    [
        (JOB["a"], None, {}),
        (JOB["new"], None, {}),
        (JOB["nightly"], None, {"Next": at(3600), "Last tick": None, "Owed since": NOW}),
        (JOB["load"], "lag 6h, 2 gaps", {"Watermark": T0 + HOUR, "Backfilling": 1}),
        (JOB["load"].but(spec=None), "lag 6h, 2 gaps", {"Watermark": T0 + HOUR}),
        (JOB["ship"], "backlog 3", {"Backlog": "3 in orders"}),
    ],
)
def test_trigger_summary(job, progress, some_facts):
    summary = states.trigger_summary(job)
    assert (summary.progress, bool(summary.facts)) == (progress, bool(some_facts))
    assert some_facts.items() <= summary.facts.items()


def test_a_gap_that_a_backfill_will_run_is_waiting():
    assert states.slices_by_state(COVERAGE) == {
        "gap": hours((3, 4)),
        "running": hours((4, 5)),
        "waiting": hours((1, 2), (5, 7)),
        "done": hours((0, 1), (2, 3)),
    }


@pytest.mark.parametrize(
    ("fields", "origin"),
    [
        ({}, ("Request", None)),
        ({"scheduled_time": T0}, ("Schedule", "2026-01-01T00:00:00Z")),
        ({"slice": (T0, T0 + HOUR)}, ("Slice", "2026-01-01T00:00:00Z to 2026-01-01T01:00:00Z")),
        ({"messages": [MESSAGE]}, ("Messages", "1 message")),
    ],
)
def test_run_origin(fields, origin):
    assert states.run_origin(RunView.of_record(draft(**fields))) == origin


def waiting(run, namespace, doubt="worker box is silent"):
    wait = wait_for_worker(
        run.namespace, JobKey.of(namespace, "a"), OnWorker("w-1", "box", doubt), "db", answered=False
    )
    return run.with_reason(wait.reason, wait.message)


QUEUED, RUNNING = draft(), running()
HERE = QUEUED.namespace
COMMAND = release_worker_command(HERE, "w-1")


@pytest.mark.parametrize(
    ("run", "stuck", "waits", "command"),
    [
        (waiting(QUEUED, HERE), False, True, COMMAND),
        (waiting(QUEUED, HERE, release_worker_command(HERE, "a-host-name")), False, True, COMMAND),
        (waiting(QUEUED, "elsewhere"), False, True, None),
        (waiting(QUEUED, HERE, None), False, False, None),
        (waiting(RUNNING, HERE), False, True, COMMAND),
        (hold_or_release(RUNNING, COMMAND, NOW), True, False, None),
        (RUNNING.with_reason("Running", COMMAND), False, False, None),
    ],
)
def test_a_run_that_waits_for_a_worker_is_not_stuck(run, stuck, waits, command):
    assert (states.is_stuck(run), states.waits_for_worker(run)) == (stuck, waits)
    assert states.worker_release_command(run) == command


@pytest.mark.parametrize(("state", "listed"), [("NoEvidence", False), ("Held", True)])
def test_a_silent_worker_is_listed_in_place_of_its_stuck_runs(state, listed):
    claimed = RUNNING.with_attempt(worker=ClaimedBy.model_construct(id="worker-1", host="box"))
    stuck = hold_or_release(claimed, "it is silent", NOW)
    silent = states.silent_workers([job_worker("worker-1", state)])
    assert states.stuck_runs([RUNNING, stuck], silent) == ([stuck] if listed else [])


@pytest.mark.parametrize(
    ("fields", "seconds_later", "state"),
    [
        ({}, 29, "Ready"),
        ({"busy": 1}, 0, "Ready"),
        ({}, 30, "Silent"),
        ({"disabled": True}, 0, "Disabled"),
        ({"disabled": True}, 30, "Silent"),
        ({"draining": True, "busy": 1, "disabled": True}, 0, "Draining"),
        ({"draining": True}, 300, "Stopped"),
        ({"problem": "too old", "disabled": True}, 0, "Problem"),
        ({"problem": "too old"}, 30, "Silent"),
        ({"no_evidence": "silent", "draining": True}, 300, "NoEvidence"),
    ],
)
def test_worker_state(fields, seconds_later, state):
    assert states.worker_state(worker(**fields), at(seconds_later)) == state
