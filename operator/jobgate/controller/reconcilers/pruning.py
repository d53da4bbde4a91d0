"""Applies a job's `history` to its pods, JobRuns and records."""

from datetime import datetime, timedelta

from jobgate.controller.services import failed_batches
from jobgate.controller.state import State
from jobgate.core.model.objects import JobRun
from jobgate.core.model.records import RunQuery
from jobgate.core.run.history import beyond_history, finished_at
from jobgate.resources import kinds, names
from jobgate.resources.definition import History
from jobgate.resources.run import RESULTS, Phase

# Long enough for `kubectl wait` to see the end of a run that is not to be kept.
SETTLE = timedelta(seconds=5)
WHOLE_STORE = "/"
"""The key for the upkeep that belongs to no one job."""
_DEFINITIONS_EVERY = timedelta(hours=1)


class Pruner:
    def __init__(self, state: State) -> None:
        self._state = state
        self._definitions_due: datetime | None = None

    async def reconcile(self, job_key: str) -> None:
        state = self._state
        if not state.semaphore.ready:
            state.queues.pruning.add(job_key, after=state.options.resync_seconds)
            return
        state.throttle.defer(state.queues.pruning, job_key)
        if job_key == WHOLE_STORE:
            await self._keep_up_store()
            return
        namespace, _, job = job_key.partition("/")
        query = RunQuery.model_construct(namespace=namespace, job=job, limit=1)
        history = await self._history(job_key, query)
        requests = state.cache.job_runs.group(job_key)
        for request in beyond_history(requests, history):
            await self._prune(request)

        # A record that is still needed: to let go of a pod, or to keep a JobRun from running again.
        keep = {run.id for run in await state.store.find_runs(query.but(phases=(Phase.SUCCEEDED,)))}
        keep |= {request.run_id for request in requests if not request.phase.final}
        keep |= {pod.run_id for pod in state.cache.pods.items.values() if pod.has_finalizer or not pod.terminal}
        await state.store.delete_runs(job_key, state.now() - history.records, keep)

    async def _keep_up_store(self) -> None:
        state = self._state
        await failed_batches.review(state.store, None)
        state.failed_messages = await state.store.failed_messages()
        if self._definitions_due is None or self._definitions_due <= state.now():
            await state.store.prune_definitions()
            self._definitions_due = state.now() + _DEFINITIONS_EVERY

    async def _history(self, job_key: str, query: RunQuery) -> History:
        if (job := self._state.cache.jobs.items.get(job_key)) and job.spec:
            return job.spec.history
        # The definition is gone or unreadable, which must not shorten what it asked for.
        latest = await self._state.store.find_runs(query.but(phases=RESULTS, limit=20))
        return next((run.definition.history for run in latest if run.definition), History())

    async def _prune(self, request: JobRun) -> None:
        state = self._state
        pods = state.cache.pods_of(request.meta.namespace, request.run_id)
        if state.now() < finished_at(request) + SETTLE or any(pod.has_finalizer for pod in pods):
            state.queues.pruning.add(request.job_key, after=SETTLE.total_seconds())
            return
        for pod in pods:
            if not pod.meta.deleting:
                await state.cluster.delete(kinds.POD, pod.meta)
        # A JobRun that someone else applied would be applied, and run, again.
        if names.CREATED_BY_LABEL in request.meta.labels and not request.meta.deleting:
            await state.cluster.delete(kinds.JOB_RUN, request.meta)
