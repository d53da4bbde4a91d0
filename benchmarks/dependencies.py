"""How soon a child follows its parent, and how the cost of a rollup grows with its range."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

from benchmarks.pods import handovers, has_status, queue
from benchmarks.results import Row, median, spread
from benchmarks.rig import POD, Rig
from benchmarks.workers import SLOTS, worker
from jobgate.core.model.graph import MAX_DEPTH
from jobgate.resources.base import format_time

QUARTER, YEAR = 91, 365
_ZONE = "Europe/Berlin"
_START = datetime(2021, 1, 1, tzinfo=ZoneInfo(_ZONE))


async def _in_a_queue(rig: Rig) -> list[float]:
    namespace = await rig.fresh_namespace()
    rig.operator.lead()
    await queue(rig, namespace, "queue", MAX_DEPTH)
    await rig.until(namespace, "JobRun", MAX_DEPTH, has_status)
    with rig.profile(f"{MAX_DEPTH - 1} handovers"):
        return await handovers(rig, namespace, MAX_DEPTH - 1, "queue")


async def _in_a_chain(rig: Rig) -> list[float]:
    namespace = await rig.fresh_namespace()
    rig.operator.lead()
    jobs = [f"step-{number}" for number in range(MAX_DEPTH)]
    await rig.create(namespace, "JobDefinition", jobs[0], {"template": POD})
    for parent, child in pairwise(jobs):
        await rig.create(namespace, "JobDefinition", child, {"template": POD, "after": {"jobs": [parent]}})
    await rig.until(namespace, "JobDefinition", MAX_DEPTH, lambda raw: "status" in raw)
    await rig.create(namespace, "JobRun", "root", {"job": jobs[0]})
    with rig.profile(f"{MAX_DEPTH - 1} children"):
        return await handovers(rig, namespace, MAX_DEPTH - 1, *jobs)


async def children(rig: Rig) -> AsyncIterator[Row]:
    queued, chained = await _in_a_queue(rig), await _in_a_chain(rig)
    ratio = median(chained) / median(queued)
    seen = f"{spread(chained)}; a handover {spread(queued)}: {ratio:.2f}x as long"
    yield Row("From a parent's end to its child's pod, p50 / p99", seen, "at most 2x", ratio <= 2)


async def _roll_up(rig: Rig, days: int) -> float:
    """Seconds from the first hour's start to the last day's end, by their records."""
    namespace = await rig.fresh_namespace()
    rig.operator.lead()
    start, end = (each.astimezone(UTC) for each in (_START, _START + timedelta(days=days)))
    span = {"start": format_time(start), "end": format_time(end), "timeZone": _ZONE}
    for job, slices in (("daily", {"step": "1d", "after": ["hourly"]}), ("hourly", {"step": "1h"})):
        spec = {"worker": {}, "maxConcurrent": SLOTS, "slices": span | slices}
        await rig.create(namespace, "JobDefinition", job, spec)
    async with worker(rig, namespace, "daily", SLOTS), worker(rig, namespace, "hourly", SLOTS):
        with rig.profile(f"a rollup of {days} days"):
            await rig.until_recorded({"namespace": namespace, "job": "daily", "phase": "Succeeded"}, days)

    runs = list(rig.database.runs.find({}, {"attempts.boundAt": 1, "finishedAt": 1}))
    if len(runs) != (slices_due := days + (end - start) // timedelta(hours=1)):
        raise RuntimeError(f"{slices_due} slices have left {len(runs)} records")
    first, last = min(each["attempts"][0]["boundAt"] for each in runs), max(each["finishedAt"] for each in runs)
    return float((last - first).total_seconds())


async def rollup(rig: Rig) -> AsyncIterator[Row]:
    quarter, year = await _roll_up(rig, QUARTER), await _roll_up(rig, YEAR)
    ratio = (year / YEAR) / (quarter / QUARTER)
    seen = f"{quarter:.0f} / {year:.0f} s: {ratio:.2f}x as long for each day"
    yield Row(f"Hourly slices under a daily rollup, {QUARTER} / {YEAR} days", seen, "at most 1.25x", ratio <= 1.25)
