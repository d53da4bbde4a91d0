"""Answers `jobgate why`."""

from collections import ChainMap
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime

from jobgate.controller.reconcilers.problems import Problems
from jobgate.controller.reconcilers.scheduler import SchedulerLoop
from jobgate.controller.runtime import Clock, ClusterCache, CursorCache, RecordCache, slice_progress
from jobgate.controller.semaphore import Semaphore
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.records import Run, RunQuery
from jobgate.core.ports import Store
from jobgate.core.scheduling import explanation, why_waiting
from jobgate.core.triggers import chains, slice_parents
from jobgate.protocol.runs import Explanation
from jobgate.resources.keys import JobKey
from jobgate.resources.run import FAILURES, FINAL_PHASES, RESULTS, Phase


@dataclass(eq=False)
class ExplanationService:
    store: Store
    cache: ClusterCache
    records: RecordCache
    cursors: CursorCache
    semaphore: Semaphore
    scheduler: SchedulerLoop
    problems: Problems
    now: Clock

    async def explain_run(self, run: Run, may_read: Callable[[str], Awaitable[bool]]) -> Explanation:
        self.semaphore.require_ready()
        unfinished = ChainMap(self.records.active, self.records.damaged)
        chain = explanation.chain_of(self.records.peek(run.id) or run, unfinished, self.scheduler.waits)
        worker = wait.worker if (wait := self.scheduler.waits.get(chain[-1].id)) and chain[-1].waiting else None
        namespaces = {each.namespace for each in chain} | ({worker.namespace} if worker else set())
        readable = {namespace for namespace in namespaces if await may_read(namespace)}
        return explanation.explain_run(chain, readable, self.cache.rules, self.now(), worker)

    async def explain_job(self, job_key: JobKey, may_read: Callable[[str], Awaitable[bool]]) -> Explanation:
        self.semaphore.require_ready()
        if run := self._next_run(job_key):
            return await self.explain_run(run, may_read)
        if self.scheduler.unrecorded_work[job_key]:
            return explanation.explain_unrecorded_work(job_key)
        await self.cache.refresh_rules(job_key.namespace)
        job = await self.cache.jobs.fetch(job_key)
        if job and (run := self._run_above(job)):
            of_parent = await self.explain_run(run, may_read)
            summary = f"{job_key.name} waits for {run.job}: {of_parent.summary}"
            return of_parent.but(summary=summary, position=None, waits=[], omitted_waits=0)
        last = await self._last_result(job) if job and job.parents else None
        return explanation.with_skipped_run(self._explain_idle(job_key), last)

    async def delay_of(self, job: JobDefinition, expected: datetime) -> str:
        """Why a late job has not succeeded. It is shown in the job's namespace, so it follows no other runs."""
        if job.sliced and (blocked := slice_parents.explain(job, self._progress, self.now())):
            return blocked.summary
        if run := self._next_run(job.key) or self._run_above(job):
            return f"{run.name} is {run.phase}: {run.message}"
        last = await self._last_result(job, FAILURES if job.sliced else FINAL_PHASES)
        if last and last.phase != Phase.SUCCEEDED and last.sorted_at >= expected:
            return f"{last.name} ended {last.phase}: {last.message}"
        return self._explain_idle(job.key).summary

    @property
    def _progress(self) -> slice_parents.SliceProgress:
        return slice_progress(self.cache, self.records, self.cursors)

    def _next_run(self, job_key: JobKey) -> Run | None:
        runs = sorted(
            self.records.of_job(job_key),
            key=lambda run: (run.current is not None, -run.priority.rank, run.created_at, run.sequence, run.id),
        )
        return next(iter(runs or self.records.damaged_of_job(job_key)), None)

    def _run_above(self, job: JobDefinition) -> Run | None:
        """An unfinished run that this job will follow. A job that cannot start has a more urgent cause."""
        if job.sliced or why_waiting.pause(self.cache.rules, job.key, self.now()):
            return None
        return next(filter(None, map(self._next_run, self.cache.graph.ancestors(job.key))), None)

    async def _last_result(self, job: JobDefinition, phases: tuple[Phase, ...] = RESULTS) -> Run | None:
        query = RunQuery(namespace=job.meta.namespace, job=job.meta.name, phases=phases, limit=1)
        return next(iter(await self.store.find_runs(query)), None)

    def _explain_idle(self, job_key: JobKey) -> Explanation:
        if problem := self.problems.of_cursor(job_key):
            return Explanation(summary=f"{job_key.name} is blocked: {problem}")
        rules, now = self.cache.rules, self.now()
        job = rules.jobs.get(job_key)
        if job and not why_waiting.pause(rules, job_key, now):
            if missing := chains.missing_parents(job, rules.graph):
                command = f"kubectl get jobdefinitions -n {job_key.namespace}"
                return Explanation(summary=f"{job_key.name} is {missing}", commands=[command])
            if blocked := slice_parents.explain(job, self._progress, now):
                return blocked
            above = [] if job.sliced else [each for each in rules.graph.ancestors(job_key) if each in rules.jobs]
            if paused := next((each for each in above if why_waiting.pause(rules, each, now)), None):
                cause = explanation.explain_idle_job(paused, rules, now)
                return cause.but(summary=f"{job_key.name} waits for {paused.name}: {cause.summary}")
        return explanation.explain_idle_job(job_key, rules, now, self.cursors.of(job_key))
