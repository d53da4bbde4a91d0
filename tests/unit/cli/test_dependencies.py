"""What graph and --downstream print, with no cluster."""

import pytest

from jobgate import AccessDenied, Client, RunNotFound, RunView, Unreachable
from jobgate.cli import graph_text
from jobgate.client import chains
from jobgate.client.graph import graph_of
from jobgate.client.views import ChainView
from jobgate.core.model.records import Workload
from jobgate.protocol.context import ParentRun
from jobgate.protocol.slices import MissingRange
from jobgate.resources.run import Phase
from tests.unit.builders import draft, job
from tests.unit.cli.fixed_client import COVERAGE, use_fixed_answers
from tests.unit.cli.test_triggers import jobgate
from tests.unit.client.test_graph import DIAMOND, after
from tests.unit.triggers import HOUR, T0


def tree(*jobs, **options):
    return [f"{row['JOB']} {row['NOTE']}".rstrip() for row in graph_text.tree_rows(graph_of(jobs), **options)]


def test_a_join_is_drawn_once_below_all_its_parents():
    assert tree(job("all", events={"selector": {}}), *DIAMOND, after("mail", "a")) == [
        "export",
        "├─ a",
        "│  └─ mail",
        "└─ b",
        "   └─ report also after a, export",
        "all gets the events of a, b, export, mail, report",
    ]
    assert tree(*DIAMOND[:3], unicode=False) == ["export", "+- a", "`- b"]


def test_cycles_and_missing_parents_are_drawn():
    assert tree(after("a", "gone"), after("x", "y"), after("y", "x")) == [
        "gone it has no JobDefinition",
        "└─ a",
        "x after y; spec.after: the jobs form a cycle: x after y after x",
        "└─ y spec.after: the jobs form a cycle: y after x after y",
    ]


def test_mermaid_has_names_only_in_quoted_labels():
    jobs = [job("end"), after("a--b.c", "end"), job("tell", events={"jobs": ["end"]})]
    assert list(graph_text.mermaid(graph_of([*jobs, job("end", "other", after={"jobs": ["gone"]})]))) == [
        "flowchart LR",
        '  subgraph n0["ns"]',
        '    j0["end<br>Unseen"]',
        '    j1["tell<br>Unseen<br>events of 1 job"]',
        "    j0 -.-> j1",
        '    j2["a--b.c<br>Unseen"]',
        "    j0 --> j2",
        "  end",
        '  subgraph n1["other"]',
        '    j3["gone<br>Missing"]:::missing',
        '    j4["end<br>Unseen"]',
        "    j3 --> j4",
        "  end",
        "  classDef missing stroke:#d1242f,stroke-dasharray:5",
    ]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run a --downstream", "--downstream requires --wait"),
        ("rerun a-1 --downstream", "--downstream requires --wait"),
        ("run a --wait --downstream --each t=x", "cannot be used with --each"),
        ("wait -l a=b --downstream", "cannot be used with -l"),
        ("run a --follow --downstream", "--follow prints one run's log"),
        ("backfill a --downstream", "--downstream requires --wait"),
        ("backfill a --wait --downstream --no-downstream", "exclude each other"),
        ("backfill a --cancel --no-downstream", "--cancel takes no other"),
        ("graph a -A", "use -n, not -A"),
        ("-o mermaid status", "only graph has -o mermaid"),
    ],
)
def test_mistakes(line, words):
    result = jobgate(line)
    assert (result.exit_code, words in result.stderr) == (2, True), result.stderr


def run(name, phase="Succeeded", *parents, **fields):
    links = {each[0]: ParentRun(run=each, run_id=each) for each in parents}
    return draft(name, job=name[0], phase=phase, parents=links, message="why", **fields)


def skipped(name, *parents, blocker=None):
    return run(name, "Skipped", *parents, reason="ParentFailed", blocker=blocker)


def chain(result, *latest, others=()):
    return ChainView(runs=[*others, *latest], latest={each.job: each.id for each in latest}, waiting=[], result=result)


@pytest.fixture
def answers(monkeypatch):
    """What the operator answers to each call for the chain, in order."""
    given = []

    def answer(*_):
        if isinstance(found := given.pop(0), Exception):
            raise found
        return found

    monkeypatch.setattr(chains, "_POLL_SECONDS", 0)
    monkeypatch.setattr(Client, "chain", answer)
    monkeypatch.setattr(Client, "status", lambda *_: RunView.of_record(run("a1", "Queued")))
    return given


A1, B_FAILED = run("a1"), run("b1", "Failed", "a1")
REPAIR_B = ["- b1 Failed: why", "To repair the chain: jobgate rerun b1 --wait --downstream -n ns"]
REPAIR_BOTH = [f"  jobgate {each} -n ns" for each in ("rerun b1", "rerun c1", "wait a1 --downstream")]
OF_OWNER = run("a1", "Failed", workload=Workload(kind="Job", name="j", uid="u"))


@pytest.mark.parametrize(
    ("ended", "code", "advice"),
    [
        (chain("Succeeded", A1, run("b1", "Succeeded", "a1")), 0, []),
        (chain("Skipped", run("a1", "Skipped"), run("b1", "Skipped", "a1", reason="ParentSkipped")), 0, []),
        (chain("Failed", A1, B_FAILED, skipped("c1", "b1", blocker="b1")), 1, REPAIR_B),
        (chain("Failed", A1, skipped("c1", "a1", "b1", blocker="b1"), others=[B_FAILED]), 1, REPAIR_B),
        (
            chain("TimedOut", A1, run("b1", "TimedOut", "a1"), run("c1", "Rejected", "a1")),
            4,
            ["- b1 TimedOut: why", "- c1 Rejected: why", "To repair the chain:", *REPAIR_BOTH],
        ),
        (
            chain("Failed", A1, skipped("b1", "a1"), skipped("c1", "b1"), skipped("d1", "c1")),
            1,
            ["- b1 Skipped: why", "To run every parent, start the first job that this shows: jobgate graph a -n ns"],
        ),
        (chain("Failed", OF_OWNER), 1, ["- a1 Failed: why", "Only its owner can start the existing work of a again"]),
    ],
)
def test_the_end_of_a_chain(answers, ended, code, advice):
    answers.append(ended)
    result = jobgate("wait a1 --downstream -n ns")
    assert (result.exit_code, result.stderr.splitlines()[len(ended.latest) + 1 :]) == (code, advice)


def test_progress_leaves_out_the_runs_from_before_a_rerun(answers):
    again, old = run("b2", "Succeeded", "a1"), [skipped("c1", "b1"), skipped("d1", "c1")]
    new = [run("c2", "Succeeded", "b2"), run("d2", "Succeeded", "c2")]
    answers += [chain(None, again, *old), chain(None, again, new[0], old[1]), chain("Succeeded", again, *new)]
    assert [line.split()[0] for line in jobgate("wait b2 --downstream -n ns").stderr.splitlines()] == [
        "b2",
        "c2",
        "d2",
        "3",
    ]


@pytest.mark.parametrize(
    ("before", "cluster_answers", "code"),
    [([RunNotFound()], True, 0), ([chain(None, A1)], True, 0), ([chain(None, A1)], False, 8), ([], True, 8)],
)
def test_a_long_outage_ends_the_wait_unless_it_is_only_the_operators(
    answers, monkeypatch, before, cluster_answers, code
):
    monkeypatch.setattr(chains, "OUTAGE_SECONDS", 0)
    monkeypatch.setattr(Client, "_cluster_answers", lambda _: cluster_answers)
    answers += [*before, *[Unreachable("no operator answers")] * 3, chain(Phase.SUCCEEDED, A1)]
    result = jobgate("wait a1 --downstream -n ns")
    assert (result.exit_code, result.stderr.count("still waiting: no operator answers")) == (code, 1)


@pytest.mark.parametrize(("hour", "needs_repair"), [(3, True), (4, False), (2, False)], ids=["gap", "running", "done"])
def test_coverage_suggests_a_repair_only_for_a_gap_of_the_parent(monkeypatch, hour, needs_repair):
    use_fixed_answers(monkeypatch)
    missing = MissingRange(parent="parent", ranges=[(T0 + hour * HOUR, T0 + (hour + 1) * HOUR)])
    monkeypatch.setattr(Client, "coverage", lambda *_: COVERAGE.but(missing=[missing]))
    shown = jobgate("coverage load -n ns").stdout
    assert "parent has not succeeded for" in shown
    assert ("To repair it" in shown) == needs_repair


def test_no_run_is_requested_if_its_chain_could_not_be_read(monkeypatch):
    def refuse(*_, **__):
        raise AccessDenied("no token")

    monkeypatch.setattr(Client, "search", refuse)
    result = jobgate("run a --wait --downstream -n ns")
    assert (result.exit_code, "no run was requested: no token" in result.stderr) == (7, True)
