"""jobgate beside the Job and CronJob controllers, with pods finished by a status patch."""

import asyncio
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime

from benchmarks.results import Row, median, spread
from benchmarks.rig import POD, Rig, each, job_of
from jobgate.resources.base import Json
from tests.support.kube import Namespace

HANDOVERS = 20
BURST = 200
# Run first and not timed, so that a controller is known to be at work, and emulated code has been translated.
WARM_UP = 10
SCHEDULES = 500
# Pods live this long, so that each handover starts with the controller at rest.
_POD_SECONDS = 1.5


async def handovers(rig: Rig, namespace: str, count: int, *jobs: str) -> list[float]:
    """Between the pods of these jobs, or between pods that are not jobgate's if none is named."""
    times: list[float] = []
    sent = None
    async for pod in rig.schedulable(namespace):
        if job_of(pod) not in (jobs or [None]) or pod["status"]["phase"] != "Pending":
            continue
        if sent:
            times.append(time.perf_counter() - sent)
        if len(times) == count:
            await rig.finish(pod)
            break
        await asyncio.sleep(_POD_SECONDS)
        sent = await rig.finish(pod)
    return times


async def queue(rig: Rig, namespace: str, job: str, count: int, **spec: object) -> None:
    await rig.create(namespace, "JobDefinition", job, {"template": POD, "whenBusy": "Queue", **spec})
    await each(range(count), lambda number: rig.create(namespace, "JobRun", f"{job}-{number}", {"job": job}))


def has_status(raw: Json) -> bool:
    return raw.get("status", {}).get("reason", "Admitted") != "Admitted" and "status" in raw


async def handover(rig: Rig) -> AsyncIterator[Row]:
    namespace = await rig.fresh_namespace()
    await rig.create(namespace, "Job", "chain", {"template": POD, "parallelism": 1, "completions": HANDOVERS + 1})
    theirs = await handovers(rig, namespace, HANDOVERS)
    namespace = await rig.fresh_namespace()
    rig.operator.lead()
    await queue(rig, namespace, "chain", HANDOVERS + 1)
    await rig.until(namespace, "JobRun", HANDOVERS + 1, has_status)
    with rig.profile(f"{HANDOVERS} handovers"):
        ours = await handovers(rig, namespace, HANDOVERS, "chain")
    ratio = median(theirs) / median(ours)
    yield Row("Handover, p50 / p99", f"{spread(ours)}; Job {spread(theirs)}: {ratio:.1f}x", "12x", ratio >= 12)


def _complete(raw: Json) -> bool:
    return any(each["type"] == "Complete" for each in raw.get("status", {}).get("conditions", []))


async def _burst(rig: Rig, namespace: str, kind: str, count: int) -> float:
    async def kubelet() -> None:
        async with asyncio.TaskGroup() as tasks:
            async for pod in rig.schedulable(namespace):
                tasks.create_task(rig.finish(pod))

    def submit(number: int) -> "asyncio.Future[None]":
        spec = {"template": POD} if kind == "Job" else {"job": f"job-{number}"}
        return asyncio.ensure_future(rig.create(namespace, kind, f"run-{number}", spec))

    playing, start = asyncio.create_task(kubelet()), time.perf_counter()
    await asyncio.gather(each(range(count), submit), rig.until(namespace, kind, count, _complete))
    playing.cancel()
    return time.perf_counter() - start


async def _settled(rig: Rig, namespace: str, count: int) -> None:
    """Until the operator has nothing more to write about these runs."""
    await rig.until(
        namespace,
        "JobDefinition",
        count,
        lambda raw: raw.get("status", {}).get("lastResult") and not raw["status"]["running"],
    )
    await rig.until(namespace, "Pod", count, lambda raw: not raw["metadata"].get("finalizers"))


async def burst(rig: Rig) -> AsyncIterator[Row]:
    theirs = []
    for qps in (None, 1000):
        namespace = await rig.fresh_namespace(qps)
        await _burst(rig, Namespace(rig.kube, f"{namespace}-warm").name, "Job", WARM_UP)
        with rig.profile(f"the burst of Jobs at {qps or 'the default'} QPS"):
            theirs.append(await _burst(rig, namespace, "Job", BURST))
    namespace = await rig.fresh_namespace()
    rig.operator.lead()
    await each(range(BURST), lambda number: rig.create(namespace, "JobDefinition", f"job-{number}", {"template": POD}))
    await rig.until(namespace, "JobDefinition", BURST, lambda raw: "status" in raw)
    warm = Namespace(rig.kube, f"{namespace}-warm").name
    await each(range(WARM_UP), lambda number: rig.create(warm, "JobDefinition", f"job-{number}", {"template": POD}))
    await _burst(rig, warm, "JobRun", WARM_UP)
    await _settled(rig, warm, WARM_UP)
    before = await rig.writes()
    with rig.profile("the burst"):
        ours = await _burst(rig, namespace, "JobRun", BURST)
    await _settled(rig, namespace, BURST)
    writes = await rig.writes() - before

    seen = f"{ours:.1f} s; Job {theirs[0]:.1f} s: {theirs[0] / ours:.1f}x"
    yield Row(f"{BURST} runs of {BURST} jobs", seen, "2.5x", theirs[0] / ours >= 2.5)
    yield Row(
        "The same, Job controller at 1000 QPS",
        f"Job {theirs[1]:.1f} s: {theirs[1] / ours:.2f}x",
        "1.1x",
        theirs[1] / ours >= 1.1,
    )
    own = (
        "POST pods",
        "PATCH pods",
        "PATCH jobruns",
        "PATCH jobruns/status",
        "PATCH jobdefinitions/status",
        "POST events",
    )
    per_run = {name: writes[name] / BURST for name in own if writes[name]}
    detail = ", ".join(f"{name} {count:.1f}" for name, count in per_run.items())
    yield Row(
        "Kubernetes writes per run", f"{sum(per_run.values()):.1f} ({detail})", "at most 5", sum(per_run.values()) <= 5
    )


async def _stampede(rig: Rig, namespace: str, kind: str) -> float:
    # Far enough ahead for every definition to be created and looked at first.
    due = (time.time() + SCHEDULES * 0.08 + 65) // 60 * 60
    cron = f"{datetime.fromtimestamp(due, UTC):%M %H} * * *"
    spec: Json = {"template": POD, "schedule": {"cron": cron}}
    if kind == "CronJob":
        spec = {"schedule": cron, "timeZone": "Etc/UTC", "jobTemplate": {"spec": {"template": POD}}}
    await each(range(SCHEDULES), lambda number: rig.create(namespace, kind, f"job-{number}", spec))
    if time.time() > due:
        raise RuntimeError("the schedules came due before they had all been created")
    await asyncio.sleep(due - time.time())
    with rig.profile(f"{SCHEDULES} ticks of {kind}s"):
        await rig.until(namespace, "Pod", SCHEDULES, lambda pod: not pod["spec"].get("schedulingGates"))
        return time.time() - due


async def schedules(rig: Rig) -> AsyncIterator[Row]:
    namespace = await rig.fresh_namespace()
    theirs = await _stampede(rig, namespace, "CronJob")
    namespace = await rig.fresh_namespace()
    rig.operator.lead()
    ours = await _stampede(rig, namespace, "JobDefinition")
    seen = f"{ours:.1f} s; CronJob {theirs:.1f} s: {theirs / ours:.1f}x"
    yield Row(f"{SCHEDULES} schedules due at once", seen, "2x", theirs / ours >= 2)
