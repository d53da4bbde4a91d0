"""A restore meets a second mishap, and the pod job backup must still not start beside a worker's run of ship."""

import asyncio
from contextlib import suppress
from dataclasses import replace

import pytest

from jobgate.controller.queue import Conflict
from jobgate.core.ports import StoreUnavailable
from jobgate.core.records import Verdict
from jobgate.resources import kinds
from tests.simulation.claiming import (
    WORKER,
    Process,
    ask_for_backup,
    claim,
    copy_at_first_grant,
    copy_while_queued,
    define,
    delete_job,
    outrank,
    report,
    restore_as_queued,
)
from tests.simulation.history import POD
from tests.simulation.rig import OPTIONS, Store, play, until


async def keeps_backup_out(rig, held, worker=WORKER, seconds=10):
    """While the run goes on. Then it ends, and backup must follow."""
    await stays_out(rig, held, worker, seconds)
    await report(rig, held, worker, verdict={"result": "Succeeded"})
    await until(lambda: rig.live_jobs() == ["backup"])


async def stays_out(rig, held, worker=WORKER, seconds=10):
    for _ in range(seconds):
        with suppress(StoreUnavailable, Conflict):
            await report(rig, held, worker)
        await asyncio.sleep(1)
        assert rig.live_jobs() == []


def define_by_label(rig):
    def labelled(name, spec):
        metadata = {"namespace": "shop", "name": name, "labels": {"uses": "db"}}
        return rig.api.add(kinds.JOB_DEFINITION, {"metadata": metadata, "spec": spec})

    labelled("backup", POD)
    rig.add(kinds.CONSTRAINT, "db", selector={"matchLabels": {"uses": "db"}})
    return labelled("ship", {"worker": {}, "whenBusy": "Queue"})


async def wipe(rig):
    empty = Store(":memory:")
    await empty.prepare()
    rig.store.restore(empty.back_up())
    await empty.close()


@pytest.mark.parametrize("times_out", [False, True])
@pytest.mark.parametrize("meanwhile", [None, outrank], ids=["own record", "stray"])
def test_an_adoption_that_times_out_but_lands(meanwhile, times_out):
    async def story(rig):
        held = await restore_as_queued(rig, {}, meanwhile)
        save = rig.store.save_run

        async def land_and_time_out(run, expected):
            saved = await save(run, expected)
            if run.current and times_out:
                rig.store.save_run = save
                raise StoreUnavailable("timed out")
            return saved

        rig.store.save_run = land_and_time_out
        await keeps_backup_out(rig, held)

    play(story)


def test_a_late_workers_older_attempt_does_not_close_a_live_one():
    async def story(rig):
        second = WORKER.but(id="process-2", host="w2")
        queued = await copy_while_queued(rig, retry={"limit": 1, "delay": "1s"})
        await report(rig, await claim(rig), verdict={"result": "Failed"})
        process = Process(rig, slots=1)
        process.settled = 1
        await process.beat(2)
        (old,) = await process.claim()  # Launch 2.
        await rig.stop()

        rig.store.restore(queued)
        await rig.start()
        await asyncio.sleep(25)  # The first worker misses the roll call.
        new = await claim(rig, second)  # Launch 1 again, with a higher token.
        assert new.launch < old.assignment.launch and new.context.fencing_token > old.assignment.context.fencing_token
        ask_for_backup(rig)
        await process.beat(3)
        old.verdict = Verdict(result="Succeeded")
        await process.beat(2)
        await keeps_backup_out(rig, new, second)

    play(story)


@pytest.mark.parametrize("late_by", [5, 1])
def test_a_worker_that_reports_just_after_its_run_was_shown_as_lost(late_by):
    async def story(rig):
        define(rig)
        await rig.start()
        rig.request("ship")
        held = await claim(rig)
        await until(lambda: rig.reason("ship") == "Running")
        await rig.stop()
        await wipe(rig)
        await rig.start()
        await until(lambda: rig.reason("ship") != "Running")
        await asyncio.sleep(late_by)
        assert (await report(rig, held)).stale == []
        await asyncio.sleep(1)
        ask_for_backup(rig)
        await keeps_backup_out(rig, held)

    play(story)


def test_an_old_copy_and_then_a_newer_one():
    async def story(rig):
        older = await copy_while_queued(rig, timeouts={"queue": "1m"})
        held = await claim(rig)
        newer = rig.store.back_up()
        await rig.stop()
        await asyncio.sleep(130)
        ask_for_backup(rig)

        rig.store.restore(older)
        await rig.start()
        await asyncio.sleep(1)
        await stays_out(rig, held)  # As a stray.
        await rig.stop()
        rig.store.restore(newer)
        await rig.start()
        await asyncio.sleep(1)
        await keeps_backup_out(rig, held, seconds=11)

    play(story)


@pytest.mark.parametrize("restart", [False, True])
def test_a_restart_in_the_roll_call_of_a_deleted_job(restart):
    async def story(rig):
        held = await restore_as_queued(rig, {}, delete_job)
        if restart:
            await rig.stop()
            await rig.start()
        await asyncio.sleep(1)
        await keeps_backup_out(rig, held)

    play(story)


def test_a_copy_with_the_grant_but_not_the_claim_under_a_running_operator():
    async def story(rig):
        copies = copy_at_first_grant(rig)
        define(rig)
        await rig.start(replace(OPTIONS, resync_seconds=60))
        rig.request("ship")
        held = await claim(rig)
        ask_for_backup(rig)
        await stays_out(rig, held, seconds=5)
        rig.store.restore(*copies)
        await asyncio.sleep(0.5)
        await keeps_backup_out(rig, held, seconds=70)

    play(story)


@pytest.mark.parametrize("second_run", [False, True])
def test_two_records_of_a_job_with_different_labels(second_run):
    async def story(rig):
        ship = define_by_label(rig)
        await rig.start()
        rig.request("ship")
        await until(lambda: rig.reason("ship"))
        rig.api.change(kinds.JOB_DEFINITION, ship, lambda raw: raw["metadata"].update(labels={}))
        if second_run:
            rig.add(kinds.JOB_RUN, "ship-2", job="ship")
        await asyncio.sleep(2)
        queued = rig.store.back_up()
        held = await claim(rig)
        assert held.context.run == "ship-1"
        ask_for_backup(rig)
        await stays_out(rig, held, seconds=3)
        await rig.stop()
        rig.store.restore(queued)
        await rig.start()
        await asyncio.sleep(1)
        await keeps_backup_out(rig, held, seconds=11)

    play(story)


def test_a_late_worker_whose_claim_comes_before_its_assignment():
    async def story(rig):
        queued = await copy_while_queued(rig)
        worker = Process(rig, slots=2)
        await worker.beat(5)
        (first,) = await worker.claim()
        await rig.stop()
        rig.store.restore(queued)
        await rig.start()
        await asyncio.sleep(25)
        await worker.report()  # It lists the run, and is told "unknown".
        for second in await worker.claim():
            second.verdict = Verdict(result="Succeeded")
        await worker.beat(3)
        ask_for_backup(rig)
        await worker.beat(3)
        assert first.verdict is None and rig.live_jobs() == []

    play(story)


def test_a_slow_recovery_does_not_use_up_the_roll_call():
    async def story(rig):
        queued = await copy_while_queued(rig)
        held = await claim(rig)
        await rig.stop()
        rig.store.restore(queued)
        ask_for_backup(rig)
        commit = rig.store.commit_ledger

        async def slowly(ledger, expected):
            rig.store.commit_ledger = commit
            await asyncio.sleep(20.5)
            return await commit(ledger, expected)

        rig.store.commit_ledger = slowly
        starting = asyncio.create_task(rig.start())
        await asyncio.sleep(0.1)
        await keeps_backup_out(rig, held, seconds=30)
        await starting

    play(story)


def test_a_worker_that_is_slow_to_hand_a_run_back_gets_its_time_again_but_only_once():
    async def story(rig):
        held = await restore_as_queued(rig, {})
        worker = Process.running(rig, held)
        await asyncio.sleep(16)
        for seconds in range(30):
            await worker.report(reply_lost=True)
            await asyncio.sleep(1)
            if seconds == 15:
                assert rig.live_jobs() == []
        assert rig.live_jobs() == ["backup"]

    play(story)


def test_a_worker_is_not_told_to_forget_a_stray_whose_save_timed_out_but_landed():
    async def story(rig):
        held = await restore_as_queued(rig, {}, outrank)
        save, worker = rig.store.save_run, Process.running(rig, held)

        async def land_and_time_out(run, expected):
            rig.store.save_run = save
            await save(run, expected)
            raise StoreUnavailable("timed out")

        await worker.report()  # It is told "unknown".
        rig.store.save_run = land_and_time_out
        with pytest.raises(StoreUnavailable):
            await worker.report()
        await worker.beat(10)
        assert rig.live_jobs() == []
        await keeps_backup_out(rig, held)

    play(story)


def test_a_job_that_was_changed_to_pods_waits_for_its_own_run_on_a_worker():
    async def story(rig):
        ship = rig.add(kinds.JOB_DEFINITION, "ship", worker={}, whenBusy="Queue")
        await rig.start()
        rig.request("ship")
        await until(lambda: rig.reason("ship"))
        queued = rig.store.back_up()
        held = await claim(rig)
        rig.api.change(kinds.JOB_DEFINITION, ship, lambda raw: raw.update(spec=POD | {"whenBusy": "Queue"}))
        rig.add(kinds.JOB_RUN, "ship-2", job="ship")
        await stays_out(rig, held, seconds=3)
        await rig.stop()
        rig.store.restore(queued)
        await rig.start()
        await asyncio.sleep(1)
        await stays_out(rig, held)
        await report(rig, held, verdict={"result": "Succeeded"})
        await until(lambda: rig.live_jobs() == ["ship"])

    play(story)


def test_a_stray_keeps_the_labels_that_its_run_was_admitted_with():
    async def story(rig):
        copies = copy_at_first_grant(rig)
        ship = define_by_label(rig)
        await rig.start()
        rig.request("ship")
        held = await claim(rig)
        rig.api.change(kinds.JOB_DEFINITION, ship, lambda raw: raw["metadata"].update(labels={"uses": "cache"}))
        ask_for_backup(rig)
        await stays_out(rig, held, seconds=5)
        await rig.stop()
        rig.store.restore(*copies)
        await rig.start()
        await asyncio.sleep(1)
        await keeps_backup_out(rig, held)

    play(story)


def test_the_report_that_brings_a_restore_to_light_does_not_answer_the_roll_call():
    async def story(rig):
        copies = copy_at_first_grant(rig)
        define(rig)
        await rig.start()
        rig.request("ship")
        held = await claim(rig)
        await report(rig, held, update={"progress": 1})
        await asyncio.sleep(5)
        rig.store.restore(*copies)
        await report(rig, held, update={"progress": 2})
        ask_for_backup(rig)
        await asyncio.sleep(5)
        await keeps_backup_out(rig, held)

    play(story)


def test_a_copy_with_the_same_record_but_an_earlier_report_under_a_running_operator():
    async def story(rig):
        define(rig)
        await rig.start()
        rig.request("ship")
        held = await claim(rig)
        await asyncio.sleep(1)
        copy = rig.store.back_up()
        await report(rig, held, update={"progress": 1})
        rig.store.restore(copy)
        ask_for_backup(rig)
        await report(rig, held, update={"progress": 2}, verdict={"result": "Succeeded"})
        await until(lambda: rig.live_jobs() == ["backup"])

    play(story)


@pytest.mark.parametrize("listed", [True, False])
def test_a_restart_after_the_record_has_ended_of_a_job_that_was_changed_to_pods(listed):
    async def story(rig):
        define(rig, timeouts={"queue": "1m"})
        await rig.start()
        if listed:
            await report(rig, settled=0)
        rig.request("ship")
        await until(lambda: rig.reason("ship"))
        queued = rig.store.back_up()
        held = await claim(rig)
        await rig.stop()
        ship = rig.api.find(kinds.JOB_DEFINITION, "shop", "ship")
        rig.api.change(kinds.JOB_DEFINITION, ship, lambda raw: raw.update(spec=POD))
        await asyncio.sleep(130)
        rig.store.restore(queued)
        await rig.start()
        await until(lambda: rig.reason("ship") == "QueueTimeout")
        await rig.stop()
        ask_for_backup(rig)
        await rig.start()
        await asyncio.sleep(1)
        await keeps_backup_out(rig, held)

    play(story)


def test_a_report_that_the_store_is_slow_to_take_keeps_the_roll_call_open():
    async def story(rig):
        held = await restore_as_queued(rig, {})
        await asyncio.sleep(15)
        save = rig.store.save_worker

        async def slowly(worker):
            await asyncio.sleep(4)
            await save(worker)

        rig.store.save_worker = slowly
        await keeps_backup_out(rig, held)

    play(story)


def test_a_deleted_jobs_kept_hold_is_freed_when_the_roll_call_ends_early():
    async def story(rig):
        define(rig, retry={"limit": 1, "delay": "1h", "keepHold": True})
        await rig.start()
        rig.request("ship")
        await report(rig, await claim(rig), verdict={"result": "Failed"})
        await rig.stop()
        delete_job(rig, None)
        ask_for_backup(rig)
        await rig.start()
        await asyncio.sleep(1)
        await report(rig)
        await until(rig.live_jobs, seconds=6)

    play(story)


def test_the_ledger_names_a_roll_calls_jobs_only_until_the_first_grant_after_it():
    async def story(rig):
        held = await restore_as_queued(rig, {})
        assert [each.job for each in (await rig.store.read_ledger()).awaited] == ["shop/ship"]
        await keeps_backup_out(rig, held)
        assert (await rig.store.read_ledger()).awaited == []

    play(story)
