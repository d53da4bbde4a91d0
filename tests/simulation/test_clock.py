"""A clock that is wrong for a while, and is then set right."""

import asyncio
import json
from datetime import timedelta

import pytest

from jobgate.core.model.records import RunQuery
from jobgate.protocol.messages import Publication
from jobgate.protocol.reports import JobResult
from jobgate.protocol.slices import CursorMove
from jobgate.resources import kinds
from jobgate.resources.base import format_time
from jobgate.resources.keys import JobKey, ObjectKey
from tests.simulation.claiming import Process, define, start_busy_worker
from tests.simulation.clock import EPOCH, now
from tests.simulation.history import POD
from tests.simulation.rig import play, until
from tests.unit.builders import ANN

DAY, RIGHT = timedelta(days=1), timedelta(0)


class Clock:
    error = RIGHT

    def __call__(self):
        return now() + self.error


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr("tests.simulation.rig.now", clock := Clock())
    return clock


async def work(worker, seconds):
    """Returns the contexts of the runs that it got."""
    done, end = [], now() + timedelta(seconds=seconds)
    while now() < end:
        for held in await worker.claim():
            done.append(held.assignment.context)
            await worker.finish(held)
    return done


def status(rig):
    return rig.api.find(kinds.JOB_DEFINITION, "shop", "ship")["status"]


async def why(rig):
    return await rig.manager.explanation_service.explain_job(JobKey("shop/ship"), None)


@pytest.mark.parametrize("catch_up", ["Latest", "None"])
def test_a_schedule_says_why_it_waits_and_the_command_from_why_resumes_it(clock, caplog, catch_up):
    async def story(rig):
        define(rig, schedule={"every": "10s", "catchUp": catch_up})
        await rig.start()
        worker = Process(rig)
        before = await work(worker, 25)
        clock.error = DAY
        early = await work(worker, 20)
        await asyncio.sleep(25)  # So that a tick finds the job busy.
        clock.error = RIGHT
        await work(worker, 10)
        await rig.stop()
        await rig.start()
        assert await work(worker, 30) == []

        shown, explained = status(rig), await why(rig)
        assert "a clock was ahead" in shown["message"] and shown["schedule"]["nextTime"] > format_time(now() + DAY / 2)
        assert shown["message"] in explained.summary and f"shop/ship: {shown['message']}" in caplog.text
        patch = json.loads(explained.commands[0].split("'")[1])["spec"]["schedule"]
        job = rig.api.find(kinds.JOB_DEFINITION, "shop", "ship")
        rig.api.change(kinds.JOB_DEFINITION, job, lambda raw: raw["spec"]["schedule"].update(patch))
        after = await work(worker, 35)
        assert [each.scheduled_time.second % 10 for each in after[:3]] == [0] * 3 and "message" not in status(rig)

        # When their time truly comes, the ticks that ran early run again, each with a record of its own.
        clock.error = early[-1].scheduled_time - now() - timedelta(seconds=5)
        again = await work(worker, 10)
        assert again[-1].scheduled_time == early[-1].scheduled_time
        ids = [each.run_id for each in (*before, *early, *after, *again)]
        assert len(set(ids)) == len(ids)

    play(story)


def test_a_small_step_back_repeats_no_tick_even_with_an_edit(clock):
    async def story(rig):
        define(rig, schedule={"every": "10s"})
        await rig.start()
        worker = Process(rig)
        done = await work(worker, 65)
        clock.error = timedelta(seconds=-45)
        job = rig.api.find(kinds.JOB_DEFINITION, "shop", "ship")
        rig.api.change(kinds.JOB_DEFINITION, job, lambda raw: raw["spec"]["schedule"].update(catchUp="All"))
        done += await work(worker, 10)
        assert "message" not in status(rig)
        done += await work(worker, 60)
        assert [(each.scheduled_time - EPOCH).seconds for each in done] == list(range(10, 91, 10))

    play(story)


def test_a_timer_that_was_set_by_a_slow_clock_does_not_outlast_it(clock):
    async def story(rig):
        define(rig, schedule={"every": "10s"})
        await rig.start()
        await work(worker := Process(rig), 15)
        job = rig.api.find(kinds.JOB_DEFINITION, "shop", "ship")
        rig.api.change(kinds.JOB_DEFINITION, job, lambda raw: raw["spec"]["schedule"].update(start=format_time(EPOCH)))
        await asyncio.sleep(1)
        clock.error = -DAY
        await asyncio.sleep(30)
        clock.error = RIGHT
        assert await work(worker, 10)

    play(story)


def test_slices_that_ran_early_are_named_and_run_again_once_the_cursor_is_moved(clock):
    async def story(rig):
        define(rig, slices={"start": format_time(EPOCH), "step": "1h"})
        await rig.start()
        clock.error = timedelta(hours=3)
        assert len(await work(worker := Process(rig), 10)) == 3
        clock.error = RIGHT
        await until(lambda: "were run early" in status(rig).get("message", ""), seconds=10)
        (command,) = (await why(rig)).commands
        assert command == f"jobgate cursor ship -n shop --set {format_time(EPOCH)}"
        await rig.manager.trigger_service.move_cursor(JobKey("shop/ship"), CursorMove(to=EPOCH), ANN)
        await until(lambda: "message" not in status(rig), seconds=5)
        clock.error = timedelta(hours=1)
        assert [each.slice_start for each in await work(worker, 10)] == [EPOCH]

        await rig.manager.trigger_service.move_cursor(JobKey("shop/ship"), CursorMove(to=EPOCH + DAY), ANN)
        assert "is idle" in (await why(rig)).summary

    play(story)


@pytest.mark.parametrize(("error", "retried"), [(DAY, True), (timedelta(minutes=2), False)])
def test_a_retry_does_not_wait_for_the_wrong_time_but_a_small_error_keeps_its_delay(clock, error, retried):
    async def story(rig):
        define(rig, retry={"limit": 1, "delay": "5m"})
        await rig.start()
        worker, held = await start_busy_worker(rig)
        clock.error, held.result = error, JobResult(result="Failed")
        await worker.beat(10)
        clock.error = RIGHT
        assert bool(await work(worker, 10)) is retried

    play(story)


def test_a_message_with_no_delay_does_not_wait_for_the_wrong_time(clock):
    async def story(rig):
        clock.error = DAY
        await rig.start()
        for body, delay in (("now", "0s"), ("later", "1h")):
            await rig.manager.trigger_service.publish(
                "shop", "orders", Publication(messages=[{"body": body}], delay=delay)
            )
        clock.error = RIGHT
        define(rig, messages={"topic": "orders"})
        assert [message.body for each in await work(Process(rig), 5) for message in each.messages] == ["now"]

    play(story)


def test_a_worker_that_was_last_heard_at_a_wrong_time_is_seen_to_be_silent(clock):
    async def story(rig):
        define(rig)
        clock.error = DAY
        await rig.start()
        worker, _ = await start_busy_worker(rig)
        clock.error = RIGHT
        await until(lambda: rig.reason("ship") == "NoEvidence", seconds=45)
        await worker.service.release(ObjectKey.of("shop", worker.identity.id), ANN, "it is off")
        assert [run.reason for run in await rig.store.find_runs(RunQuery())] == ["Released"]

    play(story)


def test_a_start_in_the_past_makes_no_tick_from_before_the_edit():
    async def story(rig):
        job = rig.add(kinds.JOB_DEFINITION, "backup", **POD, schedule={"every": "1h"})
        await rig.start()
        first = EPOCH.replace(minute=0, second=0) + timedelta(hours=1)
        await asyncio.sleep((first - now()).total_seconds() + 5)
        for pod in rig.live_pods():
            rig.finish(pod)
        await asyncio.sleep(2400)
        start = format_time(first - timedelta(days=30) + timedelta(minutes=10))
        rig.api.change(kinds.JOB_DEFINITION, job, lambda raw: raw["spec"]["schedule"].update(start=start))
        await asyncio.sleep(5)
        assert [run.scheduled_time for run in await rig.store.find_runs(RunQuery()) if run.scheduled_time > first] == []

    play(story)
