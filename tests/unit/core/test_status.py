from dataclasses import replace

import pytest

from jobgate.core import status
from jobgate.core.model.records import Outcome
from jobgate.core.run import lifecycle
from jobgate.core.scheduling.snapshot import Wait
from jobgate.resources.reasons import Reason
from tests.unit.builders import (
    NOW,
    at,
    constraint,
    job,
    policy,
    queued,
    request,
    retrying,
    rules,
    running,
    stamp,
    starting,
    state,
)


def ended(phase, name="r", **more):
    return lifecycle.finish(running(name), Outcome(phase=phase, reason="Why", message="words", **more), at(90.5))


@pytest.mark.parametrize(
    ("phase", "condition"),
    [("Succeeded", "Complete"), ("Skipped", "Complete")]
    + [(phase, "Failed") for phase in ("Failed", "TimedOut", "Aborted", "Rejected")],
)
def test_every_end_has_a_condition_to_wait_for(phase, condition):
    assert [(each.type, each.status) for each in status.run_status(ended(phase)).conditions] == [(condition, "True")]


@pytest.mark.parametrize("run", [queued(), starting(), running(), retrying()])
def test_an_unfinished_run_has_no_condition(run):
    assert not status.run_status(run).conditions


@pytest.mark.parametrize("code", [0, 3])
def test_a_finished_run_shows_where_how_long_and_why(code):
    view = status.run_status(ended("Failed", step="main", exit_code=code)).to_json()
    expected = {"runId": "r", "attempt": 1, "node": "n1", "exitCode": code, "step": "main", "message": "words"}
    assert (expected | {"startedAt": stamp(0), "finishedAt": stamp(90), "duration": "1m30s"}).items() <= view.items()


@pytest.mark.parametrize(
    ("shown", "expected"), [({}, "Skipped/Restored"), ({"phase": "Running"}, "Aborted/RecordLost")]
)
def test_a_job_run_without_a_record_still_ends(shown, expected):
    assert state(status.orphan_status(request(status=shown), NOW)) == expected


def job_view(of, active=(), recent=(), problem=None, now=NOW):
    return status.with_results(
        status.job_status(of, problem and Wait(Reason.INVALID_TEMPLATE, problem), active, rules(of), now), recent, None
    )


@pytest.mark.parametrize(
    ("of", "active", "problem", "expected"),
    [
        (job(), [], None, ("Idle", 0, 0, "True")),
        (job(), [queued(), retrying()], None, ("Queued", 0, 2, "True")),
        (job(), [queued(), starting(), running()], None, ("Running", 2, 1, "True")),
        (job(suspend=True), [running()], None, ("Suspended", 1, 0, "True")),
        (job(), [], "image: Required value", ("Invalid", 0, 0, "False")),
        (job(maxConcurrent=0), [], None, ("Invalid", 0, 0, "False")),
    ],
)
def test_a_jobs_state(of, active, problem, expected):
    view = job_view(of, active, problem=problem)
    assert (view.state, view.running, view.queued, view.conditions[0].status) == expected


def test_a_status_does_not_change_with_time_alone():
    recent = [ended("Failed", "new"), ended("Succeeded", "old")]
    first = job_view(job(), recent=recent).to_json()
    assert (first["lastRun"], first["lastResult"]) == ("new", "Failed")
    assert job_view(replace(job(), status=first), recent=recent, now=at(500)).to_json() == first


@pytest.mark.parametrize(
    ("rule", "members", "unmatched"),
    [
        (constraint("a", "typo", selector={"matchLabels": {"db": "x"}}), ["a", "b"], ["typo"]),
        (constraint("far/a", "far/b", namespace=None), ["far/a"], ["far/b"]),
        (policy(**{"except": ["a", "typo"]}), ["b"], ["typo"]),
    ],
)
def test_a_rule_lists_its_members_and_the_names_that_match_no_job(rule, members, unmatched):
    view = status.rule_status(rule, rules(job("a"), job("b", labels={"db": "x"}), job("a", "far")), NOW)
    assert (view.members, view.member_count, view.unmatched) == (members, len(members), unmatched)


@pytest.mark.parametrize(("until", "expected"), [(stamp(1), "Active"), (stamp(0), "Expired"), ("soon", "Invalid")])
def test_a_policys_state(until, expected):
    assert status.rule_status(policy(until=until), rules(), NOW).state == expected
