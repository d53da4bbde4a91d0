"""What the controller does with a store that has forgotten things."""

import asyncio
from datetime import UTC, datetime
from functools import partial

import pytest

from jobgate.controller.semaphore import Semaphore
from jobgate.core.model.pods import Pod
from jobgate.core.ports import Refused
from jobgate.core.run import lifecycle
from jobgate.protocol.messages import Publication
from jobgate.protocol.slices import BackfillRequest, CursorMove
from jobgate.resources import kinds, names
from jobgate.resources.base import format_time
from jobgate.resources.keys import JobKey, ObjectKey
from tests.simulation.claiming import store_away
from tests.simulation.clock import now
from tests.simulation.history import POD
from tests.simulation.nodes import GRACE
from tests.simulation.rig import play, until
from tests.unit.builders import ANN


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
        await until(lambda: rig.manager.semaphore.holds())
        granted = rig.store.back_up()
        rig.request("migrate", priority="ForceExecution")
        await until(lambda: rig.manager.scheduler.waits)
        refuse.set()
        await until(lambda: rig.live_jobs() == ["migrate"])

        await rig.stop()
        rig.store.restore(granted)
        await rig.start()
        await until(lambda: rig.manager.scheduler.waits or "backup" in rig.live_jobs())
        assert rig.live_jobs() == ["migrate"]
        assert [hold.job for hold in rig.manager.semaphore.holds()] == ["shop/migrate"]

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
        await until(lambda: "shop/migrate" in [hold.job for hold in rig.manager.semaphore.holds()])
        await open_gate(*on_its_way)
        await until(lambda: "migrate" in rig.live_jobs())
        assert rig.live_jobs() == ["migrate"]

    play(story)


def test_a_backfills_slice_that_was_rebuilt_from_its_pod_moves_the_backfill_and_not_the_cursor():
    first, second, third, today = (datetime(2026, 10, day, tzinfo=UTC) for day in (22, 23, 24, 25))

    async def story(rig):
        slices = {"start": format_time(first), "step": "1d"}
        job = rig.add(kinds.JOB_DEFINITION, "load", **POD, slices=slices, suspend=True)
        await rig.start()
        await rig.manager.trigger_service.move_cursor(JobKey("shop/load"), CursorMove(to=today), ANN)
        await rig.manager.trigger_service.backfill(JobKey("shop/load"), BackfillRequest(start=first, end=third), ANN)
        uncut = rig.store.back_up()
        rig.api.change(kinds.JOB_DEFINITION, job, lambda raw: raw["spec"].update(suspend=False))
        await until(rig.live_pods)
        [pod] = rig.live_pods()

        await rig.stop()
        rig.store.restore(uncut)
        await rig.start()
        await until(lambda: rig.manager.cursors.of("shop/load").slices.open)
        [rebuilt] = await rig.store.active_runs()
        assert (rebuilt.id, rebuilt.slice, rebuilt.backfill) == (Pod.read(pod).run_id, (first, second), None)
        cursor = rig.manager.cursors.of("shop/load").slices
        assert (cursor.position, cursor.backfills[0].remaining) == (today, [(second, third)])

        rig.finish(pod)
        await until(lambda: rig.manager.cursors.of("shop/load").slices.backfills[0].succeeded == 1)

    play(story)


def test_a_failed_read_of_the_store_costs_no_listing_and_no_new_epoch():
    async def story(rig):
        rig.define_rivals()
        await rig.start()
        list_all, listed, (epoch,) = rig.api.list_all, set(), rig.api.all(kinds.JOB_EPOCH)

        async def counting(kind, *rest):
            listed.add(kind)
            return await list_all(kind, *rest)

        rig.api.list_all = counting
        with store_away(rig):
            rig.request("backup")
            await until(lambda: rig.reason("backup") == "StoreUnavailable")
        await until(rig.live_pods)
        assert (listed, rig.api.all(kinds.JOB_EPOCH)) == (set(kinds.RULE_KINDS), [epoch])

    play(story)


def test_a_run_is_not_shown_as_lost_if_its_record_was_rebuilt_while_the_ledger_was_being_read():
    async def story(rig):
        empty, semaphore_check = rig.store.back_up(), Semaphore.has_own_ledger

        async def slowly(semaphore):
            await asyncio.sleep(2)
            return await semaphore_check(semaphore)

        rig.define_rivals()
        await rig.start()
        rig.request("backup")
        await until(lambda: rig.reason("backup") == "Launched")
        rig.manager.semaphore.has_own_ledger = partial(slowly, rig.manager.semaphore)
        rig.store.restore(empty)
        await rig.manager.records.reload_all()
        rig.manager.queues.run_statuses.add(ObjectKey("shop/backup-1"))
        await asyncio.sleep(1)
        rig.manager.queues.wake_scheduler()
        await asyncio.sleep(5)
        assert rig.reason("backup") == "Launched"

    play(story)


def test_a_grant_whose_record_a_restore_has_removed_is_not_used_when_the_slice_is_cut_again():
    async def story(rig):
        rig.add(kinds.JOB_DEFINITION, "migrate", **POD)
        rig.add(
            kinds.JOB_DEFINITION, "load", **POD, maxConcurrent=2, slices={"start": format_time(now()), "step": "20s"}
        )
        rig.add(kinds.CONSTRAINT, "db", jobs=["load", "migrate"])
        await rig.start()
        rig.request("migrate")
        await asyncio.sleep(5)
        same_ledger = rig.store.back_up()
        await until(lambda: rig.manager.scheduler.waits)
        await asyncio.sleep(3)
        rig.store.restore(same_ledger)
        rig.api.refuse_pods = "exceeded quota"
        rig.finish(*rig.live_pods())
        await asyncio.sleep(1)
        rig.api.refuse_pods = None
        rig.add(kinds.JOB_RUN, "migrate-2", job="migrate", priority="ForceExecution")
        for _ in range(90):
            await asyncio.sleep(1)
            assert len(set(rig.live_jobs())) == 1

    play(story)


async def run_backup_on_a_node(rig):
    """Returns a function that makes the node fall silent."""

    def show(ready):
        return {"conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": format_time(now())}]}

    node = rig.api.add(kinds.NODE, {"metadata": {"name": "n1"}, "status": show("True")})
    await until(rig.live_pods)
    rig.api.change(kinds.POD, *rig.live_pods(), lambda raw: raw["spec"].update(nodeName="n1"))
    running = {"phase": "Running", "containerStatuses": [{"name": "main", "state": {"running": {}}}]}
    rig.api.change(kinds.POD, *rig.live_pods(), lambda raw: raw.update(status=running))
    await until(lambda: rig.reason("backup") == "Running")
    return lambda: rig.api.change(kinds.NODE, node, lambda raw: raw.update(status=show("Unknown")))


def test_a_release_that_was_ignored_does_not_take_effect_after_a_wipe():
    async def story(rig):
        empty = rig.store.back_up()
        rig.define_rivals()
        await rig.start()
        request = rig.request("backup")
        silence = await run_backup_on_a_node(rig)
        rig.api.change(kinds.JOB_RUN, request, lambda raw: raw["spec"].update(release="by mistake"))
        await asyncio.sleep(5)
        silence()
        rig.store.restore(empty)
        rig.request("migrate")
        await asyncio.sleep(60)
        assert (rig.reason("backup"), rig.reason("migrate")) == ("NoEvidence", "Constraint")

    play(story)


def test_a_pod_that_no_record_shows_gets_its_grace_period_from_the_loss_of_its_node():
    async def story(rig):
        rig.define_rivals()
        await rig.start()
        rig.request("backup")
        silence = await run_backup_on_a_node(rig)
        silence()
        await rig.stop()
        (run,) = await rig.store.active_runs()
        ended = lifecycle.finish(run.but(attempts=[]), lifecycle.aborted("AbortRequested", "in another past"), now())
        await rig.store.save_run(ended, run.revision)
        await rig.start()
        rig.request("migrate")
        await asyncio.sleep(300)
        rig.api.remove(kinds.NODE, *rig.api.all(kinds.NODE))
        await asyncio.sleep(GRACE - 1)
        rig.manager.queues.wake_scheduler()
        await asyncio.sleep(0.5)
        assert rig.live_jobs() == []
        await until(lambda: rig.live_jobs() == ["migrate"], seconds=1)

    play(story)


@pytest.mark.parametrize("published", [["a"], ["a", "b"]])
def test_a_pod_gets_its_record_back_although_a_restored_batch_has_its_messages(published):
    async def story(rig):
        async def publish(*bodies):
            publication = Publication(messages=[{"body": each, "key": each} for each in bodies])
            await rig.manager.trigger_service.publish("shop", "orders", publication)
            await until(rig.live_pods)
            return rig.live_pods()[0]

        async def restart_with(copy):
            await rig.stop()
            rig.store.restore(copy)
            await rig.start()

        empty = rig.store.back_up()
        rig.add(kinds.JOB_DEFINITION, "ship", **POD, messages={"topic": "orders"}, retry={"limit": 2})
        await rig.start()
        rig.finish(await publish("a"))
        await asyncio.sleep(5)
        with_first_batch = rig.store.back_up()
        await restart_with(empty)
        pod = await publish(*published)
        await restart_with(with_first_batch)

        rig.finish(pod)
        await asyncio.sleep(5)
        (rebuilt,) = await rig.store.runs([Pod.read(pod).run_id])
        assert (rebuilt.phase, [each.body for each in rebuilt.messages]) == ("Succeeded", published[1:])
        assert rebuilt.spec.retry.limit == (2 if rebuilt.messages else 0)
        assert not any(each["metadata"].get("finalizers") for each in rig.api.all(kinds.POD))

    play(story)


def test_a_pod_whose_record_cannot_be_rebuilt_holds_until_it_stops_and_then_loses_its_finalizer():
    async def story(rig):
        empty = rig.store.back_up()
        rig.define_rivals()
        await rig.start()
        request = rig.request("backup")
        await run_backup_on_a_node(rig)
        (pod,) = rig.live_pods()
        await rig.stop()
        rig.api.change(kinds.POD, pod, lambda raw: raw["metadata"]["annotations"].pop(names.CONTEXT_ANNOTATION))
        rig.api.remove(kinds.JOB_RUN, request)
        rig.store.restore(empty)
        await rig.start()
        rig.request("migrate")
        await asyncio.sleep(60)
        assert rig.reason("migrate") == "Constraint"

        rig.finish(pod)
        await until(lambda: rig.live_jobs() == ["migrate"])
        await asyncio.sleep(5)
        left = rig.api.find(kinds.POD, "shop", pod["metadata"]["name"])
        assert not (left and left["metadata"].get("finalizers"))

    play(story)
