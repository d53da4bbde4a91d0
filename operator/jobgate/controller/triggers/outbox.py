"""Fills a record's outbox before the record is saved, and afterwards makes the children and events that it names."""

from dataclasses import dataclass
from operator import attrgetter

from jobgate.controller.reconcilers.admission import Admitter
from jobgate.controller.runtime import Clock, ClusterCache, Conflict, RecordCache, WorkQueue, together
from jobgate.controller.semaphore import Semaphore
from jobgate.controller.triggers.events import EventDriver
from jobgate.core.model.records import Run, RunQuery
from jobgate.core.ports import Store
from jobgate.core.triggers import chains, outbox
from jobgate.resources.keys import JobKey, ObjectKey
from jobgate.resources.reasons import Reason
from jobgate.resources.run import FAILURES, Phase

_MOST_RESULTS_READ = 1000
_MOST_REJECTED_READ = 20
EVERYTHING = ObjectKey("/")
"""The key that looks for all outboxes, in case a crash or another operator has left one."""


async def read_chain(store: Store, key: ObjectKey) -> list[Run]:
    """A query is no snapshot: it can miss a child that is stored meanwhile, and still see its parent note it."""
    runs = await store.chain(key)
    asked = {run.id for run in runs}
    while missing := chains.referenced_ids(runs) - asked:
        asked |= missing
        runs += [run for run in await store.runs(missing) if run.chain_key == key]
    return runs


@dataclass(eq=False)
class OutboxReconciler:
    """A key is a namespace with the id of a chain's root, or of a run that has no chain."""

    store: Store
    cache: ClusterCache
    records: RecordCache
    semaphore: Semaphore
    admitter: Admitter
    events: EventDriver
    queue: WorkQueue[ObjectKey]
    now: Clock

    async def fill(self, before: Run | None, run: Run) -> Run:
        failure = await self._failure_before(run) if outbox.may_be_recovery(before, run, self.cache.graph) else None
        return outbox.filled(before, run, self.cache.graph, failure, self.now())

    async def _failure_before(self, run: Run) -> Run | None:
        """The latest failure of the same key or slice, if no success has followed it."""
        query = RunQuery(
            namespace=run.namespace, job=run.job, key=run.key, limit=_MOST_RESULTS_READ if run.slice else 1
        )
        failures = await self.store.find_runs(query.but(phases=FAILURES))
        if self.cache.graph.parents(run.job_key) and not run.slice:
            # A rejected child has raised Failed too, and a rejected request has not.
            rejected = await self.store.find_runs(query.but(phases=(Phase.REJECTED,), limit=_MOST_REJECTED_READ))
            failures = sorted(
                [*failures, *filter(chains.is_result, rejected)], key=attrgetter("sorted_at"), reverse=True
            )
        failure = outbox.of_same_work(run, failures)
        if failure is None:
            return None
        successes = await self.store.find_runs(query.but(phases=(Phase.SUCCEEDED,), since=failure.sorted_at))
        return None if outbox.of_same_work(run, successes) else failure

    async def reconcile(self, key: ObjectKey) -> None:
        if not self.semaphore.ready:
            return
        if key == EVERYTHING:
            for each in await self.store.outboxes(None):
                self.queue.add(each)
            return
        runs = await read_chain(self.store, key)
        settled: dict[str, Run | None] = {}
        owed = chains.owed_children(runs)
        await together(*(self._make_child(JobKey.of(key.namespace, name), owed[name], runs, settled) for name in owed))
        # Earlier results first. Otherwise, after a crash, an earlier result would count as the latest.
        for run in (*chains.in_order(runs), *(each for each in runs if not chains.is_result(each))):
            if run.outbox and not run.damage:
                await self._empty(run, settled)

    async def _make_child(
        self, key: JobKey, parents: list[Run], runs: list[Run], settled: dict[str, Run | None]
    ) -> None:
        def follows() -> bool:
            return any(key.name in chains.followers(each.job_key, self.cache.graph) for each in parents)

        if not follows():
            await self.cache.jobs.fetch(key)  # Another operator may have seen a newer definition.
        if not follows():
            settled[key.name] = None
        elif chains.is_due(key, runs, self.cache.graph):
            async with self.admitter.one_at_a_time(key):
                if follows() and (child := await self._recorded(key, runs)):
                    settled[key.name] = child

    async def _recorded(self, key: JobKey, runs: list[Run]) -> Run | None:
        """None if the job's queue is full. The child then stays in the outbox until the next resync."""
        draft = chains.child_run(self.cache.jobs.items[key], runs, self.cache.graph, self.now())
        if existing := next((each for each in runs if each.id == draft.id), None):
            if not existing.phase.final:
                await self.records.get(existing.id)  # Its insert may have timed out, so that nothing would start it.
            return existing
        run = draft if draft.phase.final else self.admitter.decide(draft).run
        if run.reason == Reason.QUEUE_FULL:
            return None
        try:
            return await self.records.save(run)
        except Conflict:
            if existing := self.records.peek(run.id):
                return existing
            raise

    async def _empty(self, run: Run, settled: dict[str, Run | None]) -> None:
        assert run.outbox
        if run.outbox.events:
            await self.events.send(run.namespace, run.outbox.events)
        emptied = chains.with_children(run.but(outbox=run.outbox.but(events=[])), settled)
        if emptied == run:
            return
        if (known := self.records.peek(run.id)) is None or known.revision != run.revision:
            known = (await self.records.reload([run.id])).get(run.id)
        if known is None or known.revision != run.revision:
            raise Conflict
        await self.records.save(emptied)
