"""JobHolds while rules are edited, data is lost, and single writes fail."""

import asyncio
from contextlib import suppress

import pytest

from jobgate.core.ports import Refused, StoreUnavailable, Unavailable
from jobgate.core.run import lifecycle
from jobgate.core.run.job_holds import status_of
from jobgate.protocol.reports import JobResult
from jobgate.resources import kinds, names
from jobgate.resources.reasons import Reason
from tests.simulation.claiming import Process, define, start_busy_worker, store_away
from tests.simulation.clock import now
from tests.simulation.history import POD
from tests.simulation.rig import OPTIONS, play, until
from tests.simulation.test_job_holds import (
    PROCESS,
    TENANT,
    edit,
    end_pod,
    hold_shows,
    lasting,
    request,
    shows,
    start,
    status,
    working,
)
from tests.simulation.test_workers import end_container


def respec(rig, kind, name, **spec):
    rig.api.change(kind, rig.api.find(kind, "shop", name), lambda raw: raw["spec"].update(spec))


def said(rig, *runs):
    return [(run, status(rig, run).get("reason"), status(rig, run).get("message")) for run in runs]


@pytest.mark.parametrize("lose", [False, True])
def test_a_worker_that_dies_leaves_a_hold_even_if_its_record_is_lost(lose):
    async def story(rig):
        empty = rig.store.back_up()
        define(rig, holdAfterFailure=True)
        await rig.start()
        worker, _ = await start_busy_worker(rig, in_pod=True)
        await until(lambda: rig.reason("ship") == "Running")
        if lose:
            rig.store.restore(empty)
        rig.request("backup")
        await asyncio.sleep(5)
        end_container(rig, worker)
        await asyncio.sleep(60)
        assert rig.live_jobs() == [], said(rig, "ship-1", "backup-1")

    play(story)


@pytest.mark.parametrize("lose", [False, True])
def test_a_scheduled_run_that_fails_on_a_worker_leaves_a_hold_even_if_its_record_is_lost(lose):
    async def story(rig):
        empty = rig.store.back_up()
        define(rig, holdAfterFailure=True, schedule={"cron": "*/10 * * * *"})
        await rig.start()
        worker = Process(rig)
        await asyncio.sleep(660)
        (held,) = await worker.claim()
        await worker.beat(20)
        if lose:
            rig.store.restore(empty)
        rig.request("backup")
        await asyncio.sleep(5)
        await worker.beat(5)
        held.result = JobResult(result="Failed", step="main")
        await worker.beat(30)
        assert rig.live_jobs() == [], said(rig, "backup-1")

    play(story)


def test_a_hold_counts_under_every_value_once_its_constraint_has_another_key():
    async def story(rig):
        rig.add(kinds.JOB_DEFINITION, "backup", **POD, parameters={"tenant": "", "region": "eu"})
        rig.add(kinds.CONSTRAINT, "db", jobs=["backup"], concurrencyKey="tenant")
        await rig.start()
        rig.add(kinds.JOB_HOLD, "dba", constraint="db", key="a")
        await hold_shows(rig, "Running/Held")
        request(rig, "backup-a", "a")
        await shows(rig, "backup-a", "Queued/Constraint")
        respec(rig, kinds.CONSTRAINT, "db", concurrencyKey="region")
        await asyncio.sleep(10)
        assert rig.live_jobs() == [], status(rig, "dba", kinds.JOB_HOLD)

    play(story)


def test_a_hold_says_that_its_constraint_is_gone():
    async def story(rig):
        await working(rig)
        rig.api.remove(kinds.CONSTRAINT, rig.api.find(kinds.CONSTRAINT, "shop", "db"))
        await asyncio.sleep(10)
        shown = status(rig, "dba", kinds.JOB_HOLD)
        assert (shown["phase"], shown["reason"]) == ("Running", "ConstraintNotFound")

    play(story)


def test_two_failures_under_a_later_constraint_wait_for_a_release():
    async def story(rig):
        for job in ("migrate", "backup"):
            rig.add(kinds.JOB_DEFINITION, job, **POD, **TENANT, holdAfterFailure=True)
        rig.add(kinds.CONSTRAINT, "db", jobs=["backup", "migrate"], maxRunning=2)
        await rig.start()
        for run in ("migrate-1", "backup-1"):
            request(rig, run, "a")
            await end_pod(rig, run, 1)
        await asyncio.sleep(5)
        respec(rig, kinds.CONSTRAINT, "db", maxRunning=1)
        request(rig, "migrate-2", "a")
        request(rig, "backup-2", "a")
        await asyncio.sleep(3000)
        assert {status(rig, run)["reason"] for run in ("migrate-2", "backup-2")} == {"HeldAfterFailure"}
        edit(rig, lasting(rig)[1]["metadata"]["name"], release="the backup left nothing half done")
        await end_pod(rig, "migrate-2", 0)
        await end_pod(rig, "backup-2", 0)

    play(story)


def test_a_failure_and_a_kept_hold_under_a_later_constraint_wait_for_an_abort():
    async def story(rig):
        rig.add(kinds.JOB_DEFINITION, "migrate", **POD, **TENANT, holdAfterFailure=True)
        rig.add(kinds.JOB_DEFINITION, "backup", **POD, **TENANT, retry={"limit": 2, "delay": "30s", "keepHold": True})
        await rig.start()
        for run in ("migrate-1", "backup-1"):
            request(rig, run, "a")
            await end_pod(rig, run, 1)
        await asyncio.sleep(5)
        rig.add(kinds.CONSTRAINT, "db", jobs=["backup", "migrate"])
        request(rig, "migrate-2", "a")
        await asyncio.sleep(3000)
        assert status(rig, "migrate-2")["message"] == "waiting for backup-1 (constraint db)"
        respec(rig, kinds.JOB_RUN, "backup-1", abort=True)
        await end_pod(rig, "migrate-2", 0)

    play(story)


def test_a_repair_is_not_rejected_because_of_runs_that_wait_for_a_failure():
    async def story(rig):
        for job in ("migrate", "backup"):
            rig.add(kinds.JOB_DEFINITION, job, **POD, parameters={"tenant": ""}, holdAfterFailure=True)
        rig.add(kinds.CONSTRAINT, "db", jobs=["backup", "migrate"], concurrencyKey="tenant")
        await rig.start()
        for run, tenant in (("migrate-1", "a"), ("backup-1", "b")):
            request(rig, run, tenant)
            await end_pod(rig, run, 1)
        await asyncio.sleep(5)
        for run, tenant in (("migrate-2", "b"), ("backup-2", "a"), ("migrate-3", "a"), ("backup-3", "b")):
            request(rig, run, tenant)
            await asyncio.sleep(5)
        assert rig.live_jobs(), said(rig, "migrate-2", "backup-2", "migrate-3", "backup-3")

    play(story)


@pytest.mark.parametrize("other", ["b", "a"])
def test_an_older_run_that_is_granted_again_and_again_starves_nobody(other):
    async def story(rig):
        create = rig.api.create

        async def refuse(kind, body, **options):
            if kind == kinds.POD and body["metadata"]["labels"].get(names.JOB_LABEL) == "mail":
                raise Refused(403, "exceeded quota")
            return await create(kind, body, **options)

        rig.api.create = refuse
        rig.add(kinds.JOB_DEFINITION, "mail", **POD, **TENANT)
        rig.add(kinds.JOB_DEFINITION, "vacuum", **POD, **TENANT)
        rig.add(kinds.JOB_DEFINITION, "read", **POD, maxConcurrent=5, whenBusy="Queue")
        rig.add(kinds.CONSTRAINT, "db", jobs=["vacuum"], shared={"jobs": ["read"]})
        await rig.start()
        request(rig, "mail-1", other)
        rig.add(kinds.JOB_RUN, "read-0", job="read")
        await asyncio.sleep(5)
        request(rig, "vacuum-1", "a")
        for n in range(1, 60):
            await asyncio.sleep(5)
            rig.add(kinds.JOB_RUN, f"read-{n}", job="read")
            await asyncio.sleep(55)
            await end_pod(rig, f"read-{n - 1}", 0)
            await asyncio.sleep(1)
            if "vacuum" in rig.live_jobs():
                return
        raise AssertionError(said(rig, "vacuum-1", "mail-1"))

    play(story)


def test_a_hold_says_why_it_waits_while_the_store_is_away():
    async def story(rig):
        await start(rig)
        with store_away(rig):
            rig.add(kinds.JOB_HOLD, "dba", constraint="db")
            request(rig, "backup-b", "b")
            await asyncio.sleep(120)
            assert status(rig, "dba", kinds.JOB_HOLD)["reason"] == "StoreUnavailable"

    play(story)


def test_a_restore_does_not_bring_back_a_hold_that_was_repaired():
    async def story(rig):
        await start(rig, holdAfterFailure=True)
        request(rig, "migrate-1", "a")
        await end_pod(rig, "migrate-1", 1)
        await asyncio.sleep(10)
        copy = rig.store.back_up()
        request(rig, "migrate-2", "a")
        await end_pod(rig, "migrate-2", 0)
        await asyncio.sleep(3700)
        rig.store.restore(copy)
        request(rig, "backup-a", "a")
        await end_pod(rig, "backup-a", 0)

    play(story)


def test_a_hold_after_a_failure_can_be_deleted_together_with_its_job():
    async def story(rig):
        await start(rig, holdAfterFailure=True)
        request(rig, "migrate-1", "a")
        await end_pod(rig, "migrate-1", 1)
        await asyncio.sleep(10)
        for kind in (kinds.JOB_DEFINITION, kinds.CONSTRAINT, kinds.JOB_RUN, kinds.JOB_HOLD):
            for raw in rig.api.all(kind):
                rig.api.remove(kind, raw)
        await asyncio.sleep(7200)
        assert [raw["status"]["message"] for raw in rig.api.all(kinds.JOB_HOLD)] == []

    play(story)


def test_a_hold_lists_no_run_that_it_blocks_only_through_a_run_with_no_worker():
    async def story(rig):
        rig.add(kinds.JOB_DEFINITION, "ship", worker={})
        rig.add(kinds.JOB_DEFINITION, "mail", **POD, whenBusy="Queue")
        rig.add(kinds.CONSTRAINT, "a", jobs=["ship", "mail"])
        rig.add(kinds.CONSTRAINT, "db", jobs=["ship"])
        await rig.start()
        rig.add(kinds.JOB_HOLD, "dba", constraint="db", process=PROCESS)
        await hold_shows(rig, "Running/Held")
        edit(rig, process={"started": True})
        rig.request("ship")
        for n in (1, 2):
            await asyncio.sleep(1)
            rig.add(kinds.JOB_RUN, f"mail-{n}", job="mail")
        await asyncio.sleep(5)
        listed = status(rig, "mail-2")["runId"] in status(rig, "dba", kinds.JOB_HOLD).get("blocks", [])
        await end_pod(rig, "mail-1", 0)
        await end_pod(rig, "mail-2", 0)
        assert not listed

    play(story)


def fault_at(rig, nth, mode):
    """Breaks the nth write. Returns the list of writes."""
    seen, tasks = [], []
    empty = rig.store.back_up()

    async def restart():
        await rig.stop()
        if mode == "wipe":
            rig.store.restore(empty)
        rig.launch(OPTIONS)

    def wrap(owner, name, error):
        real = getattr(owner, name)

        async def call(*args, **options):
            seen.append(name)
            if len(seen) != nth:
                return await real(*args, **options)
            if mode == "late":

                async def later():
                    await asyncio.sleep(7)
                    with suppress(Exception):
                        await real(*args, **options)

                tasks.append(asyncio.create_task(later()))
                raise error("late")
            await real(*args, **options)
            if mode == "lost":
                raise error("lost")
            tasks.append(asyncio.create_task(restart()))
            return await asyncio.sleep(1000)

        setattr(owner, name, call)

    for name in ("create", "mark", "write_metadata", "write_status"):
        wrap(rig.api, name, Unavailable)
    for name in ("save_run", "commit_ledger"):
        wrap(rig.store, name, StoreUnavailable)
    return seen


@pytest.mark.parametrize("mode", ["lost", "late", "crash", "wipe"])
@pytest.mark.parametrize("nth", range(1, 51))
def test_no_single_failed_write_causes_an_overlap_or_a_leak(nth, mode):
    async def story(rig):
        await start(rig, holdAfterFailure=True)
        await asyncio.sleep(3)
        seen, stage, bad = fault_at(rig, nth, mode), ["failed"], []

        def check(*_):
            hold = rig.api.find(kinds.JOB_HOLD, "shop", "dba")
            held = hold and hold.get("status", {}).get("phase") == "Running"
            live = rig.live_jobs()
            if (held and live) or len(live) > 1 or (stage[0] == "failed" and (held or "backup" in live)):
                bad.append((stage[0], held, live))

        rig.api.watchers.append(check)
        request(rig, "migrate-1", "a")
        await until(rig.live_pods)
        rig.add(kinds.JOB_HOLD, "dba", constraint="db", key="a")
        await asyncio.sleep(10)
        request(rig, "backup-a", "a")
        await end_pod(rig, "migrate-1", 1)
        await asyncio.sleep(20)
        request(rig, "migrate-2", "a")
        await until(rig.live_pods)
        stage[0] = "repaired"
        await end_pod(rig, "migrate-2", 0)
        await asyncio.sleep(20)
        if rig.live_pods():
            await end_pod(rig, "backup-a", 0)
        await hold_shows(rig, "Running/Held")
        edit(rig, release="done")
        await asyncio.sleep(20)
        if rig.live_pods():
            await end_pod(rig, "backup-a", 0)
        await asyncio.sleep(40)
        assert (bad, lasting(rig), list(rig.manager.records.active)) == ([], [], [])
        assert [raw["metadata"]["finalizers"] for raw in rig.api.all(kinds.JOB_HOLD)] == [[], []]
        assert status(rig, "backup-a")["phase"] == "Succeeded"
        assert len(seen) >= nth

    play(story)


def test_a_hold_whose_record_is_damaged_ends_with_its_process():
    async def story(rig):
        await working(rig)
        await rig.stop()
        uid = rig.api.find(kinds.JOB_HOLD, "shop", "dba")["metadata"]["uid"]
        rig.store._db.execute("update runs set body = json_set(body, '$.attempts', 7) where id = ?", (uid,))
        await rig.start()
        await asyncio.sleep(5)
        assert rig.live_jobs() == []
        edit(rig, process={"ended": True})
        await end_pod(rig, "backup-a", 0)

    play(story)


def test_a_hold_that_another_operator_has_ended_stays_ended_while_the_watch_lags():
    async def story(rig):
        await start(rig)
        uid = rig.add(kinds.JOB_HOLD, "dba", constraint="db", reason="reindex")["metadata"]["uid"]
        await hold_shows(rig, "Running/Held")
        await asyncio.sleep(2)
        rig.api.watchers.clear()
        (run,) = await rig.store.runs([uid])
        ended = lifecycle.finish(run, lifecycle.aborted(Reason.ABORT_REQUESTED, "enough"), now()).but(revision="other")
        shown = status_of(ended, []).to_json()
        rig.api.change(
            kinds.JOB_HOLD, rig.api.find(kinds.JOB_HOLD, "shop", "dba"), lambda raw: raw.update(status=shown)
        )
        assert await rig.store.save_run(ended, run.revision)
        await rig.manager.records.reload([uid])
        await asyncio.sleep(5)
        assert await rig.store.runs([uid]) == [ended]

    play(story)
