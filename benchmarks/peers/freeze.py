"""Freezes a worker that holds locks for longer than the timeout, and thaws it."""

import asyncio
import signal
import time
from collections.abc import Awaitable, Callable

from benchmarks.peers import journal
from benchmarks.peers.stage import Stage, table
from benchmarks.peers.systems import Dbos, Jobgate, Procrastinate, System
from benchmarks.peers.task import Setup
from benchmarks.results import median
from benchmarks.workers import SLOTS

LOCKS = 10
# Procrastinate's default. The others have none.
TIMEOUT = 30
FROZEN = 60
_KEYS = [f"lock-{number}" for number in range(LOCKS)]
_FREE_TASKS_AT = range(5, FROZEN - 5, 5)


async def _trial(system: System, at_timeout: Callable[[], Awaitable[object]] | None = None) -> list[str]:
    async with system:
        holder = await system.start_worker()
        await system.submit(_KEYS * 2)
        await system.until_written("start", LOCKS)
        holder.send_signal(signal.SIGSTOP)
        frozen = time.monotonic()

        await system.start_worker()
        for second in _FREE_TASKS_AT:
            await asyncio.sleep(frozen + second - time.monotonic())
            if at_timeout and second == TIMEOUT:
                await at_timeout()
            await system.submit([f"free-{second}"])
        await asyncio.sleep(frozen + FROZEN - time.monotonic())
        started = len(journal.by_key(system.executions())) - LOCKS
        # Otherwise a broken second worker would look like a lock that was kept.
        if not started:
            raise RuntimeError(f"the second worker of {system.name} ran no task whose lock was free")

        holder.send_signal(signal.SIGCONT)
        system.setup.start_signal.touch()

        def first_two() -> list[list[journal.Execution]]:
            return [journal.by_key(system.executions())[key][:2] for key in _KEYS]

        await system.until(
            lambda: all(len(pair) == 2 and all(each.ended for each in pair) for pair in first_two()),
            "the end of two tasks under each lock",
        )
    overlapped = set(journal.overlapped_keys(system.executions())) & set(_KEYS)
    unavailable = median([second.start - frozen for _, second in first_two()])
    free = len(_FREE_TASKS_AT)
    return [f"{len(overlapped)} of {LOCKS}", f"{unavailable:.0f} s", f"{free - started} of {free}"]


async def peer_freeze(stage: Stage) -> str:
    """The trials mostly wait, so they run at the same time."""
    namespace = await stage.rig.fresh_namespace()
    stage.rig.operator.lead()

    def setup(timeout: float | None = None) -> Setup:
        # With rare polls, a worker is seldom frozen inside a transaction, which would be another fault.
        return stage.setup(slots=SLOTS, keyed=True, seconds=1, polling_interval=1, timeout=timeout)

    recovered = Dbos(setup(), stage.postgres)
    trials = {
        "jobgate, by default": _trial(Jobgate(setup(), stage.rig, namespace)),
        "jobgate with `worker.releaseAfter`": _trial(Jobgate(setup(TIMEOUT), stage.rig, namespace)),
        "Procrastinate, by default": _trial(Procrastinate(setup(), stage.postgres)),
        "Procrastinate with the retry of stalled jobs": _trial(Procrastinate(setup(TIMEOUT), stage.postgres)),
        "DBOS, by default": _trial(Dbos(setup(), stage.postgres)),
        "DBOS with a workflow timeout": _trial(Dbos(setup(TIMEOUT), stage.postgres)),
        "DBOS with `recover_workflows`": _trial(recovered, recovered.recover_first_worker),
    }
    async with asyncio.TaskGroup() as group:
        results = {name: group.create_task(trial) for name, trial in trials.items()}
    header = [f"Frozen for {FROZEN} s", "Locks with an overlap", "Lock unavailable for", "Other tasks held up"]
    return table(header, ([name, *result.result()] for name, result in results.items()))
