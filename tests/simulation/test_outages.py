"""Reports that could not be taken, or whose answer was lost, must not cost a healthy run anything."""

import asyncio
from dataclasses import replace

import pytest

from jobgate.controller.desk import Desk
from jobgate.core.ports import StoreUnavailable
from jobgate.core.records import RunQuery, Verdict
from jobgate.core.reports import Update
from jobgate.resources import kinds
from tests.simulation.claiming import (
    Process,
    ask_for_backup,
    assert_held_until_it_ends,
    claim,
    define,
    report,
    restore_as_queued,
    store_away,
)
from tests.simulation.history import POD
from tests.simulation.rig import OPTIONS, play, until


@pytest.mark.parametrize("noticed_by_the_gate", [False, True])
def test_the_roll_call_does_not_run_out_while_the_store_is_away(noticed_by_the_gate):
    async def story(rig):
        held = await restore_as_queued(rig, {})
        with store_away(rig):
            if noticed_by_the_gate:
                rig.state.want_recovery()
            for _ in range(25 if noticed_by_the_gate else 17):
                await asyncio.sleep(1)
                with pytest.raises(StoreUnavailable):
                    await report(rig, held)
        await until(lambda: rig.state.ledger)
        await asyncio.sleep(1.5)
        await assert_held_until_it_ends(rig, held, told_to_stop=False)

    play(story)


def stop_cause(rig):
    (run,) = rig.state.records.active.values()
    return run.current.stop and run.current.stop.reason


def test_a_job_is_not_idle_for_the_time_in_which_the_operator_was_away():
    async def story(rig):
        define(rig, timeouts={"idle": "1m"})
        await rig.start()
        rig.request("ship")
        await claim(rig)
        await rig.stop()
        await asyncio.sleep(600)

        await rig.start()
        await asyncio.sleep(59)
        assert stop_cause(rig) is None
        await asyncio.sleep(2)
        assert stop_cause(rig) == "IdleTimeout"

    play(story)


def test_a_job_is_not_idle_for_the_time_in_which_the_store_refused_its_reports():
    async def story(rig):
        define(rig, timeouts={"idle": "30s"})
        await rig.start(replace(OPTIONS, resync_seconds=60))
        rig.request("ship")
        held = await claim(rig)
        with store_away(rig):
            for _ in range(3):
                await asyncio.sleep(9)
                with pytest.raises(StoreUnavailable):
                    await report(rig, held, update={"message": "busy"})
        await asyncio.sleep(29)
        assert stop_cause(rig) is None
        await asyncio.sleep(2)
        assert stop_cause(rig) == "IdleTimeout"

    play(story)


def test_a_lost_reply_to_a_delayed_verdict_makes_no_stray():
    async def story(rig):
        define(rig, maxConcurrent=30, whenBusy="Queue")
        await rig.start()
        for number in range(30):
            rig.add(kinds.JOB_RUN, f"ship-{number}", job="ship")
        worker = Process(rig, slots=30)
        await worker.beat(5)
        runs = await worker.claim(free=30)
        assert len(runs) == 30
        for held in runs:  # Together, more than fits in one report.
            held.runner.journal.log("\n".join(["x" * 160] * 200))
        runs[15].runner.journal.data["page"] = "7"
        runs[15].verdict = Verdict(result="Delayed", delay="10m")

        await worker.report(reply_lost=True)
        await worker.beat(10)
        assert [(run.name, run.message) for run in await rig.store.find_runs(RunQuery(phases=("Aborted",)))] == []

    play(story)


async def fail_one_report_in(rig, seconds, times):
    """A healthy pod reports each second, and the store refuses just one of those reports now and then."""
    (run,) = rig.state.records.of_job("shop/chatty")
    for _ in range(times):
        for _ in range(seconds - 1):
            await Desk(rig.state).report(run.id, run.launch, Update(message="busy"))
            await asyncio.sleep(1)
        await asyncio.sleep(0.123)
        with store_away(rig), pytest.raises(StoreUnavailable):
            await Desk(rig.state).report(run.id, run.launch, Update(message="busy"))
        await asyncio.sleep(0.877)


async def start_beside_a_chatty_pod(rig, **spec):
    define(rig, **spec)
    rig.add(kinds.JOB_DEFINITION, "chatty", **POD, timeouts={"start": "10h"})
    await rig.start(replace(OPTIONS, resync_seconds=60))
    rig.request("chatty")
    await until(rig.live_jobs)


def test_a_hung_run_times_out_although_another_jobs_report_fails_now_and_then():
    async def story(rig):
        await start_beside_a_chatty_pod(rig, timeouts={"idle": "10m"})
        rig.request("ship")
        held = await claim(rig)
        for _ in range(6):
            await fail_one_report_in(rig, seconds=9 * 60, times=1)
            reply = await report(rig, held)
        assert list(reply.stop) == [held.context.run_id]

    play(story)


def test_the_roll_call_ends_although_a_pods_report_fails_now_and_then():
    async def story(rig):
        await start_beside_a_chatty_pod(rig)
        await report(rig, settled=0)  # The worker is not heard from again.
        await rig.stop()
        await rig.start(replace(OPTIONS, resync_seconds=60))
        ask_for_backup(rig)
        await fail_one_report_in(rig, seconds=15, times=60)
        assert rig.reason("backup") != "Recovering"

    play(story)
