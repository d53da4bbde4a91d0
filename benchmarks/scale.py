"""What grows when there is more of everything."""

import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

import bson
from bson.raw_bson import RawBSONDocument

from benchmarks.pods import handovers, has_status, queue
from benchmarks.results import Row, median
from benchmarks.rig import Rig, each
from benchmarks.workers import worker
from jobgate.core.model.definitions import stored_form
from jobgate.core.model.records import Run, RunQuery
from jobgate.core.scheduling.admission import MAX_QUEUE
from jobgate.protocol.workers import MAX_SLOTS
from jobgate.resources.base import Json
from jobgate.resources.definition import JobSpec
from jobgate.resources.executors import WorkerSpec
from jobgate.resources.run import Phase
from jobgate.store import documents
from jobgate.store.mongo import MongoStore

RECORDS = 1_000_000
_SAMPLES = 12


def peak_memory(rig: Rig) -> float:
    status = Path(f"/proc/{rig.operator.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


async def _handover(rig: Rig, namespace: str, job: str) -> float:
    await queue(rig, namespace, job, _SAMPLES + 1)
    await rig.until(namespace, "JobRun", _SAMPLES + 1, lambda raw: raw["spec"]["job"] == job and has_status(raw))
    return median(await handovers(rig, namespace, _SAMPLES, job))


async def growth(
    rig: Rig, namespace: str, what: str, sizes: list[int], add: Callable[[int, int], Awaitable[None]], most: float = 2
) -> Row:
    times, memory = [], []
    rig.operator.lead()
    for start, end in pairwise([0, *sizes]):
        await add(start, end)
        with rig.profile(f"{_SAMPLES} handovers beside {end:,} {what}"):
            times.append(await _handover(rig, namespace, f"probe-{end}"))
        memory.append(peak_memory(rig))
    worst = max(many / few for few, many in pairwise(times))
    seen = f"handover {_listed(each * 1000 for each in times)} ms: {worst:.1f}x; {_listed(memory)} MiB"
    met = worst <= most and all(large / small <= 10 for small, large in pairwise(memory))
    return Row(f"{_listed(sizes)} {what}", seen, f"{most}x; linear", met)


def _listed(numbers: Iterable[float]) -> str:
    return " / ".join(f"{number:,.0f}" for number in numbers)


def _enqueue(rig: Rig, namespace: str, job: str, count: int, slots: int) -> None:
    """Straight into the store, as JobRuns would take the API server minutes. A restart reads them."""
    spec, now = JobSpec(worker=WorkerSpec(), max_concurrent=slots), datetime.now(UTC)
    shared: Json = {"namespace": namespace, "job": job, "definition": spec, "created_at": now, "queued_at": now}
    ids = [secrets.token_hex(8) for _ in range(count)]
    runs = [Run(id=id_, name=id_, revision="1", sequence=number, **shared) for number, id_ in enumerate(ids)]
    digest, text = stored_form(spec)
    rig.database.definitions.replace_one({"_id": digest}, {"text": text, "usedAt": now}, upsert=True)
    rig.database.runs.insert_many({"_id": run.id, **documents.run_document(run)} for run in runs)


async def queues(rig: Rig) -> AsyncIterator[Row]:
    namespace = await rig.fresh_namespace()
    await rig.create(namespace, "JobDefinition", "ballast", {"worker": {}})

    async def add(start: int, end: int) -> None:
        rig.operator.stop()
        _enqueue(rig, namespace, "ballast", end - start, slots=1)
        rig.operator.lead()
        await rig.until_recorded({"job": "ballast", "reason": "NoFreeSlot"}, end - 1)

    async with worker(rig, namespace, "ballast", slots=1, seconds=3600):
        yield await growth(rig, namespace, "queued runs of one job", [100, 1000, MAX_QUEUE], add)


async def holders(rig: Rig) -> AsyncIterator[Row]:
    namespace = await rig.fresh_namespace()

    async def add(start: int, end: int) -> None:
        rig.operator.stop()
        shares = {f"ballast-{first}": min(MAX_SLOTS, end - first) for first in range(start, end, MAX_SLOTS)}
        for job, count in shares.items():
            await rig.create(namespace, "JobDefinition", job, {"worker": {}, "maxConcurrent": count})
            _enqueue(rig, namespace, job, count, slots=count)
        rig.operator.lead()
        for job, count in shares.items():
            await running.enter_async_context(worker(rig, namespace, job, slots=count, seconds=3600))
        await rig.until_recorded({"phase": "Running"}, end)

    async with AsyncExitStack() as running:
        yield await growth(rig, namespace, "holders", [49, 490, 4900], add, most=1.5)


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
    yield await growth(rig, namespace, "records", [RECORDS // 10, RECORDS], add)
    explained = await store.search(query).explain()
    await store.close()
    examined, few, many = explained["executionStats"]["totalDocsExamined"], pages[10_000], pages[RECORDS]
    indexed = "IXSCAN" in str(explained["queryPlanner"]["winningPlan"]) and examined < 2 * query.limit
    how = f"{examined} documents read, {'by' if indexed else 'NOT by'} index"
    seen = f"{few * 1000:.1f} to {many * 1000:.1f} ms: {many / few:.1f}x; {how}"
    yield Row(f"A history page, 10,000 to {RECORDS:,} records", seen, "2x; an index", many / few <= 2 and indexed)
