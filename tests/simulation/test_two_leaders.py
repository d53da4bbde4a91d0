"""Two operators that both take themselves for the leader."""

import asyncio
from dataclasses import replace

import httpx

from jobgate.client import doctor
from jobgate.core.model.records import RunQuery
from jobgate.resources import kinds
from tests.simulation.claiming import Process, define, start_busy_worker
from tests.simulation.history import POD
from tests.simulation.rig import OPTIONS, Rig, play, until


async def start_second(rig):
    second = Rig(beside=rig)
    await second.start(replace(OPTIONS, operator_name="the second"))
    return second


def test_the_first_yields_and_says_why_while_the_second_gets_all_runs_done():
    async def story(rig):
        define(rig, whenBusy="Queue")
        await rig.start()
        second = await start_second(rig)
        worker = Process(second)
        for number in range(200):
            rig.add(kinds.JOB_RUN, f"ship-{number}", job="ship")
        for _ in range(200):
            await worker.finish(*await worker.claim())
            await asyncio.sleep(1)
        problem = rig.manager.semaphore.problem
        assert "another operator, the second, has taken over" in problem
        assert "Two leaders" in doctor._readiness("the first", httpx.Response(503, text=problem)).fix

        await second.stop()
        rig.request("backup")
        await until(lambda: rig.manager.semaphore.ready, seconds=17)
        worker.rig = rig
        await worker.beat(2)
        assert rig.live_jobs() == ["backup"]

    play(story)


def test_a_worker_that_reports_to_the_second_is_not_taken_for_silent_by_the_first():
    async def story(rig):
        rig.add(kinds.JOB_DEFINITION, "ship", worker={"releaseAfter": "20s"})
        await rig.start()
        worker, held = await start_busy_worker(rig)
        await worker.beat(3)
        rig.manager = None  # It hears no events, and so does not notice the second.
        worker.rig = second = await start_second(rig)
        await worker.beat(25)
        await worker.finish(held)
        await until(lambda: rig.reason("ship") != "Running")
        assert rig.reason("ship") == "Completed"
        await second.stop()

    play(story)


def test_an_operator_with_an_old_cursor_records_no_skipped_ticks_over_those_of_a_new_schedule():
    async def story(rig):
        job = rig.add(kinds.JOB_DEFINITION, "tick", **POD, schedule={"every": "1m", "start": "2026-10-25T00:56:10Z"})
        await rig.start()
        await asyncio.sleep(2)
        first, rig.manager = rig.manager, None
        first.semaphore.check_ledger = asyncio.Event().wait  # It never notices the second.
        async with first.cursors.lock("shop/tick"):
            second = await start_second(rig)
            edited = rig.api.change(kinds.JOB_DEFINITION, job, lambda raw: raw["spec"].update(schedule={"every": "7s"}))
            await asyncio.sleep(12)
            await second.stop()
            first.cache.observe(kinds.JOB_DEFINITION, edited, False)
        await asyncio.sleep(1)
        assert await rig.store.find_runs(RunQuery(phases=("Skipped",))) == []

    play(story)
