"""What many definitions cost."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta

from benchmarks.results import Row
from benchmarks.rig import POD, Rig, each, job_of
from benchmarks.scale import growth, peak_memory

DEFINITIONS = 10_000
# Long enough to take in a repair listing, however far it is stretched.
_IDLE_SECONDS = 400


async def definitions(rig: Rig) -> AsyncIterator[Row]:
    namespace = await rig.fresh_namespace()
    spec = {"template": POD, "schedule": {"cron": f"0 3 1 {(datetime.now(UTC) + timedelta(days=180)).month} *"}}

    async def add(start: int, end: int) -> None:
        await each(range(start, end), lambda number: rig.create(namespace, "JobDefinition", f"job-{number}", spec))
        await rig.until(namespace, "JobDefinition", end, lambda raw: "schedule" in raw.get("status", {}))

    yield await growth(rig, namespace, "definitions", [DEFINITIONS // 10, DEFINITIONS], add)
    async for row in _restart_and_idle(rig, namespace):
        yield row


async def _restart_and_idle(rig: Rig, namespace: str) -> AsyncIterator[Row]:
    rig.operator.stop()
    start = time.perf_counter()
    rig.operator.start(ready=False)
    with rig.profile("starting"):
        await rig.create(namespace, "JobRun", f"first-{secrets.token_hex(4)}", {"job": "job-0"})
        async for pod in rig.schedulable(namespace):
            if job_of(pod) == "job-0" and pod["status"]["phase"] == "Pending":
                break
    ready = time.perf_counter() - start
    yield Row(f"{DEFINITIONS:,} definitions, from start to the first pod", f"{ready:.0f} s", "30 s", ready <= 30)

    await rig.finish(pod)
    await asyncio.sleep(30)
    cpu, before = rig.cpu_seconds()["operator"], await rig.writes()
    await asyncio.sleep(_IDLE_SECONDS)
    share, memory = (rig.cpu_seconds()["operator"] - cpu) / _IDLE_SECONDS, peak_memory(rig)
    writes = sum(count for name, count in (await rig.writes() - before).items() if "leases" not in name)
    seen = f"{memory:.0f} MiB at peak, {share:.1%} of a core, {writes} writes but the Lease"
    yield Row(
        f"{DEFINITIONS:,} definitions, idle", seen, "300 MiB, 3%, 0", memory < 300 and share < 0.03 and not writes
    )
