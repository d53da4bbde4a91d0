"""What people see and can do while jobgate cannot tell what a worker runs. test_promises.py searches for overlaps."""

import asyncio

import pytest

from jobgate.controller.services.workers import WorkerAccount
from jobgate.core.model.records import RunQuery
from jobgate.core.ports import Refused, StoreUnavailable, Unavailable
from jobgate.protocol.errors import Denied
from jobgate.protocol.reports import JobResult
from jobgate.resources import kinds
from jobgate.resources.base import format_time
from jobgate.resources.keys import JobKey, ObjectKey
from jobgate.sdk.active_runs import ActiveRun
from tests.simulation.claiming import Process, define, start_busy_worker
from tests.simulation.clock import now
from tests.simulation.history import POD
from tests.simulation.rig import Rig, play, until
from tests.unit.builders import ANN

RELEASE = "jobgate release --worker process-1 -n shop --reason '...'"


async def wipe_under_a_busy_worker(rig, in_pod=False, **spec):
    empty = rig.store.back_up()
    define(rig, **spec)
    rig.add(kinds.JOB_DEFINITION, "mail", **POD)
    await rig.start()
    worker, held = await start_busy_worker(rig, in_pod=in_pod)
    await until(lambda: rig.reason("ship") == "Running")
    rig.store.restore(empty)
    for job in ("backup", "mail"):
        rig.request(job)
    await until(lambda: rig.reason("backup"))
    return worker, held


def status(rig, name):
    return rig.api.find(kinds.JOB_RUN, "shop", name)["status"]


async def anyone(_):
    return True


def test_only_conflicting_runs_wait_for_a_silent_worker_and_they_say_how_to_release_it():
    async def story(rig):
        worker, _ = await wipe_under_a_busy_worker(rig)
        await asyncio.sleep(2)
        assert (rig.reason("backup"), worker.job_worker()["status"]["state"]) == ("Recovering", "Recovering")
        with pytest.raises(Denied, match="NoEvidence"):
            await worker.service.release(ObjectKey.of("shop", "process-1"), ANN, "too early")

        await asyncio.sleep(3600)
        assert "backup" not in rig.live_jobs() and rig.reason("mail") != "Recovering"
        for shown in (status(rig, "backup-1"), status(rig, "ship-1"), worker.job_worker()["status"]):
            assert (shown.get("reason") or shown["state"], shown["message"][-len(RELEASE) :]) == ("NoEvidence", RELEASE)
        (waiting,) = rig.manager.records.of_job("shop/backup")
        assert (await rig.manager.explanation_service.explain_run(waiting, anyone)).commands[-1] == RELEASE
        with pytest.raises(Denied, match="release --worker"):
            await rig.manager.run_service.release(waiting.id, ANN, "the wrong one")

        assert (await worker.service.release(ObjectKey.of("shop", "process-1"), ANN, "the machine is off")).holding == [
            "ship"
        ]
        await until(lambda: "backup" in rig.live_jobs() and worker.job_worker() is None, seconds=2)
        await until(lambda: rig.reason("ship") == "RecordLost", seconds=3)

    play(story)


def test_a_job_shows_as_running_for_as_long_as_a_worker_may_have_a_run_of_it():
    async def story(rig):
        def running():
            return rig.api.find(kinds.JOB_DEFINITION, "shop", "ship")["status"]["running"]

        worker, _ = await wipe_under_a_busy_worker(rig)
        await asyncio.sleep(60)
        assert running() == 1
        assert (
            "may be running" in (await rig.manager.explanation_service.explain_job(JobKey("shop/ship"), anyone)).summary
        )
        await worker.service.release(ObjectKey.of("shop", "process-1"), ANN, "the machine is off")
        await until(lambda: running() == 0, seconds=2)

    play(story)


def test_a_worker_that_returns_however_late_gets_its_record_back_and_keeps_its_result():
    async def story(rig):
        worker, held = await wipe_under_a_busy_worker(rig)
        await asyncio.sleep(3600)
        await worker.beat(5)
        assert (status(rig, "backup-1")["message"], held.runner.stop.reason) == (
            "waiting for ship-1 (constraint db)",
            None,
        )
        await worker.finish(held)
        await until(lambda: "backup" in rig.live_jobs() and rig.reason("ship") == "Completed", seconds=2)

    play(story)


def test_a_result_that_comes_with_the_answer_is_kept():
    async def story(rig):
        worker, held = await wipe_under_a_busy_worker(rig)
        await worker.finish(held)
        await until(lambda: rig.reason("ship") == "Completed", seconds=2)

    play(story)


def end_container(rig, worker):
    ended = {"name": "app", "state": {"terminated": {"exitCode": 137, "finishedAt": format_time(now())}}}
    rig.api.change(kinds.POD, worker.pod, lambda raw: raw["status"].update(containerStatuses=[ended]))


@pytest.mark.parametrize(
    ("evidence", "seconds"),
    [
        (end_container, 0),
        (lambda rig, worker: rig.api.remove(kinds.POD, worker.pod, force=True), 120),
        (lambda rig, _: rig.api.remove(kinds.NODE, *rig.api.all(kinds.NODE)), 30),
    ],
    ids=["its container ends", "its pod vanishes", "its node is deleted"],
)
def test_evidence_ends_the_wait_with_no_help(evidence, seconds):
    async def story(rig):
        worker, _ = await wipe_under_a_busy_worker(rig, in_pod=True)
        await asyncio.sleep(100)
        evidence(rig, worker)
        began = now()
        await until(lambda: "backup" in rig.live_jobs() and worker.job_worker() is None, seconds=200)
        assert (now() - began).total_seconds() == pytest.approx(seconds, abs=1)

    play(story)


def test_release_after_ends_the_wait_although_the_record_is_lost():
    async def story(rig):
        empty = rig.store.back_up()
        define(rig)
        rig.api.change(
            kinds.JOB_DEFINITION,
            rig.api.find(kinds.JOB_DEFINITION, "shop", "ship"),
            lambda raw: raw["spec"].update(worker={"releaseAfter": "2m"}),
        )
        await rig.start()
        await start_busy_worker(rig)
        rig.store.restore(empty)
        rig.request("backup")
        await asyncio.sleep(119)
        assert rig.live_jobs() == []
        await until(rig.live_jobs, seconds=2)

    play(story)


@pytest.mark.parametrize("abortable", [True, False])
def test_work_whose_restored_record_has_ended_stays_held_and_is_stopped_if_it_may_be(abortable):
    async def story(rig):
        define(rig, abortable=abortable, timeouts={"queue": "1m"})
        await rig.start()
        rig.request("ship")
        await until(lambda: rig.reason("ship"))
        queued, worker = rig.store.back_up(), Process(rig)
        (held,) = await worker.claim()
        await asyncio.sleep(100)
        rig.store.restore(queued)
        rig.request("backup")
        await until(lambda: rig.reason("ship") == "QueueTimeout")

        await worker.beat(60)
        assert (rig.live_jobs(), bool(held.runner.stop.reason)) == ([], abortable)
        assert "a run of ship on worker w1 (process-1) that has no record" in status(rig, "backup-1")["message"]
        await worker.finish(held)
        await until(rig.live_jobs, seconds=1)

    play(story)


def test_releasing_a_worker_releases_its_runs_and_one_that_goes_on_is_not_held_again():
    async def story(rig):
        define(rig)
        await rig.start()
        worker, held = await start_busy_worker(rig)
        await asyncio.sleep(31)
        await worker.service.release(ObjectKey.of("shop", "process-1"), ANN, "the machine is off")
        await until(lambda: rig.reason("ship") == "Released")
        await worker.beat(2)
        assert held.runner.stop.reason and rig.manager.semaphore.holds() == []

    play(story)


def test_a_slow_release_does_not_free_a_run_that_the_worker_was_given_meanwhile():
    async def story(rig):
        define(rig, maxConcurrent=2)
        await rig.start()
        worker, _ = await start_busy_worker(rig, slots=2)
        await asyncio.sleep(31)
        save = rig.store.save_run

        async def slowly(run, expected):
            await asyncio.sleep(8 if run.reason == "Released" else 0)
            return await save(run, expected)

        rig.store.save_run = slowly
        releasing = asyncio.create_task(worker.service.release(ObjectKey.of("shop", "process-1"), ANN, "it looks dead"))
        await asyncio.sleep(1)
        rig.add(kinds.JOB_RUN, "ship-2", job="ship")
        (second,) = await worker.claim()
        await releasing
        assert [hold.run for hold in rig.manager.workers.holds()] == [second.assignment.context.run_id]

    play(story)


def test_no_other_account_can_answer_for_a_worker_after_a_wipe():
    async def story(rig):
        await wipe_under_a_busy_worker(rig)
        await rig.stop()
        await rig.start()
        impostor = Process(rig)
        impostor.credentials = WorkerAccount("someone-else")
        with pytest.raises(Denied, match="another account"):
            await impostor.report()

    play(story)


def test_nor_can_one_that_used_its_id_with_an_operator_that_had_been_replaced():
    async def story(rig):
        define(rig)
        await rig.start()
        first, second = rig.manager, Rig(beside=rig)
        rig.manager = None  # It hears no events, and so does not notice the second.
        await second.start()
        await start_busy_worker(second)
        impostor, rig.manager = Process(rig), first
        impostor.credentials = WorkerAccount("someone-else")
        await impostor.report()
        await second.stop()
        await rig.stop()
        await rig.start()
        with pytest.raises(Denied, match="another account"):
            await impostor.report()

    play(story)


@pytest.mark.parametrize("wiped", [False, True])
def test_the_grace_period_of_a_vanished_pod_is_still_known_after_a_restart(wiped):
    async def story(rig):
        empty = rig.store.back_up()
        define(rig)
        await rig.start()
        rig.request("ship")
        worker = Process(rig, in_pod=True)
        rig.api.change(kinds.POD, worker.pod, lambda raw: raw["spec"].update(terminationGracePeriodSeconds=600))
        await worker.claim()
        await rig.stop()
        rig.api.remove(kinds.POD, worker.pod, force=True)
        if wiped:
            rig.store.restore(empty)
        await rig.start()
        rig.request("backup")
        await asyncio.sleep(689)
        assert rig.live_jobs() == []
        await until(rig.live_jobs, seconds=2)

    play(story)


def test_a_worker_cannot_finish_more_runs_than_it_was_listed_for_nor_one_that_another_has():
    async def story(rig):
        define(rig, maxConcurrent=2, whenBusy="Queue")
        await rig.start()
        await start_busy_worker(rig)
        liar = Process(rig, id_="process-2")
        for number in range(2, 7):
            rig.add(kinds.JOB_RUN, f"ship-{number}", job="ship")
        (own,) = await liar.claim()
        await liar.finish(own)
        await rig.stop()
        await rig.start()
        for run in rig.manager.records.of_job("shop/ship"):
            made_up = own.assignment.but(context=own.assignment.context.but(run_id=run.id, fencing_token=2**52))
            liar.active_runs.add(ActiveRun(made_up, own.runner, JobResult(result="Succeeded")))
        await liar.beat(5)
        assert sorted(run.phase for run in rig.manager.records.of_job("shop/ship")) == ["Queued"] * 3 + ["Running"]

    play(story)


def test_a_record_takes_no_counter_from_a_worker_that_could_break_it():
    async def story(rig):
        define(rig, whenBusy="Queue")
        await rig.start()
        liar, own = await start_busy_worker(rig)
        await liar.finish(own)
        queued = rig.add(kinds.JOB_RUN, "ship-2", job="ship")["metadata"]["uid"]
        await rig.stop()
        await rig.start()
        await until(lambda: rig.manager.scheduler.waits)
        context = own.assignment.context.but(run_id=queued, fencing_token=5, attempt=2**53)
        liar.active_runs.add(
            ActiveRun(own.assignment.but(context=context, launch=2**53), own.runner, JobResult(result="Delayed"))
        )
        await liar.beat(3)
        (held,) = await Process(rig, id_="process-2").claim()
        assert (held.assignment.launch, held.assignment.context.attempt) == (2, 1)

    play(story)


def test_a_run_is_not_left_with_a_worker_that_gave_up_its_claim_and_left_during_the_handout():
    async def story(rig):
        create = rig.api.create

        async def slowly(kind, body, **options):
            await asyncio.sleep(0.5 if kind == kinds.JOB_WORKER else 0)
            return await create(kind, body, **options)

        rig.api.create = slowly
        define(rig)
        await rig.start()
        rig.request("ship")
        worker = Process(rig)
        claiming = asyncio.create_task(worker.claim())
        await asyncio.sleep(0.2)
        claiming.cancel()
        worker.active_runs.settle(worker.active_runs.claim(worker.identity, 1), None)
        await worker.report(draining=True)
        await asyncio.sleep(60)
        assert (rig.reason("ship"), rig.manager.semaphore.holds(), worker.job_worker()) == ("NoWorker", [], None)

    play(story)


def test_a_run_whose_bind_timed_out_but_landed_is_not_left_with_a_worker_that_has_gone():
    async def story(rig):
        save = rig.store.save_run

        async def losing_the_answer(run, expected):
            saved = await save(run, expected)
            if run.current:
                raise StoreUnavailable("timed out")
            return saved

        rig.store.save_run = losing_the_answer
        define(rig)
        await rig.start()
        rig.request("ship")
        worker = Process(rig)
        assert await worker.claim() == []
        await worker.report(draining=True)
        await asyncio.sleep(700)
        assert (rig.reason("ship"), rig.manager.semaphore.holds()) == ("NoWorker", [])

    play(story)


def test_a_stream_of_runs_costs_one_write_and_the_job_leaves_the_list_soon_after():
    async def story(rig):
        revisions = set()
        rig.api.watchers.append(
            lambda kind, raw, _: kind == kinds.JOB_WORKER and revisions.add(raw["spec"]["revision"])
        )
        define(rig)
        await rig.start()
        worker = Process(rig)
        for number in range(50):
            rig.add(kinds.JOB_RUN, f"ship-{number}", job="ship")
            await worker.finish(*await worker.claim())
            await asyncio.sleep(2)
        assert len(revisions) == 1
        await worker.beat(15)
        assert worker.job_worker()["spec"]["jobs"] == []

    play(story)


def test_a_worker_whose_job_worker_is_refused_gets_no_run_and_another_does():
    async def story(rig):
        create = rig.api.create

        async def refuse_the_first(kind, body, **options):
            if body["metadata"].get("name") == "process-1":
                raise Refused(403, "exceeded quota")
            return await create(kind, body, **options)

        rig.api.create = refuse_the_first
        define(rig)
        await rig.start()
        rig.request("ship")
        assert await Process(rig).claim() == []
        await until(lambda: rig.reason("ship") == "NoWorker")
        assert "exceeded quota" in status(rig, "ship-1")["message"]
        assert len(await Process(rig, id_="process-2").claim()) == 1

    play(story)


@pytest.mark.parametrize("result", [None, "Succeeded", "Delayed"])
def test_a_workers_word_creates_no_record(result):
    async def story(rig):
        define(rig, maxConcurrent=9)
        await rig.start()
        worker, real = await start_busy_worker(rig, slots=9)
        await rig.stop()
        for number in range(5):
            context = real.assignment.context.but(run_id=f"made-up-{number}", fencing_token=2**52)
            worker.active_runs.add(
                ActiveRun(real.assignment.but(context=context), real.runner, result and JobResult(result=result))
            )
        await rig.start()
        await worker.beat(5)
        assert [run.name for run in await rig.store.find_runs(RunQuery())] == ["ship-1"]

    play(story)


def test_a_last_report_is_answered_only_once_the_job_worker_is_gone():
    async def story(rig):
        async def unavailable(*_):
            raise Unavailable("no answer")

        define(rig)
        await rig.start()
        worker, held = await start_busy_worker(rig)
        await worker.finish(held)
        rig.api.write_spec = unavailable
        with pytest.raises(Unavailable):
            await worker.report(draining=True)
        del rig.api.write_spec
        await worker.report(draining=True)
        assert worker.job_worker() is None

    play(story)


@pytest.mark.parametrize(("slots", "admitted"), [(4, 4), (2, 3)])
@pytest.mark.parametrize("claimed", [0, 1])
def test_no_request_is_rejected_as_busy_while_a_worker_has_a_slot_that_it_has_not_claimed_yet(slots, admitted, claimed):
    async def story(rig):
        define(rig, maxConcurrent=4)
        await rig.start()
        worker = Process(rig, slots)
        await worker.beat(2)
        claim = asyncio.create_task(worker.claim(claimed) if claimed else worker.report())
        await asyncio.sleep(0.1)
        for number in range(6):
            rig.add(kinds.JOB_RUN, f"ship-{number}", job="ship")
        await claim
        await worker.beat(2)
        phases = [each["status"]["phase"] for each in rig.api.all(kinds.JOB_RUN)]
        assert (len(phases), phases.count("Rejected")) == (6, 6 - admitted)

    play(story)
