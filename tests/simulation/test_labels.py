"""A hold counts under every label that its job has had since the run was admitted."""

import asyncio

import pytest

from jobgate.resources import kinds
from tests.simulation.claiming import Process
from tests.simulation.history import POD
from tests.simulation.rig import play, until

DB = {"db": "catalog"}


def label(rig, job, labels):
    found = rig.api.find(kinds.JOB_DEFINITION, "shop", job)
    rig.api.change(kinds.JOB_DEFINITION, found, lambda raw: raw["metadata"].update(labels=labels))


def delete(rig):
    rig.api.remove(kinds.JOB_DEFINITION, rig.api.find(kinds.JOB_DEFINITION, "shop", "ship"))


@pytest.mark.parametrize("then", ["nothing", "restart", "wipe and restart"])
@pytest.mark.parametrize("undo", [delete, lambda rig: label(rig, "ship", {})], ids=["deleted", "relabelled"])
@pytest.mark.parametrize("gained", ["queued", "running"])
@pytest.mark.parametrize("executor", [POD, {"worker": {}}], ids=["pod", "worker"])
def test_a_label_that_was_gained_after_admission_is_not_lost(executor, gained, undo, then):
    async def story(rig):
        empty, worker = rig.store.back_up(), Process(rig)
        rig.add(kinds.JOB_DEFINITION, "ship", **executor)
        rig.add(kinds.JOB_DEFINITION, "backup", **POD)
        label(rig, "backup", DB)
        rig.add(kinds.CONSTRAINT, "db", selector={"matchLabels": DB})
        quiet = rig.add(kinds.POLICY, "quiet", quietHours={"windows": ["00:00-12:00"]})
        await rig.start()
        rig.request("ship")
        await until(lambda: rig.reason("ship") == "QuietHours")
        if gained == "queued":
            label(rig, "ship", DB)
        rig.api.remove(kinds.POLICY, quiet)
        on_worker = await worker.claim()
        assert len(on_worker) + len(rig.live_pods()) == 1
        label(rig, "ship", DB)
        await asyncio.sleep(0.1)
        undo(rig)

        if then != "nothing":
            await rig.stop()
            if then != "restart":
                rig.store.restore(empty)
            await rig.start()
        rig.request("backup")
        await worker.beat(60)
        assert (rig.reason("backup"), "backup" in rig.live_jobs()) == ("Constraint", False)

        await worker.finish(*on_worker) if on_worker else rig.finish(*rig.live_pods())
        await until(lambda: "backup" in rig.live_jobs(), seconds=2)

    play(story)


def test_a_label_that_comes_and_goes_between_two_passes_still_counts():
    async def story(rig):
        for job in ("ship", "backup"):
            rig.add(kinds.JOB_DEFINITION, job, **POD)
        rig.add(kinds.CONSTRAINT, "db", jobs=["backup"], selector={"matchLabels": DB})
        await rig.start()
        rig.request("ship")
        await until(rig.live_pods)
        rig.request("backup")
        label(rig, "ship", DB)
        label(rig, "ship", {})
        await until(lambda: rig.reason("backup"))
        assert rig.live_jobs() == ["ship"]

    play(story)
