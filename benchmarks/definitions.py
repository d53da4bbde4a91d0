"""What many definitions cost."""

import asyncio
import json
import secrets
import time
import uuid
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta

import aiohttp

from benchmarks.results import Row
from benchmarks.rig import POD, Rig, job_of
from benchmarks.scale import growth, peak_memory
from jobgate.resources import kinds, names
from jobgate.resources.base import Json
from tests.support.operator import SYSTEM, Operator

DEFINITIONS = 10_000
MOST_DEFINITIONS = 30_000
# Long enough to take in the first repair listing. Later ones are further apart.
_IDLE_SECONDS = 120
_PUTS_AT_ONCE = 100


def _encoded(text: str) -> str:
    return b64encode(text.encode()).decode()


class _Copies:
    """Copies of one settled job, straight in etcd and MongoDB. Creating them would take the API server half an hour."""

    def __init__(self, rig: Rig, namespace: str) -> None:
        self._rig, self._namespace = rig, namespace
        self._folder = f"/registry/{names.GROUP}/{kinds.JOB_DEFINITION.plural}/{namespace}/"

    async def _etcd(self, method: str, body: Json) -> Json:
        url = f"http://127.0.0.1:{self._rig.cluster.ports['etcd']}/v3/kv/{method}"
        async with aiohttp.request("POST", url, json=body, raise_for_status=True) as reply:
            result: Json = await reply.json()
            return result

    async def make_original(self) -> None:
        rig, month = self._rig, (datetime.now(UTC) + timedelta(days=180)).month
        spec = {"template": POD, "schedule": {"cron": f"0 3 1 {month} *"}}
        rig.operator.lead()
        await rig.create(self._namespace, "JobDefinition", "original", spec)
        await rig.until(self._namespace, "JobDefinition", 1, lambda raw: "schedule" in raw.get("status", {}))

    async def add(self, start: int, end: int) -> None:
        """Stops the operator, since it reads the cursors only when it starts."""
        rig = self._rig
        rig.operator.stop()
        (stored,) = (await self._etcd("range", {"key": _encoded(f"{self._folder}original")}))["kvs"]
        original = json.loads(b64decode(stored["value"]))
        cursor = rig.database.cursors.find_one({"_id": f"{self._namespace}/original"})
        assert cursor
        for first in range(start, end, _PUTS_AT_ONCE):
            uids = {f"job-{number}": str(uuid.uuid4()) for number in range(first, min(first + _PUTS_AT_ONCE, end))}
            puts, cursors = [], []
            for name, uid in uids.items():
                copy = original | {"metadata": original["metadata"] | {"name": name, "uid": uid}}
                puts.append({"requestPut": {"key": _encoded(self._folder + name), "value": _encoded(json.dumps(copy))}})
                key = f"{self._namespace}/{name}"
                cursors.append(cursor | {"_id": key, "job": key, "ticks": cursor["ticks"] | {"jobUid": uid}})
            rig.database.cursors.insert_many(cursors)
            await self._etcd("txn", {"success": puts})
        await self._until_cached(f"job-{end - 1}")

    async def _until_cached(self, name: str) -> None:
        path = f"{kinds.JOB_DEFINITION.path(self._namespace, name)}?resourceVersion=0"
        async with asyncio.timeout(900):
            while self._rig.cluster.get(path) is None:  # noqa: ASYNC110
                await asyncio.sleep(1)

    async def remove(self) -> None:
        self._rig.operator.stop()
        # A full stop is the character after the hyphen.
        copies = {"key": _encoded(f"{self._folder}job-"), "range_end": _encoded(f"{self._folder}job.")}
        await self._etcd("deleterange", copies)
        self._rig.database.cursors.drop()


async def definitions(rig: Rig) -> AsyncIterator[Row]:
    namespace = await rig.fresh_namespace()
    copies = _Copies(rig, namespace)

    async def add(start: int, end: int) -> None:
        await copies.add(start, end)
        rig.operator.lead()

    await copies.make_original()
    try:
        yield await growth(rig, namespace, "definitions", [DEFINITIONS // 10, DEFINITIONS], add)
        yield await _cold_start(rig, namespace)
        yield await _idle(rig)
        yield await _takeover(rig, namespace)
        await copies.add(DEFINITIONS, MOST_DEFINITIONS)
        yield await _most_memory(rig, namespace)
    finally:
        await copies.remove()


async def _first_pod(rig: Rig, namespace: str, job: str) -> float:
    """Requests a run and finishes its pod. Returns the time at which the pod might be scheduled."""
    await rig.create(namespace, "JobRun", f"first-{secrets.token_hex(4)}", {"job": job})
    async with asyncio.timeout(900):
        async for pod in rig.schedulable(namespace):
            if job_of(pod) == job and pod["status"]["phase"] == "Pending":
                break
    seen = time.time()
    await rig.finish(pod)
    return seen


async def _cold_start(rig: Rig, namespace: str) -> Row:
    rig.operator.stop()
    start = time.time()
    rig.operator.start(ready=False)
    with rig.profile("starting"):
        ready = await _first_pod(rig, namespace, "job-0") - start
    return Row(f"{DEFINITIONS:,} definitions, from start to the first pod", f"{ready:.0f} s", "30 s", ready <= 30)


async def _listings(rig: Rig) -> int:
    """How many listings of definitions the API server has completed."""
    async with rig.http.get("/metrics") as reply:
        lines = (await reply.text()).splitlines()
    wanted = ("apiserver_request_total{", 'code="200"', 'resource="jobdefinitions"', 'verb="LIST"')
    return sum(int(float(line.split()[-1])) for line in lines if all(each in line for each in wanted))


async def _idle(rig: Rig) -> Row:
    await asyncio.sleep(20)
    cpu, before, listings = rig.cpu_seconds()["operator"], await rig.writes(), await _listings(rig)
    await asyncio.sleep(_IDLE_SECONDS)
    share, memory = (rig.cpu_seconds()["operator"] - cpu) / _IDLE_SECONDS, peak_memory(rig)
    writes = sum(count for name, count in (await rig.writes() - before).items() if "leases" not in name)
    seen = f"{memory:.0f} MiB at peak, {share:.1%} of a core, {writes} writes but the Lease"
    seen += f", {await _listings(rig) - listings} listed again"
    met = memory < 300 and share < 0.03 and not writes
    return Row(f"{DEFINITIONS:,} definitions, idle", seen, "300 MiB, 3%, 0", met)


async def _takeover(rig: Rig, namespace: str) -> Row:
    """The leader is killed, so that the run is certain to be waiting when the standby takes the Lease."""
    standby = Operator(rig.kube, rig.operator.log.parent, rig.database.name)

    async def lease_taken() -> float:
        async for lease in rig.watch(SYSTEM, "Lease"):
            if lease["metadata"]["name"] == names.LEASE and lease["spec"]["holderIdentity"].endswith(
                f":{standby.port}"
            ):
                break
        return datetime.fromisoformat(lease["spec"]["renewTime"]).timestamp()

    try:
        standby.start()
        rig.operator.kill()
        taken, pod_seen = await asyncio.gather(lease_taken(), _first_pod(rig, namespace, "job-1"))
    finally:
        standby.stop()
    measure, seconds = f"{DEFINITIONS:,} definitions, from a standby's Lease to its first pod", pod_seen - taken
    return Row(measure, f"{seconds:.1f} s", "2 s", seconds <= 2)


async def _most_memory(rig: Rig, namespace: str) -> Row:
    """The peak takes in the start, a pass over every job, and a repair listing."""
    listings, start = await _listings(rig), time.time()
    rig.operator.start(ready=False, JOBGATE_RESYNC_SECONDS="10")
    with rig.profile(f"starting with {MOST_DEFINITIONS:,} definitions"):
        ready = await _first_pod(rig, namespace, "job-2") - start
    async with asyncio.timeout(900):
        while await _listings(rig) < listings + 2 or _status_passes(rig) < MOST_DEFINITIONS:  # noqa: ASYNC110
            await asyncio.sleep(5)
    await asyncio.sleep(5)
    memory = peak_memory(rig)
    seen = f"{memory:.0f} MiB at peak; the first pod after {ready:.0f} s"
    return Row(f"{MOST_DEFINITIONS:,} definitions, idle", seen, "400 MiB", memory <= 400)


def _status_passes(rig: Rig) -> float:
    metrics = rig.operator.probe("/metrics")[1]
    return float(metrics.partition('\njobgate_pass_seconds_count{loop="job status"} ')[2].split()[0])
