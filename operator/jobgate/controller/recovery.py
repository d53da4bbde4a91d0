"""Gets the semaphore ready: at start, after a failed call to the store, and after a wipe, a restore or a takeover."""

import logging
from contextlib import suppress
from datetime import datetime

from jobgate.controller.reconcilers.pruning import WHOLE_STORE
from jobgate.controller.runtime.failures import Conflict
from jobgate.controller.semaphore import SemaphoreState
from jobgate.controller.state import State
from jobgate.core.executors.pod import adoption
from jobgate.core.model.pods import Pod
from jobgate.core.model.records import Run, RunQuery, key_of
from jobgate.core.ports import UnusableStore
from jobgate.core.run import damage, lifecycle
from jobgate.core.scheduling.ledger import Ledger
from jobgate.protocol.errors import Unstorable
from jobgate.resources import kinds, names
from jobgate.resources.reasons import Reason
from jobgate.resources.run import RESULTS

log = logging.getLogger(__name__)


class Recovery:
    def __init__(self, state: State) -> None:
        self._state, self._semaphore = state, state.semaphore
        self._rival_seen: tuple[object, datetime] | None = None
        """The rival's epoch and ledger version, and since when they have been the same."""

    async def run(self) -> None:
        if self._semaphore.state is SemaphoreState.INTERRUPTED:
            await self._reload_store()
            self._semaphore.resume()
            return
        state = self._state
        stored = await state.store.read_ledger()
        stored = stored.but(cluster=await self._own_cluster(stored))
        if await self._yields_to_rival(stored):
            return
        await self._semaphore.begin_epoch()
        await state.store.prepare()
        await state.cache.relist()
        await state.workers.begin_epoch()
        await self._reload_store()
        await self._void_grants(stored)
        await self._semaphore.open(stored)

    async def resync(self) -> None:
        """Makes up for writes that seemed to fail, but landed."""
        state = self._state
        await state.records.reload_all()
        await self._replace_lost_definitions()
        await state.cursors.reload_damaged()
        await self._adopt_pods()
        await state.workers.forget_departed()
        self._semaphore.forget_ended()
        state.queues.pruning.add(WHOLE_STORE, after=1)

    async def _replace_lost_definitions(self) -> None:
        """A backup that was not taken at one instant can have a record without its definition."""
        state, lacking = (
            self._state,
            [run for run in self._state.records.damaged.values() if damage.lacks_definition(run)],
        )
        for job in filter(None, map(state.cache.jobs.items.get, {run.job_key for run in lacking})):
            if job.spec:
                # Records name it by digest, so they get it only if it is the very same.
                with suppress(Unstorable):
                    await state.store.save_definition(job.spec)
        if lacking:
            await state.records.reload([run.id for run in lacking])

    async def _own_cluster(self, stored: Ledger) -> str:
        cluster = await self._state.cluster.identity()
        if stored.cluster not in ("", cluster, self._state.options.take_over_from):
            raise UnusableStore(
                f"this database belongs to another cluster. If that one runs no jobs any more, "
                f"set JOBGATE_TAKE_OVER_FROM (the chart's takeOverFrom) to {stored.cluster}"
            )
        return cluster

    async def _yields_to_rival(self, stored: Ledger) -> bool:
        """Two leaders that took the epoch from each other at once would be safe, but would start nothing."""
        rival, now = await self._semaphore.epoch.rival(), self._state.now()
        if rival is None:
            return False
        if self._rival_seen is None or self._rival_seen[0] != (rival.epoch, stored.version):
            self._rival_seen = ((rival.epoch, stored.version), now)
        if now >= self._rival_seen[1] + self._state.options.rival_patience:
            return False
        self._semaphore.yield_to(rival.operator)
        return True

    async def _reload_store(self) -> None:
        state = self._state
        await self.resync()
        await state.cursors.reload_all()
        await self._note_unshown_results()
        # A crash may have come between storing a batch and deleting its messages.
        batches = [run for run in state.records.active.values() if run.trigger == "Messages"]
        await state.store.delete_messages([message.id for run in batches for message in run.messages])

    async def _note_unshown_results(self) -> None:
        """The last operator may have died before it wrote these into their jobs' statuses."""
        state = self._state
        latest, jobs = await state.store.find_runs(RunQuery(phases=RESULTS, limit=500)), state.cache.jobs.items
        busy = [key for key, job in jobs.items() if job.status.get("running") or job.status.get("queued")]
        state.new_results |= {run.job_key: run.id for run in latest} | dict.fromkeys(busy, "unknown")

    async def _void_grants(self, stored: Ledger) -> None:
        """Closing their launches stops the operator that made them from binding them."""
        state, message = self._state, "the operator that granted it was replaced; waiting for a new grant"
        for run in list(state.records.active.values()):
            if run.waiting and stored.holder(run):
                await self._save(lifecycle.requeue(run, Reason.GRANT_LAPSED, message, state.now()))

    async def _save(self, run: Run) -> None:
        """Recovery goes on without a record that the store refuses, or whose messages another record has."""
        try:
            await self._state.records.save(run)
        except (Conflict, Unstorable):
            if (stored := self._state.records.peek(run.id)) and not stored.damage:
                raise

    async def _adopt_pods(self) -> None:
        """Brings the records up to date with the pods. A pod counts as a holder whether or not this succeeds."""
        state, pods = self._state, self._state.cache.unsettled_pods()
        runs = await state.records.get_many({pod.run_id for pod in pods})
        for pod in pods:
            run = state.records.peek(pod.run_id) or runs.get(pod.run_id)
            if run and (run.namespace != pod.meta.namespace or (run.damage and not run.phase.final)):
                continue
            if (run is None and not pod.gated) or (run and adoption.is_beyond_repair(run, pod, state.now())):
                rebuilt = await self._rebuild(pod)
                run = rebuilt and rebuilt.but(revision=run.revision if run else None)
            if run is None:
                continue
            own = state.cache.pods_of(run.namespace, run.id)
            caught_up = adoption.with_noted_labels(adoption.catch_up(run, own, state.now()), own)
            if caught_up != run or run.revision is None:
                log.warning("adopted pod %s, which its record did not show", pod.meta.key, extra={"run_id": run.id})
                await self._save(caught_up)

    async def _rebuild(self, pod: Pod) -> Run | None:
        state = self._state
        raw = await state.cluster.get(kinds.POD, pod.meta.namespace, pod.meta.name)
        job = state.cache.jobs.items.get(key_of(pod.meta.namespace, pod.meta.labels.get(names.JOB_LABEL, "")))
        try:
            return adoption.rebuild(raw, job) if raw else None
        except (KeyError, TypeError, ValueError):
            # Anyone can put our labels on a pod, and that must not stop the operator.
            log.warning("pod %s has jobgate's labels, but jobgate did not build it", pod.meta.key)
            return None
