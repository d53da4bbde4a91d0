"""A hold counts under every label that its job has had since the run was admitted."""

import asyncio

import pytest

from jobgate.core.ports import Unavailable
from jobgate.resources import kinds
from tests.simulation.claiming import Process, start_busy_worker, store_away
from tests.simulation.history import POD
from tests.simulation.rig import play, until

DB = {"db": "catalog"}


def define_rivals(rig, executor):
    rig.add(kinds.JOB_DEFINITION, "ship", **executor)
    rig.add(kinds.JOB_DEFINITION, "backup", **POD)
    rig.add(kinds.CONSTRAINT, "db", jobs=["backup"], selector={"matchLabels": DB})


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
        define_rivals(rig, executor)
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
        assert rig.reason("backup") in ("Constraint", "Recovering") and "backup" not in rig.live_jobs()

        await worker.finish(*on_worker) if on_worker else rig.finish(*rig.live_pods())
        await until(lambda: "backup" in rig.live_jobs(), seconds=2)

    play(story)


def test_a_label_that_comes_and_goes_between_two_passes_still_counts():
    async def story(rig):
        define_rivals(rig, POD)
        await rig.start()
        rig.request("ship")
        await until(rig.live_pods)
        rig.request("backup")
        label(rig, "ship", DB)
        label(rig, "ship", {})
        await until(lambda: rig.reason("backup"))
        assert rig.live_jobs() == ["ship"]

    play(story)


def test_a_label_that_was_gained_while_the_operator_was_down_outlasts_the_next_restart():
    async def story(rig):
        define_rivals(rig, POD)
        await rig.start()
        rig.request("ship")
        await until(rig.live_pods)
        for labels in (DB, {}):
            await rig.stop()
            label(rig, "ship", labels)
            await rig.start()
            await asyncio.sleep(1)
        rig.request("backup")
        await until(lambda: rig.reason("backup"))
        assert rig.live_jobs() == ["ship"]

    play(story)


def test_a_label_that_came_and_went_while_the_store_was_away_outlasts_a_wipe():
    async def story(rig):
        empty = rig.store.back_up()
        define_rivals(rig, {"worker": {}})
        await rig.start()
        worker, _ = await start_busy_worker(rig)
        rig.store.restore(empty)
        with store_away(rig):
            for labels in ({"other": "label"}, DB, {}):
                label(rig, "ship", labels)
                await asyncio.sleep(20)
        rig.request("backup")
        await until(lambda: rig.manager.semaphore.ready)
        await worker.beat(10)
        assert (rig.reason("backup"), rig.live_jobs()) == ("Constraint", [])

    play(story)


@pytest.mark.parametrize("executor", [POD, {"worker": {}}], ids=["pod", "worker"])
def test_a_running_job_is_shown_as_a_member_only_once_a_wipe_could_not_undo_that(executor):
    async def story(rig):
        async def unavailable(*args, **options):
            raise Unavailable("no answer")

        def members():
            return rig.api.find(kinds.CONSTRAINT, "shop", "db")["status"]["members"]

        define_rivals(rig, executor)
        await rig.start()
        rig.request("ship")
        worker = Process(rig)
        await worker.claim()
        await worker.beat(2)
        rig.api.mark = rig.api.write_spec = unavailable
        label(rig, "ship", DB)
        await worker.beat(20)
        assert members() == ["backup"]
        del rig.api.mark, rig.api.write_spec
        await worker.beat(7)
        assert members() == ["backup", "ship"]

    play(story)
