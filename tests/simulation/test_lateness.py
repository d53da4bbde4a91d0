"""Jobs that have not succeeded within lateAfter. The stories begin at 00:56."""

import asyncio
from datetime import timedelta

import pytest

from tests.simulation.clock import now
from tests.simulation.pipeline import NOTHING_TO_DO, at, story

NIGHTLY = {"schedule": {"cron": "57 0 * * *"}}
TICK, DEADLINE = "2026-10-25T00:57:00Z", "2026-10-25T00:58:00Z"
DAY = 24 * 3600


async def wait_for(time):
    await asyncio.sleep((at(f"2026-10-25T{time}Z") - now()).total_seconds())


def lateness(sim, job):
    """The events that are about no single run."""
    events = sim.promises.events_of("tell")
    return [each.type for each in events if each.job == job and (each.type == "Late" or not each.run_id)]


async def becomes_late(sim, job, words, expected=TICK):
    await wait_for("00:57:57")
    assert "late" not in sim.status(job)
    await wait_for("00:58:10")
    status = sim.status(job)
    assert (status["late"]["expected"], status["late"]["since"]) == (expected, DEADLINE)
    assert words in status["late"]["message"]
    assert status["message"] == status["late"]["message"] or status["state"] == "Suspended"
    assert lateness(sim, job) == ["Late"]


async def recovers(sim, job):
    await sim.settle()
    assert "late" not in sim.status(job)
    assert [each.type for each in sim.promises.events_of("tell") if each.job == job][-1] == "Recovered"


@pytest.mark.parametrize("repair", ["rerun", "run"])
@story
async def test_a_job_that_has_failed_is_late_until_a_run_succeeds(sim, repair):
    sim.job("export", **NIGHTLY, lateAfter="1m")
    sim.subscriber()
    sim.fail("export")
    await becomes_late(sim, "export", "exited with code 1")
    await (sim.rerun(sim.records("export")[0]) if repair == "rerun" else sim.run("export"))
    await recovers(sim, "export")


@pytest.mark.parametrize("code", [0, NOTHING_TO_DO])
@story
async def test_a_chain_that_succeeds_or_has_nothing_to_do_is_not_late(sim, code):
    sim.job("export", **NIGHTLY, lateAfter="1m", prepare={"command": ["check"]} if code else None)
    sim.job("report", "export", lateAfter="1m")
    sim.subscriber()
    sim.fail("export", code=code)
    await wait_for("00:59:00")
    await sim.restart()
    await sim.settle()
    assert len(sim.records("report")) == 1 and sim.told() == []


@story
async def test_a_job_that_is_blocked_is_late_and_names_what_blocks_it(sim):
    sim.job("export", **NIGHTLY, lateAfter="1m")
    sim.job("migrate")
    sim.limit("db", jobs=["export", "migrate"])
    sim.subscriber()
    sim.kept_running.add("migrate")
    await sim.run("migrate")
    await becomes_late(sim, "export", "migrate")
    sim.kept_running.clear()
    await recovers(sim, "export")


@story
async def test_a_suspended_job_that_has_never_run_is_late(sim):
    sim.job("export", **NIGHTLY, lateAfter="1m", suspend=True)
    sim.subscriber()
    await becomes_late(sim, "export", "suspended")


@pytest.mark.parametrize("cause", ["running", "failed", "suspended"])
@story
async def test_a_child_is_late_by_the_tick_of_its_root_and_names_its_parent(sim, cause):
    sim.job("export", **NIGHTLY, suspend=cause == "suspended")
    sim.job("clean", "export")
    sim.job("report", "clean", lateAfter="1m")
    sim.subscriber()
    sim.fail("clean") if cause == "failed" else sim.kept_running.add("clean")
    await becomes_late(sim, "report", "export" if cause == "suspended" else "clean")
    sim.kept_running.clear()
    sim.define("export", suspend=False)
    if cause == "failed":
        await sim.rerun(sim.records("clean")[0])
    await recovers(sim, "report")


@story
async def test_a_success_before_the_tick_does_not_count_for_it(sim):
    sim.job("export", **NIGHTLY, lateAfter="1m")
    sim.subscriber()
    await sim.run("export")
    sim.fail("export")
    await becomes_late(sim, "export", "exited with code 1")


@story
async def test_lateness_is_told_once_a_day_whatever_restarts(sim):
    sim.job("export", schedule={"cron": "57 0 25 * *"}, lateAfter="1m")
    sim.subscriber()
    sim.fail("export")
    await becomes_late(sim, "export", "exited with code 1")
    await sim.restart(after=DAY - 60)
    await sim.settle()
    assert lateness(sim, "export") == ["Late"]
    await sim.settle(60)
    assert (lateness(sim, "export"), sim.status("export")["late"]["since"]) == (["Late", "Late"], DEADLINE)


@story
async def test_a_tick_that_was_missed_while_the_operator_was_down_is_late(sim):
    sim.job("export", schedule=NIGHTLY["schedule"] | {"catchUp": "None"}, lateAfter="1m")
    sim.subscriber()
    await sim.settle()
    await sim.restart(after=3600)
    await sim.settle()
    assert (lateness(sim, "export"), sim.status("export")["late"]["since"]) == (["Late"], DEADLINE)


@story
async def test_a_job_is_not_late_for_ticks_before_it_was_defined_or_before_its_schedule_was_edited(sim):
    sim.job("export", schedule={"cron": "0 0 * * *"}, lateAfter="1m")
    sim.job("report", "export", lateAfter="1m")
    sim.subscriber()
    await sim.settle()
    await sim.restart(after=600)
    sim.define("export", schedule=NIGHTLY["schedule"])
    await sim.settle(70)
    assert sim.told() == []


@story
async def test_a_tick_that_an_edit_has_removed_is_not_expected_and_a_new_one_is(sim):
    sim.job("export", schedule={"cron": "30 56 0 * * *"}, lateAfter="1m")
    sim.subscriber()
    await sim.settle()
    sim.define("export", **NIGHTLY)
    sim.fail("export")
    await becomes_late(sim, "export", "exited with code 1")


@pytest.mark.parametrize("late_after", [None, "1h"])
@story
async def test_a_job_is_no_longer_late_once_its_limit_is_removed_or_raised(sim, late_after):
    sim.job("export", **NIGHTLY, lateAfter="1m")
    sim.subscriber()
    sim.fail("export")
    await becomes_late(sim, "export", "exited with code 1")
    sim.define("export", lateAfter=late_after)
    await sim.settle()
    assert "late" not in sim.status("export")


@story
async def test_adding_a_limit_to_a_job_that_has_succeeded_does_not_make_it_late(sim):
    sim.job("export", **NIGHTLY)
    sim.job("report", "export")
    sim.subscriber()
    await wait_for("00:59:00")
    await sim.restart()
    for job in ("export", "report"):
        sim.define(job, lateAfter="1m")
    await sim.settle()
    assert sim.told() == []


@pytest.mark.parametrize("cause", ["running", "failed"])
@story
async def test_without_a_schedule_it_counts_from_the_request_for_the_root(sim, cause):
    sim.job("export")
    sim.job("report", "export", lateAfter="1m")
    sim.subscriber()
    sim.fail("export") if cause == "failed" else sim.kept_running.add("export")
    await wait_for("00:57:00.0005")
    sim.ask_for("export")
    await sim.settle()
    await sim.restart()
    await becomes_late(sim, "report", "export")
    sim.kept_running.clear()
    if cause == "failed":
        await sim.rerun(sim.records("export")[0])
    await recovers(sim, "report")


@story
async def test_a_slice_is_late_from_its_end_until_it_has_succeeded_once(sim):
    bounds = "2026-10-25T00:55:00Z", "2026-10-25T00:57:00Z"
    sim.sliced("load", "1m", *bounds, lateAfter="1m")
    sim.sliced("rollup", "2m", *bounds, "load", lateAfter="1m")
    sim.subscriber()
    sim.fail("load", sliceEnd=TICK)
    await becomes_late(sim, "rollup", "load")
    assert lateness(sim, "load") == ["Late"]
    await sim.backfill("load", mode="Gaps")
    await recovers(sim, "rollup")

    sim.kept_running.add("load")
    await sim.backfill("load")
    await sim.settle(70)
    assert [lateness(sim, job).count("Late") for job in ("load", "rollup")] == [1, 1]


@story
async def test_slices_from_before_the_job_was_defined_count_from_its_definition(sim):
    sim.subscriber(types=["Late"])
    sim.fail("load")
    sim.sliced("load", "1d", "2026-10-23T00:00:00Z", None, lateAfter="1m")
    await wait_for("00:56:57")
    assert (sim.status("load")["slices"]["gaps"], sim.told()) == (1, [])
    await sim.until(sim.told, 10)


@story
async def test_a_clock_that_jumps_past_the_limit_makes_the_job_late_at_once(sim):
    sim.job("export", **NIGHTLY, lateAfter="6h")
    sim.subscriber(types=["Late"])
    sim.fail("export")
    await wait_for("00:57:30")
    sim.clock_error = timedelta(hours=6)
    await sim.until(sim.told, 20)


@pytest.mark.parametrize(("seconds", "told"), [(20, ["Late"]), (3600, ["Late", "Recovered", "Late"])])
@story
async def test_a_late_job_is_not_left_as_recovered_by_a_clock_that_was_ahead(sim, seconds, told):
    sim.job("export", **NIGHTLY, lateAfter=f"{seconds + 20}s")
    sim.subscriber(types=["Late", "Recovered"])
    sim.fail("export")
    await wait_for("00:57:20")
    sim.clock_error = timedelta(seconds=seconds)
    await sim.until(sim.told, 20)
    sim.clock_error = timedelta(0)
    await sim.settle()
    await sim.restart(after=seconds)
    await sim.settle()
    assert lateness(sim, "export") == told
