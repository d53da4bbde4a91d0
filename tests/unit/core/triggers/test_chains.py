import pytest

from jobgate.core.model.records import Outbox, Outcome, Report
from jobgate.core.run import lifecycle
from jobgate.core.scheduling import admission
from jobgate.core.triggers import chains, outbox
from jobgate.resources.reasons import Reason
from jobgate.resources.run import Phase
from tests.unit.builders import NOW, at, draft, job, rules

ENDS = {
    "ok": (Phase.SUCCEEDED, Reason.COMPLETED),
    "failed": (Phase.FAILED, Reason.ERROR),
    "aborted": (Phase.ABORTED, Reason.ABORT_REQUESTED),
    "empty": (Phase.SKIPPED, Reason.PRECONDITION_NOT_MET),
}


class Diamond:
    """Does with the decisions what the outbox's reconciler does."""

    def __init__(self, **report):
        self.rules = rules(
            job("export", parameters={"day": "", "secret": "s"}),
            job("other"),
            job("left", after={"jobs": ["export"]}),
            job("right", after={"jobs": ["export"]}),
            job("report", **{"after": {"jobs": ["left", "right"]}, "parameters": {"day": "any"}} | report),
        )
        self.runs, self.time = {}, 0

    def save(self, run):
        self.time += 1
        if not run.phase.final and not run.definition:
            run = admission.admit(run, [], lambda _: False, self.rules, at(self.time)).run
        self.runs[run.id] = outbox.filled(self.runs.get(run.id), run, self.rules.graph, None, at(self.time))
        return self.runs[run.id]

    def ask(self, name="export", **fields):
        return self.save(draft(f"{name}-{self.time}", job=name, created_at=at(self.time), **fields))

    def of(self, name):
        return [run for run in self.runs.values() if run.job == name]

    def rerun(self, name):
        first = self.of(name)[-1]
        new = draft(f"{name}-{self.time}", job=name, rerun_of=first.id, created_at=at(self.time))
        return self.save(admission.repeating(new, first, first.spec, NOW))

    def end(self, name, how="ok", **data):
        run = next(each for each in self.of(name) if not each.phase.final).but(report=Report(data=data))
        outcome = Outcome(phase=ENDS[how][0], reason=ENDS[how][1], message=how)
        self.save(lifecycle.finish(run, outcome, at(self.time)))
        graph = self.rules.graph
        while due := [
            each
            for each in self.rules.jobs.values()
            if each.meta.name in chains.owed_children(self.runs.values())
            and chains.is_due(each.key, self.runs.values(), graph)
        ]:
            child = self.save(chains.child_run(due[0], list(self.runs.values()), graph, at(self.time)))
            for parent in chains.owed_children(self.runs.values())[child.job]:
                self.save(chains.with_children(parent, {child.job: child}))

    def states(self, name):
        return [f"{run.phase}/{run.reason}" for run in self.of(name)]

    def result(self, run):
        return chains.view(run, self.runs.values()).result


def test_a_join_runs_once_with_what_its_ancestors_had():
    chain = Diamond()
    root = chain.ask(parameters={"day": "monday"}, scheduled_time=at(-60))
    chain.end("export")
    chain.end("left", rows="3")
    assert chain.of("report") == [] and chains.view(root, chain.runs.values()).waiting == ["report"]
    chain.end("right")
    (report,) = chain.of("report")
    assert (report.parameters, report.scheduled_time, report.root) == ({"day": "monday"}, at(-60), root.id)
    assert {name: each.data for name, each in report.parents.items()} == {"left": {"rows": "3"}, "right": {}}
    assert [each.run_id for each in chain.of("left")[0].children] == [report.id]
    assert chain.result(root) is None
    chain.end("report")
    assert chain.result(root) == Phase.SUCCEEDED and not any(run.outbox for run in chain.runs.values())


@pytest.mark.parametrize(
    ("left", "right", "report", "result"),
    [
        ("failed", "ok", "Skipped/ParentFailed", Phase.FAILED),
        ("ok", "aborted", "Skipped/ParentFailed", Phase.ABORTED),
        ("empty", "ok", "Skipped/ParentSkipped", Phase.SKIPPED),
        ("empty", "failed", "Skipped/ParentFailed", Phase.FAILED),
    ],
)
def test_a_parent_that_does_not_succeed_skips_the_join(left, right, report, result):
    chain = Diamond()
    root = chain.ask()
    chain.end("export")
    chain.end("left", left)
    chain.end("right", right)
    assert (chain.states("report"), chain.result(root)) == ([report], result)


def test_a_skip_names_the_first_cause_and_a_rerun_carries_the_chain_on():
    chain = Diamond()
    root = chain.ask()
    chain.end("export", "failed")
    (skipped,) = chain.of("report")
    assert skipped.blocker == root.id and f"{root.name} ended Failed" in skipped.message
    chain.rerun("export")
    for name in ("export", "left", "right", "report"):
        assert chain.result(root) is None
        chain.end(name)
    assert chain.states("report") == ["Skipped/ParentFailed", "Succeeded/Completed"]
    assert chain.result(root) == Phase.SUCCEEDED


def test_a_join_waits_for_a_parent_that_is_due_again():
    chain = Diamond()
    chain.ask()
    for name in ("export", "left", "right", "report"):
        chain.end(name)
    chain.rerun("export")
    chain.end("export")
    chain.end("left")
    assert len(chain.of("report")) == 1
    chain.end("right")
    assert [each.run_id for each in chain.of("report")[1].parents.values()] == [
        chain.of(name)[1].id for name in ("left", "right")
    ]


def test_a_parameter_is_inherited_even_if_the_roots_record_is_pruned():
    chain = Diamond()
    root = chain.ask(parameters={"day": "monday"})
    chain.end("export")
    del chain.runs[root.id]
    chain.end("left")
    chain.end("right")
    assert chain.of("report")[0].parameters == {"day": "monday"}


def test_a_skipped_child_cannot_be_rerun_without_its_parent():
    chain = Diamond()
    chain.ask()
    chain.end("export", "failed")
    assert chain.rerun("report").reason == Reason.INVALID_REQUEST


def test_a_rerun_counts_even_if_the_clock_went_back():
    chain = Diamond()
    chain.ask()
    chain.end("export")
    chain.end("left", "failed")
    chain.time -= 1000
    chain.rerun("left")
    chain.end("left")
    chain.end("right")
    assert chain.states("report") == ["Queued/Admitted"]


def test_a_middle_job_that_is_run_by_hand_has_no_sibling():
    chain = Diamond()
    run = chain.ask("left")
    chain.end("left")
    assert "right has no record in this chain" in chain.of("report")[0].message
    assert chain.result(run) == Phase.FAILED


@pytest.mark.parametrize(
    ("spec", "state"),
    [
        ({"suspend": True}, "Queued/Admitted"),
        ({"maxConcurrent": 0}, "Rejected/InvalidDefinition"),
        ({"after": {"jobs": ["left", "right", "typo"]}}, "Rejected/JobNotFound"),
        ({"after": {"jobs": ["left", "right", "other"]}}, "Rejected/InvalidDefinition"),
        ({"parameters": {"tenant": ""}, "requiredParameters": ["tenant"]}, "Rejected/InvalidParameters"),
    ],
)
def test_a_child_that_cannot_start_still_gets_a_record(spec, state):
    chain = Diamond(**spec)
    chain.ask()
    for name in ("export", "left", "right"):
        chain.end(name)
    assert chain.states("report") == [state]


def test_too_much_data_is_refused_before_a_pod_is_built():
    chain = Diamond()
    chain.ask()
    chain.end("export")
    chain.end("left", big="x" * chains.MAX_PARENT_DATA_BYTES)
    chain.end("right")
    assert chain.states("report") == ["Rejected/InvalidRequest"]


def test_a_rejected_request_has_no_children():
    chain = Diamond()
    run = chain.ask(parameters={"unknown": "1"})
    assert (run.phase, run.outbox, chain.result(run)) == (Phase.REJECTED, None, Phase.REJECTED)


def test_the_jobs_of_a_cycle_neither_follow_nor_wait_for_each_other():
    a, b = job("a", after={"jobs": ["root", "b"]}), job("b", after={"jobs": ["root", "a"]})
    graph = rules(job("root"), a, b).graph
    root = draft(job="root", phase=Phase.SUCCEEDED, outbox=Outbox(children=["a", "b"]))
    assert chains.followers(root.job_key, graph) == ["a", "b"] and chains.followers(a.key, graph) == []
    assert chains.is_due(a.key, [root], graph)
