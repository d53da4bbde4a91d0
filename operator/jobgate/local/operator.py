"""Local mode: the operator's own controller, in this process, over one SQLite file."""

import asyncio
import logging
import time
import uuid
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path

from jobgate.client.errors import InvalidRequest, RunNotFound, Unreachable, WrongState
from jobgate.client.views import ChainView, JobView
from jobgate.controller.manager import Manager
from jobgate.controller.options import Options
from jobgate.controller.runtime.failures import Conflict
from jobgate.controller.runtime.workqueue import retrying
from jobgate.controller.services.workers import WorkerAccount
from jobgate.controller.triggers.outbox import read_chain
from jobgate.core import activity
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.records import Run, RunQuery
from jobgate.core.ports import Unavailable, UnusableStore
from jobgate.core.run import lifecycle
from jobgate.core.scheduling import admission
from jobgate.core.triggers import chains, drafts
from jobgate.local.cluster import NAMESPACE, PERSON, USER, LocalCluster
from jobgate.local.holds import LocalHolds
from jobgate.local.orphans import Orphans
from jobgate.protocol.errors import Denied, Missing, OverLimit
from jobgate.protocol.messages import Publication, Published
from jobgate.protocol.workers import Assignments, Claim, Instructions, NewJob, Registered, Registration, Reports
from jobgate.resources import kinds
from jobgate.resources.constraint import ConstraintSpec
from jobgate.resources.executors import WorkerSpec
from jobgate.resources.keys import JobKey
from jobgate.resources.reasons import Reason
from jobgate.resources.run import JobRunSpec
from jobgate.store.sqlite import SqliteStore

log = logging.getLogger("jobgate.local")

_OPTIONS = Options(resync_seconds=5)
_ACCOUNT = WorkerAccount(USER)


@contextmanager
def as_job_errors() -> Iterator[None]:
    try:
        yield
    except (Denied, UnusableStore) as error:
        raise WrongState(str(error)) from None
    except (Missing, OverLimit) as error:
        raise InvalidRequest(str(error)) from None
    except (Unavailable, Conflict) as error:
        raise Unreachable(str(error) or "the record changed meanwhile") from None


class LocalOperator:
    """A WorkerApi that calls the controller directly, and the services that a Scheduler's methods use.

    The WorkerApi's methods raise JobErrors. Wrap every other call in `as_job_errors`.
    """

    def __init__(self, manager: Manager, holds: LocalHolds) -> None:
        self._manager, self.store, self.holds = manager, manager.store, holds
        self.records, self.runs, self.triggers = manager.records, manager.run_service, manager.trigger_service
        self.activity = manager.activity

    async def register(self, registration: Registration) -> Registered:
        """`controlling` has already created the jobs. Otherwise the controller would abort their queued runs."""
        return Registered()

    async def claim(self, claim: Claim) -> Assignments:
        with as_job_errors():
            return await self._manager.worker_service.claim(NAMESPACE, claim, _ACCOUNT)

    async def report(self, reports: Reports) -> Instructions:
        with as_job_errors():
            return await self._manager.worker_service.report(NAMESPACE, reports, _ACCOUNT)

    async def publish(self, topic: str, publication: Publication) -> Published:
        with as_job_errors():
            return await self.triggers.publish(NAMESPACE, topic, publication)

    async def record(self, run: Run) -> Run:
        if (latest := await self.records.get(run.id)) is None:
            raise RunNotFound(f"there is no record of {run.name}")
        return latest

    async def chain(self, run: Run) -> ChainView:
        run = await self.record(run)
        runs = {each.id: each for each in (run, *await read_chain(self.store, run.chain_key))}
        view = chains.view(run, runs.values())
        return ChainView(**dict(view) | {"runs": [runs[each.id] for each in view.runs]})

    async def job(self, key: JobKey) -> JobView:
        return JobView.of(self._manager.cache.jobs.items[key])

    async def submit(self, request: JobRunSpec) -> Run:
        manager, id_ = self._manager, str(uuid.uuid4())
        job = manager.cache.jobs.items[JobKey.of(NAMESPACE, request.job)]
        fields = {"priority": request.priority, "parameters": request.parameters, "requested_by": USER}
        draft = drafts.draft(job, "Request", id_, None, manager.now(), sequence=time.time_ns() // 1000, **fields)
        manager.semaphore.require_ready()
        if request.rerun_of:
            original = await self.records.get(request.rerun_of)
            draft = admission.repeating(draft.but(rerun_of=request.rerun_of), original, job.spec, manager.now())
        await self.activity.record(activity.of_run(draft, "Request", PERSON, request.reason, manager.now()))
        if draft.phase.final:
            return await self.records.save(draft)
        return await retrying(lambda: manager.admitter.save(manager.admitter.decide(draft)))


@asynccontextmanager
async def _opened(path: Path) -> AsyncIterator[SqliteStore]:
    with as_job_errors():
        store = SqliteStore(path)
        try:
            yield store
        finally:
            await store.close()


async def read_history(path: Path, query: RunQuery) -> list[Run]:
    """Reading needs no lock, so any process may call this."""
    async with _opened(path) as store:
        return await store.find_runs(query.but(with_lines=True))


@asynccontextmanager
async def controlling(
    path: Path, jobs: Iterable[NewJob], constraints: Mapping[str, ConstraintSpec]
) -> AsyncIterator[LocalOperator]:
    """Runs the controller. The caller must hold the file's lock."""
    cluster = LocalCluster()
    for job in jobs:
        # Drop releaseAfter. It would expire while a laptop sleeps, although the work continues afterwards.
        spec = job.spec.but(worker=WorkerSpec()).to_json()
        await cluster.create(kinds.JOB_DEFINITION, {"metadata": {"name": job.name, "labels": job.labels}, "spec": spec})
    for name, constraint in constraints.items():
        await cluster.create(kinds.CONSTRAINT, {"metadata": {"name": name}, "spec": constraint.to_json()})

    async with _opened(path) as store:
        await store.save_jobs((await cluster.list_all(kinds.JOB_DEFINITION, dict))[0])
        manager = Manager(store, cluster, _OPTIONS)
        # An attempt that is closed now has its children and events only if their jobs are known.
        await manager.cache.jobs.relist()
        manager.cache.jobs.listeners.append(_log_lateness)
        holds = LocalHolds(manager, cluster)
        await holds.restore()
        waiting = await _take_over(manager)
        control = asyncio.create_task(manager.run())
        tasks = [control]
        try:
            while not manager.semaphore.ready:
                if manager.semaphore.problem or control.done():
                    raise Unreachable(f"cannot use {path}: {manager.semaphore.problem or control.exception()}")
                await asyncio.sleep(0.005)
            operator = LocalOperator(manager, holds)
            tasks += [asyncio.create_task(each.watch(operator)) for each in waiting]
            yield operator
            await holds.save_endings()
        finally:
            for task in reversed(tasks):
                task.cancel()
                with suppress(asyncio.CancelledError):
                    await task


def _log_lateness(old: JobDefinition | None, new: JobDefinition | None) -> None:
    if new and (late := new.status.get("late")) and not (old and old.status.get("late")):
        log.warning("%s is late: %s", new.meta.name, late["message"])


async def _take_over(manager: Manager) -> list[Orphans]:
    """The lock's previous holder is dead. Returns its attempts that still have processes, and closes the others."""
    for worker in await manager.store.workers():
        await manager.store.delete_worker(worker.key)
    # There may be several dead Schedulers, because one can die while it waits for the orphans of another.
    by_worker: dict[str, list[Run]] = defaultdict(list)
    for run in await manager.store.active_runs():
        if run.current and run.current.worker:
            by_worker[run.current.worker.id].append(run)
    orphans = [Orphans(runs, partial(_close_attempt, manager)) for runs in by_worker.values()]
    return [each for each in orphans if not await each.close_if_ended()]


async def _close_attempt(manager: Manager, orphan: Run) -> None:
    died = lifecycle.failed(Reason.WORKER_DIED, "the process that was running it ended")

    async def close() -> None:
        run = await manager.records.get(orphan.id)
        # A later launch is a retry, which this Scheduler is running.
        if run and run.launch == orphan.launch and (attempt := run.current):
            await manager.results.save(lifecycle.end_attempt(run, attempt.stop or died, manager.now()))
            log.warning("%s was interrupted when the previous process ended", run.name)

    with as_job_errors():
        await retrying(close)
