"""The listings that make up for missed watch events."""

import asyncio

import pytest

from jobgate.controller.options import Options
from jobgate.core.ports import Unavailable
from jobgate.resources import kinds
from tests.simulation.history import POD
from tests.simulation.rig import play, until

MINUTELY = Options(resync_seconds=60)


@pytest.mark.parametrize(("listing", "pause"), [(0.1, 60), (6, 120), (100, 300)])
def test_a_kind_that_is_slow_to_list_is_listed_less_often_and_holds_up_no_run(listing, pause):
    async def story(rig):
        list_all, begun, loop = rig.api.list_all, [], asyncio.get_running_loop()

        async def slowly(kind, *rest):
            if kind == kinds.JOB_DEFINITION:
                begun.append(loop.time())
                await asyncio.sleep(listing)
            return await list_all(kind, *rest)

        rig.add(kinds.JOB_DEFINITION, "backup", **POD)
        await rig.start(MINUTELY)
        rig.api.list_all = slowly
        await until(lambda: len(begun) == 2, seconds=1000)
        assert begun[1] - begun[0] == pytest.approx(listing + pause)
        rig.request("backup")
        await until(rig.live_pods, seconds=0.05)

    play(story)


@pytest.mark.parametrize("error", [Unavailable("away"), ValueError("not JSON")])
def test_a_missed_end_is_found_by_the_listing_after_one_that_failed(error):
    async def story(rig):
        list_all = rig.api.list_all

        async def fail_once(kind, *rest):
            if kind != kinds.POD:
                return await list_all(kind, *rest)
            rig.api.list_all = list_all
            raise error

        rig.add(kinds.JOB_DEFINITION, "backup", **POD)
        await rig.start(MINUTELY)
        rig.request("backup")
        await until(rig.live_pods)
        rig.api.watchers.clear()
        rig.api.list_all = fail_once
        rig.finish(*rig.live_pods())
        await until(lambda: not rig.manager.semaphore.holds(), seconds=121)
        assert rig.api.list_all == list_all

    play(story)
