"""Writes one worker's JobWorker, in the epoch in which the writer was made."""

from jobgate.controller.runtime.failures import Conflict
from jobgate.controller.runtime.records import new_version
from jobgate.controller.state import State
from jobgate.controller.workers.registry import WorkerSession
from jobgate.core.executors.freeing_holds import SILENCE
from jobgate.core.executors.worker import job_workers
from jobgate.core.executors.worker.holds import covers
from jobgate.core.model.objects import JobWorker
from jobgate.core.ports import Refused
from jobgate.resources import kinds, names
from jobgate.resources.base import Json
from jobgate.resources.worker import JobWorkerSpec


class JobWorkerWriter:
    def __init__(self, state: State, session: WorkerSession) -> None:
        self._state, self._session, self._cache = state, session, state.cache.job_workers
        self._epoch, self._holds, self._key = state.semaphore.epoch.value, session.holds, session.worker.key

    async def list_before_grant(self) -> None:
        """Also once in each epoch and after each failed write, so that no earlier write can still remove the job."""
        async with self._session.writing:
            stored = self._cache.items.get(self._key)
            own = stored and stored.spec.revision == self._holds.revision and names.FINALIZER in stored.finalizers
            if not (stored and own and covers(stored.spec.jobs, self._holds.listing())):
                await self._write(stored, remove=False)

    async def bring_up_to_date(self) -> None:
        async with self._session.writing:
            stored = self._cache.items.get(self._key)
            self._holds.forget_recent(
                self._state.now(), leaving=self._has_left() or bool(stored and stored.meta.deleting)
            )
            needed = self._state.workers.listing(self._session)
            if stored is None:
                if needed:
                    await self._write(None, remove=False)
            elif not needed and (stored.meta.deleting or self._has_left()):
                await self._write(stored, remove=True)
            elif not job_workers.is_up_to_date(stored.spec.jobs, needed) or _lacks_finalizer(stored):
                await self._write(stored, remove=False)

    def _has_left(self) -> bool:
        session = self._session
        return bool(session.worker.draining or session.end or self._state.now() >= session.worker.last_seen + SILENCE)

    async def _write(self, stored: JobWorker | None, *, remove: bool) -> None:
        state = self._state
        # After `stored` was read. So no later operator wrote that version, and none relies on what is removed here.
        await state.semaphore.confirm(self._epoch)
        if self._session.holds is not self._holds:
            raise Conflict
        spec = job_workers.spec_for(self._session.worker, state.workers.listing(self._session), new_version())
        remove, self._holds.revision = remove and not spec.jobs, None
        written = await (self._replace(stored, spec, remove) if stored else self._create(spec))
        self._cache.observe(written)
        if written and remove:
            await state.cluster.delete(kinds.JOB_WORKER, JobWorker.read(written).meta, unchanged=True)
        if remove or not written:
            await self._cache.fetch(self._key)
        if not written:
            raise Conflict
        self._holds.revision = None if remove else spec.revision

    async def _replace(self, stored: JobWorker, spec: JobWorkerSpec, remove: bool) -> Json | None:
        finalizers = [each for each in stored.finalizers if each != names.FINALIZER]
        finalizers += [] if remove else [names.FINALIZER]
        return await self._state.cluster.write_spec(kinds.JOB_WORKER, stored.meta, spec.to_json(), finalizers)

    async def _create(self, spec: JobWorkerSpec) -> Json | None:
        worker = self._session.worker
        metadata = {
            "namespace": worker.namespace,
            "name": worker.identity.id,
            "finalizers": [names.FINALIZER],
            # A restored one would hold back its jobs for a worker that is long gone.
            "labels": {names.CREATED_BY_LABEL: names.BY_OPERATOR, names.NO_BACKUP_LABEL: "true"},
        }
        body = {"apiVersion": names.API_VERSION, "kind": kinds.JOB_WORKER.name, "metadata": metadata}
        try:
            return await self._state.cluster.create(kinds.JOB_WORKER, body | {"spec": spec.to_json()})
        except Refused as refusal:
            if refusal.status == 409:
                return None
            raise


def _lacks_finalizer(stored: JobWorker) -> bool:
    """None can be added to an object that is being deleted."""
    return names.FINALIZER not in stored.finalizers and not stored.meta.deleting
