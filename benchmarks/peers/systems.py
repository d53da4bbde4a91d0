"""How each system gets a queue, tasks and workers."""

import asyncio
import os
import secrets
import sys
import time
from abc import ABC, abstractmethod
from asyncio.subprocess import Process
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar, Self

import procrastinate
import psutil
import psycopg
import sqlalchemy
from dbos import DBOSClient, EnqueueOptions, run_dbos_database_migrations

from benchmarks import workers
from benchmarks.peers import journal
from benchmarks.peers.journal import Execution
from benchmarks.peers.task import NAME, Setup
from benchmarks.pods import has_status
from benchmarks.rig import Rig, each
from jobgate.resources.base import Json
from sandbox.postgres import Postgres
from tests.support.kube import KINDS

_PATIENCE = 600


class System(ABC):
    """One queue. As a context manager, it kills its workers at the end."""

    name: ClassVar[str]

    def __init__(self, setup: Setup) -> None:
        self.setup, self.workers = setup, list[Process]()
        self._log = Path(setup.folder, "workers.log")
        setup.journal.touch()

    async def __aenter__(self) -> Self:
        await self._create()
        return self

    async def __aexit__(self, *_: object) -> None:
        for worker in self.workers:
            if worker.returncode is None:
                worker.kill()
            await worker.wait()

    @abstractmethod
    async def _create(self) -> None: ...

    @abstractmethod
    async def submit(self, keys: list[str]) -> None:
        """Queues one task for each item."""

    @abstractmethod
    async def start_worker(self) -> Process: ...

    @abstractmethod
    async def succeeded(self) -> int:
        """How many tasks the system has stored as done."""

    @abstractmethod
    def cpu_seconds(self) -> dict[str, float]:
        """Used so far, by each part of the system."""

    def _workers_cpu_seconds(self) -> float:
        return sum(_cpu_seconds(psutil.Process(worker.pid)) for worker in self.workers)

    def executions(self) -> list[Execution]:
        return journal.parse(self.setup.journal.read_text())

    async def until_written(self, event: str, count: int) -> None:
        # Parsing the journal each time would take processor time from what is measured.
        await self.until(lambda: self.setup.journal.read_text().count(f"{event},") >= count, f"{count} {event}s")

    async def until(self, condition: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + _PATIENCE
        while not condition():
            if time.monotonic() > deadline or all(worker.returncode is not None for worker in self.workers):
                log = self._log.read_text()[-3000:]
                raise RuntimeError(f"{self.name} did not get to {what}. The log of its workers ends:\n{log}")
            await asyncio.sleep(0.1)

    async def _spawn(self, module: str, *args: str, **environment: str) -> Process:
        command = [sys.executable, "-m", f"benchmarks.peers.{module}", *args]
        with self._log.open("a") as log:
            worker = await asyncio.create_subprocess_exec(
                *command, env=os.environ | self.setup.environment() | environment, stdout=log, stderr=log
            )
        self.workers.append(worker)
        return worker


class Jobgate(System):
    name = "jobgate"

    def __init__(self, setup: Setup, rig: Rig, namespace: str) -> None:
        super().__init__(setup)
        self._rig, self._namespace, self._job, self._requested = rig, namespace, f"job-{secrets.token_hex(4)}", 0

    async def _create(self) -> None:
        self._environment = await workers.worker_environment(self._rig, self._namespace, self._job)
        spec: Json = {"worker": {}}
        if self.setup.timeout:
            spec = {"worker": {"releaseAfter": f"{self.setup.timeout:.0f}s"}, "retry": {"limit": 1, "delay": "1s"}}
        if self.setup.keyed:
            spec |= {"whenBusy": "Queue", "parameters": {"key": ""}, "concurrencyKey": "key"}
        await self._rig.create(self._namespace, "JobDefinition", self._job, spec)

    async def submit(self, keys: list[str]) -> None:
        """Only a JobRun can have a key of its own. Tasks with no key are slices, which need no JobRun."""
        if not self.setup.keyed:
            path, spec = KINDS["JobDefinition"].path(self._namespace, self._job), workers.in_slices(len(keys))
            await self._rig.call("PATCH", path, {"spec": spec}, "application/merge-patch+json")
            return

        async def request(key: str) -> None:
            self._requested += 1
            spec = {"job": self._job, "parameters": {"key": key}}
            await self._rig.create(self._namespace, "JobRun", f"{self._job}-{self._requested}", spec)

        await each(keys, request)
        await self._rig.until(
            self._namespace, "JobRun", self._requested, lambda raw: raw["spec"]["job"] == self._job and has_status(raw)
        )

    async def start_worker(self) -> Process:
        return await self._spawn("jobgate_worker", self._job, **self._environment)

    async def succeeded(self) -> int:
        return self._rig.database.runs.count_documents({"job": self._job, "phase": "Succeeded"})

    def cpu_seconds(self) -> dict[str, float]:
        used = self._rig.cpu_seconds()
        return {
            "Python": self._workers_cpu_seconds() + used["operator"],
            "MongoDB": used["mongod"],
            "Kubernetes": used["kube-apiserver"] + used["etcd"],
        }


class OnPostgres(System):
    def __init__(self, setup: Setup, postgres: Postgres) -> None:
        super().__init__(setup)
        self._postgres = postgres

    async def _create(self) -> None:
        self._url = await new_database(self._postgres)
        await self._create_tables()

    async def submit(self, keys: list[str]) -> None:
        await self._insert(keys)
        await execute(self._url, "ANALYZE")  # As autovacuum would soon do. Without it, a query may get a bad plan.

    def cpu_seconds(self) -> dict[str, float]:
        server = psutil.Process(self._postgres.pid)
        return {
            "Python": self._workers_cpu_seconds(),
            "PostgreSQL": sum(map(_cpu_seconds, [server, *server.children()])),
        }

    @abstractmethod
    async def _create_tables(self) -> None: ...

    @abstractmethod
    async def _insert(self, keys: list[str]) -> None: ...


class Procrastinate(OnPostgres):
    name = "Procrastinate"

    async def _create_tables(self) -> None:
        async with self._app().open_async() as app:
            await app.schema_manager.apply_schema_async()

    async def _insert(self, keys: list[str]) -> None:
        async with self._app().open_async() as app:
            jobs = [app.configure_task(NAME, lock=key or None).make_new_job(key=key) for key in keys]
            await app.job_manager.batch_defer_jobs_async(jobs)

    async def start_worker(self) -> Process:
        return await self._spawn("procrastinate_worker", self._url)

    async def succeeded(self) -> int:
        return int(await execute(self._url, "SELECT count(*) FROM procrastinate_jobs WHERE status = 'succeeded'"))

    def _app(self) -> procrastinate.App:
        return procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=self._url, min_size=1))


class Dbos(OnPostgres):
    name = "DBOS"

    async def _create_tables(self) -> None:
        await asyncio.to_thread(run_dbos_database_migrations, self._url)

    async def _insert(self, keys: list[str]) -> None:
        await asyncio.to_thread(self._enqueue, keys)

    def _enqueue(self, keys: list[str]) -> None:
        engine = sqlalchemy.create_engine(self._url.replace("postgresql:", "postgresql+psycopg:"))
        client = DBOSClient(system_database_engine=engine, application_name="bench")
        with engine.begin() as transaction:
            for key in keys:
                options = EnqueueOptions(workflow_name=NAME, queue_name=NAME)
                if key:
                    options["queue_partition_key"] = key
                if self.setup.timeout:
                    options["workflow_timeout"] = self.setup.timeout
                client.enqueue_in_transaction(transaction, options, key)
        client.destroy()
        engine.dispose()

    async def start_worker(self) -> Process:
        return await self._spawn("dbos_worker", self._url, f"worker-{len(self.workers)}")

    async def recover_first_worker(self) -> None:
        """DBOS's Conductor service asks for this when a worker has been away for its timeout."""
        await self._spawn("dbos_worker", self._url, f"worker-{len(self.workers)}", "worker-0")

    async def succeeded(self) -> int:
        return int(await execute(self._url, "SELECT count(*) FROM dbos.workflow_status WHERE status = 'SUCCESS'"))


async def new_database(postgres: Postgres) -> str:
    name = f"bench_{secrets.token_hex(4)}"
    await execute(postgres.url(), f"CREATE DATABASE {name}")
    return postgres.url(name)


async def execute(url: str, statement: str) -> Any:
    """Returns the first value of the result, if there is one."""
    async with await psycopg.AsyncConnection.connect(url, autocommit=True) as connection:
        cursor = await connection.execute(statement)
        return (await cursor.fetchall())[0][0] if cursor.description else None


def _cpu_seconds(process: psutil.Process) -> float:
    """With the children that have ended. A child that ends right now counts as nothing."""
    try:
        return sum(process.cpu_times()[:4])
    except psutil.NoSuchProcess:
        return 0
