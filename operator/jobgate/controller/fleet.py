"""The workers that are connected, and their open claims."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from jobgate.controller.roll_call import RollCall
from jobgate.controller.world import World
from jobgate.core.claims import SILENCE, WorkerSight
from jobgate.core.ledger import AwaitedJob
from jobgate.core.offers import Offer
from jobgate.core.pods import Pod
from jobgate.core.ports import Store, StoreUnavailable
from jobgate.core.records import Run, key_of
from jobgate.core.workers import Claim, Worker

FORGET_AFTER = timedelta(minutes=10)


@dataclass
class OpenClaim:
    claim: Claim
    taken: bool = False
    """The gate is granting to it, so it must not be answered yet."""
    answered: asyncio.Event = field(default_factory=asyncio.Event)


class Fleet:
    def __init__(self, store: Store, world: World, now: Callable[[], datetime], roll_call: timedelta) -> None:
        self.workers: dict[str, Worker] = {}
        self.claims: dict[str, OpenClaim] = {}
        self.saved: dict[str, Worker] = {}
        self.roll_call = RollCall(roll_call, now)
        self._store, self._world, self._now = store, world, now
        self._owing: set[str] = set()
        """Workers with runs that the store lacks. Until they hand them back, they could be given them again."""
        self._last_pods: dict[str, Pod] = {}
        self._listening_since = now()
        self._missed_at: dict[str, datetime] = {}
        """By reported id, when the store last refused a report of a run."""

    async def reload(self) -> None:
        self.saved = {worker.key: worker for worker in await self._store.workers()}
        self.workers = self.saved | self.workers
        self._listening_since = self._now()

    def call_the_roll(self, on_record: Iterable[Run], inherited: Iterable[AwaitedJob] = ()) -> None:
        """Work that the store may have lost gets time to be reported."""
        expected = [each for each in self.workers.values() if not each.draining or each.busy]
        self.roll_call.begin(expected, on_record, inherited)

    def note_unknown_runs(self, worker_key: str) -> None:
        # Only once, or a worker that never hands them back would keep the roll call open.
        if worker_key not in self._owing:
            self._owing.add(worker_key)
            self.roll_call.missed(worker_key)

    def note_full_report(self, worker_key: str) -> bool:
        """Returns whether any run may have waited for it."""
        awaited = worker_key in self._owing or self.roll_call.until() is not None
        self._owing.discard(worker_key)
        self.roll_call.answered(worker_key)
        return awaited

    @contextmanager
    def listening(self, run_ids: Iterable[str], worker_key: str | None = None) -> Iterator[None]:
        """Around the taking of a report. One that the store could not take must not count as silence."""
        try:
            yield
        except StoreUnavailable:
            self._missed_at |= dict.fromkeys(run_ids, self._now())
            if worker_key:
                self.roll_call.missed(worker_key)
            raise

    def listening_since(self, run: Run) -> datetime:
        """Before this, what the run reported may have gone unheard, or been lost with the store."""
        return max(self._listening_since, self._missed_at.get(run.reported_id, self._listening_since))

    def offers(self) -> Iterator[Offer]:
        now = self._now()
        for key, worker in self.workers.items():
            if worker.disabled or worker.draining or now >= worker.last_seen + SILENCE:
                continue
            node, open_claim = self._world.node(worker.node), self.claims.get(key)
            yield Offer(
                worker=key,
                jobs=worker.job_keys,
                node=worker.node,
                free=open_claim.claim.free if open_claim and key not in self._owing else 0,
                node_labels=node.meta.labels if node else {},
            )

    def note_pod(self, pod: Pod) -> None:
        """A worker's pod has no finalizer, so its last status may be gone from the cache before anyone has looked."""
        self._last_pods[pod.meta.uid] = pod

    async def sight(self, run: Run) -> WorkerSight:
        attempt = run.attempts[-1]
        claimed = attempt.worker
        assert claimed
        worker = self.workers.get(key_of(run.namespace, claimed.id))
        # Its claim was open until the run was bound, however long ago it last spoke.
        heard_at = max(self._listening_since, attempt.bound_at, worker.last_seen if worker else attempt.bound_at)
        if not claimed.pod or not claimed.pod_uid:
            return WorkerSight(heard_at)
        pod = None if attempt.pod_gone_at else await self._world.pods.find(claimed.pod, claimed.pod_uid)
        return WorkerSight(heard_at, pod or self._last_pods.get(claimed.pod_uid), pod_gone=pod is None)

    async def forget_departed(self, active: Mapping[str, Run]) -> None:
        runs = active.values()
        reported = {run.reported_id for run in runs}
        self._missed_at = {run_id: time for run_id, time in self._missed_at.items() if run_id in reported}
        holding = {key_of(run.namespace, run.current.worker.id) for run in runs if run.current and run.current.worker}
        cutoff = self._now() - FORGET_AFTER
        for key in [key for key, each in self.workers.items() if each.last_seen < cutoff and key not in holding]:
            await self._store.delete_worker(key)
            self.workers.pop(key, None)
            self.saved.pop(key, None)
            self._owing.discard(key)
        uids = {each.pod_uid for each in self.workers.values()}
        self._last_pods = {uid: pod for uid, pod in self._last_pods.items() if uid in uids}
