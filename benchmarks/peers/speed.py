"""Tasks a second with no lock and with many, and the handover of one lock."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from benchmarks import workers
from benchmarks.peers import bare, journal
from benchmarks.peers.journal import Execution
from benchmarks.peers.stage import Stage, table
from benchmarks.peers.systems import Dbos, Jobgate, Procrastinate, System
from benchmarks.results import median, spread
from benchmarks.workers import SLOTS, TASKS

KEYS = 200
TASKS_PER_KEY = 5
HANDOVERS = 50


@dataclass(frozen=True)
class Result:
    executions: list[Execution]
    cpu_seconds: dict[str, float]

    @property
    def rate(self) -> float:
        return journal.rate(self.executions)

    @property
    def cpu_for_each_task(self) -> str:
        count = len(self.executions)
        return ", ".join(f"{part} {1000 * seconds / count:.1f}" for part, seconds in self.cpu_seconds.items())


async def drain(system: System, keys: list[str]) -> Result:
    """Fills the queue of a running worker, and then lets the tasks go."""
    async with system:
        await system.start_worker()
        await system.submit(keys)
        await system.until_written("start", min(system.setup.slots, len(set(keys) if system.setup.keyed else keys)))
        before = system.cpu_seconds()
        system.setup.start_signal.touch()
        await system.until_written("end", len(keys))
        async with asyncio.timeout(60):
            while await system.succeeded() < len(keys):  # noqa: ASYNC110
                await asyncio.sleep(0.1)
        used = {part: seconds - before[part] for part, seconds in system.cpu_seconds().items()}
    result = Result(system.executions(), used)
    if len(result.executions) != len(keys):
        raise RuntimeError(f"{system.name} started {len(result.executions)} tasks, and not {len(keys)}")
    if overlapped := journal.overlapped_keys(result.executions):
        raise RuntimeError(f"{system.name} let tasks overlap under {', '.join(overlapped)}")
    return result


async def _on_each(stage: Stage, keys: list[str], **settings: Any) -> list[Result]:
    """jobgate, Procrastinate and DBOS, one at a time."""
    settings["keyed"] = any(keys)
    namespace = await stage.rig.fresh_namespace()
    peers = [await drain(kind(stage.setup(**settings), stage.postgres), keys) for kind in (Procrastinate, Dbos)]
    stage.rig.operator.lead()
    ours = await drain(Jobgate(stage.setup(**settings), stage.rig, namespace), keys)
    stage.rig.operator.stop()
    return [ours, *peers]


async def _bare_rates(stage: Stage, count: int, slots: int) -> list[float]:
    """For each system, the rate of the bare loop on its database."""
    postgres = await bare.postgres_rate(stage.postgres, count, slots)
    return [await workers.bare_rate(stage.rig, count, slots), postgres, postgres]


async def _rates(stage: Stage, what: str, keys: list[str]) -> str:
    results, loops = await _on_each(stage, keys, slots=SLOTS), await _bare_rates(stage, len(keys), SLOTS)
    ratios = (f"{result.rate / loop:.2f}x of {loop:,.0f}" for result, loop in zip(results, loops, strict=True))
    return _table(
        [f"{len(keys):,} {what}", *(f"{result.rate:,.0f} a second" for result in results)],
        ["Against the bare loop on its database", *ratios],
        ["CPU time for each task, ms", *(result.cpu_for_each_task for result in results)],
    )


def _table(*rows: Iterable[str]) -> str:
    return table(["Measure", Jobgate.name, Procrastinate.name, Dbos.name], rows)


async def peer_tasks(stage: Stage) -> str:
    return await _rates(stage, "empty tasks with no lock", [""] * TASKS)


async def peer_keys(stage: Stage) -> str:
    keys = [f"key-{number}" for number in range(KEYS)] * TASKS_PER_KEY
    return await _rates(stage, f"empty tasks under {KEYS} keys", keys)


async def peer_handover(stage: Stage) -> str:
    async def measure(slots: int) -> list[list[float]]:
        results = await _on_each(stage, ["lock"] * (HANDOVERS + 1), slots=slots, seconds=0.1)
        return [journal.handovers(result.executions) for result in results]

    # With one slot, Procrastinate asks for the next task when the last has ended, and does not wait for a poll.
    many, one, loops = await measure(SLOTS), await measure(1), await _bare_rates(stage, 500, slots=1)
    ratios = (
        f"{median(times) * loop:.1f}x as long as {1000 / loop:.1f} ms" for times, loop in zip(many, loops, strict=True)
    )
    return _table(
        ["Handover of one lock, p50 / p99", *map(spread, many)],
        ["Against one turn of the bare loop on its database", *ratios],
        ["Handover on a worker with only one slot", *map(spread, one)],
    )
