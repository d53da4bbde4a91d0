"""A restarted kubelet may reject a running pod, and says so before it has killed the containers."""

import asyncio

import pytest

from jobgate.resources import kinds
from jobgate.resources.base import format_time
from tests.simulation.claiming import define, start_busy_worker
from tests.simulation.clock import now
from tests.simulation.rig import play, until
from tests.simulation.test_damage import order

REJECTED = {"phase": "Failed", "reason": "NodeAffinity", "message": "Pod was rejected"}


def node_status(status):
    return {"conditions": [{"type": "Ready", "status": status, "lastTransitionTime": format_time(now())}]}


def set_node(rig, status):
    rig.api.change(kinds.NODE, rig.api.find(kinds.NODE, "", "n1"), lambda raw: raw.update(status=node_status(status)))


def reject(rig, pod):
    rig.api.change(kinds.POD, pod, lambda raw: raw.update(status=REJECTED))


async def backup_runs_and_migrate_waits(rig):
    rig.api.add(kinds.NODE, {"metadata": {"name": "n1"}, "status": node_status("True")})
    rig.define_rivals()
    await rig.start()
    rig.request("backup")
    await until(rig.live_pods)
    (pod,) = rig.live_pods()

    def edit(raw):
        raw["spec"]["nodeName"] = "n1"
        state = {"running": {"startedAt": format_time(now())}}
        raw["status"] = {"phase": "Running", "containerStatuses": [{"name": "main", "state": state}]}

    rig.api.change(kinds.POD, pod, edit)
    await until(lambda: rig.reason("backup") == "Running")
    rig.request("migrate")
    await until(lambda: rig.reason("migrate") == "Constraint")
    return pod


@pytest.mark.parametrize("before", ["nothing", "abort", "wipe"])
def test_a_rejected_pod_keeps_its_hold_for_90_seconds(before):
    async def story(rig):
        empty = rig.store.back_up()
        pod = await backup_runs_and_migrate_waits(rig)
        if before == "abort":
            set_node(rig, "Unknown")
            order(rig, "backup-1", abort=True)
            await asyncio.sleep(200)
            set_node(rig, "True")
        reject(rig, pod)
        await asyncio.sleep(1)
        if before == "wipe":
            assert rig.live_jobs() == []
            rig.store.restore(empty)
            rig.manager.scheduler.request_resync()
        await asyncio.sleep(88)
        assert rig.live_jobs() == []
        await until(rig.live_pods, seconds=3)

    play(story)


def test_a_rejected_pod_of_a_worker_keeps_its_hold_while_the_worker_is_heard():
    async def story(rig):
        define(rig)
        await rig.start()
        worker, _ = await start_busy_worker(rig, in_pod=True)
        await worker.beat(3)
        rig.request("backup")
        await until(lambda: rig.reason("backup") == "Constraint")
        reject(rig, worker.pod)
        rig.manager.scheduler.request_resync()
        await worker.beat(5)
        assert (rig.live_jobs(), rig.reason("ship")) == ([], "Running")
        await until(lambda: rig.live_jobs() == ["backup"], seconds=90)

    play(story)


def test_a_pod_that_is_rejected_before_it_starts_says_so_and_costs_no_attempt():
    async def story(rig):
        rig.api.add(kinds.NODE, {"metadata": {"name": "n1"}, "status": node_status("True")})
        rig.define_rivals()
        await rig.start()
        rig.request("backup")
        await until(rig.live_pods)
        reject(rig, rig.api.change(kinds.POD, *rig.live_pods(), lambda raw: raw["spec"].update(nodeName="n1")))
        await until(lambda: rig.reason("backup") == "NodeAffinity", seconds=2)
        await until(lambda: rig.reason("backup") == "Launched", seconds=100)
        assert rig.api.find(kinds.JOB_RUN, "shop", "backup-1")["status"]["attempt"] == 1

    play(story)


@pytest.mark.parametrize("sign", ["an Event", "its Events may have expired"])
def test_a_rejected_pod_that_ran_unseen_is_not_started_again(sign):
    async def story(rig):
        rig.api.add(kinds.NODE, {"metadata": {"name": "n1"}, "status": node_status("True")})
        rig.define_rivals()
        await rig.start()
        rig.request("backup")
        await until(rig.live_pods)
        await rig.stop()
        pod = rig.api.change(kinds.POD, *rig.live_pods(), lambda raw: raw["spec"].update(nodeName="n1"))
        if sign == "an Event":
            subject = {"uid": pod["metadata"]["uid"]}
            rig.api.add(
                kinds.EVENT, {"metadata": {"namespace": "shop"}, "involvedObject": subject, "reason": "Started"}
            )
        await asyncio.sleep(60 if sign == "an Event" else 7200)
        reject(rig, pod)
        await rig.start()
        await asyncio.sleep(120)
        status = rig.api.find(kinds.JOB_RUN, "shop", "backup-1")["status"]
        assert (status["phase"], status["reason"], rig.live_jobs()) == ("Failed", "NodeAffinity", [])

    play(story)
