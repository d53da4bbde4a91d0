import pytest

from jobgate.core.run import lifecycle, waits
from jobgate.core.scheduling.snapshot import Wait
from jobgate.core.status import run_status
from jobgate.resources.reasons import Reason
from tests.unit.builders import at, bind, queued, retrying, running

HELD = Wait(Reason.CONSTRAINT, "waiting for h (constraint c)", "h", constraint="ns/c")
PAUSED = Wait(Reason.SUSPENDED, "suspended by policy p")


def saved(run, seconds, wait=None, blocker=None):
    return waits.noted(waits.showing(run, wait) if wait else run, blocker, at(seconds))


def spans(run):
    def seconds(time):
        return time and (time - at(0)).total_seconds()

    return [(each.reason, seconds(each.from_), seconds(each.until)) for each in run.waits]


def test_a_run_that_never_waits_is_saved_as_it_is():
    ended = lifecycle.finish(running(), lifecycle.failed("Error", "it broke"), at(5))
    assert all(saved(run, 5) is run for run in (queued(), running(), ended))


def test_a_wait_that_goes_on_changes_nothing():
    run = saved(queued(), 1, HELD)
    assert saved(run, 50) is run


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda run: bind(run, 8), [("Constraint", 0, 8)]),
        (lambda run: bind(run, -60), [("Constraint", 0, 0)]),
        (lambda run: lifecycle.stop(run, lifecycle.aborted("Deleted", "gone"), at(7)), [("Constraint", 0, 7)]),
        (lambda run: waits.showing(run, PAUSED), [("Constraint", 0, 9), ("Suspended", 9, None)]),
        (lambda run: run.with_reason("Admitted", "waiting for its turn"), [("Constraint", 0, 9)]),
    ],
    ids=["launched", "bound to an earlier pod", "aborted", "another cause", "no cause"],
)
def test_how_a_wait_ends(change, expected):
    assert spans(saved(change(saved(queued(), 2, HELD)), 9)) == expected


def test_a_cause_is_not_blamed_for_a_time_in_which_nobody_looked():
    assert spans(saved(queued(), 600, HELD)) == [("Constraint", 600, None)]


def test_a_retry_waits_from_the_end_of_its_attempt():
    assert spans(saved(retrying(created_at=at(-100)), 1)) == [("RetryDelay", 0, None)]


@pytest.mark.parametrize(
    ("blocker", "named"),
    [(running("h"), ("h", "h", "a")), (running("h", namespace="other"), (None,) * 3), (None, (None,) * 3)],
    ids=["same namespace", "another namespace", "no record"],
)
def test_whom_a_wait_names(blocker, named):
    (wait,) = saved(queued(), 1, HELD, blocker).waits
    assert (wait.blocker, wait.blocker_name, wait.blocker_job, wait.constraint) == (*named, "ns/c")


@pytest.mark.parametrize(("seconds", "shown"), [(0.5, None), (1, "1s"), (90, "1m30s")])
def test_the_status_has_the_longest_wait_that_is_over(seconds, shown):
    run = saved(saved(queued(), 0, HELD), seconds, PAUSED)
    longest = run_status(run).longest_wait
    assert (longest and (longest.duration, longest.message)) == (shown and (shown, HELD.message))


def test_a_long_list_keeps_both_ends_and_counts_the_rest():
    run = queued()
    for number in range(100):
        run = saved(run, number, HELD._replace(message=f"{number} {'x' * 2000}"))
    assert [int(each.message.split()[0]) for each in run.waits] == [*range(5), *range(85, 100)]
    assert run.omitted_waits == 80 and max(len(each.message) for each in run.waits) <= 300
