import pytest

from jobgate.core.model.records import Report
from jobgate.core.run import lifecycle
from jobgate.core.run.deadlines import deadlines
from tests.unit.builders import NOW, at, bind, draft, job, queued, retrying, running, starting

ALL = job(timeouts={"queue": "100s", "start": "200s", "execution": "400s", "idle": "300s"})


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (queued(), {}),
        (starting(), {"StartTimeout": 600}),
        (running(), {}),
        (draft(start_by=at(50)), {"StartByPassed": 50}),
        (queued(of=ALL, start_by=at(150)), {"QueueTimeout": 100, "StartByPassed": 150}),
        (starting(of=ALL, start_by=at(150)), {"StartByPassed": 150, "StartTimeout": 200}),
        (running(of=ALL, start_by=at(150)), {"IdleTimeout": 300, "ExecutionTimeout": 400}),
        (running(of=ALL).with_attempt(logged_at=at(150)), {"ExecutionTimeout": 400, "IdleTimeout": 450}),
        (running(of=ALL, report=Report(launch=1, at=at(20))), {"IdleTimeout": 320, "ExecutionTimeout": 400}),
        (retrying(of=ALL), {"QueueTimeout": 160}),
        (bind(retrying(of=ALL), 70), {"StartTimeout": 270}),
        (lifecycle.stop(running(of=ALL), lifecycle.aborted("Why", ""), NOW), {}),
    ],
)
def test_each_deadline_counts_from_its_own_start(run, expected):
    found = sorted(deadlines(run, None, None), key=lambda each: each.at)
    assert [(each.outcome.reason, (each.at - NOW).total_seconds()) for each in found] == list(expected.items())
    assert all(each.outcome.phase == "TimedOut" for each in found)


def test_a_later_step_that_cannot_start_has_the_start_timeout_too():
    (deadline,) = deadlines(running(), at(40), None)
    assert (deadline.outcome.reason, deadline.at) == ("StartTimeout", at(640))


def test_a_timeout_says_what_the_run_was_waiting_for():
    (deadline,) = deadlines(queued(of=ALL).with_reason("Constraint", "waiting for reindex"), None, None)
    assert "waiting for reindex" in deadline.outcome.message
