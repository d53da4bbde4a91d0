"""Moves one JobHold forward, and keeps its record in step with it."""

from dataclasses import dataclass
from datetime import datetime

from jobgate.controller.reconcilers.scheduler import SchedulerLoop
from jobgate.controller.runtime import Clock, ClusterCache, Conflict, RecordCache, ReportListener, WorkQueue
from jobgate.controller.semaphore import Semaphore
from jobgate.core.executors.freeing_holds import SILENCE
from jobgate.core.model.job_holds import HoldTrace, JobHold
from jobgate.core.model.records import Run
from jobgate.core.ports import Cluster
from jobgate.core.run import job_holds
from jobgate.core.run.job_holds import ObservedHold
from jobgate.core.scheduling import why_waiting
from jobgate.core.scheduling.ledger import Grant
from jobgate.resources import kinds, names
from jobgate.resources.keys import ObjectKey
from jobgate.resources.links import run_url


@dataclass(eq=False)
class JobHoldReconciler:
    """Every write to the object is conditional on its version, so a decision never rests on an outdated copy."""

    cluster: Cluster
    cache: ClusterCache
    records: RecordCache
    semaphore: Semaphore
    scheduler: SchedulerLoop
    listener: ReportListener
    queue: WorkQueue[str]
    now: Clock
    console_url: str | None

    def __post_init__(self) -> None:
        self._keys: dict[str, ObjectKey] = {}
        """By UID, which is also the id of the record."""
        self._heard_at: dict[str, datetime] = {}
        self.cache.job_holds.listeners.append(self._note_change)

    def _note_change(self, old: JobHold | None, new: JobHold | None) -> None:
        same = old and new and old.meta.uid == new.meta.uid
        if old and not same:
            del self._keys[old.meta.uid], self._heard_at[old.meta.uid]
        if new and not (same and old and old.spec.process == new.spec.process):
            self._keys[new.meta.uid], self._heard_at[new.meta.uid] = new.meta.key, self.now()

    def _key_of(self, run_id: str) -> ObjectKey | None:
        run = self.records.active.get(run_id)
        return run.job_run_key if run and run.hold else self._keys.get(run_id)

    def handles(self, run_id: str) -> bool:
        return self._key_of(run_id) is not None

    async def reconcile(self, run_id: str) -> None:
        key = self._key_of(run_id)
        assert key
        if not self.semaphore.ready:
            new, problem = self.cache.job_holds.items.get(key), self.semaphore.store_problem
            if problem and new and not new.status and not new.given:
                await self.cache.job_holds.write_status(new.meta, {}, job_holds.waiting_status(new, problem))
            return
        saved = await self.records.get(run_id)
        if saved and saved.phase.final and (cached := self.cache.job_holds.items.get(key)) and not cached.phase.final:
            # Another operator may have ended both. An outdated object would open the record again.
            await self.cache.job_holds.fetch(key)
        hold = await self.cache.job_holds.find(key, run_id)
        if hold is None:
            if saved and not saved.phase.final and not saved.damage:
                await self._save(job_holds.without_object(saved, self.now()), saved)
        elif saved is None and hold.phase.final:
            await self._clean_up(hold)
        else:
            await self._advance(hold, saved)

    async def _advance(self, hold: JobHold, saved: Run | None) -> None:
        run = await self._next_record(hold, saved)
        if grant := self.semaphore.grant_of(run):
            hold, run = await self._launch(hold, run, grant)
        if run.phase.final:
            # The status comes first. If the process has just begun its work, that write fails and the record stays.
            hold = await self._show(hold, run)
            await self._save(run, saved)
            await self._clean_up(hold)
            return
        hold = await self._show(hold, await self._save(run, saved))
        if run.waiting and hold.trace:
            await self._write_trace(hold, None)  # Its grant is no longer valid.
        if hold.spec.process and self.now() < (silent_at := self._last_contact(hold) + SILENCE):
            self.queue.add_at(run.id, silent_at)

    async def _next_record(self, hold: JobHold, saved: Run | None) -> Run:
        namespace, failed = hold.meta.namespace, hold.spec.after_failure if hold.meta.deleting else None
        job_exists = failed is None or await self.cache.jobs.find(ObjectKey.of(namespace, failed.job)) is not None
        missing = why_waiting.missing_constraint(self.cache.rules, namespace, hold.spec)
        wait = missing if hold.trace else self.scheduler.waits.get(hold.meta.uid)
        return job_holds.next_record(hold, saved, ObservedHold(self._last_contact(hold), wait, job_exists), self.now())

    def _last_contact(self, hold: JobHold) -> datetime:
        """The time in which the operator could not listen does not count as silence."""
        heard_at = self._heard_at.get(hold.meta.uid, self.now())
        return max(self.listener.since, heard_at) if heard_at <= self.now() else self.listener.since

    async def _launch(self, hold: JobHold, run: Run, grant: Grant) -> tuple[JobHold, Run]:
        """Leaves the trace, confirms the epoch, and returns the bound record. Its status then gives the hold."""
        epoch, trace = self.semaphore.epoch.value, job_holds.trace_for(hold, grant.token, self.cache.rules, self.now())
        hold = await self._write_trace(hold, trace)
        await self.semaphore.confirm(epoch)
        if self.semaphore.grant_of(run) != grant:
            raise Conflict
        return hold, await self._next_record(hold, job_holds.bind(run, trace))

    async def _save(self, run: Run, saved: Run | None) -> Run:
        return run if run == saved else await self.records.save(run)

    async def _show(self, hold: JobHold, run: Run) -> JobHold:
        if hold.phase.final:
            return hold
        process = hold.spec.process if run.current else None
        blocks = self.semaphore.blocked_by({run.id, *process.inside}, run, self.scheduler.waits) if process else []
        view = job_holds.status_of(run, blocks).but(url=run_url(self.console_url, run.namespace, run.id))
        written = await self.cache.job_holds.write_status(hold.meta, hold.status, view)
        return JobHold.read(written) if written else hold

    async def _write_trace(self, hold: JobHold, trace: HoldTrace | None) -> JobHold:
        """The trace and the finalizer come and go together."""
        annotations = {name: value for name, value in hold.annotations.items() if name != names.LAUNCH_ANNOTATION}
        finalizers = [each for each in hold.finalizers if each != names.FINALIZER]
        if trace:
            annotations[names.LAUNCH_ANNOTATION] = trace.model_dump_json()
            finalizers.append(names.FINALIZER)
        written = await self.cluster.write_metadata(kinds.JOB_HOLD, hold.meta, annotations, finalizers)
        if written is None:
            await self.cache.job_holds.fetch(hold.meta.key)
            raise Conflict
        self.cache.job_holds.observe(written)
        return JobHold.read(written)

    async def _clean_up(self, hold: JobHold) -> None:
        if names.FINALIZER in hold.finalizers:
            hold = await self._write_trace(hold, None)
        if (due := job_holds.prune_at(hold)) and due <= self.now():
            await self.cluster.delete(kinds.JOB_HOLD, hold.meta)
        else:
            self.queue.add_at(hold.meta.uid, due)
