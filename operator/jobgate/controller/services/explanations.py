"""Answers `jobgate why`."""

from collections import ChainMap
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from jobgate.controller.reconcilers.problems import Problems
from jobgate.controller.reconcilers.scheduler import SchedulerLoop
from jobgate.controller.runtime import Clock, ClusterCache, CursorCache, RecordCache
from jobgate.controller.semaphore import Semaphore
from jobgate.core.model.records import Run
from jobgate.core.scheduling import explanation
from jobgate.protocol.runs import Explanation
from jobgate.resources.keys import JobKey


@dataclass(eq=False)
class ExplanationService:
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
        runs = sorted(
            self.records.of_job(job_key),
            key=lambda run: (run.current is not None, -run.priority.rank, run.created_at, run.sequence, run.id),
        )
        if runs := runs or self.records.damaged_of_job(job_key):
            return await self.explain_run(runs[0], may_read)
        if self.scheduler.unrecorded_work[job_key]:
            return explanation.explain_unrecorded_work(job_key)
        await self.cache.refresh_rules(job_key.namespace)
        await self.cache.jobs.fetch(job_key)
        if problem := self.problems.of_cursor(job_key):
            return Explanation(summary=f"{job_key.name} is blocked: {problem}")
        return explanation.explain_idle_job(job_key, self.cache.rules, self.now(), self.cursors.of(job_key))
