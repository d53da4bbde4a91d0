import pytest

from jobgate.core.model.records import Outcome
from jobgate.core.run import lifecycle
from jobgate.resources.definition import Retry
from tests.unit.builders import NOW, at, bind, job, queued, running, starting

FAILED, ABORTED, LATE = (each("Why", "") for each in (lifecycle.failed, lifecycle.aborted, lifecycle.timed_out))
SUCCEEDED, SKIPPED = (Outcome(phase=phase, reason="Why", message="") for phase in ("Succeeded", "Skipped"))


@pytest.mark.parametrize(
    ("outcome", "fields", "phase"),
    [
        (FAILED, {}, "Queued"),
        (LATE, {}, "Queued"),
        (ABORTED, {}, "Aborted"),
        (SUCCEEDED, {}, "Succeeded"),
        (SKIPPED, {}, "Skipped"),
        (FAILED.but(exit_code=3), {}, "Failed"),
        (FAILED.but(exit_code=4), {}, "Queued"),
        (FAILED, {"start_by": at(59)}, "Failed"),
        (FAILED, {"start_by": at(61)}, "Queued"),
    ],
)
def test_what_retries(outcome, fields, phase):
    run = lifecycle.end_attempt(running(of=job(retry={"limit": 1, "fatalExitCodes": [3]}), **fields), outcome, NOW)
    assert (run.phase, run.attempts[0].outcome, run.is_closed(1)) == (phase, outcome, True)


@pytest.mark.parametrize("limit", [0, 1, 3])
def test_a_run_has_one_attempt_more_than_its_limit_and_keeps_its_age(limit):
    run = queued(of=job(retry={"limit": limit}), parameters={"x": "1"})
    while not run.phase.final:
        run = lifecycle.end_attempt(bind(run), FAILED, at(5))
    assert [each.number for each in run.attempts] == list(range(1, limit + 2))
    assert (run.phase, run.created_at, run.parameters) == ("Failed", NOW, {"x": "1"})


@pytest.mark.parametrize(
    ("retry", "seconds"),
    [
        ({}, [60, 60, 60, 60]),
        ({"delay": "10s", "backoff": 3, "maxDelay": "1m"}, [10, 30, 60, 60]),
        ({"delay": "2h", "backoff": 10}, [7200] * 4),
        ({"delay": "0s", "backoff": 10}, [0] * 4),
    ],
)
def test_retry_delays(retry, seconds):
    assert [lifecycle.retry_delay(Retry(**retry), n).total_seconds() for n in (1, 2, 3, 100)] == seconds


def test_a_launch_in_which_nothing_ran_costs_no_attempt_and_backs_off():
    run, delays = queued(), []
    for _ in range(12):
        run = lifecycle.requeue(bind(run), "PodRemoved", "", NOW)
        delays.append((run.not_before - NOW).total_seconds())
    assert (run.waiting, run.launch, lifecycle.next_attempt_number(run)) == (True, 13, 1)
    assert delays == sorted(delays)
    assert delays[0] < delays[-1] <= 60


def test_stopping_closes_an_unbound_launch_and_only_marks_a_bound_one():
    assert lifecycle.stop(queued(), ABORTED, NOW).phase == "Aborted"
    marked = lifecycle.stop(starting(), ABORTED, NOW)
    assert (marked.phase, marked.is_closed(1), marked.finished_at) == ("Stopping", False, None)


@pytest.mark.parametrize(
    ("first", "second", "stands"),
    [(LATE, FAILED, LATE), (ABORTED, LATE, ABORTED), (LATE, ABORTED, ABORTED), (SUCCEEDED, ABORTED, SUCCEEDED)],
)
def test_the_first_cause_stands_unless_it_would_retry_an_aborted_run(first, second, stands):
    attempt = lifecycle.stop(lifecycle.stop(running(), first, NOW), second, at(5)).current
    assert (attempt.stop, attempt.stop_at) == (stands, NOW)


@pytest.mark.parametrize(
    ("limit", "newest_first", "pauses"),
    [(None, "FFF", False), (1, "F", True), (3, "FF", False), (3, "FTF", True), (3, "FSF", False), (3, "SFF", False),
     (3, "AFF", False), (3, "FFP", False), (3, "FFFP", True)],
)  # fmt: skip
def test_failures_in_a_row_pause_the_job(limit, newest_first, pauses):
    ends = {"F": FAILED, "P": FAILED, "T": LATE, "S": SUCCEEDED, "A": ABORTED}
    run, *earlier = (
        lifecycle.finish(running(of=job(pauseAfterFailures=limit), paused_job=each == "P"), ends[each], NOW)
        for each in newest_first
    )
    assert lifecycle.completes_failure_streak(run, earlier) is pauses


def test_each_launch_that_puts_the_run_back_leaves_its_token():
    run, delayed = running(), Outcome(phase="Queued", reason="Delayed", message="")
    twice = lifecycle.end_attempt(bind(lifecycle.end_attempt(run, delayed, NOW)), delayed, NOW)
    assert (twice.attempts, twice.delayed_tokens, twice.last_token) == ([], [7, 8], 8)
