"""A worker's run goes on while the operator or the store is away, or while an old copy of the store is put back."""

import asyncio
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta

import pytest

from jobgate.controller.worker_desk import Credentials, WorkerDesk
from jobgate.core.ports import StoreUnavailable
from jobgate.core.records import RunQuery
from jobgate.core.workers import Claim, Identity, Reports, RunReport
from jobgate.resources import kinds
from jobgate.resources.base import format_time
from tests.simulation.clock import EPOCH
from tests.simulation.history import POD
from tests.simulation.rig import OPTIONS, play, until

WORKER = Identity(id="process-1", app="app", host="w1", pid=1, started_at=EPOCH, jobs=["ship"], slots=1)


def define(rig, **spec):
    rig.add(kinds.JOB_DEFINITION, "ship", worker={}, **spec)
    rig.add(kinds.JOB_DEFINITION, "backup", **POD)
    rig.add(kinds.CONSTRAINT, "db", jobs=["backup", "ship"])


async def report(rig, held=None, worker=WORKER, settled=1, **news):
    async def send(*runs):
        reports = Reports(worker=worker, settled=settled, runs=runs)
        return await WorkerDesk(rig.state, "shop").report(reports, Credentials("worker"))

    if held is None:
        return await send()
    run = RunReport(run_id=held.context.run_id, launch=held.launch, token=held.context.fencing_token, **news)
    reply = await send(run)
    return await send(run.but(assignment=held)) if reply.unknown == [run.run_id] else reply


async def claim(rig, worker=WORKER):
    await report(rig, worker=worker, settled=0)
    reply = await WorkerDesk(rig.state, "shop").claim(Claim(worker=worker, number=1, free=1), Credentials("worker"))
    return reply.runs[0]


@contextmanager
def store_away(rig):
    def refuse():
        raise StoreUnavailable("away")

    rig.store._errors = refuse
    try:
        yield
    finally:
        del rig.store._errors


async def assert_held_until_it_ends(rig, held, worker=WORKER, *, told_to_stop):
    """The worker takes half a minute over its run, and the conflicting one must wait for just that long."""
    for _ in range(30):
        reply = await report(rig, held, worker)
        await asyncio.sleep(1)
        assert ("backup" in rig.live_jobs(), reply.stale) == (False, [])
    assert list(reply.stop) == [held.context.run_id] * told_to_stop
    await report(rig, held, worker, verdict={"result": "Failed"})
    await until(lambda: "backup" in rig.live_jobs(), seconds=1)


def ask_for_backup(rig):
    rig.request("backup", priority="ForceExecution")


def abort(rig, request):
    rig.api.change(kinds.JOB_RUN, request, lambda raw: raw["spec"].update(abort=True))


def delete_job(rig, _):
    rig.api.remove(kinds.JOB_DEFINITION, rig.api.find(kinds.JOB_DEFINITION, "shop", "ship"))


def outrank(rig, _):
    rig.add(kinds.JOB_RUN, "ship-2", job="ship", priority="IgnorePreconditions")


def every_minute_from(seconds):
    return {"cron": "* * * * *", "start": format_time(EPOCH + timedelta(seconds=seconds))}


async def restore_as_queued(rig, spec, meanwhile=None):
    """The worker has the run that is returned, but the store says that it is queued."""
    define(rig, **spec)
    await rig.start()
    request = rig.request("ship")
    await until(lambda: rig.reason("ship"))
    queued = rig.store.back_up()
    held = await claim(rig)
    await rig.stop()

    await asyncio.sleep(130)
    if meanwhile:
        meanwhile(rig, request)
    rig.store.restore(queued)
    ask_for_backup(rig)
    await rig.start()
    await asyncio.sleep(2)
    return held


@pytest.mark.parametrize(
    ("spec", "meanwhile", "told_to_stop"),
    [
        pytest.param({"timeouts": {"queue": "1m"}}, None, False, id="its queue timeout passes"),
        pytest.param({"retry": {"limit": 3}}, abort, True, id="it is aborted"),
        pytest.param({"abortable": False}, abort, False, id="it is aborted but not abortable"),
        pytest.param({}, lambda rig, request: rig.api.remove(kinds.JOB_RUN, request), True, id="it is deleted"),
        pytest.param({}, delete_job, False, id="its job is deleted"),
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
        assert "its worker had ship-1" in own.message
        assert (await report(rig, held)).stale == [original.id]

    play(story)


def test_work_that_has_ended_too_gets_no_record():
    async def story(rig):
        held = await restore_as_queued(rig, {}, outrank)
        assert (await report(rig, held, verdict={"result": "Succeeded"})).stale == [held.context.run_id]
        assert {each.name for each in await rig.store.find_runs(RunQuery())} == {"ship-1", "ship-2", "backup-1"}

    play(story)


def test_a_queue_timeout_takes_effect_once_no_worker_turns_out_to_have_the_run():
    async def story(rig):
        await restore_as_queued(rig, {"timeouts": {"queue": "1m"}})
        await report(rig)
        await until(lambda: rig.reason("ship") == "QueueTimeout", seconds=5)

    play(story)


@pytest.mark.parametrize("with_a_pod_to_adopt", [False, True])
def test_a_copy_that_has_the_grant_but_not_the_claim(with_a_pod_to_adopt):
    async def story(rig):
        commit, copies = rig.store.commit_ledger, []

        async def commit_and_back_up(ledger, expected):
            committed = await commit(ledger, expected)
            if ledger.holders and not copies:
                copies.append(rig.store.back_up())
            return committed

        rig.store.commit_ledger = commit_and_back_up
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
        define(rig)
        await rig.start()
        rig.request("ship")
        await until(lambda: rig.reason("ship"))
        queued = rig.store.back_up()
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


@pytest.mark.parametrize("noticed_by_the_gate", [False, True])
def test_the_roll_call_does_not_run_out_while_the_store_is_away(noticed_by_the_gate):
    async def story(rig):
        held = await restore_as_queued(rig, {})
        with store_away(rig):
            if noticed_by_the_gate:
                rig.state.want_recovery()
            for _ in range(25 if noticed_by_the_gate else 17):
                await asyncio.sleep(1)
                with pytest.raises(StoreUnavailable):
                    await report(rig, held)
        await until(lambda: rig.state.ledger)
        await asyncio.sleep(1.5)
        await assert_held_until_it_ends(rig, held, told_to_stop=False)

    play(story)


def stop_cause(rig):
    (run,) = rig.state.records.active.values()
    return run.current.stop and run.current.stop.reason


def test_a_job_is_not_idle_for_the_time_in_which_the_operator_was_away():
    async def story(rig):
        define(rig, timeouts={"idle": "1m"})
        await rig.start()
        rig.request("ship")
        await claim(rig)
        await rig.stop()
        await asyncio.sleep(600)

        await rig.start()
        await asyncio.sleep(59)
        assert stop_cause(rig) is None
        await asyncio.sleep(2)
        assert stop_cause(rig) == "IdleTimeout"

    play(story)


def test_a_job_is_not_idle_for_the_time_in_which_the_store_refused_its_reports():
    async def story(rig):
        define(rig, timeouts={"idle": "30s"})
        await rig.start(replace(OPTIONS, resync_seconds=60))
        rig.request("ship")
        held = await claim(rig)
        with store_away(rig):
            for _ in range(3):
                await asyncio.sleep(9)
                with pytest.raises(StoreUnavailable):
                    await report(rig, held, update={"message": "busy"})
        await asyncio.sleep(29)
        assert stop_cause(rig) is None
        await asyncio.sleep(2)
        assert stop_cause(rig) == "IdleTimeout"

    play(story)
