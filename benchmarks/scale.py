"""What grows when there is more of everything."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

import bson
from bson.raw_bson import RawBSONDocument

from benchmarks.pods import handovers, has_status, queue
from benchmarks.results import Row, median
from benchmarks.rig import POD, Rig, each, job_of
from jobgate.core.records import Run, RunQuery
from jobgate.resources.run import Phase
from jobgate.store import documents
from jobgate.store.mongo import MongoStore

DEFINITIONS = 10_000
RECORDS = 1_000_000
_SAMPLES = 12
# Long enough to take in a repair listing, however far it is stretched.
_IDLE_SECONDS = 400


def _memory(rig: Rig) -> float:
    status = Path(f"/proc/{rig.operator.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


async def _handover(rig: Rig, namespace: str, job: str) -> float:
    await queue(rig, namespace, job, _SAMPLES + 1)
    await rig.until(namespace, "JobRun", _SAMPLES + 1, lambda raw: raw["spec"]["job"] == job and has_status(raw))
    return median(await handovers(rig, namespace, _SAMPLES, job))


async def _growth(rig: Rig, namespace: str, what: str, most: int, add: Callable[[int, int], Awaitable[None]]) -> Row:
    seen = []
    rig.operator.lead()
    for start, end in ((0, most // 10), (most // 10, most)):
        await add(start, end)
        seen.append((await _handover(rig, namespace, f"probe-{end}"), _memory(rig)))
    (few, small), (many, large) = seen
    text = f"handover {few * 1000:.0f} to {many * 1000:.0f} ms: {many / few:.1f}x; {small:.0f} to {large:.0f} MiB"
    return Row(f"{most // 10:,} to {most:,} {what}", text, "2x; linear", many / few <= 2 and large / small <= 10)


async def queues(rig: Rig) -> AsyncIterator[Row]:
    for what, most, slots in (("queued runs", 1000, 1), ("holders", 300, 1000)):
        namespace = await rig.fresh_namespace()
        await queue(rig, namespace, "ballast", 0, maxConcurrent=slots, timeouts={"start": "1d"})

        async def add(start: int, end: int, namespace: str = namespace) -> None:
            await each(
                range(start, end),
                lambda number: rig.create(namespace, "JobRun", f"ballast-{number}", {"job": "ballast"}),
            )
            await rig.until(namespace, "JobRun", end, lambda raw: raw["spec"]["job"] == "ballast" and has_status(raw))

        yield await _growth(rig, namespace, what, most, add)


async def definitions(rig: Rig) -> AsyncIterator[Row]:
    namespace = await rig.fresh_namespace()
    spec = {"template": POD, "schedule": {"cron": f"0 3 1 {(datetime.now(UTC) + timedelta(days=180)).month} *"}}

    async def add(start: int, end: int) -> None:
        await each(range(start, end), lambda number: rig.create(namespace, "JobDefinition", f"job-{number}", spec))
        await rig.until(namespace, "JobDefinition", end, lambda raw: "schedule" in raw.get("status", {}))

    yield await _growth(rig, namespace, "definitions", DEFINITIONS, add)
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
    share, memory = (rig.cpu_seconds()["operator"] - cpu) / _IDLE_SECONDS, _memory(rig)
    writes = sum(count for name, count in (await rig.writes() - before).items() if "leases" not in name)
    seen = f"{memory:.0f} MiB at peak, {share:.1%} of a core, {writes} writes but the Lease"
    yield Row(
        f"{DEFINITIONS:,} definitions, idle", seen, "300 MiB, 3%, 0", memory < 300 and share < 0.03 and not writes
    )


async def records(rig: Rig) -> AsyncIterator[Row]:
    namespace = await rig.fresh_namespace()
    store = MongoStore(rig.cluster.mongodb_uri, rig.database.name, timeout_seconds=600)
    await store.prepare()
    now, filled = datetime.now(UTC), 0
    model = documents.run_document(
        Run(id="", namespace=namespace, job="", name="", created_at=now, phase=Phase.SUCCEEDED)
    )
    query, pages = RunQuery(namespace=namespace, job="job-7"), {}

    def document(number: int) -> RawBSONDocument:
        at = now - timedelta(seconds=RECORDS - number)
        own = {
            "_id": f"{number:08}",
            "job": f"job-{number % 100}",
            "name": f"run-{number:08}",
            "at": at,
            "finishedAt": at,
        }
        return RawBSONDocument(bson.encode(model | own))

    async def add(_: int, end: int) -> None:
        nonlocal filled
        chunks = [range(first, min(first + 5000, end)) for first in range(filled, end, 5000)]
        await each(chunks, lambda chunk: store.database["runs"].insert_many(map(document, chunk)), at_once=2)
        filled, times = end, []
        for _ in range(50):
            start = time.perf_counter()
            await store.find_runs(query)
            times.append(time.perf_counter() - start)
        pages[end] = median(times)

    await add(0, 10_000)
    yield await _growth(rig, namespace, "records", RECORDS, add)
    explained = await store.search(query).explain()
    await store.close()
    examined, few, many = explained["executionStats"]["totalDocsExamined"], pages[10_000], pages[RECORDS]
    indexed = "IXSCAN" in str(explained["queryPlanner"]["winningPlan"]) and examined < 2 * query.limit
    how = f"{examined} documents read, {'by' if indexed else 'NOT by'} index"
    seen = f"{few * 1000:.1f} to {many * 1000:.1f} ms: {many / few:.1f}x; {how}"
    yield Row(f"A history page, 10,000 to {RECORDS:,} records", seen, "2x; an index", many / few <= 2 and indexed)
