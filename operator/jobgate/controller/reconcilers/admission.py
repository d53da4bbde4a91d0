"""Admits runs, whether a JobRun or a trigger asked for them."""

import asyncio
import functools
import logging
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from jobgate.controller.reconcilers.rule_refresh import RuleRefresher
from jobgate.controller.runtime import Clock, ClusterCache, Queues, RecordCache, together
from jobgate.controller.runtime.failures import Conflict, describe, is_outage
from jobgate.controller.semaphore import Semaphore
from jobgate.core.model.objects import JobRun
from jobgate.core.model.records import Run
from jobgate.core.run import lifecycle
from jobgate.core.scheduling import admission, admission_order
from jobgate.resources.keys import JobKey, ObjectKey
from jobgate.resources.reasons import Reason

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Admitter:
    cache: ClusterCache
    records: RecordCache
    semaphore: Semaphore
    now: Clock
    _locks: weakref.WeakValueDictionary[JobKey, asyncio.Lock] = field(default_factory=weakref.WeakValueDictionary)

    def one_at_a_time(self, job_key: JobKey) -> asyncio.Lock:
        """For a caller that decides and saves several runs of a job at once. Each decision must see the others."""
        return self._locks.setdefault(job_key, asyncio.Lock())

    def decide(self, draft: Run, unsaved: dict[str, Run] | None = None) -> admission.Admission:
        """`unsaved` holds what was decided earlier in the same pass, which this decision must see."""
        unsaved = unsaved or {}
        known = {run.id: run for run in self.records.of_job(draft.job_key)}
        known |= {run.id: run for run in unsaved.values() if run.job_key == draft.job_key}
        siblings = [run for run in known.values() if not run.phase.final and run.id != draft.id]
        return admission.admit(draft, siblings, self._grant_forecast(unsaved), self.cache.rules, self.now())

    def _grant_forecast(self, unsaved: dict[str, Run]) -> Callable[[Run], bool]:
        """Plans only on demand, since most new runs find no waiting run of their own job."""
        granted = functools.cache(lambda: self.semaphore.forecast(unsaved.values()))
        return lambda run: run.id in granted()

    async def save(self, decision: admission.Admission) -> Run:
        # Save the displaced runs first. After a crash in between, the new run is simply decided again.
        for run in decision.displaced:
            await self.records.save(run)
        return await self.records.save(decision.run)


@dataclass(eq=False)
class JobRunAdmission:
    """Namespaces take turns, and a JobRun that cannot be admitted does not block the others."""

    cache: ClusterCache
    records: RecordCache
    admitter: Admitter
    refresher: RuleRefresher
    queues: Queues
    now: Clock
    keys: set[ObjectKey] = field(default_factory=set)
    """The keys of the JobRuns that are not admitted yet."""
    pending: list[JobRun] = field(default_factory=list)
    """The JobRuns whose turn has come, but whose rules had not been read in the last pass."""
    failed: dict[ObjectKey, str] = field(default_factory=dict)
    """Why the last try to admit a JobRun failed."""
    _checked: set[str] = field(default_factory=set)
    """The run ids of the JobRuns whose rules and definition have been read since they arrived."""

    async def admit(self, fresh: Collection[str]) -> None:
        """`fresh` has the ids of the runs whose rules were read since the last pass."""
        batch = self._batch(fresh)
        records = await self.records.get_many([job_run.run_id for job_run in batch])
        reruns = {job_run.spec.rerun_of for job_run in batch if job_run.spec and job_run.spec.rerun_of}
        originals = await self.records.get_many(reruns)

        unsaved: dict[str, Run] = {}
        displaced: set[str] = set()
        for job_run in batch:
            with self._isolating(job_run):
                draft = records.get(job_run.run_id) or job_run.draft()
                if draft.definition is None and not draft.phase.final:
                    run = self._complete(job_run, draft, originals.get(draft.rerun_of or ""))
                    decision = admission.Admission(run) if run.phase.final else self.admitter.decide(run, unsaved)
                    displaced |= {run.id for run in decision.displaced}
                    unsaved |= {run.id: run for run in (*decision.displaced, decision.run)}
        # Save the displaced runs first. After a crash in between, the new run is simply decided again.
        for runs in ([unsaved.pop(run_id) for run_id in sorted(displaced)], unsaved.values()):
            await together(*(self._save(run, batch) for run in runs if run != self.records.peek(run.id)))
        self._checked -= {job_run.run_id for job_run in batch}
        for key in self.keys.intersection(job_run.meta.key for job_run in batch):
            self._note_problem(key, None)

    async def _save(self, run: Run, batch: list[JobRun]) -> None:
        own = [each for each in batch if each.run_id == run.id]
        with self._isolating(*(own or [each for each in batch if each.job_key == run.job_key])):
            await self.records.save(run)

    @contextmanager
    def _isolating(self, *job_runs: JobRun) -> Iterator[None]:
        """If the block fails because of these JobRuns, they are skipped until the next resync."""
        try:
            yield
        except Exception as error:
            if is_outage(error) or isinstance(error, Conflict):
                raise
            for job_run in job_runs:
                log.error("cannot admit JobRun %s", job_run.meta.key, exc_info=error)
                self.keys.discard(job_run.meta.key)
                self._note_problem(job_run.meta.key, describe(error))

    def _note_problem(self, key: ObjectKey, problem: str | None) -> None:
        if self.failed.pop(key, None) != problem:
            self.queues.run_statuses.add(key)
        if problem:
            self.failed[key] = problem

    def add(self, key: ObjectKey) -> None:
        self.keys.add(key)
        self.queues.wake_scheduler()

    def _complete(self, job_run: JobRun, draft: Run, original: Run | None) -> Run:
        """The draft as it is to be admitted, or already ended."""
        now, job = self.now(), self.cache.jobs.items.get(draft.job_key)
        if job_run.spec is None:
            return admission.reject(draft, Reason.INVALID_REQUEST, job_run.problem or "", now)
        if job_run.abort:
            return lifecycle.finish(draft, lifecycle.aborted(Reason.ABORT_REQUESTED, job_run.abort), now)
        return admission.repeating(draft, original, job.spec, now) if draft.rerun_of and job else draft

    def _batch(self, fresh: Collection[str]) -> list[JobRun]:
        """The JobRuns to decide in this pass."""
        due = list(self._due())
        self._checked = {each.run_id for each in due if each.run_id in self._checked or each.run_id in fresh}
        next_up = admission_order.next_batch(due, self.cache.rules)
        for job_run in next_up:
            # A definition or a policy applied just before the run must count, though its watch event may lag.
            if job_run.run_id not in self._checked:
                self.refresher.ask(job_run.meta.namespace, job_run.run_id, job_run.job_key)
        batch = admission_order.in_order(next_up, self.cache.rules, lambda each: each.run_id in self._checked)
        chosen = {job_run.meta.key for job_run in batch}
        self.pending = [job_run for job_run in next_up if job_run.meta.key not in chosen]
        if batch and len(due) > len(next_up):
            self.queues.wake_scheduler()
        return batch

    def _due(self) -> Iterator[JobRun]:
        for key in sorted(self.keys):
            job_run = self.cache.job_runs.items.get(key)
            record = self.records.peek(job_run.run_id) if job_run else None
            if job_run is None or not job_run.may_be_admitted or (record and (record.definition or record.phase.final)):
                self.keys.discard(key)
                self._note_problem(key, None)
                continue
            if self.queues.refresh.failures.problem(job_run.meta.namespace):
                continue  # If it kept its place under a cluster constraint, it would block other namespaces.
            last_chance = job_run.meta.created_at + admission.DEFINITION_WAIT
            if record is None or job_run.job_key in self.cache.jobs.items or last_chance <= self.now():
                yield job_run
            else:
                self.queues.scheduler.add_at("", last_chance)
