"""The unfinished records, in memory. Every write is conditional on the revision that was read."""

import logging
import secrets
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress

from cachetools import FIFOCache

from jobgate.controller.runtime.clock import Clock
from jobgate.controller.runtime.failures import Conflict
from jobgate.controller.runtime.informer import unindex
from jobgate.core.model import definitions
from jobgate.core.model.records import Report, Run
from jobgate.core.ports import Store
from jobgate.core.run import damage, waits
from jobgate.protocol.errors import Denied, Unstorable
from jobgate.resources.keys import JobKey, ObjectKey
from jobgate.resources.run import Phase

log = logging.getLogger(__name__)

_RECENT = 1000
_BYTES_OF_USUAL_LOG = 32 * 1024
_BYTES_BESIDE_LINE = 128


def new_version() -> str:
    return secrets.token_hex(8)


def _weight(run: Run) -> int:
    """A record with a long log takes the room of several."""
    size = sum(len(line.text) + _BYTES_BESIDE_LINE for line in run.report.lines)
    return min(max(1, size // _BYTES_OF_USUAL_LOG), _RECENT)


def _to_store(run: Run) -> Run:
    # Each read of a JobDefinition makes a new object, and a record outlives it.
    with suppress(ValueError):
        run = run.but(definition=run.definition and definitions.shared(run.definition))
    return run.but(revision=new_version())


async def _unchanged(_: Run | None, run: Run) -> Run:
    return run


class RecordCache:
    def __init__(self, store: Store, now: Clock) -> None:
        self.active: dict[str, Run] = {}
        self.damaged: dict[str, Run] = {}
        """Placeholders for the unfinished records that cannot be read or saved. They are not in `active`."""
        self.listeners: list[Callable[[Run | None, Run], None]] = []
        self.loss_listeners: list[Callable[[str], None]] = []
        """Called with the id of a record that is found to be missing from the store."""
        self.before_save: Callable[[Run | None, Run], Awaitable[Run]] = _unchanged
        """Gets the stored record and the one that replaces it, and adds what must be stored in the same write."""
        self._store, self._now = store, now
        self._by_job: dict[JobKey, dict[str, Run]] = {}
        self._by_worker: dict[str, dict[str, Run]] = {}
        self._finished: FIFOCache[str, Run] = FIFOCache(_RECENT, _weight)
        self._refused: set[str] = set()
        """The ids of the records that could not be saved. They are tried again after the next full reload."""

    @property
    def by_job(self) -> Mapping[JobKey, Mapping[str, Run]]:
        return self._by_job

    def of_job(self, job_key: JobKey) -> Collection[Run]:
        return self._by_job.get(job_key, {}).values()

    def of_worker(self, worker_key: ObjectKey) -> Collection[Run]:
        """The runs whose open attempt is on this worker."""
        return self._by_worker.get(worker_key, {}).values()

    def damaged_of_job(self, job_key: JobKey) -> list[Run]:
        return [run for run in self.damaged.values() if run.job_key == job_key]

    def peek(self, run_id: str) -> Run | None:
        return self.active.get(run_id) or self._finished.get(run_id) or self.damaged.get(run_id)

    async def get(self, run_id: str) -> Run | None:
        return (await self.get_many([run_id])).get(run_id)

    async def get_many(self, ids: Collection[str]) -> dict[str, Run]:
        found = {run_id: run for run_id in ids if (run := self.peek(run_id))}
        if missing := [run_id for run_id in ids if run_id not in found]:
            found |= await self.reload(missing)
        return found

    async def save(self, run: Run) -> Run:
        if run.damage:
            raise Denied(f"{run.name} cannot be changed: {run.message}")
        try:
            return await self._save(run)
        except Unstorable as error:
            await self._set_aside(run, error)
            raise Conflict from None

    async def _save(self, run: Run) -> Run:
        known = self.peek(run.id)
        run = waits.noted(run, self.peek(run.blocker or ""), self._now())
        saved = _to_store(await self.before_save(known if known and known.revision == run.revision else None, run))
        if not await self._store.save_run(saved, run.revision):
            await self.reload([run.id])
            raise Conflict
        self._note_saved(saved, run.revision)
        return saved

    async def _set_aside(self, run: Run, error: Unstorable) -> None:
        """Marks the record as damaged, so that it does not block the next pass, which may be the scheduler's."""
        problem, known = f"its record cannot be saved: {error}", self.peek(run.id)
        log.error("%s/%s: %s", run.namespace, run.name, problem, extra={"run_id": run.id})
        if known and (known.revision != run.revision or known.damage):
            return
        if known is None and not run.attempts:
            with suppress(Unstorable):
                await self._save(damage.never_stored(run, problem))
                return
            if run.job_run_uid is None:
                raise error  # A cursor must not move past a record that is only in memory.
        may_hold = any(each.current or each.keeps_hold for each in (known, run) if each)
        self._refused.add(run.id)
        self._remember(damage.placeholder(known or run.but(phase=Phase.QUEUED), problem, may_hold=may_hold))

    async def save_chain(self, runs: list[Run]) -> None:
        """Inserts new records in order. It stops at the first that exists already, and reads that one instead."""
        chain = list(map(_to_store, runs))
        try:
            stored = await self._store.insert_runs(chain)
        except Unstorable as error:
            await self._set_aside(runs[0], error)
            return
        for saved in chain[:stored]:
            self._note_saved(saved, None)
        if stored < len(chain):
            await self.reload([chain[stored].id])

    def _note_saved(self, run: Run, over: str | None) -> None:
        known = self.peek(run.id)
        if known is None or known.revision == over:
            self._remember(run)
        if known is None or known.phase != run.phase:
            log.info("%s/%s is %s: %s", run.namespace, run.name, run.phase, run.message, extra={"run_id": run.id})

    def note_report(self, run_id: str, report: Report) -> None:
        if run := self.peek(run_id):
            self._remember(run.but(report=report))

    async def reload(self, ids: Collection[str]) -> dict[str, Run]:
        before = {run_id: self.peek(run_id) for run_id in sorted(ids)}
        stored = {run.id: run for run in await self._store.runs(ids)}
        self._replace(before, stored)
        return {run_id: self.peek(run_id) or run for run_id, run in stored.items()}

    async def reload_all(self) -> None:
        self._finished.clear()
        before = self.active | self.damaged
        stored = {run.id: run for run in await self._store.active_runs()}
        self._refused.clear()
        self._replace({run_id: before.get(run_id) for run_id in stored}, stored)
        if ended := [run_id for run_id in before if run_id not in stored]:
            await self.reload(ended)

    def _replace(self, before: dict[str, Run | None], stored: dict[str, Run]) -> None:
        for run_id, earlier in before.items():
            # Keep what we saved during the read. Otherwise the store's version wins, as it may have been restored.
            ours, theirs = self.peek(run_id), stored.get(run_id)
            if (ours and ours.revision) != (earlier and earlier.revision):
                continue
            if run_id in self._refused and ours and ours.revision == (theirs and theirs.revision):
                continue
            if theirs is None:
                self._forget(run_id)
                for listener in self.loss_listeners if ours and ours.revision else ():
                    listener(run_id)
            elif theirs != ours:
                self._remember(theirs, keep_report=ours != earlier)

    def _forget(self, run_id: str) -> None:
        self._finished.pop(run_id, None)
        self.damaged.pop(run_id, None)
        if run := self.active.pop(run_id, None):
            unindex(self._by_job, run.job_key, run_id)
            unindex(self._by_worker, run.worker_key, run_id)

    def _remember(self, run: Run, keep_report: bool = True) -> None:
        old = self.peek(run.id)
        # Reports are written separately from the record, so one may have arrived during a save.
        if keep_report and old and old.report.serial > run.report.serial:
            run = run.but(report=old.report)
        if run.phase.final:
            self._forget(run.id)
            self._finished[run.id] = run
        elif run.damage:
            self._forget(run.id)
            self.damaged[run.id] = run
        else:
            self._finished.pop(run.id, None)
            self.damaged.pop(run.id, None)
            self.active[run.id] = self._by_job.setdefault(run.job_key, {})[run.id] = run
            if old and old.worker_key != run.worker_key:
                unindex(self._by_worker, old.worker_key, run.id)
            if run.worker_key:
                self._by_worker.setdefault(run.worker_key, {})[run.id] = run
        for listener in self.listeners:
            listener(old, run)
