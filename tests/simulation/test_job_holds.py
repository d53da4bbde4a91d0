"""JobHolds in the real controller: taken by a person, or left by a failure."""

import asyncio

import pytest

from jobgate.core.model.records import RunQuery
from jobgate.core.ports import Refused
from jobgate.resources import kinds, names
from jobgate.resources.base import format_time
from tests.simulation.clock import now
from tests.simulation.history import POD
from tests.simulation.rig import OPTIONS, Rig, play, until
from tests.unit.builders import ANN

TENANT = {"parameters": {"tenant": ""}, "concurrencyKey": "tenant", "whenBusy": "Queue"}
PROCESS = {"host": "laptop", "pid": 7}


async def start(rig, **migrate):
    rig.add(kinds.JOB_DEFINITION, "migrate", **POD, **TENANT, **migrate)
    rig.add(kinds.JOB_DEFINITION, "backup", **POD, **TENANT)
    rig.add(kinds.CONSTRAINT, "db", jobs=["backup", "migrate"], concurrencyKey="tenant")
    await rig.start()


def request(rig, name, tenant):
    return rig.add(kinds.JOB_RUN, name, job=name.partition("-")[0], parameters={"tenant": tenant})


def status(rig, name, kind=kinds.JOB_RUN):
    return rig.api.find(kind, "shop", name).get("status", {})


async def shows(rig, name, state, kind=kinds.JOB_RUN):
    await until(lambda: "{phase}/{reason}".format_map({"phase": "", "reason": ""} | status(rig, name, kind)) == state)
    return status(rig, name, kind)


async def hold_shows(rig, state, name="dba"):
    return await shows(rig, name, state, kinds.JOB_HOLD)


def edit(rig, name="dba", process=None, **spec):
    def change(raw):
        raw["spec"] |= spec | ({"process": raw["spec"]["process"] | process} if process else {})

    rig.api.change(kinds.JOB_HOLD, rig.api.find(kinds.JOB_HOLD, "shop", name), change)


async def working(rig):
    await start(rig)
    rig.add(kinds.JOB_HOLD, "dba", constraint="db", key="a", reason="reindex", process=PROCESS)
    await hold_shows(rig, "Running/Held")
    edit(rig, process={"started": True})
    request(rig, "backup-a", "a")
    await shows(rig, "backup-a", "Queued/Constraint")


async def end_pod(rig, run, code, container="main"):
    def own():
        return [pod for pod in rig.live_pods() if pod["metadata"]["labels"][names.RUN_LABEL] == run]

    await until(own)
    ended = {"exitCode": code, "startedAt": format_time(now()), "finishedAt": format_time(now())}
    field = "containerStatuses" if container == "main" else "initContainerStatuses"
    result = {"phase": "Failed" if code else "Succeeded", field: [{"name": container, "state": {"terminated": ended}}]}
    rig.api.change(kinds.POD, own()[0], lambda raw: raw.update(status=result))


def lasting(rig):
    return [raw for raw in rig.api.all(kinds.JOB_HOLD) if "finishedAt" not in raw.get("status", {})]


async def wipe(rig, restart):
    empty = Rig().store
    rig.store.restore(empty.back_up())
    await empty.close()
    if restart:
        await rig.stop()
        await rig.start()
    rig.manager.queues.wake_scheduler()


def test_a_hold_waits_its_turn_and_keeps_out_only_its_key():
    async def story(rig):
        await start(rig)
        request(rig, "migrate-a", "a")
        await until(rig.live_pods)
        rig.add(kinds.JOB_HOLD, "dba", constraint="db", key="a", reason="reindex")
        assert (await hold_shows(rig, "Queued/Constraint"))[
            "message"
        ] == "waiting for migrate-a (constraint db, tenant=a)"
        await end_pod(rig, "migrate-a", 0)
        assert (await hold_shows(rig, "Running/Held"))["token"]
        request(rig, "backup-a", "a")
        request(rig, "backup-b", "b")
        waiting = await shows(rig, "backup-a", "Queued/Constraint")
        assert waiting["message"] == "waiting for dba, a hold of unknown: reindex (constraint db, tenant=a)"
        await end_pod(rig, "backup-b", 0)

        rig.api.remove(kinds.JOB_HOLD, rig.api.find(kinds.JOB_HOLD, "shop", "dba"))
        await asyncio.sleep(3600)
        assert rig.live_jobs() == []
        edit(rig, release="done")
        await end_pod(rig, "backup-a", 0)
        (record,) = await rig.store.find_runs(RunQuery(job="hold:db"))
        assert (record.phase, record.message, rig.api.all(kinds.JOB_HOLD)) == ("Succeeded", "released: done", [])

    play(story)


def test_a_hold_waits_for_its_constraint_and_for_no_policy():
    async def story(rig):
        rig.add(kinds.POLICY, "all", suspend=True)
        rig.add(kinds.JOB_HOLD, "dba", constraint="db")
        await rig.start()
        await hold_shows(rig, "Queued/ConstraintNotFound")
        rig.define_rivals()
        await hold_shows(rig, "Running/Held")

    play(story)


@pytest.mark.parametrize(("code", "state"), [(0, "Succeeded/Completed"), (3, "Failed/Error")])
def test_a_hold_ends_when_its_process_says_so(code, state):
    async def story(rig):
        await working(rig)
        blocked = status(rig, "backup-a")["runId"]
        await until(lambda: status(rig, "dba", kinds.JOB_HOLD).get("blocks") == [blocked])
        edit(rig, process={"ended": True, "exitCode": code})
        assert (await hold_shows(rig, state))["exitCode"] == code
        await until(rig.live_pods)
        assert rig.api.find(kinds.JOB_HOLD, "shop", "dba")["metadata"]["finalizers"] == []

    play(story)


def test_a_silent_process_keeps_its_hold_until_a_release_that_comes_after_the_silence():
    async def story(rig):
        await working(rig)
        edit(rig, release="too early")
        await hold_shows(rig, "Running/NoEvidence")
        edit(rig, process={"heartbeat": 1})
        await hold_shows(rig, "Running/Held")
        edit(rig, abort=True)
        await hold_shows(rig, "Stopping/NoEvidence")
        await asyncio.sleep(3600)
        assert rig.live_jobs() == []
        edit(rig, release="the laptop is off")
        await hold_shows(rig, "Aborted/Released")
        await until(rig.live_pods)

    play(story)


def test_a_process_that_dies_before_it_begins_leaves_no_hold():
    async def story(rig):
        await start(rig)
        rig.add(kinds.JOB_HOLD, "dba", constraint="db", process=PROCESS)
        await hold_shows(rig, "Running/Held")
        request(rig, "backup-a", "a")
        await hold_shows(rig, "Aborted/Abandoned")
        await until(rig.live_pods)

    play(story)


def test_a_process_that_begins_just_before_it_is_given_up_keeps_its_hold():
    async def story(rig):
        write = rig.api.write_status

        async def late(kind, meta, new):
            if new.get("reason") == "Abandoned":
                edit(rig, process={"started": True})
            return await write(kind, meta, new)

        rig.api.write_status = late
        await start(rig)
        rig.add(kinds.JOB_HOLD, "dba", constraint="db", process=PROCESS)
        await hold_shows(rig, "Running/Held")
        request(rig, "backup-a", "a")
        await asyncio.sleep(100)
        assert (status(rig, "dba", kinds.JOB_HOLD)["reason"], rig.live_jobs()) == ("NoEvidence", [])

    play(story)


@pytest.mark.parametrize("restart", [False, True])
def test_a_hold_outlasts_a_wipe(restart):
    async def story(rig):
        await working(rig)
        token = status(rig, "dba", kinds.JOB_HOLD)["token"]
        await wipe(rig, restart)
        await asyncio.sleep(100)
        (record,) = await rig.store.find_runs(RunQuery(job="hold:db"))
        assert (record.current.token, rig.live_jobs()) == (token, [])
        edit(rig, process={"ended": True})
        await until(rig.live_pods)

    play(story)


def test_a_hold_whose_finalizer_was_removed_by_force_needs_a_release():
    async def story(rig):
        await working(rig)
        raw = rig.api.find(kinds.JOB_HOLD, "shop", "dba")
        rig.api.change(kinds.JOB_HOLD, raw, lambda raw: raw["metadata"].update(finalizers=[]))
        rig.api.remove(kinds.JOB_HOLD, raw)
        await asyncio.sleep(100)
        assert rig.live_jobs() == []
        await rig.manager.run_service.release(raw["metadata"]["uid"], ANN, "checked")
        await until(rig.live_pods)

    play(story)


def test_a_replaced_operator_gives_no_hold_that_its_successor_does_not_count():
    async def story(rig):
        await start(rig)
        write, frozen, thaw = rig.api.write_metadata, asyncio.Event(), asyncio.Event()

        async def slow(*args):
            if not frozen.is_set():
                frozen.set()
                await thaw.wait()
            return await write(*args)

        rig.api.write_metadata = slow
        before = rig.store.back_up()
        rig.add(kinds.JOB_HOLD, "dba", constraint="db")
        await frozen.wait()
        rig.api.watchers.remove(rig._deliver)
        stale = rig.store.back_up()
        rig.store.restore(before)
        rig.add(kinds.JOB_RUN, "backup-a", job="backup", priority="ForceExecution")
        # The successor does not get to write to the JobHold, so the late write still finds it unchanged.
        write_status = rig.api.write_status

        async def not_for_holds(kind, meta, new):
            return await write_status(kind, meta, new) if thaw.is_set() or kind != kinds.JOB_HOLD else None

        rig.api.write_status = not_for_holds
        successor = Rig(beside=rig)
        await successor.start(OPTIONS)
        await until(rig.live_pods)
        await successor.stop()
        rig.store.restore(stale)
        thaw.set()
        await asyncio.sleep(100)
        assert ("token" in status(rig, "dba", kinds.JOB_HOLD), rig.live_jobs()) == (False, ["backup"])

    play(story)


@pytest.mark.parametrize("lose_data", [False, True])
def test_a_failure_keeps_other_jobs_out_until_a_repair_with_the_same_key(lose_data):
    async def story(rig):
        await start(rig, holdAfterFailure=True)
        request(rig, "migrate-1", "a")
        await until(rig.live_pods)
        request(rig, "backup-a", "a")
        await asyncio.sleep(1)
        request(rig, "backup-all", "")
        await end_pod(rig, "migrate-1", 1)
        waiting = await shows(rig, "backup-a", "Queued/HeldAfterFailure")
        assert (
            waiting["message"]
            == "waiting for a successful run of migrate, since migrate-1 failed (constraint db, tenant=a)"
        )
        if lose_data:
            await wipe(rig, restart=True)

        request(rig, "migrate-2", "b")
        await end_pod(rig, "migrate-2", 0)
        request(rig, "migrate-3", "a")
        await end_pod(rig, "migrate-3", 1)
        await asyncio.sleep(60)
        assert (len(lasting(rig)), rig.live_jobs()) == (1, [])

        request(rig, "migrate-4", "a")
        await end_pod(rig, "migrate-4", 0)
        await end_pod(rig, "backup-a", 0)
        await end_pod(rig, "backup-all", 0)
        assert [raw["status"]["reason"] for raw in rig.api.all(kinds.JOB_HOLD)] == ["Superseded", "Repaired"]
        await asyncio.sleep(3700)
        assert rig.api.all(kinds.JOB_HOLD) == []

    play(story)


def test_no_other_job_runs_between_a_failed_attempt_and_its_retry():
    async def story(rig):
        await start(rig, holdAfterFailure=True, retry={"limit": 1, "delay": "30s"})
        request(rig, "migrate-1", "a")
        await until(rig.live_pods)
        request(rig, "backup-a", "a")
        await end_pod(rig, "migrate-1", 1)
        await until(rig.live_pods)
        assert rig.live_jobs() == ["migrate"]
        await end_pod(rig, "migrate-1", 0)
        await end_pod(rig, "backup-a", 0)

    play(story)


def test_a_run_that_began_before_the_failure_does_not_repair_it():
    async def story(rig):
        await start(rig, holdAfterFailure=True, maxConcurrent=2)
        for name in ("migrate-1", "migrate-2"):
            request(rig, name, "a")
        await until(lambda: len(rig.live_pods()) == 2)
        await end_pod(rig, "migrate-1", 1)
        await until(lambda: lasting(rig))
        await end_pod(rig, "migrate-2", 0)
        await asyncio.sleep(60)
        (hold,) = lasting(rig)
        edit(rig, hold["metadata"]["name"], release="mended by hand")
        await hold_shows(rig, "Succeeded/Released", hold["metadata"]["name"])

    play(story)


def test_a_failure_before_the_main_step_leaves_no_hold():
    async def story(rig):
        await start(rig, holdAfterFailure=True, prepare={"command": ["check"]})
        request(rig, "migrate-1", "a")
        await end_pod(rig, "migrate-1", 1, "jobgate-prepare")
        await shows(rig, "migrate-1", "Failed/Error")
        assert rig.api.all(kinds.JOB_HOLD) == []

    play(story)


def test_an_attempt_stays_open_while_its_hold_is_refused():
    async def story(rig):
        create, refusing = rig.api.create, [True]

        async def refuse(kind, body, **options):
            if kind == kinds.JOB_HOLD and refusing:
                raise Refused(403, "exceeded quota")
            return await create(kind, body, **options)

        rig.api.create = refuse
        await start(rig, holdAfterFailure=True)
        request(rig, "migrate-1", "a")
        await until(rig.live_pods)
        request(rig, "backup-a", "a")
        await end_pod(rig, "migrate-1", 1)
        await until(lambda: status(rig, "migrate-1").get("reason") == "Stuck")
        assert rig.live_jobs() == []
        refusing.clear()
        await shows(rig, "backup-a", "Queued/HeldAfterFailure")

    play(story)
