"""Reports that could not be taken, or whose answer was lost, must not cost a healthy run anything."""

import asyncio
from dataclasses import replace

import pytest

from jobgate.core.ports import StoreUnavailable
from jobgate.protocol.reports import JobResult, Update
from jobgate.resources import kinds
from tests.simulation.claiming import Process, define, start_busy_worker, store_away
from tests.simulation.history import POD
from tests.simulation.rig import OPTIONS, play, until


def stop_cause(rig):
    (run,) = rig.manager.records.active.values()
    return run.current.stop and run.current.stop.reason


def test_a_job_is_not_idle_for_the_time_in_which_the_operator_was_away():
    async def story(rig):
        define(rig, timeouts={"idle": "1m"})
        await rig.start()
        await start_busy_worker(rig)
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
        worker, held = await start_busy_worker(rig)
        await asyncio.sleep(1)  # After that, only the reports use the store, so the semaphore stays ready.
        with store_away(rig):
            for _ in range(3):
                await asyncio.sleep(9)
                held.runner.buffer.log("busy")
                await worker.report()
                assert held.unsaved
        await asyncio.sleep(29)
        assert stop_cause(rig) is None
        await asyncio.sleep(2)
        assert stop_cause(rig) == "IdleTimeout"

    play(story)


def test_a_lost_reply_to_a_delayed_verdict_does_not_put_the_run_back_twice():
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
            held.runner.buffer.log("\n".join(["x" * 160] * 200))
        runs[15].runner.buffer.data["page"] = "7"
        runs[15].result = JobResult(result="Delayed", delay="10m")

        await worker.report(reply_lost=True)
        await worker.beat(10)
        delayed = rig.manager.records.peek(runs[15].assignment.context.run_id)
        assert (delayed.reason, delayed.delays, len(worker.active_runs)) == ("Delayed", 1, 29)

    play(story)


async def fail_one_report_in(rig, seconds, times):
    """A healthy pod reports each second, and the store refuses just one of those reports now and then."""
    (run,) = rig.manager.records.of_job("shop/chatty")
    for _ in range(times):
        for _ in range(seconds - 1):
            await rig.manager.run_service.report(run.id, run.launch, Update(message="busy"))
            await asyncio.sleep(1)
        await asyncio.sleep(0.123)
        with store_away(rig), pytest.raises(StoreUnavailable):
            await rig.manager.run_service.report(run.id, run.launch, Update(message="busy"))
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
        worker, held = await start_busy_worker(rig)
        for _ in range(6):
            await fail_one_report_in(rig, seconds=9 * 60, times=1)
            await worker.report()
        assert held.runner.stop.reason

    play(story)
