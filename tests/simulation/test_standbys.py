"""A takeover by a replica that has kept the definitions."""

import asyncio

import pytest

from jobgate.controller.manager import Manager
from jobgate.controller.runtime.cluster_cache import definitions_informer
from jobgate.controller.runtime.warm_informer import WarmInformer
from jobgate.core.ports import StoreUnavailable
from jobgate.resources import kinds
from tests.simulation.clock import now
from tests.simulation.history import POD, play as play_history, with_only
from tests.simulation.promises import Broken
from tests.simulation.rig import OPTIONS, play, until

DB = {"db": "catalog"}
IDLE = 25


async def skip(_):
    pass


async def standby_of(rig, namespaces=()):
    jobs = definitions_informer(rig.api, namespaces)
    for namespace in jobs.watches:
        await jobs.begin_watch(namespace, lambda raw: None)
    return jobs


async def follow(rig, jobs, position, after):
    await asyncio.sleep(after)
    while True:
        change = await rig.api.definition_change(position)
        jobs.follow(change.key.namespace if jobs.watches != [""] else "", change.raw, change.gone)
        position += 1


def take_over(rig, jobs):
    rig.api.watchers[:] = [lambda kind, *event: kind == jobs.kind or rig._deliver(kind, *event)]
    rig.manager = Manager(rig.store, rig.api, OPTIONS, now, jobs)
    rig.running = asyncio.create_task(rig.manager.run())


def note_listings(rig):
    list_all, listed = rig.api.list_all, []

    async def noting(kind, keep, namespace=""):
        listed.extend([namespace] if kind == kinds.JOB_DEFINITION else [])
        return await list_all(kind, keep, namespace)

    rig.api.list_all = noting
    return listed


@pytest.mark.parametrize(
    ("namespaces", "watch_delay", "catches_up", "listings", "running"),
    [
        ((), 3, True, [], ["backup"]),
        (("shop", "empty"), 3, True, ["empty"], ["backup"]),
        ((), 1000, True, [""], ["backup"]),
        ((), 1000, False, [], ["backup", "migrate"]),
    ],
    ids=["a late watch", "a watch for each namespace", "a stalled watch", "without the safeguard"],
)
def test_a_label_that_the_last_leader_has_shown_counts(
    namespaces, watch_delay, catches_up, listings, running, monkeypatch
):
    if not catches_up:
        monkeypatch.setattr(WarmInformer, "catch_up", skip)

    async def story(rig):
        for number in range(IDLE):
            rig.add(kinds.JOB_DEFINITION, f"idle-{number}", **POD)
        rig.add(kinds.JOB_DEFINITION, "backup", **POD)
        migrate = rig.add(kinds.JOB_DEFINITION, "migrate", **POD, schedule={"cron": "57 0 * * *"})
        rig.add(kinds.CONSTRAINT, "db", jobs=["backup"], selector={"matchLabels": DB})
        rig.request("backup")
        await rig.start()
        await asyncio.sleep(3)
        jobs, position = await standby_of(rig, namespaces), len(rig.api.definition_changes)

        rig.api.change(kinds.JOB_DEFINITION, migrate, lambda raw: raw["metadata"].update(labels=DB))
        await until(lambda: "migrate" in rig.api.find(kinds.CONSTRAINT, "shop", "db")["status"]["members"])
        await rig.stop()
        await asyncio.sleep(80)  # Now its tick is due.
        listed, watch = note_listings(rig), asyncio.create_task(follow(rig, jobs, position, watch_delay))
        take_over(rig, jobs)
        await until(lambda: rig.manager.records.of_job("shop/migrate"))
        await asyncio.sleep(5)
        watch.cancel()
        assert (listed, rig.live_jobs()) == (listings, running)
        assert not any("watchProbe" in raw["status"] for raw in rig.api.all(kinds.JOB_DEFINITION))

    play(story)


def test_a_tick_that_is_due_does_not_wait_for_the_first_passes_of_idle_jobs():
    async def story(rig):
        save = rig.store.save_cursors

        async def slowly(*args):
            await asyncio.sleep(1)
            return await save(*args)

        rig.store.save_cursors = slowly
        for number in range(200):
            rig.add(kinds.JOB_DEFINITION, f"idle-{number}", **POD, schedule={"cron": "0 12 * * *"})
        rig.add(kinds.JOB_DEFINITION, "due", **POD, schedule={"cron": "57 0 * * *"})
        await asyncio.sleep(80)
        await rig.start()
        await until(rig.live_pods, seconds=2)
        await until(lambda: rig.manager.cursors.of("shop/idle-199").ticks, seconds=300)

    play(story)


def test_an_earlier_request_shows_that_the_new_leader_cannot_use_its_store():
    async def story(rig):
        async def away():
            raise StoreUnavailable("away")

        rig.add(kinds.JOB_DEFINITION, "backup", **POD)
        rig.request("backup")
        rig.store.read_ledger = away
        take_over(rig, await standby_of(rig))
        await until(lambda: rig.reason("backup") == "StoreUnavailable", seconds=2)

    play(story)


def test_the_histories_notice_a_leader_that_does_not_catch_up(monkeypatch):
    monkeypatch.setattr(WarmInformer, "catch_up", skip)
    with pytest.raises(Broken, match="a leader has an outdated"):
        play_history(3, with_only(crash=30))
