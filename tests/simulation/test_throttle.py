"""While launches keep the API server busy, what nobody waits for is put off, and nothing else is."""

import asyncio
import itertools

import pytest

from jobgate.resources import kinds, names
from tests.simulation.history import POD
from tests.simulation.rig import play, until


def job_of(pod):
    return pod["metadata"]["labels"][names.JOB_LABEL]


def slow_down_pods(rig, job, seconds):
    create = rig.api.create

    async def slowly(kind, body, *, dry_run=False):
        if kind == kinds.POD and not dry_run and job_of(body) == job:
            await asyncio.sleep(seconds)
        return await create(kind, body, dry_run=dry_run)

    rig.api.create = slowly


async def begin_burst(rig):
    """Another job keeps five creates under way."""

    async def keep_asking():
        for number in itertools.count():
            metadata = {"namespace": "shop", "name": f"bulk-{number}"}
            rig.api.add(kinds.JOB_RUN, {"metadata": metadata, "spec": {"job": "bulk"}})
            await asyncio.sleep(2)

    slow_down_pods(rig, "bulk", 10)
    bulk = {"metadata": {"namespace": "shop", "name": "bulk"}, "spec": POD | {"maxConcurrent": 1000}}
    rig.api.add(kinds.JOB_DEFINITION, bulk)
    rig.api.add(kinds.NODE, {"metadata": {"name": "n1"}, "spec": {}})
    rig.add(kinds.JOB_DEFINITION, "backup", **POD)
    await rig.start()
    rig.asking = asyncio.create_task(keep_asking())
    await asyncio.sleep(10)


def own_pod(rig):
    return next((pod for pod in rig.api.all(kinds.POD) if job_of(pod) == "backup"), None)


def job_status(rig):
    return rig.api.find(kinds.JOB_DEFINITION, "shop", "backup").get("status", {})


async def start_backup(rig):
    request = rig.request("backup")
    await until(lambda: "backup" in rig.live_jobs(), seconds=1)
    status = {"phase": "Running", "containerStatuses": [{"name": "main", "state": {"running": {}}}]}
    rig.api.change(
        kinds.POD, own_pod(rig), lambda raw: raw.update(status=status, spec=raw["spec"] | {"nodeName": "n1"})
    )
    return request


def test_an_interim_status_waits_but_not_for_ever_and_the_mark_against_reruns_not_at_all():
    async def story(rig):
        await begin_burst(rig)
        await start_backup(rig)
        await asyncio.sleep(1)
        assert names.ADMITTED_ANNOTATION in rig.api.find(kinds.JOB_RUN, "shop", "backup-1")["metadata"]["annotations"]
        await asyncio.sleep(17)
        assert rig.reason("backup") is None
        await until(lambda: rig.reason("backup") == "Running", seconds=4)

    play(story)


def test_the_result_and_the_log_are_saved_at_once_and_the_tidying_follows():
    async def story(rig):
        await begin_burst(rig)
        reads, read_log = [], rig.api.read_log
        rig.api.read_log = lambda *what: reads.append(what) or read_log(*what)
        request = await start_backup(rig)
        rig.finish(own_pod(rig))
        await until(lambda: rig.reason("backup") == "Completed", seconds=1)
        await asyncio.sleep(1)
        assert await rig.store.logs(request["metadata"]["uid"]) == {1: "output\n"}
        assert own_pod(rig)["metadata"]["finalizers"] and "lastResult" not in job_status(rig)
        await until(lambda: not own_pod(rig)["metadata"]["finalizers"] and "lastResult" in job_status(rig), seconds=62)
        assert len(reads) == 1

    play(story)


def test_the_tidying_follows_as_soon_as_the_burst_is_over():
    async def story(rig):
        await begin_burst(rig)
        await start_backup(rig)
        rig.finish(own_pod(rig))
        rig.asking.cancel()
        await until(lambda: not own_pod(rig)["metadata"]["finalizers"] and "lastResult" in job_status(rig), seconds=8)

    play(story)


def test_a_client_that_waits_for_an_answer_gets_one():
    async def story(rig):
        await begin_burst(rig)
        metadata = {"namespace": "shop", "name": "backup-1", "labels": {names.CREATED_BY_LABEL: names.BY_CLIENT}}
        rig.api.add(kinds.JOB_RUN, {"metadata": metadata, "spec": {"job": "backup"}})
        await until(lambda: rig.reason("backup"), seconds=1)

    play(story)


def test_an_abort_is_answered():
    async def story(rig):
        await begin_burst(rig)
        request = await start_backup(rig)
        rig.api.change(kinds.JOB_RUN, request, lambda raw: raw["spec"].update(abort=True))
        await until(lambda: rig.reason("backup") == "AbortRequested", seconds=1)

    play(story)


def test_a_paused_job_shows_what_still_runs():
    async def story(rig):
        await begin_burst(rig)
        await start_backup(rig)
        rig.add(kinds.POLICY, "maintenance", suspend=True)
        await until(lambda: (job_status(rig)["state"], job_status(rig)["running"]) == ("Suspended", 1), seconds=1)
        rig.finish(own_pod(rig))
        await until(lambda: job_status(rig)["running"] == 0, seconds=2)

    play(story)


def test_a_pause_that_comes_while_the_pod_is_being_created_keeps_it_from_running():
    async def story(rig):
        slow_down_pods(rig, "backup", 10)
        rig.add(kinds.JOB_DEFINITION, "backup", **POD)
        await rig.start()
        rig.request("backup")
        await until(lambda: rig.manager.semaphore.holds())
        await asyncio.sleep(1)
        rig.add(kinds.POLICY, "maintenance", suspend=True)
        await until(lambda: rig.reason("backup") == "Suspended" or rig.live_pods())
        assert rig.live_pods() == []
        await until(lambda: not rig.api.all(kinds.POD) and not rig.manager.semaphore.holds())
        await until(lambda: (job_status(rig)["running"], job_status(rig)["queued"]) == (0, 1), seconds=2)

    play(story)


@pytest.mark.parametrize("change", ["abort", "delete", "exclude"])
def test_a_gate_stays_shut_after_a_change_that_comes_while_it_waits_for_its_turn(change):
    async def story(rig):
        container = {"name": "main", "env": [{"name": f"V{number}", "value": "x" * 10_000} for number in range(11)]}
        rig.add(kinds.JOB_DEFINITION, "backup", template={"spec": {"containers": [container]}})
        slow_down_pods(rig, "backup", 1)
        await rig.start()
        opened, open_gate = [], rig.api.open_gate
        rig.api.open_gate = lambda pod: opened.append(pod.uid) or open_gate(pod)
        request = rig.request("backup")
        await until(lambda: own_pod(rig))
        first = own_pod(rig)["metadata"]["uid"]
        await asyncio.sleep(0.5)
        if change == "abort":
            rig.api.change(kinds.JOB_RUN, request, lambda raw: raw["spec"].update(abort=True))
        elif change == "delete":
            rig.api.remove(kinds.JOB_RUN, request)
        else:
            rig.add(kinds.POLICY, "repair", excludedNodes=["n1"])
        await asyncio.sleep(30)
        assert (first in opened, len(opened)) == (False, change == "exclude")

    play(story)
