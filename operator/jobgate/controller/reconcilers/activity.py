"""Records who did what."""

import asyncio
import logging
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

from jobgate.controller.options import Options
from jobgate.controller.runtime import Clock, ClusterCache, Queues, RecordCache, WriteThrottle
from jobgate.controller.semaphore import Semaphore
from jobgate.core import activity
from jobgate.core.model.activity import Activity
from jobgate.core.model.objects import JobDefinition, Policy
from jobgate.core.model.records import Run
from jobgate.core.ports import Cluster, Store
from jobgate.protocol.errors import Unstorable
from jobgate.resources import kinds
from jobgate.resources.keys import ObjectKey
from jobgate.resources.reasons import Reason

log = logging.getLogger(__name__)

# One write then has all the entries of a burst, and does not compete with the launch of a run.
_DELAY = 0.5
# By then a new JobRun has got its mark together with another annotation, and a JobHold's process has started.
_MARK_DELAY = 3
_RETRY_DELAY = 5
_BATCH = 500
_SIGNED_KINDS = {each.plural: each for each in (kinds.JOB_RUN, kinds.JOB_HOLD, kinds.POLICY, kinds.CLUSTER_POLICY)}


@dataclass(eq=False)
class ActivityRecorder:
    """An object keeps its names until they are stored. So after a crash, the next operator reads them again."""

    store: Store
    cluster: Cluster
    cache: ClusterCache
    records: RecordCache
    semaphore: Semaphore
    throttle: WriteThrottle
    queues: Queues
    options: Options
    now: Clock
    _unsaved: dict[str, Activity] = field(default_factory=dict)
    _pauses_changed: bool = True
    _saving: asyncio.Lock = field(default_factory=asyncio.Lock)

    def __post_init__(self) -> None:
        for kind in _SIGNED_KINDS.values():
            self.cache.informers[kind].listeners.append(partial(self._object_changed, kind))
        self.cache.jobs.listeners.append(self._job_changed)
        self.records.listeners.append(self._record_changed)

    async def record(self, entry: Activity) -> None:
        """Call this after the checks and before the action, so that no action happens without its entry."""
        self.semaphore.require_ready()
        await self.store.add_activity([entry])

    async def save(self) -> None:
        """Stores all that has been seen so far."""
        self.semaphore.require_ready()
        async with self._saving:
            while batch := list(islice(self._unsaved.values(), _BATCH)):
                try:
                    await self.store.add_activity(batch)
                except Unstorable as error:
                    # The other entries are stored. Another try would fail too, and would hold up results and pruning.
                    log.error("an entry of the activity cannot be stored: %s", error)
                for entry in batch:
                    del self._unsaved[entry.id]

    async def reconcile(self, key: str) -> None:
        if not self.semaphore.ready:
            self.queues.activity.add(key, after=_RETRY_DELAY)
            return
        await self.save()
        if self._pauses_changed:
            self._pauses_changed = False
            try:
                await self._compare_pauses()
            except Exception:
                self._pauses_changed = True
                raise

    async def _compare_pauses(self) -> None:
        lasting, served = await self.store.lasting_activity(), self.options.namespaces
        lasting = [each for each in lasting if not served or each.namespace in ("", *served)]
        policies = [policy for informer in self.cache.policies for policy in informer.items.values()]
        changes = activity.changes(lasting, policies, self.cache.jobs.items.values(), self.now())
        # For a policy that was lifted meanwhile, the entry with the name has taken the id already.
        self._note(changes.entries)
        await self.save()
        if changes.ended:
            await self.store.end_activity(changes.ended)

    async def reconcile_object(self, key: str) -> None:
        """Deletes a lifted policy, or marks an object that has a name. A key is `plural:namespace/name`."""
        plural, _, object_key = key.partition(":")
        informer = self.cache.informers[_SIGNED_KINDS[plural]]
        signed = informer.items.get(ObjectKey(object_key))
        if signed is None:
            return
        if not self.semaphore.ready:
            self.queues.activity_objects.add(key, after=_RETRY_DELAY)
        elif activity.is_to_be_deleted(signed):
            await self.delete_lifted(signed)
        elif mark := activity.missing_mark(signed):
            self.throttle.defer(self.queues.activity_objects, key)
            await informer.mark(signed.meta, annotations=mark)

    async def delete_lifted(self, policy: Policy) -> None:
        await self.save()
        await self.cluster.delete(policy.kind, policy.meta)

    async def prune(self) -> None:
        await self.store.delete_activity(self.now() - self.options.keep_activity)

    async def recover(self) -> None:
        """The store may have been wiped or restored, so everything that the objects say is recorded again."""
        for kind in _SIGNED_KINDS.values():
            for signed in self.cache.informers[kind].items.values():
                self._object_changed(kind, None, signed)
        self._wake_for_pauses()

    def _object_changed(self, kind: kinds.Kind, old: activity.Signed | None, new: activity.Signed | None) -> None:
        if isinstance(new or old, Policy):
            self._wake_for_pauses()
        if new is None:
            return
        if old is None or (old.meta.uid, old.meta.generation) != (new.meta.uid, new.meta.generation):
            known = {each.id for each in activity.of_object(old, self.now())} if old else ()
            self._note([each for each in activity.of_object(new, self.now()) if each.id not in known])
        if activity.is_to_be_deleted(new):
            self.queues.activity_objects.add(f"{kind.plural}:{new.meta.key}")
        elif activity.missing_mark(new):
            self.queues.activity_objects.add(f"{kind.plural}:{new.meta.key}", after=_MARK_DELAY)

    def _job_changed(self, old: JobDefinition | None, new: JobDefinition | None) -> None:
        before, after = (job.meta.uid if job and job.spec and job.spec.suspend else None for job in (old, new))
        if before != after:
            self._wake_for_pauses()

    def _record_changed(self, old: Run | None, run: Run) -> None:
        if old and run.reason == Reason.DELETED and old.reason != Reason.DELETED:
            self._note([activity.of_deleted_run(run, self.now())])

    def _wake_for_pauses(self) -> None:
        self._pauses_changed = True
        self.queues.activity.add("", after=_DELAY)

    def _note(self, entries: list[Activity]) -> None:
        oldest = self.now() - self.options.keep_activity
        for entry in entries:
            if entry.at >= oldest or entry.lasts_with:
                self._unsaved.setdefault(entry.id, entry)
                self.queues.activity.add("", after=_DELAY)
