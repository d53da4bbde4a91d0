"""What the comparisons share."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from benchmarks.peers.systems import execute
from benchmarks.peers.task import Setup
from benchmarks.rig import Rig
from sandbox import postgres, programs


@dataclass(frozen=True)
class Stage:
    rig: Rig
    postgres: postgres.Postgres
    folder: str

    def setup(self, **settings: Any) -> Setup:
        return Setup(tempfile.mkdtemp(dir=self.folder), **settings)

    async def describe(self) -> str:
        mongodb = self.rig.mongo.server_info()["version"]
        postgresql = (await execute(self.postgres.url(), "SHOW server_version")).split()[0]
        peers = f"Procrastinate {version('procrastinate')} and DBOS {version('dbos')} on PostgreSQL {postgresql}"
        text = f"jobgate on MongoDB {mongodb}; {peers}."
        if programs.package("mongod").emulated:
            text += (
                "\nMongoDB is emulated here, and PostgreSQL is not. So the times and rates favour the peers,"
                " and the ratios to a bare loop favour jobgate."
            )
        return text


@contextmanager
def beside(rig: Rig) -> Iterator[Stage]:
    # Its defaults put every commit on the disk before the reply, as jobgate asks of MongoDB.
    with postgres.running(max_connections="400") as server, tempfile.TemporaryDirectory() as folder:
        yield Stage(rig, server, folder)


def table(header: list[str], rows: Iterable[Iterable[str]]) -> str:
    first, *rest = (f"| {' | '.join(cells)} |" for cells in (header, *rows))
    return "\n".join([first, "|---" * len(header) + "|", *rest])
