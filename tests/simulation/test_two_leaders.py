"""Two operators that both take themselves for the leader."""

import asyncio
from dataclasses import replace

from jobgate.resources import kinds
from tests.simulation.claiming import Process, define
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
        assert "another operator, the second, has taken over" in rig.state.semaphore.problem

        await second.stop()
        rig.request("backup")
        await until(lambda: rig.state.semaphore.ready, seconds=17)
        worker.rig = rig
        await worker.beat(2)
        assert rig.live_jobs() == ["backup"]

    play(story)
