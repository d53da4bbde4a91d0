"""The bare pymongo loop of benchmarks/workers.py, on PostgreSQL."""

import asyncio
import time
from contextlib import AsyncExitStack

from psycopg import AsyncConnection

from benchmarks.peers.systems import execute, new_database
from sandbox.postgres import Postgres

_CLAIM = """
UPDATE tasks SET state = 'running'
WHERE id = (SELECT id FROM tasks WHERE slot = %s AND state = 'queued' LIMIT 1) AND state = 'queued'
RETURNING id
"""
_FINISH = "UPDATE tasks SET state = 'done' WHERE id = %s AND state = 'running'"


async def postgres_rate(postgres: Postgres, tasks: int, slots: int) -> float:
    url = await new_database(postgres)
    for statement in (
        "CREATE TABLE tasks (id integer PRIMARY KEY, slot integer, state text)",
        "CREATE INDEX ON tasks (slot, state)",
        f"INSERT INTO tasks SELECT id, id % {slots}, 'queued' FROM generate_series(1, {tasks}) AS id",
        "ANALYZE",
    ):
        await execute(url, statement)

    async def loop(slot: int, connection: AsyncConnection) -> None:
        while task := await (await connection.execute(_CLAIM, [slot])).fetchone():
            await connection.execute(_FINISH, task)

    async with AsyncExitStack() as stack:
        connections = [
            await stack.enter_async_context(await AsyncConnection.connect(url, autocommit=True)) for _ in range(slots)
        ]
        start = time.perf_counter()
        await asyncio.gather(*map(loop, range(slots), connections))
        return tasks / (time.perf_counter() - start)
