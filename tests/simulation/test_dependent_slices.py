"""Slices that wait for the slices of other jobs, and repairs that flow down to them."""

import asyncio
from collections import Counter
from datetime import timedelta

import pytest

from jobgate.core.model.cursors import Cursors, SliceCursor
from jobgate.core.triggers import slices
from jobgate.protocol.errors import Denied
from jobgate.protocol.slices import BackfillCancel, CursorTarget
from jobgate.resources.base import format_time
from jobgate.resources.run import Phase
from tests.simulation.pipeline import at, story
from tests.unit.builders import ANN

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
START = at("2026-10-01T00:00:00Z")


def day(number, hour=0):
    return START + (number - 1) * DAY + hour * HOUR


def days(*numbers):
    return [(day(each), day(each + 1)) for each in numbers]


def rollup(sim, through=3, **spec):
    """`load` has two slices a day, and `rollup` has one."""
    bounds = format_time(START), format_time(day(through + 1))
    sim.sliced("load", "12h", *bounds)
    sim.sliced("rollup", "1d", *bounds, "load", **spec)
    return bounds


async def three_levels(sim):
    """Returns how much work it took to do them once."""
    bounds = rollup(sim, through=4)
    sim.sliced("summary", "2d", *bounds, "rollup")
    await sim.settle()
    assert Counter(sim.ran()) == {"load": 8, "rollup": 4, "summary": 2}
    return len(sim.ran())


def fail_slice(sim, job, start):
    sim.fail(job, sliceStart=format_time(start))


@pytest.mark.parametrize(
    ("start", "end", "hours"),
    [
        ("2026-03-29T00:00:00+01:00", "2026-03-30T00:00:00+02:00", 23),
        ("2025-10-26T00:00:00+02:00", "2025-10-27T00:00:00+01:00", 25),
    ],
)
@story
async def test_a_day_on_which_the_clocks_change_waits_for_exactly_its_hours(sim, start, end, hours):
    last_hour = (at(end) - HOUR, at(end))
    sim.sliced("load", "1h", start, format_time(last_hour[0]))
    sim.sliced("rollup", "1d", start, end, "load", zone="Europe/Berlin")
    await sim.settle()
    assert (sim.ran(), (await sim.coverage("rollup")).missing[0].ranges) == (["load"] * (hours - 1), [last_hour])
    sim.sliced("load", "1h", start, end)
    await sim.settle()
    assert (sim.ran(), sim.spans("rollup")) == (["load"] * hours + ["rollup"], [(at(start), at(end))])


@story
async def test_a_day_in_another_zone_needs_both_days_that_it_touches(sim):
    sim.sliced("load", "1d", format_time(START), format_time(day(5)))
    sim.sliced("rollup", "1d", "2026-10-02T00:00:00+05:45", "2026-10-05T00:00:00+05:45", "load", zone="Asia/Kathmandu")
    fail_slice(sim, "load", day(2))
    await sim.settle()
    assert [start for start, _ in sim.spans("rollup")] == [at("2026-10-04T00:00:00+05:45")]
    await sim.backfill("load", mode="Gaps")
    await sim.settle()
    assert len(sim.spans("rollup")) == len(set(sim.spans("rollup"))) == 3


@story
async def test_a_month_waits_for_the_slice_that_reaches_into_the_next(sim):
    start = "2026-01-01T00:00:00Z"
    sim.sliced("load", "7d", start, "2026-03-05T00:00:00Z")
    sim.sliced("invoice", "1mo", start, None, "load")
    fail_slice(sim, "load", at("2026-02-26T00:00:00Z"))
    await sim.settle()
    assert [start.month for start, _ in sim.spans("invoice")] == [1]
    await sim.backfill("load", mode="Gaps")
    await sim.settle()
    assert [start.month for start, _ in sim.spans("invoice")] == [1, 2]


@story
async def test_a_slice_waits_for_a_range_that_is_not_due_yet_in_its_parent(sim):
    start, end = "2026-10-25T00:54:00Z", "2026-10-25T00:56:00Z"
    sim.job("load", slices={"start": start, "end": end, "step": "1m", "offset": "30s"})
    sim.sliced("rollup", "2m", start, end, "load")
    await sim.settle()
    assert sim.ran() == ["load"]
    await sim.settle(30)
    assert sim.ran() == ["load", "load", "rollup"]


@story
async def test_the_days_before_a_parent_began_wait_until_it_is_backfilled(sim):
    sim.sliced("load", "12h", format_time(day(2, 12)), format_time(day(4)))
    sim.sliced("rollup", "1d", format_time(START), format_time(day(4)), "load")
    await sim.settle()
    coverage = await sim.coverage("rollup")
    assert (sim.spans("rollup"), coverage.missing[0].ranges) == (days(3), [(day(1), day(2, 12))])
    await sim.backfill("load", day(1), day(2, 12), mode="Missing")
    await sim.settle()
    assert sorted(sim.spans("rollup")) == days(1, 2, 3)


@pytest.mark.parametrize("repair", ["backfill", "rerun"])
@story
async def test_a_failed_slice_blocks_only_its_day_which_runs_by_itself_after_the_repair(sim, repair):
    rollup(sim, maxConcurrent=1)
    fail_slice(sim, "load", day(2, 12))
    await sim.settle()
    coverage, status = await sim.coverage("rollup"), sim.status("rollup")["slices"]
    assert (sorted(sim.spans("rollup")), coverage.blocked, coverage.gaps) == (days(1, 3), days(2), [])
    assert [(each.parent, each.ranges) for each in coverage.missing] == [("load", [(day(2, 12), day(3))])]
    assert (status["waiting"], status["watermark"]) == (1, format_time(day(2)))
    why = await sim.why("rollup")
    assert sim.status("rollup")["message"] == why.summary
    assert "load" in why.summary and format_time(day(2, 12)) in why.summary
    assert any("backfill load" in each for each in why.commands)
    assert sim.manager.semaphore.holds() == []

    await sim.restart()
    if repair == "rerun":
        await sim.rerun(next(run for run in sim.records("load") if run.phase == "Failed"))
    else:
        await sim.backfill("load", mode="Gaps")
    await sim.settle()
    assert (sim.spans("rollup")[2:], (await sim.coverage("rollup")).done) == (days(2), [(day(1), day(4))])
    assert "waiting" not in sim.status("rollup")["slices"]


@story
async def test_a_slice_waits_for_all_its_parents_and_for_one_that_is_missing(sim):
    bounds = format_time(START), format_time(day(3))
    sim.sliced("orders", "12h", *bounds)
    sim.sliced("rollup", "1d", *bounds, "orders", "prices")
    await sim.settle()
    assert sim.spans("rollup") == [] and "prices" in sim.status("rollup")["message"]
    assert "prices" in (await sim.why("rollup")).summary
    sim.sliced("prices", "2d", *bounds)
    await sim.settle()
    assert sorted(sim.spans("rollup")) == days(1, 2)


@pytest.mark.parametrize("at_once", [1, 24])
@story
async def test_a_repair_flows_down_two_levels_and_runs_each_slice_once(sim, at_once):
    before = await three_levels(sim)
    sim.define("load", maxConcurrent=at_once)
    planned = await sim.backfill("load", day(1, 12), day(3, 12), dry_run=True)
    await sim.settle()
    assert (planned.total, planned.downstream_slices, len(sim.ran())) == (4, {"rollup": 3, "summary": 2}, before)
    await sim.backfill("load", day(1, 12), day(3, 12))
    await sim.settle()
    assert Counter(sim.ran()[before:]) == {"load": 4, "rollup": 3, "summary": 2}
    assert sorted(sim.spans("rollup")[4:]) == days(1, 2, 3)
    assert {each["trigger"] for each in sim.contexts("rollup")[4:]} == {"Repair"}
    assert (await sim.coverage("summary")).done == [(day(1), day(5))]


@story
async def test_a_repair_reaches_a_join_of_two_paths_once(sim):
    bounds = rollup(sim, through=1)
    sim.sliced("audit", "1d", *bounds, "load", "rollup")
    await sim.settle()
    for _ in range(2):
        await sim.rerun(sim.records("load")[0])
    assert sim.ran()[4:] == ["load", "rollup", "audit"] * 2


@story
async def test_a_backfill_with_no_downstream_work_leaves_gaps_that_can_be_filled(sim):
    before = await three_levels(sim)
    await sim.backfill("load", day(2), day(2, 12), downstream=False)
    await sim.settle()
    assert sim.ran()[before:] == ["load"]
    assert [(await sim.coverage(job)).gaps for job in ("rollup", "summary")] == [days(2), [(day(1), day(3))]]
    assert sim.status("rollup")["slices"]["gaps"] == 1
    await sim.backfill("rollup", mode="Gaps")
    await sim.settle()
    await sim.backfill("summary", mode="Gaps")
    await sim.settle()
    assert sim.ran()[before:] == ["load", "rollup", "summary"]


@story
async def test_a_repair_that_fails_leaves_the_descendants_waiting_until_one_succeeds(sim):
    before = await three_levels(sim)
    sim.fail("load")
    failed = await sim.rerun(sim.records("load")[0])
    assert [(await sim.coverage(job)).waiting for job in ("rollup", "summary")] == [days(1), [(day(1), day(3))]]
    sim.fail("rollup")
    await sim.rerun(failed)
    assert ((await sim.coverage("rollup")).gaps, sim.ran()[before:]) == (days(1), ["load", "load", "rollup"])
    await sim.backfill("rollup", mode="Gaps")
    await sim.settle()
    assert sim.ran()[before:] == ["load", "load", "rollup", "rollup", "summary"]


@story
async def test_a_backfill_that_is_cancelled_stops_blocking_the_children(sim):
    rollup(sim)
    resume = sim.pause("rollup")
    await sim.settle()
    sim.pause("load")
    await asyncio.sleep(1)
    await sim.backfill("load", day(2), day(3))
    resume()
    await sim.settle()
    assert sorted(sim.spans("rollup")) == days(1, 3)
    await sim.manager.trigger_service.cancel_backfills(sim.key("load"), BackfillCancel(), ANN)
    await sim.settle()
    assert sorted(sim.spans("rollup")) == days(1, 2, 3)


@story
async def test_a_parent_waits_for_the_running_slice_of_its_child_which_then_runs_again(sim):
    rollup(sim, through=1)
    sim.kept_running.add("rollup")
    await sim.settle()
    waiting = await sim.rerun(sim.records("load")[0])
    assert waiting.reason == "WaitingForChild"
    assert (await sim.why(waiting)).chain[-1].name == sim.records("rollup")[0].name
    sim.kept_running.clear()
    await sim.settle()
    assert sim.ran() == ["load", "load", "rollup", "load", "rollup"]


@story
async def test_a_queued_slice_waits_for_a_parent_that_is_run_again_and_then_runs_once(sim):
    rollup(sim, through=1)
    sim.job("migrate")
    sim.limit("db", jobs=["rollup", "migrate"])
    sim.kept_running.add("migrate")
    await sim.run("migrate")
    sim.kept_running.add("load")
    again = await sim.rerun(sim.records("load")[0])
    sim.kept_running.remove("migrate")
    await sim.settle()
    (queued,) = sim.records("rollup")
    assert (again.phase, queued.reason) == ("Running", "WaitingForParent")
    assert "load" in (await sim.why(queued)).summary
    sim.kept_running.clear()
    await sim.settle()
    assert sim.spans("rollup") == days(1)


@story
async def test_a_rerun_of_a_slice_whose_parent_has_a_gap_waits_and_holds_up_no_other(sim):
    rollup(sim, through=2, maxConcurrent=1)
    await sim.settle()
    first = min(sim.records("rollup"), key=lambda run: run.slice)
    sim.fail("load")
    await sim.backfill("load", day(1), day(1, 12))
    await sim.settle()
    assert (await sim.rerun(first)).reason == "WaitingForParent"
    await sim.backfill("load", day(2), day(2, 12))
    await sim.settle()
    assert sim.spans("rollup")[2:] == days(2)
    await sim.backfill("load", mode="Gaps")
    await sim.settle()
    assert sim.spans("rollup")[2:] == days(2, 1)


@story
async def test_a_slice_that_waits_to_retry_runs_after_its_parents_repair(sim):
    rollup(sim, through=1, retry={"limit": 1, "delay": "20s"})
    sim.fail("rollup")
    await sim.settle()
    sim.kept_running.add("load")
    await sim.rerun(sim.records("load")[0])
    await sim.settle(30)
    sim.kept_running.clear()
    await sim.settle()
    assert sim.ran() == ["load", "load", "rollup", "load", "rollup"]


@story
async def test_moving_a_parents_cursor_back_runs_the_children_again(sim):
    before = await three_levels(sim)
    await sim.move_cursor("load", day(4))
    await sim.settle()
    assert sim.ran()[before:] == ["load", "load", "rollup", "summary"]


@story
async def test_a_move_that_is_sent_again_after_a_restart_moves_nothing(sim):
    before = await three_levels(sim)
    shown = await sim.manager.trigger_service.preview_move(sim.key("load"), CursorTarget(to=day(4)))
    assert (shown.rerun.total, shown.downstream_slices) == (2, {"rollup": 1, "summary": 1})
    for request_id in ("first", "second", "first"):
        await sim.move_cursor("load", day(4), plan=shown.plan, request_id=request_id)
        await sim.settle()
        await sim.restart()
    assert sim.ran()[before:] == ["load", "load", "rollup", "summary"] * 2


@story
async def test_a_backfill_that_is_sent_again_after_a_restart_runs_nothing(sim):
    before = await three_levels(sim)
    shown = await sim.backfill("load", day(4), dry_run=True)
    with pytest.raises(Denied, match="changed since the preview"):
        await sim.backfill("load", day(3), plan=shown.plan)
    made = await sim.backfill("load", day(4), plan=shown.plan, request_id="r")
    await sim.settle()
    await sim.restart()
    again = await sim.backfill("load", day(4), plan=shown.plan, request_id="r")
    await sim.settle()
    assert (again.id, again.succeeded) == (made.id, 2)
    assert sim.ran()[before:] == ["load", "load", "rollup", "summary"]


@story
async def test_slices_that_a_parents_cursor_has_skipped_block_the_child(sim):
    resume = sim.pause("load")
    await asyncio.sleep(1)
    rollup(sim)
    await sim.move_cursor("load", day(2, 12))
    resume()
    await sim.settle()
    assert (sim.spans("rollup"), (await sim.coverage("rollup")).waiting) == (days(3), [(day(1), day(3))])


@story
async def test_moving_a_childs_cursor_turns_its_waiting_slices_into_gaps(sim):
    rollup(sim)
    fail_slice(sim, "load", day(1))
    await sim.settle()
    coverage = await sim.move_cursor("rollup", day(3))
    assert (coverage.waiting, coverage.gaps) == ([], days(1))
    await sim.backfill("rollup", mode="Gaps")
    await sim.settle()
    assert sim.spans("rollup")[2:] == days(3)
    await sim.backfill("load", mode="Gaps")
    await sim.settle()
    assert sim.spans("rollup")[2:] == days(3, 1)


@story
async def test_a_slice_that_ends_beyond_a_cursor_that_was_moved_back_does_not_block_its_parent(sim):
    rollup(sim, through=1)
    sim.kept_running.add("rollup")
    await sim.settle()
    await sim.rerun(sim.records("load")[0])
    await sim.move_cursor("rollup", day(1))
    sim.kept_running.clear()
    await sim.settle()
    assert sim.ran() == ["load", "load", "rollup", "load", "rollup"]


@story
async def test_a_backfill_of_a_child_passes_the_slices_that_are_blocked(sim):
    rollup(sim)
    fail_slice(sim, "load", day(1))
    await sim.settle()
    await sim.backfill("rollup", day(1), day(4))
    await sim.settle()
    assert sorted(sim.spans("rollup")) == days(2, 2, 3, 3)
    await sim.backfill("load", mode="Gaps")
    await sim.settle()
    assert sorted(sim.spans("rollup")) == days(1, 2, 2, 3, 3)


@story
async def test_a_child_that_no_longer_has_a_parent_runs_its_waiting_slices(sim):
    bounds = rollup(sim)
    fail_slice(sim, "load", day(1))
    await sim.settle()
    sim.sliced("rollup", "1d", *bounds)
    await sim.settle()
    assert sorted(sim.spans("rollup")) == days(1, 2, 3)


@pytest.mark.parametrize("fault", [{"suspend": True}, {"parameters": {"a-b": "", "a_b": ""}}])
@story
async def test_a_child_that_cannot_run_gets_its_repair_later(sim, fault):
    rollup(sim, through=1)
    await sim.settle()
    sim.define("rollup", **fault)
    assert (await sim.rerun(sim.records("load")[0])).reason == "Completed"
    sim.define("rollup", **dict.fromkeys(fault))
    await sim.settle()
    assert sim.ran()[3:] == ["load", "rollup"]


async def with_many_gaps(sim, stretches):
    """`load` has failed for every second hour, and has one hour left to run. Returns the end of that hour."""
    start = at("2026-01-01T00:00:00Z")
    done = [(start + 2 * number * HOUR, start + (2 * number + 1) * HOUR) for number in range(stretches)]
    end = start + 2 * stretches * HOUR
    cursor = SliceCursor(origin=start, position=end, issued=[(start, end)], done=done)
    await sim.store.save_cursors(Cursors(job=sim.key("load"), revision="1", slices=cursor), None)
    sim.done_before["load"] = done
    await sim.restart()
    sim.sliced("rollup", "1d", format_time(start), format_time(end), "load")
    await asyncio.sleep(1)
    sim.sliced("load", "1h", format_time(start), format_time(end + HOUR))
    await sim.settle()
    assert sim.ran() == ["load"]
    return start


@story
async def test_a_parent_forgets_no_stretch_of_success_that_a_child_still_needs(sim):
    start = await with_many_gaps(sim, slices.MAX_DONE_SPANS + 100)
    assert (await sim.coverage("load")).done[:-1] == sim.done_before["load"]
    await sim.backfill("load", start, start + DAY, mode="Gaps")
    await sim.settle()
    assert sim.ran()[1:] == ["load"] * 12 + ["rollup"]


@pytest.mark.parametrize("children", [[], ["rollup"]], ids=["alone", "with a child"])
@story
async def test_an_old_success_that_an_operator_takes_for_unfinished_does_not_hide_a_later_failure(sim, children):
    sim.sliced("load", "1d", "2026-10-01T00:00:00Z", "2026-10-02T00:00:00Z")
    for child in children:
        sim.sliced(child, "1d", "2026-10-01T00:00:00Z", "2026-10-02T00:00:00Z", "load")
    await sim.settle()
    (success,) = sim.records("load")
    sim.fail("load")
    await sim.rerun(success)
    await sim.settle()
    stale = success.but(phase=Phase.QUEUED, attempts=[], finished_at=None, revision="earlier")
    sim.manager.records.active[stale.id] = sim.manager.records._by_job.setdefault(stale.job_key, {})[stale.id] = stale
    sim.manager.queues.triggers.add(stale.job_key)
    await sim.settle()
    assert (await sim.coverage("load")).done == []


@story
async def test_a_rerun_of_a_job_with_no_dependencies_waits_for_the_cursor_so_that_its_failure_counts(sim):
    sim.sliced("load", "1d", "2026-10-01T00:00:00Z", "2026-10-02T00:00:00Z")
    await sim.settle()
    (success,) = sim.records("load")
    sim.fail("load")
    async with sim.manager.cursors.lock(success.job_key):
        await sim.rerun(success)
        await sim.settle()
        assert sim.ran() == ["load"]
    await sim.settle()
    assert (sim.ran(), (await sim.coverage("load")).done) == (["load", "load"], [])


@story
async def test_reruns_of_one_slice_take_turns_while_other_slices_run_beside_them(sim):
    sim.sliced("load", "1d", "2026-10-01T00:00:00Z", "2026-10-03T00:00:00Z", maxConcurrent=2)
    await sim.settle()
    first, second = sorted(sim.records("load"), key=lambda run: run.slice)
    sim.kept_running.add("load")
    running, waiting, beside = (sim.ask_for("load", rerunOf=each.id) for each in (first, first, second))
    await sim.settle()
    records = sim.promises.records
    assert [records[each].phase for each in (running, waiting, beside)] == ["Running", "Queued", "Running"]
    assert records[waiting].message == f"waiting for {records[running].name}, which holds its range"
    sim.fail("load")
    sim.kept_running.clear()
    await sim.settle()
    assert (await sim.coverage("load")).done == days(2)


@story
async def test_of_reruns_whose_results_are_noted_together_the_one_that_ran_last_counts(sim):
    sim.sliced("load", "1d", "2026-10-01T00:00:00Z", "2026-10-02T00:00:00Z")
    await sim.settle()
    (success,) = sim.records("load")
    sim.kept_running.add("load")
    await sim.rerun(success)
    await sim.rerun(success)
    urgent = await sim.run("load", rerunOf=success.id, priority="IgnorePreconditions")
    sim.fail("load", runId=urgent.id)
    async with sim.manager.cursors.lock(success.job_key):
        sim.kept_running.clear()
        await sim.settle()
        assert sim.contexts("load")[2]["runId"] == urgent.id and sim.states("load")[-1] == "Failed/Error"
    await sim.settle()
    assert (await sim.coverage("load")).done == days(1)


@story
async def test_a_slice_keeps_its_place_under_a_constraint_while_its_cursor_is_saved(sim):
    sim.sliced("load", "1d", "2026-10-01T00:00:00Z", "2026-10-02T00:00:00Z")
    sim.job("backup")
    sim.limit("db", jobs=["load", "backup"])
    await sim.settle()
    (success,) = sim.records("load")
    async with sim.manager.cursors.lock(success.job_key):
        await sim.rerun(success)
        sim.ask_for("backup")
        await sim.settle()
    await sim.settle()
    assert sim.ran() == ["load", "load", "backup"]
