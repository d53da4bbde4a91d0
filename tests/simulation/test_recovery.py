"""What the controller does with a store that has forgotten things."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from jobgate.controller.trigger_desk import TriggerDesk
from jobgate.controller.worker_desk import Credentials, WorkerDesk
from jobgate.core.coverage import BackfillRequest, CursorMove
from jobgate.core.pods import Pod
from jobgate.core.ports import Refused
from jobgate.core.workers import Identity, Reports
from jobgate.resources import kinds
from jobgate.resources.base import format_time
from tests.simulation.clock import now
from tests.simulation.history import POD
from tests.simulation.rig import OPTIONS, play, until


def test_a_restored_grant_with_no_pod_is_voided_when_a_conflicting_pod_is_adopted():
    async def story(rig):
        create, refuse = rig.api.create, asyncio.Event()

        async def over_quota_once(kind, body, *, dry_run=False):
            if kind == kinds.POD and not dry_run and not refuse.is_set():
                await refuse.wait()
                raise Refused(403, "exceeded quota")
            return await create(kind, body, dry_run=dry_run)

        rig.api.create = over_quota_once
        rig.define_rivals()
        await rig.start()
        rig.request("backup")
        await until(lambda: rig.state.ledger.holders)
        granted = rig.store.back_up()
        rig.request("migrate", priority="ForceExecution")
        await until(lambda: rig.state.waits)
        refuse.set()
        await until(lambda: rig.live_jobs() == ["migrate"])

        await rig.stop()
        rig.store.restore(granted)
        await rig.start()
        await until(lambda: rig.state.waits or "backup" in rig.live_jobs())
        assert rig.live_jobs() == ["migrate"]
        assert [holder.job for holder in (await rig.store.read_ledger()).holders.values()] == ["shop/migrate"]

        rig.finish(*rig.live_pods())
        await until(lambda: rig.live_jobs() == ["backup"])

    play(story)


def test_a_gated_pod_with_no_hold_is_deleted_before_any_grant_so_a_late_call_cannot_start_it():
    async def story(rig):
        open_gate, delete, on_its_way = rig.api.open_gate, rig.api.delete, []

        async def open_late(pod):
            on_its_way.append(pod)
            await asyncio.Event().wait()

        async def delete_slowly(*args, **options):
            # Or the sweeper, which nothing waits for, would happen to be in time.
            await asyncio.sleep(5)
            await delete(*args, **options)

        rig.api.open_gate, rig.api.delete = open_late, delete_slowly
        empty = rig.store.back_up()
        rig.define_rivals()
        await rig.start()
        rig.request("backup")
        await until(lambda: on_its_way)

        await rig.stop()
        rig.store.restore(empty)
        rig.api.open_gate = open_gate
        rig.request("migrate", priority="ForceExecution")
        await rig.start()
        await until(lambda: rig.state.ledger.holders)
        await open_gate(*on_its_way)
        await until(lambda: "migrate" in rig.live_jobs())
        assert rig.live_jobs() == ["migrate"]

    play(story)


async def report(rig, host):
    identity = Identity(id=f"process-{host}", app="app", host=host, pid=1, started_at=now(), jobs=["ship"], slots=1)
    await WorkerDesk(rig.state, "shop").report(Reports(worker=identity, settled=0), Credentials("worker"))


async def begin_roll_call(rig):
    """Of workers w1 and w2, whose job conflicts with backup but not with mail. Returns when its time is up."""
    rig.add(kinds.JOB_DEFINITION, "ship", worker={})
    for job in ("backup", "mail"):
        rig.add(kinds.JOB_DEFINITION, job, **POD)
    rig.add(kinds.CONSTRAINT, "db", jobs=["backup", "ship"])
    await rig.start()
    for host in ("w1", "w2"):
        await report(rig, host)
    await rig.stop()

    time_up = now() + OPTIONS.roll_call
    await rig.start()
    for job in ("backup", "mail"):
        rig.request(job)
    await until(lambda: rig.reason("backup") and rig.reason("mail"))
    assert (rig.reason("backup"), rig.live_jobs()) == ("Recovering", ["mail"])
    return time_up


def test_a_run_that_could_meet_a_workers_starts_once_all_workers_have_reported():
    async def story(rig):
        await begin_roll_call(rig)
        for host in ("w1", "w2"):
            await report(rig, host)
        await until(lambda: "backup" in rig.live_jobs(), seconds=4)

    play(story)


@pytest.mark.parametrize("reporting", [[], ["w1"]], ids=["none reports", "one of two reports"])
def test_a_run_that_could_meet_a_silent_workers_starts_when_the_time_is_up(reporting):
    async def story(rig):
        time_up = await begin_roll_call(rig)
        for host in reporting:
            await report(rig, host)
        await until(lambda: "backup" in rig.live_jobs())
        assert time_up <= now() < time_up + timedelta(seconds=1)

    play(story)


def test_a_backfills_slice_that_was_rebuilt_from_its_pod_moves_the_backfill_and_not_the_cursor():
    first, second, third, today = (datetime(2026, 10, day, tzinfo=UTC) for day in (22, 23, 24, 25))

    async def story(rig):
        slices = {"start": format_time(first), "step": "1d"}
        job = rig.add(kinds.JOB_DEFINITION, "load", **POD, slices=slices, suspend=True)
        await rig.start()
        await TriggerDesk(rig.state).move_cursor("shop/load", CursorMove(to=today))
        await TriggerDesk(rig.state).backfill("shop/load", BackfillRequest(start=first, end=third), "ada")
        uncut = rig.store.back_up()
        rig.api.change(kinds.JOB_DEFINITION, job, lambda raw: raw["spec"].update(suspend=False))
        await until(rig.live_pods)
        [pod] = rig.live_pods()

        await rig.stop()
        rig.store.restore(uncut)
        await rig.start()
        await until(lambda: rig.state.cursors.of("shop/load").slices.open)
        [rebuilt] = await rig.store.active_runs()
        assert (rebuilt.id, rebuilt.slice, rebuilt.backfill) == (Pod.read(pod).run_id, (first, second), None)
        cursor = rig.state.cursors.of("shop/load").slices
        assert (cursor.position, cursor.backfills[0].remaining) == (today, [(second, third)])

        rig.finish(pod)
        await until(lambda: rig.state.cursors.of("shop/load").slices.backfills[0].succeeded == 1)

    play(story)


def test_the_roll_call_ends_when_the_last_worker_reports_late():
    async def story(rig):
        await begin_roll_call(rig)
        await report(rig, "w1")
        await asyncio.sleep(5)
        await report(rig, "w2")
        await until(lambda: "backup" in rig.live_jobs(), seconds=1)

    play(story)
