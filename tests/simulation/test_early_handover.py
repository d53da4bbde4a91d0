"""The next run starts once the kubelet has seen every container exit. The result follows with the final phase."""

import asyncio
from datetime import timedelta

import pytest

from jobgate.core.executors import freeing_holds
from jobgate.core.model import pods
from jobgate.core.model.records import RunQuery
from jobgate.resources import kinds, names
from jobgate.resources.base import format_time
from jobgate.tools import overlaps
from tests.simulation.clock import now
from tests.simulation.history import POD, with_sidecar
from tests.simulation.nodes import RESTARTS_ALL
from tests.simulation.rig import play, until
from tests.unit.builders import constraint


def show_exit(rig, pod):
    state = {"terminated": {"exitCode": 0, "startedAt": format_time(now()), "finishedAt": format_time(now())}}

    def edit(raw):
        raw["spec"]["nodeName"] = "n1"
        inits = [{"name": each["name"], "state": state} for each in raw["spec"].get("initContainers", [])]
        statuses = {"initContainerStatuses": inits, "containerStatuses": [{"name": "main", "state": state}]}
        raw["status"] = {"phase": "Running", **statuses}

    rig.api.change(kinds.POD, pod, edit)


def show_phase(rig, pod, **status):
    rig.api.change(kinds.POD, pod, lambda raw: raw["status"].update(status))


async def start(rig):
    rig.api.add(kinds.NODE, {"metadata": {"name": "n1"}})
    await rig.start()


async def exit_before_a_rival(rig, **spec):
    """Returns the backup's pod, which has no final phase, and the record as it was before the exit."""
    rig.add(kinds.JOB_DEFINITION, "backup", **POD | spec)
    rig.add(kinds.JOB_DEFINITION, "migrate", **POD)
    rig.add(kinds.CONSTRAINT, "db", jobs=["backup", "migrate"])
    await start(rig)
    rig.request("backup")
    await until(rig.live_pods)
    (pod,) = rig.live_pods()
    rig.request("migrate")
    await until(lambda: rig.reason("migrate") == "Constraint")
    copy = rig.store.back_up()
    show_exit(rig, pod)
    await asyncio.sleep(2)
    return pod, copy


async def audited_overlaps(rig):
    periods = overlaps.periods_of(await rig.store.find_runs(RunQuery()), skew=timedelta(0))
    return list(overlaps.of_constraint(periods, constraint("backup", "migrate", namespace="shop")))


@pytest.mark.parametrize(
    ("final", "reason"),
    [
        ({"phase": "Succeeded"}, "Completed"),
        ({"phase": "Failed", "reason": "Evicted"}, "Evicted"),
        ({"phase": "Failed", "reason": "DeadlineExceeded"}, "DeadlineExceeded"),
    ],
)
def test_a_rival_starts_at_the_exit_and_a_child_only_after_the_result(final, reason):
    async def story(rig):
        rig.add(kinds.JOB_DEFINITION, "upload", after={"jobs": ["backup"]}, **POD)
        pod, _ = await exit_before_a_rival(rig, timeouts={"execution": "1s"})
        assert (rig.live_jobs(), rig.reason("backup")) == (["backup", "migrate"], "AwaitingResult")
        job = rig.api.find(kinds.JOB_DEFINITION, "shop", "backup")["status"]
        assert (job["state"], job["running"]) == ("Running", 0)
        show_phase(rig, pod, **final)
        await asyncio.sleep(2)
        assert (rig.reason("backup"), "upload" in rig.live_jobs()) == (reason, reason == "Completed")
        backup, migrate = (rig.api.find(kinds.JOB_RUN, "shop", name)["status"] for name in ("backup-1", "migrate-1"))
        (successor,) = await rig.store.runs([migrate["runId"]])
        assert backup["finishedAt"] <= format_time(successor.current.bound_at)
        assert await audited_overlaps(rig) == []

    play(story)


async def evicted_with_exit_code_0(rig, spec):
    pod, _ = await exit_before_a_rival(rig, **spec)
    show_phase(rig, pod, phase="Failed", reason="Evicted")
    await asyncio.sleep(2)
    assert rig.live_jobs() == [], "another job started after the failure"


@pytest.mark.parametrize("spec", [{"holdAfterFailure": True}, {"retry": {"limit": 1, "keepHold": True}}], ids=str)
def test_an_exit_with_code_0_frees_no_hold_that_a_failure_would_keep(spec, monkeypatch):
    play(lambda rig: evicted_with_exit_code_0(rig, spec))
    monkeypatch.setattr(freeing_holds, "_may_need_hold", lambda run, pod: False)
    with pytest.raises(AssertionError, match="started after the failure"):
        play(lambda rig: evicted_with_exit_code_0(rig, spec))


async def restarted_after_the_exit(rig):
    await exit_before_a_rival(rig, **with_sidecar(**RESTARTS_ALL))
    assert rig.live_jobs() == ["backup"], "another job started beside a pod that restarts"


def test_a_pod_that_can_restart_keeps_its_hold(monkeypatch):
    play(restarted_after_the_exit)
    monkeypatch.setattr(pods, "_ends_with_containers", lambda spec: True)
    with pytest.raises(AssertionError, match="beside a pod that restarts"):
        play(restarted_after_the_exit)


@pytest.mark.parametrize("loss", ["restart", "wipe", "restore", "restore after the pod is gone"])
def test_a_new_operator_does_not_count_the_ended_pod_against_its_successor(loss):
    async def story(rig):
        empty = rig.store.back_up()
        pod, copy = await exit_before_a_rival(rig)
        if "gone" in loss:
            show_phase(rig, pod, phase="Succeeded")
            await asyncio.sleep(2)
            rig.api.remove(kinds.POD, pod, force=True)
        await rig.stop()
        if loss != "restart":
            rig.store.restore(empty if loss == "wipe" else copy)
        await rig.start()
        await asyncio.sleep(5)
        assert [hold.job.name for hold in rig.manager.semaphore.holds()] == ["migrate"]
        assert await audited_overlaps(rig) == []
        show_phase(rig, pod, phase="Succeeded")
        await until(lambda: rig.reason("backup") == "Completed")
        assert await audited_overlaps(rig) == []

    play(story)


def test_a_job_that_awaits_a_result_is_not_busy():
    async def story(rig):
        rig.add(kinds.JOB_DEFINITION, "backup", whenBusy="Reject", **POD)
        await start(rig)
        rig.request("backup")
        await until(rig.live_pods)
        show_exit(rig, rig.live_pods()[0])
        await until(lambda: rig.reason("backup") == "AwaitingResult")
        rig.add(kinds.JOB_RUN, "backup-2", job="backup")
        await until(lambda: len(rig.live_pods()) == 2, seconds=1)

    play(story)


def test_the_next_slice_starts_at_the_exit_and_a_dependent_slice_after_the_result():
    async def story(rig):
        slices = {"start": format_time(now() - timedelta(hours=2)), "step": "1h"}
        rig.add(kinds.JOB_DEFINITION, "load", slices=slices, **POD)
        rig.add(kinds.JOB_DEFINITION, "sum", slices=slices | {"after": ["load"]}, **POD)
        await start(rig)
        await until(rig.live_pods)
        (pod,) = rig.live_pods()
        assert pod["metadata"]["labels"][names.JOB_LABEL] == "load"
        show_exit(rig, pod)
        await asyncio.sleep(1)
        assert rig.live_jobs() == ["load", "load"]
        show_phase(rig, pod, phase="Succeeded")
        await until(lambda: rig.live_jobs() == ["load", "sum"], seconds=2)

    play(story)


def test_a_rerun_of_a_slice_waits_for_the_result_of_its_range():
    async def story(rig):
        slices = {"start": format_time(now() - timedelta(hours=1)), "step": "1h"}
        rig.add(kinds.JOB_DEFINITION, "load", slices=slices, **POD)
        await start(rig)
        await until(rig.live_pods)
        rig.finish(rig.live_pods()[0])
        await asyncio.sleep(1)
        (first,) = await rig.store.find_runs(RunQuery())
        rig.add(kinds.JOB_RUN, "again-1", job="load", rerunOf=first.id)
        await until(rig.live_pods)
        show_exit(rig, pod := rig.live_pods()[0])
        rig.request("load", rerunOf=first.id)
        await until(lambda: rig.reason("load") == "NoFreeSlot")
        await asyncio.sleep(5)
        assert rig.reason("load") == "NoFreeSlot"
        show_phase(rig, pod, phase="Succeeded")
        await until(lambda: rig.reason("load") == "Launched", seconds=1)

    play(story)


def test_a_parent_does_not_replace_the_input_of_a_slice_that_awaits_its_result():
    async def story(rig):
        slices = {"start": format_time(now() - timedelta(hours=1)), "step": "1h"}
        rig.add(kinds.JOB_DEFINITION, "load", slices=slices, **POD)
        rig.add(kinds.JOB_DEFINITION, "sum", slices=slices | {"after": ["load"]}, **POD)
        await start(rig)
        await until(rig.live_pods)
        rig.finish(rig.live_pods()[0])
        await until(lambda: rig.live_jobs() == ["sum"])
        show_exit(rig, rig.live_pods()[0])
        await asyncio.sleep(1)
        (first,) = await rig.store.find_runs(RunQuery(job="load"))
        rig.request("load", rerunOf=first.id)
        await asyncio.sleep(5)
        assert (rig.reason("load"), rig.live_jobs()) == ("WaitingForChild", ["sum"])

    play(story)
