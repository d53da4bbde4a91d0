"""What the pages show of keys and JobHolds, in states that take long to reach on real servers."""

import pytest

from jobgate import Client
from jobgate.console.pages.constraints import WorkerHold, uses_of
from jobgate.core.executors.freeing_holds import hold_or_release
from jobgate.core.run import lifecycle
from jobgate.resources.keys import JobKey
from tests.unit import builders
from tests.unit.builders import NOW, constraint, queued, running
from tests.unit.cli import fixed_client
from tests.unit.console.test_pages import LISTS, text_of  # noqa: F401
from tests.unit.job_hold_records import given_hold, waiting_hold

# The fixture of test_pages.py is imported, so each test's argument hides it.
# ruff: noqa: F811

PROCESS = {"host": "laptop", "pid": 7}
KEYED = constraint("a", "b", concurrencyKey="tenant")


def of_tenant(make, name, tenant, job="a"):
    return make(name, builders.job(job), parameters={"tenant": tenant}, key=tenant or None)


def held(name, **spec):
    return given_hold(name, 0, **{"constraint": "c"} | spec).with_reason("Held", "held").but(requested_by="ann")


def after_failure(name, tenant):
    failed = {"job": "a", "run": "failed", "lastToken": 1, "parameters": {"tenant": tenant}}
    return given_hold(name, 0, afterFailure=failed, key=tenant).with_reason("HeldAfterFailure", "keeps others out")


def summary(uses):
    def names(members):
        return " ".join(each.run.name + "(shared)" * each.shared for each in members)

    return [(use.value, names(use.holders), names(use.waiters)) for use in uses]


@pytest.mark.parametrize(
    ("rule", "runs", "expected"),
    [
        (KEYED, [of_tenant(running, "r", "x"), of_tenant(queued, "q", "x", "b")], [("x", "r", "q")]),
        (KEYED, [of_tenant(running, "r", "x"), running("all")], [("", "all", ""), ("x", "r", "")]),
        (KEYED, [held("h", key="x"), waiting_hold("w", constraint="c", key="x")], [("x", "h", "w")]),
        (KEYED, [held("h", constraint="other"), held("h", constraint=None, clusterConstraint="c")], []),
        (KEYED, [after_failure("f", "x")], [("x", "f", "")]),
        (constraint("a"), [held("h", key="x", shared=True)], [("", "h(shared)", "")]),
        (constraint("b", shared={"jobs": ["a"]}), [running("r")], [("", "r(shared)", "")]),
        (constraint(selector={}), [held("h", constraint="other")], []),
        (constraint("a", maxRunning=1), [after_failure("f", "x")], [("", "f", "")]),
        (constraint("a", maxRunning=5), [after_failure("f", "x")], []),
        (
            constraint("ns/a", namespace=""),
            [held("h", constraint=None, clusterConstraint="c"), held("g")],
            [("", "h", "")],
        ),
    ],
)
def test_who_holds_a_constraint(rule, runs, expected):
    assert summary(uses_of(rule, runs, [], {})) == expected


def test_work_that_has_no_record_counts_under_its_key():
    holds = [WorkerHold(JobKey("ns/a"), "w", [{}], parameters, None) for parameters in ({"tenant": "x"}, {})]
    assert [(use.value, use.workers) for use in uses_of(KEYED, [], holds, {})] == [("", holds[1:]), ("x", holds[:1])]


@pytest.fixture
def show(monkeypatch):
    def use(*runs, operator_answers=True):
        monkeypatch.setattr(fixed_client, "RUNS", list(runs))
        fixed_client.use_fixed_answers(monkeypatch, operator_answers=operator_answers)
        monkeypatch.setattr(Client, "constraints", lambda *_, **__: [KEYED])

    return use


SILENT = hold_or_release(held("h", process=PROCESS, reason="an index"), "process 7 is silent", NOW)


@pytest.mark.parametrize("operator_answers", [True, False])
@pytest.mark.parametrize(
    ("hold", "buttons", "concern"),
    [
        (waiting_hold("h", constraint="c"), ["Abort"], None),
        (held("h"), ["Release"], None),
        (held("h", process=PROCESS), ["Abort"], None),
        (lifecycle.stop(held("h", process=PROCESS), lifecycle.aborted("AbortRequested", "stop"), NOW), [], None),
        (lifecycle.finish(held("h", process=PROCESS), lifecycle.failed("Error", "exit 1"), NOW), [], None),
        (SILENT, ["Release"], "No evidence"),
        (after_failure("h", "x"), ["Rerun", "Release"], "Held after failure"),
    ],
)
async def test_a_hold_has_the_fitting_actions(text_of, show, hold, buttons, concern, operator_answers):
    show(hold, operator_answers=operator_answers)
    page = await text_of("/runs/ns/h")
    assert [each for each in ("Rerun", "Abort", "Release") if f"{each} Close" in page] == buttons
    overview = await text_of("/")
    assert [each for each in ("No evidence", "Held after failure") if each in overview] == [concern] * bool(concern)
    assert [each for each in ("Rerun", "Abort", "Release") if f"{each} Close" in overview] == buttons * bool(concern)
    for path in (*LISTS, "/jobs/ns/a", "/runs/ns/h"):
        assert "hold:c" not in await text_of(path)


async def test_of_200_keys_those_with_trouble_come_first_and_all_can_be_found(text_of, show):
    runs = [of_tenant(running, f"r{number}", f"t{number:03}") for number in range(199)]
    show(*runs, after_failure("f", "t199"), of_tenant(queued, "q", "t150", "b"), of_tenant(queued, "p", "a-first"))
    page = await text_of("/constraints")
    assert page.index("t199") < page.index("t150") < page.index("t000")
    assert "200 keys held, 2 runs waiting" in page and "All 201 keys" in page
    assert "t100" not in page and "a-first" not in page
    assert "t198" in await text_of("/constraints?constraint=ns/c&page=4")
    found = await text_of("/constraints?key=T10")
    assert "t100" in found and "t000" not in found
