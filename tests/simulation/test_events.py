"""Jobs that run for the events of other jobs, and those that send them to people."""

import asyncio
from collections import Counter
from datetime import timedelta
from itertools import pairwise

import pytest

from jobgate.resources import kinds
from tests.simulation.pipeline import story
from tests.unit.builders import ANN

ALL_TYPES = ["Failed", "Recovered", "Late", "NoEvidence", "Succeeded"]
NOTIFY = {"notify": {"secret": "slack"}}


@story
async def test_a_failure_is_told_once_it_is_final_with_its_cause_and_a_command(sim):
    sim.job("export", retry={"limit": 1, "delay": "1s"})
    sim.job("report", "export")
    sim.subscriber()
    sim.fail("export", times=2)
    failed = await sim.run("export")
    ((event,),) = (each["events"] for each in sim.contexts("tell"))
    assert (event["type"], event["job"], event["run"], event["runId"]) == ("Failed", "export", failed.name, failed.id)
    assert "exited with code 1" in event["message"] and any(failed.name in each for each in event["commands"])
    assert (sim.contexts("tell")[0]["trigger"], sim.ran()) == ("Events", ["export", "export", "tell"])


@story
async def test_a_timeout_is_a_failure_and_an_abort_or_a_rejected_request_is_none(sim):
    sim.job("export", timeouts={"execution": "20s"})
    sim.subscriber()
    sim.kept_running.add("export")
    await sim.manager.run_service.abort((await sim.run("export")).id, ANN, "enough")
    await sim.run("export", parameters={"unknown": "1"})
    await sim.run("export")
    await sim.settle(20)
    assert [run.phase for run in sim.records("export")] == ["Aborted", "Rejected", "TimedOut"]
    assert sim.told() == [("export", "Failed")]


@story
async def test_the_first_success_after_a_failure_of_the_same_key_is_a_recovery(sim):
    sim.job("export", parameters={"tenant": ""}, concurrencyKey="tenant")
    sim.subscriber()
    sim.fail("export", times=2)
    for tenant in "aabaa":
        await sim.run("export", parameters={"tenant": tenant})
        await sim.restart()
    events = sim.promises.events_of("tell")
    assert [(each.type, each.key) for each in events] == [("Failed", "a"), ("Failed", "a"), ("Recovered", "a")]


@story
async def test_a_slice_recovers_only_by_its_own_success(sim):
    sim.subscriber()
    sim.fail("load")
    sim.sliced("load", "1d", "2026-10-01T00:00:00Z", "2026-10-04T00:00:00Z", maxConcurrent=1)
    await sim.settle()
    assert sim.told() == [("load", "Failed")]
    await sim.backfill("load")
    await sim.settle()
    first = sim.spans("load")[0]
    events = sim.promises.events_of("tell")
    assert [(each.type, each.slice) for each in events] == [("Failed", first), ("Recovered", first)]


@story
async def test_a_run_on_a_silent_node_is_told_once(sim):
    sim.job("export", timeouts={"execution": "15s"})
    sim.subscriber(types=["NoEvidence"])
    sim.kept_running.add("export")
    await sim.run("export")
    sim.spawn(sim.nodes.freeze("n1", 3000, then_delete=False))
    sim.nodes.add("n2")
    await sim.until(lambda: sim.states("export")[0].endswith("NoEvidence"), 1000)
    await sim.settle()
    await sim.restart()
    await sim.settle(60)
    assert sim.told() == [("export", "NoEvidence")]
    assert sim.promises.events_of("tell")[0].commands == [f"jobgate why {sim.records('export')[0].name} -n shop"]


@story
async def test_a_job_hold_whose_process_is_silent_is_told_once(sim):
    sim.job("migrate")
    sim.limit("db", jobs=["migrate"])
    sim.subscriber()
    process = {"host": "laptop", "pid": 1}
    hold = sim.apply(kinds.JOB_HOLD, "dba", {"constraint": "db", "reason": "reindex", "process": process})
    await sim.until(lambda: sim.states("hold:db") == ["Running/Held"])
    await asyncio.sleep(1)
    sim.api.change(kinds.JOB_HOLD, hold, lambda raw: raw["spec"]["process"].update(started=True))
    await sim.until(sim.told, 1000)
    await sim.restart()
    await sim.settle(120)
    assert sim.told() == [("hold:db", "NoEvidence")]


@story
async def test_each_subscriber_gets_what_it_selects_and_never_its_own_events(sim):
    sim.job("export", labels={"team": "data"})
    sim.job("backup")
    sim.subscriber("all", types=ALL_TYPES)
    sim.subscriber("named", types=["Succeeded"], jobs=["backup", "named"])
    sim.job("labelled", events={"selector": {"matchLabels": {"team": "data"}}, "interval": "0s"})
    far = {"metadata": {"namespace": "far", "name": "all"}, "spec": sim.specs["all"]}
    sim.api.add(kinds.JOB_DEFINITION, far)
    sim.fail("export")
    for job in ("export", "backup", "export"):
        await sim.run(job)
    assert sim.told("named") == [("backup", "Succeeded")]
    assert sim.told("labelled") == [("export", "Failed"), ("export", "Recovered")]
    assert sorted(sim.told("all")) == sorted([*sim.told("named"), *sim.told("labelled"), ("export", "Succeeded")])
    assert {run.namespace for run in sim.promises.records.values()} == {"shop"}
    assert await sim.store.topics("far") == []


@story
async def test_a_storm_of_failures_becomes_a_few_short_messages(sim):
    sim.subscriber(interval="1m", **NOTIFY)
    sim.fail("load", times=40)
    sim.sliced("load", "1h", "2026-10-01T00:00:00Z", "2026-10-02T16:00:00Z", maxConcurrent=2)
    await sim.settle(70)
    contexts, runs = sim.contexts("tell"), sim.records("tell")
    assert sum(each["eventCount"] for each in contexts) == 40 and 2 <= len(contexts) <= 3
    assert all([event["count"] for event in each["events"]] == [each["eventCount"]] for each in contexts)
    assert all(later.created_at - run.created_at >= timedelta(minutes=1) for run, later in pairwise(runs))
    await sim.promises.check_dependencies()


@story
async def test_a_restart_does_not_shorten_the_interval(sim):
    sim.job("export")
    sim.subscriber(interval="10m")
    sim.fail("export", times=2)
    await sim.run("export")
    await sim.run("export")
    await sim.restart(after=500)
    await sim.settle()
    assert len(sim.told()) == 1 and "has 1 waiting event," in (await sim.why("tell")).summary
    await sim.until(lambda: len(sim.told()) == 2, 100)


@pytest.mark.parametrize("cause", ["paused", "busy", "invalid"])
@story
async def test_the_events_of_a_subscriber_that_cannot_run_wait_for_it(sim, cause):
    sim.job("export")
    sim.subscriber(**{"paused": {"suspend": True}, "invalid": {"parameters": {"a-b": "", "a_b": ""}}}.get(cause, {}))
    if cause == "busy":
        sim.kept_running.add("tell")
        await sim.run("tell")
    sim.fail("export", times=3)
    for _ in range(3):
        await sim.run("export")
    assert cause == "invalid" or sim.status("tell")["events"] == {"backlog": 3}
    sim.kept_running.clear()
    sim.subscriber()
    await sim.settle()
    assert [len(run.events) for run in sim.records("tell") if run.events] == [3]
    assert sim.status("tell")["events"] == {"backlog": 0}


@pytest.mark.parametrize("change", ["deleted", "unsubscribed"])
@story
async def test_a_subscriber_that_is_gone_leaves_no_events_in_the_store(sim, change):
    sim.job("export")
    sim.subscriber(suspend=True)
    sim.fail("export", times=2)
    await sim.run("export")
    sim.undefine("tell") if change == "deleted" else sim.job("tell")
    await sim.run("export")
    await sim.restart(after=2 * 24 * 3600)
    await sim.settle()
    assert sim.store._rows("SELECT id FROM messages") == []
    assert [run.name for run in sim.promises.records.values() if run.outbox] == []


@story
async def test_subscribers_that_fail_for_each_others_events_come_to_an_end(sim):
    sim.job("export")
    for name in ("a", "b"):
        sim.subscriber(name, types=ALL_TYPES)
        sim.fail(name, times=100)
    sim.fail("export")
    await sim.run("export")
    assert Counter(sim.ran()) == {"export": 1, "a": 2, "b": 2}
    assert [(each.job, each.from_event) for each in sim.promises.events_of("a")] == [("export", False), ("b", True)]
    await sim.promises.check_dependencies()


@story
async def test_a_subscriber_whose_child_fails_comes_to_an_end(sim):
    sim.job("export")
    sim.subscriber(types=ALL_TYPES)
    sim.job("ticket", "tell")
    sim.fail("ticket", times=100)
    await sim.run("export")
    assert sim.ran() == ["export", "tell", "ticket", "tell", "ticket"]
    await sim.promises.check_dependencies()


@story
async def test_a_failed_delivery_shows_as_a_failed_run_whose_rerun_has_the_same_events(sim):
    sim.job("export")
    sim.subscriber(**NOTIFY)
    sim.subscriber("fallback", jobs=["tell"], **NOTIFY)
    sim.fail("export")
    sim.fail("tell")
    await sim.run("export")
    assert (sim.states("tell"), sim.told("fallback")) == (["Failed/Error"], [("tell", "Failed")])
    await sim.rerun(sim.records("tell")[0])
    first, second = sim.contexts("tell")
    assert first["events"] == second["events"] and sim.told("fallback") == [("tell", "Failed")]


@story
async def test_a_pause_of_all_jobs_stops_a_notify_job_only_if_it_names_it(sim):
    sim.job("export")
    sim.subscriber("script")
    for name in ("tell", "named"):
        sim.subscriber(name, **NOTIFY)
    sim.fail("export")
    sim.kept_running.add("export")
    await sim.run("export")
    resumes = [sim.pause(), sim.pause("named")]
    sim.kept_running.clear()
    await sim.settle()
    assert (sim.ran(), sim.status("tell")["state"]) == (["export", "tell"], "Idle")
    for resume in resumes:
        resume()
    await sim.settle()
    assert sorted(sim.ran()) == ["export", "named", "script", "tell"]
