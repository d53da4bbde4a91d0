import pytest

from jobgate.core.run import lifecycle
from jobgate.core.scheduling import explanation, planning
from jobgate.resources.keys import JobKey
from tests.unit.builders import NOW, constraint, holding, job, policy, queued, rules, running, starting

B = job("b")
OWN = {"jobgate.io/created-by": "client"}
PAUSE = policy("a", suspend=True, labels=OWN)


def explain(runs, *things, readable=("ns",)):
    """Explains the last of the runs."""
    known, holds = rules(job(), B, *things), holding(*(run for run in runs if run.current))
    plan = planning.plan([run for run in runs if run.waiting], holds, known, NOW)
    return explanation.explain_run(
        explanation.chain_of(runs[-1], {run.id: run for run in runs}, plan.waits), readable, known, NOW
    )


def test_the_chain_leads_to_the_root_blocker():
    found = explain([running("root", B), queued("first"), queued("second")], constraint("a", "b"))
    assert [(link.name, link.reason) for link in found.chain[1:]] == [("first", "Constraint"), ("root", "Running")]
    assert (found.position, found.commands) == (2, ["jobgate abort root -n ns"])


def test_a_long_chain_keeps_both_ends():
    found = explain([running("root"), *(queued(f"r{index}") for index in range(1, 31))])
    assert (found.position, found.chain[0].name, found.chain[-1].name) == (30, "r30", "root")
    assert found.omitted > 0
    assert len(found.chain) + found.omitted == 31


def test_stale_blockers_that_form_a_circle_end_the_chain():
    runs = {"x": queued("x", blocker="y"), "y": queued("y", blocker="x")}
    assert [run.id for run in explanation.chain_of(runs["x"], runs, {})] == ["x", "y"]


def test_nothing_is_told_of_a_namespace_that_the_caller_may_not_read():
    runs = [running("secret-run", job("secret-job", "secret-ns")), queued()]
    rule = constraint("ns/a", "secret-ns/secret-job", namespace=None)
    assert "secret" not in explain(runs, rule).model_dump_json()
    assert explain(runs, rule, readable=["ns", "secret-ns"]).chain[-1].name == "secret-run"


@pytest.mark.parametrize(
    ("runs", "things", "commands"),
    [
        ([running("x").with_reason("NoEvidence", ""), queued()], [], ["jobgate release x -n ns"]),
        ([running("x", job(abortable=False)), queued()], [], []),
        ([running()], [], []),
        ([queued()], [PAUSE], ["jobgate resume a -n ns"]),
        ([queued()], [job(suspend=True), policy(suspend=True)], ["kubectl patch", "kubectl delete jobpolicy p -n ns"]),
        ([queued()], [policy("a", "b", suspend=True, labels=OWN)], ["kubectl delete jobpolicy p -n ns"]),
        ([queued()], [policy(namespace=None, suspend=True)], ["kubectl delete clusterjobpolicy p"]),
        ([queued()], [policy(quietHours={"windows": ["11:00-13:00"]})], ["kubectl delete jobpolicy p"]),
        ([queued().with_reason("QuotaExceeded", "")], [], ["kubectl describe resourcequota"]),
        (
            [starting().with_reason("Unschedulable", "")],
            [policy(excludedNodes=["n1"])],
            ["kubectl describe", "kubectl del"],
        ),
        ([lifecycle.finish(running(), lifecycle.failed("Error", ""), NOW)], [], ["jobgate logs r -n ns"]),
    ],
)
def test_the_commands_that_would_unblock_it(runs, things, commands):
    found = explain(runs, *things).commands
    assert [each[: len(start)] for each, start in zip(found, commands, strict=True)] == commands


@pytest.mark.parametrize(
    ("jobs", "fields", "command"),
    [
        (["a"], {"suspend": True}, "jobgate resume a -n ns"),
        ([], {"suspend": True, "except": ["b"]}, "jobgate resume --all -n ns"),
        ([], {"suspend": True, "namespace": None}, "jobgate resume --all -A"),
        (["a", "b"], {"excludedNodes": ["n1"]}, "jobgate include-node n1 -n ns"),
        ([], {"excludedNodes": ["n1"], "namespace": None}, "jobgate include-node n1 -A"),
    ],
)
def test_what_a_command_made_is_undone_by_one_command(jobs, fields, command):
    twice = [policy(*jobs, name=name, labels=OWN, **fields) for name in "pq"]
    run = queued() if "suspend" in fields else starting().with_reason("Unschedulable", "")
    assert [each for each in explain([run], *twice).commands if "describe" not in each] == [command]


@pytest.mark.parametrize(
    ("things", "words", "commands"),
    [
        ([], "no JobDefinition a", []),
        ([job()], "idle", ["jobgate run a -n ns"]),
        ([job(), PAUSE], "suspended by policy p", ["jobgate resume a -n ns"]),
    ],
)
def test_a_job_with_no_run(things, words, commands):
    found = explanation.explain_idle_job(JobKey("ns/a"), rules(*things), NOW)
    assert words in found.summary
    assert found.commands == commands
