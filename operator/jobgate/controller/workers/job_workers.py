"""Writes one worker's JobWorker, in the epoch in which the writer was made."""

from dataclasses import dataclass

from jobgate.controller.runtime import Clock, Conflict, Informer, new_version, unless_exists
from jobgate.controller.semaphore import Semaphore
from jobgate.controller.workers.registry import WorkerRegistry, WorkerSession
from jobgate.core.executors.freeing_holds import SILENCE
from jobgate.core.executors.worker import job_workers
from jobgate.core.executors.worker.holds import covers
from jobgate.core.model.objects import JobWorker
from jobgate.core.ports import Cluster
from jobgate.resources import kinds, names
from jobgate.resources.base import Json
from jobgate.resources.worker import JobWorkerSpec


@dataclass(eq=False)
class JobWorkerWriter:
    cluster: Cluster
    informer: Informer[JobWorker]
    semaphore: Semaphore
    workers: WorkerRegistry
    now: Clock
    session: WorkerSession

    def __post_init__(self) -> None:
        self._epoch, self._holds, self._key = self.semaphore.epoch.value, self.session.holds, self.session.worker.key

    async def list_before_grant(self) -> None:
        """Also writes once in each epoch and after a failed write, so that no earlier write can remove the job."""
        async with self.session.writing:
            stored = self.informer.items.get(self._key)
            own = stored and stored.spec.revision == self._holds.revision and names.FINALIZER in stored.finalizers
            if not (stored and own and covers(stored.spec.jobs, self._holds.listing())):
                await self._write(stored, remove=False)

    async def bring_up_to_date(self) -> None:
        async with self.session.writing:
            stored = self.informer.items.get(self._key)
            self._holds.forget_recent(self.now(), leaving=self._has_left() or bool(stored and stored.meta.deleting))
            needed = self.workers.listing(self.session)
            if stored is None:
                if needed:
                    await self._write(None, remove=False)
            elif not needed and (stored.meta.deleting or self._has_left()):
                await self._write(stored, remove=True)
            elif not job_workers.is_up_to_date(stored.spec.jobs, needed) or _lacks_finalizer(stored):
                await self._write(stored, remove=False)

    def _has_left(self) -> bool:
        session = self.session
        return bool(session.worker.draining or session.end or self.now() >= session.worker.last_seen + SILENCE)

    async def _write(self, stored: JobWorker | None, *, remove: bool) -> None:
        # This follows the read of `stored`, so no later operator wrote that version or relies on what is removed here.
        await self.semaphore.confirm(self._epoch)
        if self.session.holds is not self._holds:
            raise Conflict
        spec = job_workers.spec_for(self.session.worker, self.workers.listing(self.session), new_version())
        remove, self._holds.revision = remove and not spec.jobs, None
        written = await (self._replace(stored, spec, remove) if stored else self._create(spec))
        self.informer.observe(written)
        if written and remove:
            await self.cluster.delete(kinds.JOB_WORKER, JobWorker.read(written).meta, unchanged=True)
        if remove or not written:
            await self.informer.fetch(self._key)
        if not written:
            raise Conflict
        self._holds.revision = None if remove else spec.revision

    async def _replace(self, stored: JobWorker, spec: JobWorkerSpec, remove: bool) -> Json | None:
        finalizers = [each for each in stored.finalizers if each != names.FINALIZER]
        finalizers += [] if remove else [names.FINALIZER]
        return await self.cluster.write_spec(kinds.JOB_WORKER, stored.meta, spec.to_json(), finalizers)

    async def _create(self, spec: JobWorkerSpec) -> Json | None:
        # A JobWorker from a backup would block its jobs for a worker that is long gone.
        labels = {names.CREATED_BY_LABEL: names.BY_OPERATOR, names.NO_BACKUP_LABEL: "true"}
        manifest = kinds.JOB_WORKER.manifest(self._key, spec.to_json(), labels=labels, finalizers=[names.FINALIZER])
        return await unless_exists(self.cluster.create(kinds.JOB_WORKER, manifest))


def _lacks_finalizer(stored: JobWorker) -> bool:
    """A finalizer cannot be added to an object that is being deleted."""
    return names.FINALIZER not in stored.finalizers and not stored.meta.deleting
