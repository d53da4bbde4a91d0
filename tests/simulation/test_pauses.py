"""People begin maintenance once a job's status names their pause and shows no running run."""

import asyncio
from datetime import timedelta

import pytest

from jobgate.controller.executors.pod import PodDriver
from jobgate.core.ports import Unavailable
from jobgate.resources import kinds
from jobgate.resources.base import format_time
from tests.simulation.claiming import define, start_busy_worker
from tests.simulation.clock import now
from tests.simulation.history import POD
from tests.simulation.rig import OPTIONS, play, until

PAUSE = "JobPolicy/maintenance"


def shown(rig, job="backup"):
    status = rig.api.find(kinds.JOB_DEFINITION, "shop", job).get("status", {})
    return status.get("suspendedBy"), status.get("running")


def pause(rig, **spec):
    return rig.add(kinds.POLICY, "maintenance", suspend=True, **spec)


def delay(target, method, seconds, test=lambda *args, **options: True):
    """Returns an event that is set when a delayed call begins."""
    call, began = getattr(target, method), asyncio.Event()

    async def slowly(*args, **options):
        if test(*args, **options):
            began.set()
            await asyncio.sleep(seconds)
        return await call(*args, **options)

    setattr(target, method, slowly)
    return began


def note_statuses(rig, job):
    seen = []
    rig.api.watchers.append(lambda kind, *_: kind == kinds.JOB_DEFINITION and seen.append(shown(rig, job)))
    return seen


def test_the_status_names_each_pause_in_force_newest_first_even_for_an_invalid_job():
    async def story(rig):
        rig.add(kinds.JOB_DEFINITION, "backup", **POD, maxConcurrent=0)
        rig.add(kinds.POLICY, "repair", excludedNodes=["n1"])
        first = pause(rig)
        await rig.start()
        await until(lambda: shown(rig) == ([PAUSE], 0), seconds=3)
        later = {"suspend": True, "from": format_time(now() + timedelta(seconds=20))}
        rig.api.add(kinds.CLUSTER_POLICY, {"metadata": {"name": "upgrade"}, "spec": later})
        await asyncio.sleep(10)
        assert shown(rig) == ([PAUSE], 0)
        await until(lambda: shown(rig) == (["ClusterJobPolicy/upgrade", PAUSE], 0), seconds=15)
        rig.api.remove(kinds.POLICY, first)
        await until(lambda: shown(rig) == (["ClusterJobPolicy/upgrade"], 0), seconds=1)

    play(story)


def test_a_pause_that_starts_before_it_has_a_status_is_shown():
    async def story(rig):
        rig.add(kinds.JOB_DEFINITION, "backup", **POD)
        await rig.start()
        await asyncio.sleep(5)
        busy = delay(rig.api, "write_status", 5, lambda kind, meta, _: meta.name == "repair")
        rig.add(kinds.POLICY, "repair", excludedNodes=["n1"])
        await busy.wait()
        pause(rig, **{"from": format_time(now() + timedelta(seconds=3))})
        await until(lambda: shown(rig) == ([PAUSE], 0), seconds=10)

    play(story)


@pytest.mark.parametrize("loses_epoch", [False, True])
def test_a_run_whose_start_is_being_saved_counts_as_running(loses_epoch, monkeypatch):
    async def story(rig):
        rig.add(kinds.JOB_DEFINITION, "backup", **POD)
        await rig.start()
        seen, saving = note_statuses(rig, "backup"), delay(rig.store, "save_run", 8, lambda run, _: run.current)
        rig.request("backup")
        await saving.wait()
        monkeypatch.setattr(PodDriver, "check", PodDriver.check)  # So that the delay is undone afterwards.
        checking = delay(PodDriver, "check", 1)
        pause(rig)
        await checking.wait()
        if loses_epoch:
            delay(rig.store, "prepare", 10)
            await rig.manager.semaphore.begin_epoch()
            rig.manager.queues.wake_scheduler()
        await until(rig.live_pods)
        await until(lambda: shown(rig) == ([PAUSE], 1), seconds=5)
        assert ([PAUSE], 0) not in seen
        rig.finish(*rig.live_pods())
        await until(lambda: shown(rig) == ([PAUSE], 0), seconds=15)

    play(story)


def test_after_a_wipe_the_first_status_counts_what_a_worker_may_be_running():
    async def story(rig):
        define(rig)
        await rig.start()
        empty = rig.store.back_up()
        await start_busy_worker(rig)
        await rig.stop()
        rig.store.restore(empty)
        pause(rig)
        seen = note_statuses(rig, "ship")
        rig.launch(OPTIONS)
        delay(rig.manager.semaphore, "look_up_pods", 5)
        await until(lambda: shown(rig, "ship") == ([PAUSE], 1))
        assert ([PAUSE], 0) not in seen

    play(story)


def test_a_status_whose_write_got_no_answer_is_corrected():
    async def story(rig):
        rig.add(kinds.JOB_DEFINITION, "backup", **POD)
        await rig.start()
        await until(lambda: shown(rig) == (None, 0))
        policy, write = pause(rig), rig.api.write_status

        async def lose_answer_and_event(kind, meta, status):
            if kind != kinds.JOB_DEFINITION:
                return await write(kind, meta, status)
            rig.api.write_status, watchers, rig.api.watchers = write, rig.api.watchers, []
            await write(kind, meta, status)
            rig.api.watchers = watchers
            rig.api.remove(kinds.POLICY, policy)
            raise Unavailable("no answer")

        rig.api.write_status = lose_answer_and_event
        await until(lambda: shown(rig) == ([PAUSE], 0))
        await until(lambda: shown(rig) == (None, 0), seconds=10)

    play(story)
