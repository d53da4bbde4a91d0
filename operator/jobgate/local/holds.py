"""Holds after a failure in local mode. Their JobHolds are only in memory, so their records outlast a restart."""

import asyncio
import logging
from contextlib import suppress

from jobgate.controller.manager import Manager
from jobgate.core.model.job_holds import JobHold
from jobgate.core.model.records import Run
from jobgate.core.ports import Unavailable
from jobgate.local.cluster import NAMESPACE, USER, LocalCluster
from jobgate.protocol.errors import Missing
from jobgate.resources import kinds, names
from jobgate.resources.keys import ObjectKey

log = logging.getLogger("jobgate.local")

_SAVE_SECONDS = 10


class LocalHolds:
    def __init__(self, manager: Manager, cluster: LocalCluster) -> None:
        self._manager, self._cluster, self._objects = manager, cluster, manager.cache.job_holds
        self._objects.listeners.append(_log_change)
        self._record_saved = asyncio.Event()
        manager.records.listeners.append(lambda *_: self._record_saved.set())

    async def restore(self) -> None:
        """Call this before the controller starts. A name always gets the same UID, which is the id of its record."""
        for run in await self._manager.store.active_runs():
            if run.hold:
                noted = {names.REQUESTED_BY_ANNOTATION: run.requested_by}
                metadata = {"labels": run.request_labels, "annotations": noted, "finalizers": [names.FINALIZER]}
                await self._objects.create(kinds.JOB_HOLD.manifest(run.job_run_key, run.hold.to_json(), **metadata))

    async def listing(self) -> list[Run]:
        await self.save_endings()
        held = (run for run in self._manager.records.active.values() if run.hold)
        return sorted(held, key=lambda run: run.created_at)

    async def release(self, name: str, reason: str) -> None:
        await self.save_endings()
        hold = self._objects.items.get(ObjectKey.of(NAMESPACE, name))
        if hold is None or not self._has_open_record(hold):
            raise Missing(f"there is no hold {name!r}, or it has ended; holds() lists those that can be released")
        await self._objects.mark(hold.meta, annotations={names.RELEASED_BY_ANNOTATION: USER})
        spec = hold.spec.but(release=reason).to_json()
        self._objects.observe(await self._cluster.write_spec(kinds.JOB_HOLD, hold.meta, spec, hold.finalizers))
        await self._manager.activity.save()
        await self.save_endings()

    async def save_endings(self) -> None:
        """Waits for the records of repaired and released holds. Until those are saved, a restart brings a hold back."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_SAVE_SECONDS):
                while any(_is_ending(each) and self._has_open_record(each) for each in self._objects.items.values()):
                    self._record_saved.clear()
                    await self._record_saved.wait()
                return
        raise Unavailable(f"the end of a hold is not saved yet: {self._manager.semaphore.problem or 'see the log'}")

    def _has_open_record(self, hold: JobHold) -> bool:
        return hold.meta.uid in self._manager.records.active


def _is_ending(hold: JobHold) -> bool:
    return hold.spec.release is not None or names.ENDED_BY_ANNOTATION in hold.annotations


def _log_change(old: JobHold | None, new: JobHold | None) -> None:
    if new is None or (failed := new.spec.after_failure) is None:
        return
    if old is None:
        log.warning(
            "%s did not succeed, so jobs that conflict with it wait. To end that, run %s again%s until it succeeds, "
            "or call scheduler.release(%r, reason)",
            failed.run,
            failed.job,
            f" for {new.spec.key!r}" if new.spec.key else "",
            new.meta.name,
        )
    elif new.phase.final and not old.phase.final:
        log.info("the hold %s has ended: %s", new.meta.name, new.status.get("message"))
