"""Empty tasks on a warm worker, beside the pod path and a bare MongoDB loop."""

import asyncio
import os
import subprocess
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

from pymongo import AsyncMongoClient, WriteConcern

from benchmarks.results import Row
from benchmarks.rig import POD, Rig, each
from jobgate.resources.base import Json, format_time
from tests.support.kube import KINDS

TASKS = 5000
POD_TASKS = 150
SLOTS = 64
_WORKER = """
import time
from jobgate import Job, Scheduler

class Task(Job):
    name = {job!r}
    def execute(self, ctx):
        time.sleep({seconds})

Scheduler([Task()], slots={slots}).run()
"""


async def worker_environment(rig: Rig, namespace: str, job: str) -> dict[str, str]:
    account = {"kind": "ServiceAccount", "name": "default", "namespace": namespace}
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "jobgate-worker"}
    binding = {"metadata": {"generateName": "worker-"}, "roleRef": role, "subjects": [account]}
    await rig.call("POST", KINDS["RoleBinding"].path(namespace), binding)
    token = rig.operator.log.with_name(f"token-{job}")
    token.write_text(rig.kube.token(namespace, "default"))
    return {"JOBGATE_URL": rig.operator.url, "JOBGATE_TOKEN_FILE": str(token), "JOBGATE_NAMESPACE": namespace}


@asynccontextmanager
async def worker(rig: Rig, namespace: str, job: str, slots: int, seconds: float = 0) -> AsyncIterator[None]:
    settings = await worker_environment(rig, namespace, job)
    script, quiet = _WORKER.format(job=job, slots=slots, seconds=seconds), subprocess.DEVNULL
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", script, env=os.environ | settings, stdout=quiet, stderr=quiet
    )
    try:
        yield
    finally:
        process.kill()
        await process.wait()


def in_slices(count: int) -> Json:
    start = datetime(2020, 1, 1, tzinfo=UTC)
    slices = {"start": format_time(start), "end": format_time(start + timedelta(seconds=count)), "step": "1s"}
    return {"maxConcurrent": SLOTS, "slices": slices}


async def _rate(rig: Rig, namespace: str, count: int) -> float:
    """From the records themselves, so each task counted was recorded."""
    runs, mine = rig.database.runs, {"namespace": namespace, "phase": "Succeeded"}
    await rig.until_recorded(mine, count)
    first, last = (runs.find(mine).sort("at", order).limit(1)[0] for order in (1, -1))
    return float(count / (last["finishedAt"] - first["attempts"][0]["boundAt"]).total_seconds())


async def _pod_rate(rig: Rig) -> float:
    namespace = await rig.fresh_namespace()
    rig.operator.lead()

    async def kubelet() -> None:
        async for pod in rig.schedulable(namespace):
            await rig.finish(pod)

    playing = asyncio.create_task(kubelet())
    await rig.create(
        namespace, "JobDefinition", "empty", {"template": POD, "history": {"succeeded": 1000}, **in_slices(POD_TASKS)}
    )
    try:
        return await _rate(rig, namespace, POD_TASKS)
    finally:
        playing.cancel()


async def worker_rate(rig: Rig) -> float:
    namespace = await rig.fresh_namespace()
    rig.operator.lead()
    await rig.create(namespace, "JobDefinition", "empty", {"worker": {}, **in_slices(TASKS)})
    async with worker(rig, namespace, "empty", SLOTS):
        with rig.profile(f"{TASKS} tasks"):
            return await _rate(rig, namespace, TASKS)


async def bare_rate(rig: Rig, count: int = TASKS, slots: int = SLOTS) -> float:
    client: AsyncMongoClient[Json] = AsyncMongoClient(rig.cluster.mongodb_uri)
    tasks = client[rig.database.name].get_collection("bare", write_concern=WriteConcern(w="majority", j=True))
    await tasks.create_index([("slot", 1), ("state", 1)])
    await tasks.insert_many({"_id": number, "slot": number % slots, "state": "queued"} for number in range(count))

    async def loop(slot: int) -> None:
        # Each has its own share. On one queue they would all go for its head, and the loop be far easier to beat.
        while task := await tasks.find_one_and_update(
            {"slot": slot, "state": "queued"}, {"$set": {"state": "running"}}
        ):
            await tasks.update_one({"_id": task["_id"], "state": "running"}, {"$set": {"state": "done"}})

    start = time.perf_counter()
    await each(range(slots), loop, at_once=slots)
    seconds = time.perf_counter() - start
    await client.close()
    return count / seconds


async def workers(rig: Rig) -> AsyncIterator[Row]:
    ours, pods, bare = await worker_rate(rig), await _pod_rate(rig), await bare_rate(rig)
    seen = f"{ours:.0f}/s; bare {bare:.0f}/s: {ours / bare:.2f}x; in pods {pods:.1f}/s"
    yield Row(f"Empty tasks on a worker, {SLOTS} at once, beside a bare pymongo loop", seen, "1.5x", ours / bare >= 1.5)
