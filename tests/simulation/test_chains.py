"""Jobs that run after other jobs."""

import asyncio
from collections import Counter
from datetime import timedelta

import pytest

from jobgate.core.model.graph import MAX_DEPTH
from jobgate.resources import kinds
from tests.simulation.claiming import Process
from tests.simulation.pipeline import NOTHING_TO_DO, story
from tests.unit.builders import ANN

DONE, SKIPPED, FAILED = "Succeeded/Completed", "Skipped/ParentFailed", "Failed/Error"
TENANT = {"parameters": {"tenant": ""}, "concurrencyKey": "tenant"}


def parents_of(run):
    return {job: each.run_id for job, each in run.parents.items()}


@story
async def test_each_run_of_a_parent_starts_every_child_once(sim):
    sim.job("export")
    for name in ("a", "b", "c"):
        sim.job(name, "export")
    sim.job("last", "c")
    roots = [await sim.run("export"), await sim.run("export")]
    assert Counter(sim.ran()) == dict.fromkeys(sim.specs, 2)
    assert [(run.trigger, run.root) for run in sim.records("last")] == [("After", each.id) for each in roots]
    assert [each.run_id for each in roots[0].children] == [sim.records(name)[0].id for name in "abc"]
    await sim.promises.check_dependencies()


@story
async def test_a_join_runs_once_after_all_its_parents_and_not_after_each(sim):
    sim.diamond()
    sim.kept_running.add("enrich")
    root = await sim.run("export")
    assert (sim.states("clean"), sim.records("report")) == ([DONE], [])
    assert "enrich" in (await sim.why("report")).summary
    assert ((await sim.chain(root)).waiting, (await sim.chain(root)).result) == (["report"], None)
    sim.kept_running.clear()
    await sim.settle()
    (report,) = sim.records("report")
    assert parents_of(report) == {job: sim.records(job)[0].id for job in ("clean", "enrich")}
    assert sim.states("report") == [DONE]
    await sim.promises.check_dependencies()


@story
async def test_a_join_of_a_job_and_its_grandchild_waits_for_the_jobs_between(sim):
    sim.job("export")
    sim.job("clean", "export")
    sim.job("enrich", "clean")
    sim.job("report", "export", "enrich")
    await sim.rerun(await sim.run("export"))
    assert sim.ran() == ["export", "clean", "enrich", "report"] * 2
    assert sim.states("report") == [DONE, DONE]


@story
async def test_a_join_never_mixes_two_chains_that_overtake_each_other(sim):
    sim.diamond(maxConcurrent=2)
    sim.seconds["enrich"] = 30
    first = await sim.run("export")
    sim.seconds["enrich"] = 1
    second = await sim.run("export")
    await sim.settle(30)
    assert [run.root for run in sim.records("report")] == [second.id, first.id]
    await sim.promises.check_dependencies()


@story
async def test_a_failure_skips_the_descendants_and_a_rerun_carries_the_chain_on(sim):
    sim.diamond()
    sim.job("mail", "report")
    sim.fail("clean")
    root = await sim.run("export")
    (failed,) = sim.records("clean")
    for job in ("report", "mail"):
        (skipped,) = sim.records(job)
        assert (sim.states(job), skipped.blocker) == ([SKIPPED], failed.id)
        assert failed.name in skipped.message
        for subject in (skipped, job):
            assert (await sim.why(subject)).commands == [f"jobgate rerun {failed.id} -n shop"]
        assert "clean" in (await sim.why(job)).summary

    assert (await sim.chain(root)).result == "Failed"
    repaired = await sim.rerun(failed)
    assert [(await sim.chain(each)).result for each in (root, failed, repaired)] == ["Succeeded"] * 3
    assert Counter(sim.ran()) == {"export": 1, "clean": 2, "enrich": 1, "report": 1, "mail": 1}
    assert parents_of(sim.records("report")[-1]) == {"clean": repaired.id, "enrich": sim.records("enrich")[0].id}
    assert (repaired.root, sim.states("mail")) == (root.id, [SKIPPED, DONE])
    await sim.promises.check_dependencies()


@story
async def test_a_join_whose_parents_both_failed_runs_after_the_second_repair(sim):
    sim.diamond()
    sim.fail("clean")
    sim.fail("enrich")
    await sim.run("export")
    await sim.rerun(sim.records("clean")[0])
    assert sim.states("report") == [SKIPPED, SKIPPED]
    assert sim.records("report")[-1].blocker == sim.records("enrich")[0].id
    await sim.rerun(sim.records("enrich")[0])
    assert sim.states("report") == [SKIPPED, SKIPPED, DONE]


@story
async def test_only_the_last_attempt_decides_and_an_abort_skips_too(sim):
    sim.job("export", retry={"limit": 1, "delay": "1s"})
    sim.job("report", "export")
    sim.fail("export")
    await sim.run("export")
    assert (sim.ran(), sim.states("report")) == (["export", "export", "report"], [DONE])
    sim.kept_running.add("export")
    await sim.manager.run_service.abort((await sim.run("export")).id, ANN, "enough")
    await sim.settle()
    assert sim.states("report") == [DONE, SKIPPED]


@pytest.mark.parametrize(
    ("job", "again"), [("export", ["clean", "enrich", "export", "report"]), ("clean", ["clean", "report"])]
)
@story
async def test_a_rerun_of_a_success_runs_everything_after_it_once_more(sim, job, again):
    sim.diamond()
    root = await sim.run("export")
    sim.seconds["enrich"] = 4
    await sim.rerun(sim.records(job)[0])
    assert sorted(sim.ran()[4:]) == again
    assert [run.root for run in sim.records("report")] == [root.id, root.id]
    await sim.promises.check_dependencies()


@story
async def test_a_join_waits_for_a_parent_that_is_run_again_before_the_other_has_ended(sim):
    sim.diamond()
    sim.kept_running.add("enrich")
    await sim.run("export")
    sim.kept_running.add("clean")
    again = await sim.rerun(sim.records("clean")[0])
    sim.kept_running.remove("enrich")
    await sim.settle()
    assert sim.records("report") == []
    sim.kept_running.clear()
    await sim.settle()
    assert [parents_of(run)["clean"] for run in sim.records("report")] == [again.id]


@story
async def test_of_two_runs_of_a_parent_the_one_that_ends_last_counts_since_it_wrote_last(sim):
    sim.diamond(maxConcurrent=2)
    sim.seconds["clean"] = 40
    sim.fail("clean")
    root = await sim.run("export")
    sim.seconds.clear()
    await sim.rerun(root)
    await sim.settle(40)
    assert (sim.states("clean"), sim.states("report")) == ([FAILED, DONE], [SKIPPED])


@story
async def test_a_middle_job_that_is_run_by_hand_starts_a_chain_in_which_a_join_is_skipped(sim):
    sim.diamond()
    sim.job("archive", "clean")
    await sim.run("export")
    by_hand = await sim.run("clean")
    assert (sim.records("archive")[-1].root, sim.states("archive")) == (by_hand.id, [DONE, DONE])
    assert sim.states("report") == [DONE, SKIPPED]
    assert "enrich" in sim.records("report")[-1].message


@story
async def test_nothing_to_do_skips_the_descendants_and_is_no_failure(sim):
    sim.job("export", prepare={"command": ["check"]})
    sim.job("clean", "export")
    sim.job("report", "clean")
    sim.subscriber()
    sim.fail("export", code=NOTHING_TO_DO)
    await sim.run("export")
    assert sim.states("export") == ["Skipped/PreconditionNotMet"]
    assert sim.states("clean") == sim.states("report") == ["Skipped/ParentSkipped"]
    assert sim.told() == []


@story
async def test_a_rejected_request_and_skipped_ticks_have_no_children(sim):
    sim.job("export", schedule={"every": "1h", "catchUp": "None"})
    sim.job("report", "export")
    await sim.run("export", parameters={"unknown": "1"})
    await sim.restart(after=3 * 3600 + 1800)
    await sim.settle()
    assert (sim.states("export"), sim.records("report")) == (["Rejected/InvalidParameters", "Skipped/TicksSkipped"], [])


@pytest.mark.parametrize("when_busy", ["Reject", "Queue", "Replace"])
@story
async def test_a_busy_child_loses_no_run(sim, when_busy):
    sim.job("export")
    sim.job("report", "export", whenBusy=when_busy)
    sim.kept_running.add("report")
    roots = [(await sim.run("export")).id for _ in range(3)]
    assert "report" in (await sim.why(sim.records("report")[-1])).summary
    await sim.run("report", priority="ForceExecution")
    sim.kept_running.clear()
    await sim.settle()
    assert [each["root"] for each in sim.contexts("report") if "root" in each] == roots
    assert sim.states("report")[:3] == [DONE] * 3


@pytest.mark.parametrize("by", ["policy", "definition"])
@story
async def test_a_suspended_child_waits_and_loses_no_run(sim, by):
    sim.job("export")
    sim.job("report", "export", suspend=by == "definition")
    resume = sim.pause("report") if by == "policy" else lambda: sim.define("report", suspend=False)
    await sim.run("export")
    await sim.run("export")
    assert [run.phase for run in sim.records("report")] == ["Queued", "Queued"]
    assert (await sim.why("report")).chain[-1].reason == "Suspended"
    resume()
    await sim.settle()
    assert sim.states("report") == [DONE, DONE]


@story
async def test_children_obey_constraints_by_the_key_that_they_inherit(sim):
    sim.job("export", **TENANT)
    sim.job("report", "export", **TENANT)
    sim.job("migrate", **TENANT)
    sim.limit("db", jobs=["report", "migrate"], concurrencyKey="tenant")
    sim.kept_running.add("migrate")
    await sim.run("migrate", parameters={"tenant": "a"})
    for tenant in "ab":
        await sim.run("export", parameters={"tenant": tenant})
    assert ([run.key for run in sim.records("report")], sim.states("report")) == (
        ["a", "b"],
        ["Queued/Constraint", DONE],
    )
    sim.kept_running.clear()
    await sim.settle()
    assert sim.states("report") == [DONE, DONE]


async def on_a_worker(sim):
    worker = Process(sim)
    sim.ask_for("ship")
    (held,) = await worker.claim()
    with sim.promises.running(held.assignment.context.to_json(), "workers") as work:
        work.result = "Succeeded"
    await worker.finish(held)


async def on_request(sim):
    sim.ask_for("ship")


async def by_a_cron_job(sim):
    sim.workloads.create(kinds.BATCH_JOB, "ship", (1, 0), cron_job="nightly")


@pytest.mark.parametrize(
    ("executor", "start"),
    [
        ({"worker": {}}, on_a_worker),
        ({"remote": {"url": "http://executor/jobs/"}}, on_request),
        ({"existing": {"cronJob": "nightly"}}, by_a_cron_job),
    ],
    ids=["worker", "remote", "existing"],
)
@story
async def test_a_parent_of_any_executor_has_children_and_events(sim, executor, start):
    sim.job("ship", **executor)
    sim.job("report", "ship")
    sim.subscriber(types=["Succeeded"], jobs=["ship"])
    await asyncio.sleep(1)
    await start(sim)
    await sim.settle()
    assert (sim.states("ship"), sim.states("report"), sim.told()) == ([DONE], [DONE], [("ship", "Succeeded")])


@story
async def test_a_child_gets_the_tick_the_parameters_that_it_declares_and_the_data_of_its_parents(sim):
    sim.job("export", schedule={"cron": "57 0 * * *"}, parameters={"day": "monday", "mode": "full", "own": "1"})
    sim.job("clean", "export", parameters={"mode": "quick", "level": "2"})
    sim.job("report", "clean", parameters={"day": "", "mode": "", "level": "", "format": "pdf"})
    sim.data = {"export": {"file": "a.csv"}, "clean": {"rows": "7"}}
    await sim.until(lambda: sim.states("report") == [DONE])
    (export,), (clean,), (report,) = map(sim.contexts, ("export", "clean", "report"))
    assert report["scheduledTime"] == report["rootTime"] == export["scheduledTime"] == "2026-10-25T00:57:00Z"
    assert report["parameters"] == {"day": "monday", "mode": "full", "level": "2", "format": "pdf"}
    assert clean["parents"] == {"export": {"run": export["run"], "runId": export["runId"], "data": {"file": "a.csv"}}}
    assert (report["parents"]["clean"]["data"], report["data"]) == ({"rows": "7"}, {})

    await sim.run("clean", rerunOf=clean["runId"], parameters={"mode": "careful"})
    assert sim.contexts("clean")[-1]["parents"] == clean["parents"]
    assert sim.contexts("report")[-1]["parameters"] == report["parameters"] | {"mode": "careful"}
    assert sim.contexts("report")[-1]["scheduledTime"] == export["scheduledTime"]


@story
async def test_a_child_that_lacks_a_required_parameter_is_rejected_and_can_be_run_again(sim):
    sim.job("export")
    sim.job("clean", "export", parameters={"day": ""}, requiredParameters=["day"])
    sim.job("report", "clean")
    sim.subscriber()
    root = await sim.run("export")
    assert (sim.states("clean"), sim.states("report")) == (["Rejected/InvalidParameters"], [SKIPPED])
    assert sim.told() == [("clean", "Failed")]
    await sim.run("clean", rerunOf=sim.records("clean")[0].id, parameters={"day": "monday"})
    assert (sim.states("report"), sim.records("report")[-1].root) == ([SKIPPED, DONE], root.id)
    assert sim.told() == [("clean", "Failed"), ("clean", "Recovered")]


@story
async def test_a_join_with_more_data_than_a_pod_can_take_is_rejected(sim):
    parts = [f"part{number}" for number in range(9)]
    sim.job("export")
    for name in parts:
        sim.job(name, "export")
        sim.data[name] = {"rows": "x" * 16_000}
    sim.job("report", *parts)
    await sim.run("export")
    (report,) = sim.records("report")
    assert report.phase == "Rejected" and "data" in report.message


@story
async def test_a_child_follows_the_runs_that_end_while_it_exists(sim):
    sim.job("export")
    await sim.run("export")
    sim.kept_running.add("export")
    running = await sim.run("export")
    sim.job("report", "export")
    await sim.settle()
    assert sim.records("report") == []
    sim.kept_running.clear()
    await sim.settle()
    sim.undefine("report")
    await sim.run("export")
    sim.define("report")
    await sim.restart()
    last = await sim.run("export")
    assert [run.root for run in sim.records("report")] == [running.id, last.id]


@story
async def test_a_parent_that_is_made_again_keeps_its_children(sim):
    sim.job("report", "export")
    await sim.settle()
    assert sim.status("report")["state"] == "Idle" and "export" in sim.status("report")["message"]
    assert "export" in (await sim.why("report")).summary
    for _ in range(2):
        sim.job("export")
        await sim.run("export")
        assert "message" not in sim.status("report")
        sim.undefine("export")
        await sim.settle()
        assert "export" in sim.status("report")["message"]
    assert sim.states("report") == [DONE, DONE]


@pytest.mark.parametrize("change", ["deleted", "detached", "has one parent"])
@story
async def test_a_join_that_changes_while_it_waits_leaves_nothing_behind(sim, change):
    sim.diamond()
    sim.kept_running.add("enrich")
    await sim.run("export")
    if change == "deleted":
        sim.undefine("report")
    else:
        sim.job("report", *(["clean"] if change == "has one parent" else []))
    await sim.settle()
    assert [run.name for run in sim.promises.records.values() if run.outbox] == []
    sim.kept_running.clear()
    await sim.settle()
    assert sim.states("report") == ([DONE] if change == "has one parent" else [])


SLICES = {"slices": {"start": "2030-01-01T00:00:00Z", "step": "1d"}}
LONG_CHAIN = {f"j{n}": [f"j{n - 1}"] for n in range(1, MAX_DEPTH)}


@pytest.mark.parametrize(
    ("jobs", "words"),
    [
        ({"a": ["a"]}, "cycle: a after a"),
        ({"a": ["b"], "b": ["c"], "c": ["a"]}, "cycle: a after b after c after a"),
        ({"b": SLICES, "a": ["b"]}, "b runs in slices"),
        ({"b": [], "a": {"slices": SLICES["slices"] | {"after": ["b"]}}}, "b has no slices"),
        ({"b": [], "c": [], "a": ["b", "c"]}, "descend from b, c"),
        ({"j0": [], **LONG_CHAIN, "a": [f"j{MAX_DEPTH - 1}"]}, "at most 20 jobs deep"),
    ],
)
@story
async def test_a_job_in_a_wrong_place_is_invalid_until_the_others_change(sim, jobs, words):
    for name, spec in jobs.items():
        sim.job(name, *spec) if isinstance(spec, list) else sim.job(name, **spec)
    assert (await sim.run("a")).reason == "InvalidDefinition"
    assert sim.status("a")["state"] == "Invalid" and words in sim.status("a")["message"]
    assert words in (await sim.why("a")).summary
    if others := jobs.keys() - {"a"}:
        for name in sorted(others):
            sim.undefine(name)
        await sim.settle()
        assert sim.status("a")["state"] == "Idle"


@story
async def test_a_cycle_that_is_closed_while_a_chain_runs_ends_it(sim):
    sim.job("a")
    sim.job("b", "a")
    sim.kept_running.add("b")
    await sim.run("a")
    sim.job("a", "b")
    await asyncio.sleep(1)
    sim.kept_running.clear()
    await sim.settle()
    assert sim.ran() == ["a", "b"] and len(sim.promises.records) < 6
    assert [run.name for run in sim.promises.records.values() if run.outbox] == []


@story
async def test_a_join_outlasts_the_history_of_its_ancestors(sim):
    brief = {"history": {"records": "1s"}}
    sim.job("export", **brief, parameters={"day": ""})
    for name in ("clean", "enrich"):
        sim.job(name, "export", **brief, maxConcurrent=2)
    sim.job("report", "clean", "enrich", **brief, parameters={"day": ""})
    sim.seconds["enrich"] = timedelta(hours=3).total_seconds()
    await sim.run("export", parameters={"day": "monday"})
    sim.seconds.clear()
    await sim.run("export", parameters={"day": "tuesday"})
    await sim.restart(after=2 * 3600)
    await sim.prune()
    await sim.restart(after=3600)
    await sim.settle()
    assert [each["parameters"] for each in sim.contexts("report")] == [{"day": "tuesday"}, {"day": "monday"}]
    await sim.promises.check_dependencies()


@story
async def test_a_join_says_so_if_a_repair_comes_after_its_other_parent_was_pruned(sim):
    sim.diamond()
    sim.define("enrich", history={"records": "1s"})
    sim.fail("clean")
    await sim.run("export")
    await sim.run("export")
    await sim.restart(after=2 * 3600)
    await sim.prune()
    await sim.rerun(sim.records("clean")[0])
    assert sim.states("report") == [SKIPPED, DONE, SKIPPED]
    assert "enrich has no record in this chain. Run the root" in sim.records("report")[-1].message


@story
async def test_a_rerun_passes_on_the_parameters_of_an_ancestor_that_was_pruned(sim):
    sim.job("export", parameters={"day": ""}, history={"records": "1s"})
    sim.job("clean", "export")
    sim.job("report", "clean", parameters={"day": "today"})
    roots = [await sim.run("export", parameters={"day": day}) for day in ("monday", "tuesday")]
    await sim.restart(after=2 * 3600)
    await sim.prune()
    await sim.rerun(sim.records("clean")[0])
    assert (await sim.store.runs([roots[0].id]), sim.contexts("report")[-1]["parameters"]) == ([], {"day": "monday"})
