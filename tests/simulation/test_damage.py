"""One document that cannot be read or saved holds up only its own job, says why, and can be ended."""

import asyncio
import gc
from datetime import timedelta

import pytest

from jobgate.controller.options import Options
from jobgate.controller.services import failed_batches
from jobgate.protocol.errors import Denied, Unstorable
from jobgate.protocol.messages import NewMessage, Publication
from jobgate.protocol.reports import JobResult
from jobgate.protocol.slices import BackfillRequest, CursorMove
from jobgate.resources import kinds
from jobgate.resources.base import format_time
from jobgate.resources.keys import JobKey
from jobgate.resources.run import Phase
from tests.contracts.damage import GONE, SqliteByHand
from tests.simulation.claiming import define, start_busy_worker
from tests.simulation.clock import EPOCH, now
from tests.simulation.history import POD
from tests.simulation.rig import play, until
from tests.unit.builders import ANN

RESYNCING = Options(resync_seconds=30)


def status(rig, kind, name):
    return rig.api.find(kind, "shop", name).get("status", {})


def order(rig, name, **spec):
    rig.api.change(kinds.JOB_RUN, rig.api.find(kinds.JOB_RUN, "shop", name), lambda raw: raw["spec"].update(spec))


async def anyone(_):
    return True


async def restart_with(rig, collection, id_, **changes):
    await rig.stop()
    await SqliteByHand(rig.store).edit(collection, id_, **changes)
    await rig.start(RESYNCING)


def refuse(rig, test):
    """As MongoDB does with a record that is too large, or that its validator refuses."""
    save = rig.store.save_run

    async def save_run(run, expected):
        if test(run):
            raise Unstorable("it is refused")
        return await save(run, expected)

    rig.store.save_run = save_run


def test_a_damaged_record_keeps_its_hold_until_a_release_and_its_pod_counts_even_after_that():
    async def story(rig):
        rig.define_rivals()
        rig.add(kinds.JOB_DEFINITION, "mail", **POD)
        await rig.start()
        run_id = rig.request("backup")["metadata"]["uid"]
        await until(rig.live_jobs)
        rig.api.change(kinds.POD, rig.live_pods()[0], lambda raw: raw["spec"].update(nodeName="n1"))
        rig.api.add(kinds.NODE, {"metadata": {"name": "n1"}, "status": {}})
        (pod,) = rig.live_pods()
        await restart_with(rig, "runs", run_id, attempts="none")
        rig.request("migrate"), rig.request("mail")
        await asyncio.sleep(100)
        assert rig.live_jobs() == ["backup", "mail"] and rig.manager.problems.by_namespace() == {"shop": 1}
        command = f"jobgate release {run_id} -n shop --reason '...'"
        assert rig.reason("backup") == "NoEvidence" and command in status(rig, kinds.JOB_RUN, "backup-1")["message"]
        assert status(rig, kinds.JOB_DEFINITION, "backup")["conditions"][0]["reason"] == "RecordDamaged"
        for job in ("backup", "migrate"):
            assert (await rig.manager.explanation_service.explain_job(JobKey(f"shop/{job}"), anyone)).commands == [
                command
            ]
        with pytest.raises(Denied, match="jobgate release"):
            await rig.manager.run_service.abort(run_id, ANN, "too weak")

        order(rig, "backup-1", release="I believe that it has stopped")
        await until(lambda: rig.reason("backup") == "RecordDamaged")
        await asyncio.sleep(10)
        assert "migrate" not in rig.live_jobs() and not rig.manager.problems.by_namespace()
        rig.finish(pod)
        await until(lambda: "migrate" in rig.live_jobs())
        assert status(rig, kinds.JOB_DEFINITION, "backup")["conditions"][0]["status"] == "True"

    play(story)


def test_a_damaged_record_that_is_the_only_trace_of_its_work_still_holds():
    async def story(rig):
        rig.define_rivals()
        await rig.start()
        run_id = rig.request("backup")["metadata"]["uid"]
        await until(rig.live_jobs)
        await rig.stop()
        rig.api.change(kinds.POD, rig.live_pods()[0], lambda raw: raw["metadata"].update(finalizers=[]))
        rig.api.remove(kinds.POD, rig.live_pods()[0])
        with rig.store._db:
            rig.store._db.execute("UPDATE runs SET body = '{\"cut off'")
        await rig.start(RESYNCING)
        rig.request("migrate")
        await asyncio.sleep(100)
        assert (rig.live_jobs(), rig.reason("migrate")) == ([], "Constraint")
        await rig.manager.run_service.release(run_id, ANN, "the machine is off")
        await until(lambda: rig.live_jobs() == ["migrate"])
        assert "cut off" in rig.store._db.execute("SELECT document FROM damaged").fetchone()[0]

    play(story)


def test_a_worker_keeps_its_verdict_until_a_damaged_record_is_repaired():
    async def story(rig):
        define(rig)
        await rig.start()
        worker, held = await start_busy_worker(rig)
        run_id = held.assignment.context.run_id
        await restart_with(rig, "runs", run_id, priority=7)
        rig.request("backup")
        held.result = JobResult(result="Succeeded")
        await worker.beat(5)
        assert (rig.live_jobs(), rig.reason("ship")) == ([], "NoEvidence")
        await SqliteByHand(rig.store).edit("runs", run_id, priority="CheckPreconditions")
        await worker.beat(35)
        assert (rig.live_jobs(), rig.reason("ship")) == (["backup"], "Completed")

    play(story)


def test_a_damaged_record_that_only_waited_holds_nothing_and_is_aborted():
    async def story(rig):
        define(rig)
        await rig.start()
        run_id = rig.request("ship")["metadata"]["uid"]
        await until(lambda: rig.reason("ship"))
        await restart_with(rig, "runs", run_id, createdAt=GONE)
        rig.request("backup")
        await until(lambda: rig.live_jobs() == ["backup"] and rig.reason("ship") == "RecordDamaged")
        order(rig, "ship-1", abort=True)
        await until(lambda: status(rig, kinds.JOB_RUN, "ship-1")["phase"] == "Aborted")

    play(story)


def test_a_record_gets_its_lost_definition_back_from_its_job():
    async def story(rig):
        rig.add(kinds.JOB_DEFINITION, "backup", **POD, description="no other test has this definition")
        await rig.start()
        rig.request("backup")
        await until(rig.live_jobs)
        await rig.stop()
        rig.running = None
        await SqliteByHand(rig.store).lose_definitions()
        await asyncio.sleep(100)
        gc.collect()
        await rig.start()
        assert await SqliteByHand(rig.store).count("damaged") == 1, "it was still in memory"
        rig.finish(rig.live_pods()[0])
        await until(lambda: rig.reason("backup") == "Completed")

    play(story)


def test_damaged_slices_wait_for_a_person_even_with_no_status_to_go_on_from():
    async def story(rig):
        start = EPOCH - timedelta(days=400)
        job = rig.add(kinds.JOB_DEFINITION, "load", **POD, slices={"start": format_time(start), "step": "1d"})
        await rig.start()
        await until(rig.live_jobs)
        await rig.stop()
        rig.finish(rig.live_pods()[0])
        rig.api.change(kinds.JOB_DEFINITION, job, lambda raw: raw.pop("status", None))
        await restart_with(rig, "cursors", "shop/load", slices={"position": "somewhere"})
        await rig.manager.trigger_service.coverage(JobKey("shop/load"))
        with pytest.raises(Denied, match="jobgate cursor load"):
            await rig.manager.trigger_service.backfill(
                JobKey("shop/load"), BackfillRequest(start=start - timedelta(days=1)), ANN
            )
        await asyncio.sleep(100)
        shown = status(rig, kinds.JOB_DEFINITION, "load")
        assert (shown["conditions"][0]["reason"], "slices" in shown, rig.live_jobs()) == ("CursorDamaged", False, [])
        assert rig.manager.problems.by_namespace() == {"shop": 1}
        assert "damaged" in (await rig.manager.explanation_service.explain_job(JobKey("shop/load"), anyone)).summary

        await rig.manager.trigger_service.move_cursor(
            JobKey("shop/load"), CursorMove(to=start + timedelta(days=399)), ANN
        )
        await until(rig.live_jobs)
        (run,) = await rig.store.active_runs()
        assert run.slice[0] == start + timedelta(days=399) and not rig.manager.problems.by_namespace()

    play(story)


def test_damaged_ticks_go_on_from_the_last_one_that_the_job_shows():
    async def story(rig):
        schedule, history = {"every": "1m", "catchUp": "All"}, {"records": "1s"}
        rig.add(kinds.JOB_DEFINITION, "tick", worker={}, schedule=schedule, history=history, timeouts={"queue": "1s"})
        await rig.start()
        await asyncio.sleep(330)
        last = status(rig, kinds.JOB_DEFINITION, "tick")["schedule"]["lastTime"]
        await restart_with(rig, "cursors", "shop/tick", ticks={"through": "some time"})
        ticked = set()
        rig.manager.records.listeners.append(lambda _, run: ticked.add(format_time(run.scheduled_time)))
        await asyncio.sleep(60)
        assert len(ticked) == 1 and min(ticked) > last

    play(story)


def test_a_damaged_message_becomes_a_failed_batch_and_the_next_is_delivered():
    async def story(rig):
        await rig.start()
        publication = Publication(messages=[NewMessage(body="first"), NewMessage(body="second")])
        await rig.manager.trigger_service.publish("shop", "orders", publication)
        (first,) = await rig.store.pending_messages("shop", "orders", 1)
        await SqliteByHand(rig.store).edit("messages", first.id, publishedAt=[])
        rig.add(kinds.JOB_DEFINITION, "pack", **POD, messages={"topic": "orders"})
        await until(rig.live_jobs)
        (run,), (failed,) = (
            await rig.store.active_runs(),
            (await failed_batches.listing(rig.store, "shop", "orders", 5)).batches,
        )
        assert [each.body for each in (*failed.messages, *run.messages)] == ["first", "second"]
        assert failed.reason == "MessageDamaged" and await rig.store.backlog("shop", "orders") == 0

    play(story)


def test_a_damaged_worker_stays_disabled_and_its_run_stays_held():
    async def story(rig):
        define(rig)
        await rig.start()
        worker, held = await start_busy_worker(rig)
        await worker.report()
        await restart_with(rig, "workers", "shop/process-1", identity=None, disabled=True)
        rig.request("backup")
        await worker.beat(5)
        assert rig.live_jobs() == [] and [each.disabled for each in await rig.store.workers()] == [True]
        await worker.finish(held)
        await until(lambda: rig.live_jobs() == ["backup"])

    play(story)


@pytest.mark.parametrize(
    ("refused", "phase", "reason"),
    [(lambda run: run.parameters, "Failed", "NotStorable"), (lambda run: run.job == "odd", "Queued", "RecordDamaged")],
)
def test_a_request_whose_record_is_refused_says_so_and_holds_up_no_other(refused, phase, reason):
    async def story(rig):
        rig.define_rivals()
        rig.add(kinds.JOB_DEFINITION, "odd", **POD, parameters={"a": "b"})
        refuse(rig, refused)
        rig.request("odd"), rig.request("backup")
        await rig.start(RESYNCING)
        for seconds in (1, 100):
            await asyncio.sleep(seconds)
            shown = status(rig, kinds.JOB_RUN, "odd-1")
            assert (rig.live_jobs(), shown["phase"], shown["reason"]) == (["backup"], phase, reason)
            assert "cannot be saved: it is refused" in shown["message"]

    play(story)


def test_a_running_record_that_is_refused_keeps_its_hold_and_is_tried_again():
    async def story(rig):
        rig.define_rivals()
        await rig.start(RESYNCING)
        rig.request("backup")
        await until(rig.live_jobs)
        refuse(rig, lambda run: run.job == "backup")
        rig.finish(rig.live_pods()[0])
        rig.request("migrate")
        await asyncio.sleep(100)
        assert (rig.live_jobs(), rig.reason("backup")) == ([], "NoEvidence")
        del rig.store.save_run
        await until(lambda: (rig.live_jobs(), rig.reason("backup")) == (["migrate"], "Completed"))

    play(story)


async def refuse_cursors(*_):
    raise Unstorable("it is refused")


async def fail_unexpectedly(*_):
    raise ValueError("it is refused")


def test_a_job_whose_cursor_is_refused_says_so_until_it_is_saved():
    async def story(rig):
        rig.store.save_cursors = refuse_cursors
        rig.add(kinds.JOB_DEFINITION, "tick", **POD, schedule={"every": "1m"})
        await rig.start()
        await until(lambda: "cursor cannot be saved" in status(rig, kinds.JOB_DEFINITION, "tick").get("message", ""))
        assert rig.manager.problems.by_namespace() == {"shop": 2}  # The cursor, and the job in the trigger loop.
        del rig.store.save_cursors
        await until(lambda: rig.live_jobs() and "message" not in status(rig, kinds.JOB_DEFINITION, "tick"), 90)

    play(story)


@pytest.mark.parametrize("save_cursors", [refuse_cursors, fail_unexpectedly])
def test_a_slice_whose_cursor_cannot_be_saved_says_so_and_keeps_no_other_job_out(save_cursors):
    async def story(rig):
        rig.store.save_cursors = save_cursors
        one_slice = {"start": format_time(EPOCH - timedelta(days=1)), "step": "1d"}
        rig.add(kinds.JOB_DEFINITION, "load", **POD, slices=one_slice)
        rig.add(kinds.JOB_DEFINITION, "backup", **POD)
        rig.add(kinds.CONSTRAINT, "db", jobs=["load", "backup"])
        await rig.start()
        await asyncio.sleep(5)
        rig.request("backup")
        await until(lambda: rig.live_jobs() == ["backup"])
        (waiting,) = rig.manager.records.of_job("shop/load")
        assert waiting.reason == "Stuck" and "it is refused" in waiting.message
        del rig.store.save_cursors
        rig.finish(rig.live_pods()[0])
        await until(lambda: rig.live_jobs() == ["load"])

    play(story)


def test_a_record_that_no_job_worker_can_list_does_not_stop_recovery():
    async def story(rig):
        define(rig)
        await rig.start()
        _, held = await start_busy_worker(rig)
        await restart_with(rig, "runs", held.assignment.context.run_id, job="Not a name")
        assert rig.manager.problems.by_namespace() == {"shop": 1}

    play(story)


def test_recovery_goes_on_without_a_record_that_was_rebuilt_from_a_pod_and_is_refused():
    async def story(rig):
        empty = rig.store.back_up()
        rig.define_rivals()
        rig.add(kinds.JOB_DEFINITION, "mail", **POD)
        await rig.start()
        rig.request("backup")
        await until(rig.live_jobs)
        await rig.stop()
        rig.store.restore(empty)
        refuse(rig, lambda run: run.job == "backup")
        await rig.start(RESYNCING)
        rig.request("migrate"), rig.request("mail")
        await asyncio.sleep(100)
        assert (rig.live_jobs(), rig.reason("backup")) == (["backup", "mail"], "NoEvidence")
        assert rig.manager.problems.by_namespace() == {"shop": 1}

    play(story)


def test_recovery_goes_on_beside_a_pod_whose_messages_are_in_another_record():
    async def story(rig):
        empty = rig.store.back_up()
        rig.add(kinds.JOB_DEFINITION, "pack", **POD, messages={"topic": "orders"})
        await rig.start()
        await rig.manager.trigger_service.publish("shop", "orders", Publication(messages=[NewMessage(body="a")]))
        await until(rig.live_jobs)
        await rig.stop()
        (run,) = await rig.store.active_runs()
        rig.store.restore(empty)
        assert await rig.store.save_run(run.but(id="other", attempts=[], phase=Phase.FAILED, finished_at=now()), None)
        await rig.start()
        assert [hold.run for hold in rig.manager.semaphore.holds()] == [run.id]

    play(story)


def test_the_records_of_one_definition_share_one_object():
    async def story(rig):
        rig.add(kinds.JOB_DEFINITION, "ship", worker={}, whenBusy="Queue")
        await rig.start()
        for number in range(3):
            rig.add(kinds.JOB_RUN, f"ship-{number}", job="ship")
            await asyncio.sleep(2)  # The job's status changes, so it is read again.
        runs = rig.manager.records.active.values()
        assert (len(runs), len({id(run.definition) for run in runs})) == (3, 1)

    play(story)
