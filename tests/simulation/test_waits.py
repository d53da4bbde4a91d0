"""A record keeps what its run waited for, and that costs no write."""

import asyncio
from collections import Counter

from jobgate.core.model.records import RunQuery
from jobgate.core.run import waits
from jobgate.resources import kinds
from tests.simulation.history import POD
from tests.simulation.rig import play, until
from tests.simulation.test_neighbours import add


async def record(rig, name):
    (run,) = await rig.store.find_runs(RunQuery(name=name))
    return run


async def hand_over(rig, seconds):
    await until(rig.live_pods)
    await asyncio.sleep(seconds)
    rig.finish(*rig.live_pods())
    await asyncio.sleep(1)


async def anywhere(_):
    return True


def test_each_wait_outlasts_the_run_and_a_restart():
    async def story(rig):
        rig.define_rivals()
        await rig.start()
        rig.request("backup")
        await until(rig.live_pods)
        rig.request("migrate")
        await asyncio.sleep(10)
        pause = rig.add(kinds.POLICY, "freeze", jobs=["migrate"], suspend=True)
        await rig.stop()
        await rig.start()
        await hand_over(rig, 20)
        rig.api.remove(kinds.POLICY, pause)
        await hand_over(rig, 1)

        backup, migrate = await record(rig, "backup-1"), await record(rig, "migrate-1")
        blocked, paused = migrate.waits
        assert (migrate.phase, backup.waits) == ("Succeeded", [])
        assert (blocked.reason, blocked.constraint) == ("Constraint", "shop/db")
        assert (blocked.blocker, blocked.blocker_name, blocked.blocker_job) == (backup.id, "backup-1", "backup")
        assert (paused.reason, paused.blocker, paused.constraint) == ("Suspended", None, None)
        assert (blocked.from_, blocked.until) == (migrate.created_at, paused.from_)
        assert paused.until == migrate.attempts[0].bound_at
        answer = await rig.manager.explanation_service.explain_run(migrate, anywhere)
        assert [each.to_json() for each in answer.waits] == [blocked.to_json(), paused.to_json()]
        longest = rig.api.find(kinds.JOB_RUN, "shop", "migrate-1")["status"]["longestWait"]
        assert (longest["reason"], longest["message"]) == ("Suspended", paused.message)

    play(story)


def test_a_finished_run_names_nothing_in_another_namespace():
    async def story(rig):
        rig.add(kinds.JOB_DEFINITION, "backup", **POD)
        add(rig, kinds.JOB_DEFINITION, "other", "secret", **POD)
        add(rig, kinds.CLUSTER_CONSTRAINT, None, "db", jobs=["shop/backup", "other/secret"])
        await rig.start()
        add(rig, kinds.JOB_RUN, "other", "secret-1", job="secret")
        await until(rig.live_pods)
        rig.request("backup")
        await hand_over(rig, 5)
        await hand_over(rig, 1)

        backup, secret = await record(rig, "backup-1"), await record(rig, "secret-1")
        assert [(each.reason, each.constraint) for each in backup.waits] == [("Constraint", "/db")]
        assert [each for each in ("secret", "other/", secret.id) if each in backup.model_dump_json()] == []

    play(story)


def writes_of_a_queue(length):
    writes = Counter()

    async def story(rig):
        save_run = rig.store.save_run

        async def counted(run, expected):
            writes[run.name] += 1
            return await save_run(run, expected)

        rig.store.save_run = counted
        rig.add(kinds.JOB_DEFINITION, "backup", **POD | {"whenBusy": "Queue"})
        await rig.start()
        for number in range(length):
            rig.add(kinds.JOB_RUN, f"backup-{number:02}", job="backup")
            await asyncio.sleep(1)
        for _ in range(length):
            await hand_over(rig, 5)

    play(story)
    return writes


def test_keeping_the_waits_costs_no_write(monkeypatch):
    writes = writes_of_a_queue(12)
    assert len(writes) == 12 and writes["backup-11"] == writes["backup-02"]
    monkeypatch.setattr(waits, "noted", lambda run, *_: run)
    assert writes_of_a_queue(12) == writes
