"""A worker's run goes on while an old copy of the store is put back."""

import asyncio
from contextlib import suppress
from datetime import timedelta
from unittest.mock import patch

import pytest

from jobgate.controller.driver import Driver
from jobgate.controller.trigger_desk import TriggerDesk
from jobgate.core.messages import Publication
from jobgate.core.ports import StoreUnavailable
from jobgate.core.records import RunQuery, Verdict
from jobgate.resources import kinds
from jobgate.resources.base import format_time
from tests.simulation.claiming import (
    WORKER,
    Process,
    ask_for_backup,
    assert_held_until_it_ends,
    claim,
    copy_at_first_grant,
    copy_while_queued,
    define,
    delete_job,
    outrank,
    report,
    restore_as_queued,
    store_away,
)
from tests.simulation.clock import EPOCH
from tests.simulation.history import POD
from tests.simulation.rig import play, until


def abort(rig, request):
    rig.api.change(kinds.JOB_RUN, request, lambda raw: raw["spec"].update(abort=True))


def every_minute_from(seconds):
    return {"cron": "* * * * *", "start": format_time(EPOCH + timedelta(seconds=seconds))}


@pytest.mark.parametrize(
    ("spec", "meanwhile", "told_to_stop"),
    [
        pytest.param({"timeouts": {"queue": "1m"}}, None, True, id="its queue timeout passes"),
        pytest.param({"retry": {"limit": 3}}, abort, True, id="it is aborted"),
        pytest.param({"abortable": False}, abort, False, id="it is aborted but not abortable"),
        pytest.param({}, lambda rig, request: rig.api.remove(kinds.JOB_RUN, request), True, id="it is deleted"),
        pytest.param({}, delete_job, True, id="its job is deleted"),
        pytest.param({}, outrank, True, id="it is outranked"),
        pytest.param({"whenBusy": "Replace", "schedule": every_minute_from(100)}, None, True, id="a tick replaces it"),
    ],
)
def test_a_run_that_was_restored_as_queued_keeps_a_hold_whatever_ends_its_record(spec, meanwhile, told_to_stop):
    async def story(rig):
        await assert_held_until_it_ends(rig, await restore_as_queued(rig, spec, meanwhile), told_to_stop=told_to_stop)

    play(story)


def test_work_whose_record_has_ended_gets_one_of_its_own_that_says_why_and_is_not_retried():
    async def story(rig):
        held = await restore_as_queued(rig, {"retry": {"limit": 3}, "abortable": False}, outrank)
        await assert_held_until_it_ends(rig, held, told_to_stop=False)
        own, original = await rig.store.find_runs(RunQuery(job="ship", namespace="shop", phases=("Aborted",)))
        assert (original.name, original.reason, original.attempts) == ("ship-1", "Superseded", [])
        assert [each.token for each in own.attempts] == [held.context.fencing_token]
        assert own.stray_of == original.id and "its worker had ship-1" in own.message
        assert (await report(rig, held)).stale == [original.id]

    play(story)


def test_work_that_has_ended_too_gets_no_record():
    async def story(rig):
        held = await restore_as_queued(rig, {}, outrank)
        assert (await report(rig, held, verdict={"result": "Succeeded"})).stale == [held.context.run_id]
        assert {each.name for each in await rig.store.find_runs(RunQuery())} == {"ship-1", "ship-2", "backup-1"}

    play(story)


def test_a_finished_run_that_was_restored_as_queued_goes_to_no_worker_however_slow_the_driver_is():
    async def story(rig):
        queued = await copy_while_queued(rig)
        await report(rig, await claim(rig), verdict={"result": "Succeeded"})
        await until(lambda: rig.reason("ship") == "Completed")
        await rig.stop()

        async def reconcile_slowly(driver, run_id, reconcile=Driver.reconcile):
            await asyncio.sleep(15)
            await reconcile(driver, run_id)

        rig.store.restore(queued)
        with patch.object(Driver, "reconcile", reconcile_slowly):
            await rig.start()
        worker = Process(rig, slots=1)
        await worker.beat(5)
        assert await worker.claim() == []
        await until(lambda: not rig.state.records.active and not rig.state.ledger.holders)

    play(story)


@pytest.mark.parametrize("with_a_pod_to_adopt", [False, True])
def test_a_copy_that_has_the_grant_but_not_the_claim(with_a_pod_to_adopt):
    async def story(rig):
        copies = copy_at_first_grant(rig)
        define(rig)
        rig.add(kinds.JOB_DEFINITION, "other", **POD)
        await rig.start()
        rig.request("ship")
        held = await claim(rig)
        if with_a_pod_to_adopt:
            rig.request("other")
            await until(rig.live_jobs)
        await rig.stop()

        rig.store.restore(*copies)
        ask_for_backup(rig)
        await rig.start()
        await asyncio.sleep(2)
        await assert_held_until_it_ends(rig, held, told_to_stop=True)

    play(story)


def test_a_copy_from_before_a_tick_that_is_then_recorded_as_skipped():
    async def story(rig):
        define(rig, schedule=every_minute_from(30))
        await rig.start()
        await asyncio.sleep(10)
        copy = rig.store.back_up()
        await until(lambda: rig.state.records.active)
        held = await claim(rig)
        await rig.stop()

        await asyncio.sleep(70)
        rig.store.restore(copy)
        ask_for_backup(rig)
        await rig.start()
        await asyncio.sleep(1)
        await assert_held_until_it_ends(rig, held, told_to_stop=True)

    play(story)


def test_a_copy_that_shows_an_earlier_attempt_on_another_worker():
    async def story(rig):
        second = WORKER.but(id="process-2", host="w2")
        define(rig, retry={"limit": 1, "delay": "1s"})
        await rig.start()
        request = rig.request("ship")
        first = await claim(rig)
        copy = rig.store.back_up()
        await report(rig, first, verdict={"result": "Failed"})
        held = await claim(rig, second)
        await rig.stop()

        rig.store.restore(copy)
        abort(rig, request)
        ask_for_backup(rig)
        await rig.start()
        await asyncio.sleep(0.5)
        await report(rig)
        await asyncio.sleep(0.5)
        await assert_held_until_it_ends(rig, held, second, told_to_stop=True)

    play(story)


def test_a_restore_under_a_running_operator():
    async def story(rig):
        queued = await copy_while_queued(rig)
        held = await claim(rig)
        await report(rig, held, update={"progress": 1})
        await asyncio.sleep(5)

        rig.store.restore(queued)
        with suppress(StoreUnavailable):
            await report(rig, held, update={"progress": 2})
        await asyncio.sleep(1)
        ask_for_backup(rig)
        await assert_held_until_it_ends(rig, held, told_to_stop=True)

    play(story)


@pytest.mark.parametrize("abortable", [True, False])
def test_a_stray_keeps_its_hold_when_its_worker_claims_the_original_again(abortable):
    async def story(rig):
        copies = copy_at_first_grant(rig)
        define(rig, maxConcurrent=2, abortable=abortable)
        await rig.start()
        rig.request("ship")
        worker = Process(rig, slots=2)
        await worker.beat(5)
        (first,) = await worker.claim()
        await rig.stop()
        rig.store.restore(*copies)
        await rig.start()
        await asyncio.sleep(1)
        await worker.beat(8)
        assert [each.token for each in rig.state.ledger.holders.values()] == [first.assignment.context.fencing_token]

        for second in await worker.claim():
            second.verdict = Verdict(result="Succeeded")
        ask_for_backup(rig)
        await worker.beat(3)
        # The first has no verdict: its step has not ended.
        assert rig.live_jobs() == []

    play(story)


def test_a_stray_keeps_its_hold_when_a_resync_comes_during_a_report():
    async def story(rig):
        held = await restore_as_queued(rig, {}, outrank)
        worker = Process.running(rig, held)
        await worker.beat(10)
        assert rig.live_jobs() == []
        rig.state.want_recovery()  # The resync of each minute, in the same turn of the loop as the next report.
        await worker.beat(3)
        assert rig.live_jobs() == []

    play(story)


def test_a_stray_keeps_its_hold_when_the_original_record_is_pruned():
    async def story(rig):
        held = await restore_as_queued(rig, {"history": {"records": "1s"}, "abortable": False}, outrank)
        worker = Process.running(rig, held)
        await worker.beat(10)
        assert (await rig.store.runs([held.context.run_id]), rig.live_jobs()) == ([], [])
        rig.state.want_recovery()  # The resync of each minute.
        await asyncio.sleep(0.1)
        await worker.report()
        await asyncio.sleep(0.05)
        await worker.beat(3)
        assert rig.live_jobs() == []

    play(story)


def test_a_worker_cannot_make_a_stray_of_a_pod_jobs_run():
    async def story(rig):
        rig.add(kinds.JOB_DEFINITION, "ship", worker={})
        metadata = {"namespace": "shop", "name": "backup", "labels": {"uses": "db"}}
        rig.api.add(kinds.JOB_DEFINITION, {"metadata": metadata, "spec": POD})
        rig.add(kinds.CONSTRAINT, "db", selector={"matchLabels": {"uses": "db"}}, maxRunning=1)
        await rig.start()
        rig.request("ship")
        held = await claim(rig)
        await report(rig, held, verdict={"result": "Succeeded"})
        pod_run = rig.request("backup")["metadata"]["uid"]
        await until(rig.live_jobs)
        rig.finish(*rig.live_pods())
        await until(lambda: rig.reason("backup") == "Completed")

        await report(rig, held.but(context=held.context.but(run_id=pod_run)))
        await asyncio.sleep(1)
        rig.add(kinds.JOB_RUN, "backup-2", job="backup")
        await asyncio.sleep(10)
        assert rig.live_jobs() == ["backup"]

    play(story)


async def restore_with_batches_cut_anew(rig):
    """The worker has the batches [a] and [b]. The copy has both messages pending, and they become one batch."""
    define(rig, maxConcurrent=2, messages={"topic": "orders"})
    await rig.start()
    worker = Process(rig, slots=2)
    await worker.beat(5)
    for body, delay in (("a", "2s"), ("b", "4s")):
        await TriggerDesk(rig.state).publish("shop", "orders", Publication(messages=[{"body": body}], delay=delay))
    copy = rig.store.back_up()
    await worker.beat(5)
    runs = await worker.claim(free=2)
    assert [[each.body for each in held.assignment.context.messages] for held in runs] == [["a"], ["b"]]
    await rig.stop()
    rig.store.restore(copy)
    ask_for_backup(rig)
    await rig.start()
    await asyncio.sleep(1)
    return worker, runs


def test_a_batch_whose_messages_were_cut_anew_gets_a_hold():
    async def story(rig):
        worker, (_, second) = await restore_with_batches_cut_anew(rig)
        await worker.beat(5)
        assert second.assignment.context.fencing_token in [each.token for each in rig.state.ledger.holders.values()]

    play(story)


def test_a_record_is_not_bound_to_work_that_has_only_some_of_its_messages():
    async def story(rig):
        worker, (first, second) = await restore_with_batches_cut_anew(rig)
        first.verdict, second.verdict = Verdict(result="Succeeded"), Verdict(result="Failed")
        await worker.beat(5)
        (batch,) = rig.state.records.of_job("shop/ship")
        assert (batch.waiting, [each.body for each in batch.messages]) == (True, ["a", "b"])

    play(story)


def test_a_stray_is_not_idle_for_the_time_in_which_the_store_refused_its_reports():
    async def story(rig):
        held = await restore_as_queued(rig, {"abortable": False, "timeouts": {"idle": "30s"}}, outrank)
        await Process.running(rig, held).beat(20)
        await report(rig, held, update={"message": "busy"})
        rig.state.want_recovery()  # After the resync of each minute, the original must be read from the store.
        await asyncio.sleep(1)
        with store_away(rig):
            for _ in range(3):
                await asyncio.sleep(9)
                with pytest.raises(StoreUnavailable):
                    await report(rig, held, update={"message": "busy"})
        rig.state.want_recovery()
        await asyncio.sleep(29)
        assert (await report(rig, held)).stop == {}
        await asyncio.sleep(2)
        assert (await report(rig, held)).stop == {held.context.run_id: "no log line or report for 30s"}

    play(story)


def test_a_stray_batch_cannot_be_run_again_without_its_messages():
    async def story(rig):
        worker, runs = await restore_with_batches_cut_anew(rig)
        await worker.beat(5)
        stray = next(run for run in rig.state.records.active.values() if run.stray_of)
        for held in runs:
            held.verdict = Verdict(result="Failed")
        await worker.beat(3)
        rig.finish(*rig.live_pods())
        await worker.beat(3)
        (batch,) = await worker.claim()
        batch.verdict = Verdict(result="Succeeded")
        await worker.beat(3)
        rig.request("ship", rerunOf=stray.id)
        assert [held.assignment.context.messages for held in await worker.claim()] == []
        assert rig.reason("ship") == "InvalidRequest"

    play(story)
