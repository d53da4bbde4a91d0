"""A remote job's trace is its adapter's pod, which must not outlast a record that can no longer speak for it."""

import asyncio
from dataclasses import replace

import pytest

from jobgate.protocol.reports import JobResult
from tests.contracts.damage import SqliteByHand
from tests.simulation.rig import play, until
from tests.simulation.test_remote import OPTIONS, URI, Story
from tests.unit.builders import ANN


@pytest.mark.parametrize(("finished", "phase"), [(False, "Aborted"), (True, "Succeeded")])
def test_a_damaged_remote_run_frees_its_hold_for_good_once_it_has_ended_or_is_released(finished, phase):
    async def story(rig):
        remote = Story(rig, proxy=False)
        await remote.start_job(adapter := await remote.begin())
        if finished:
            await remote.tell(adapter, uri=URI, verdict=JobResult(result="Succeeded"))
            await until(lambda: rig.reason("backup") == "Completed")
        await rig.stop()
        if finished:
            remote.exit(adapter, 0)
        kubelet = asyncio.create_task(remote.kubelet())
        await SqliteByHand(rig.store).edit("runs", remote.run_id, attempts="none")
        await rig.start(replace(OPTIONS, resync_seconds=30))
        if not finished:
            await asyncio.sleep(5)
            assert "migrate" not in rig.live_jobs()
            await rig.manager.run_service.release(remote.run_id, ANN, "it has stopped")
        await asyncio.sleep(120)
        kubelet.cancel()
        assert (rig.live_jobs(), (await rig.store.runs([remote.run_id]))[0].phase) == (["migrate"], phase)

    play(story)
