"""The workers that the operator knows, each with its open claim and what it may be running."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from jobgate.controller.runtime import Clock, ClusterCache, Queues, RecordCache, ReportListener
from jobgate.core.executors.freeing_holds import SILENCE, WorkerPod, silence
from jobgate.core.executors.worker import job_workers, limits as worker_limits
from jobgate.core.executors.worker.executor import ObservedWorker
from jobgate.core.executors.worker.holds import WorkerHolds, combined, listing_for
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.records import Outcome, Run
from jobgate.core.model.workers import Worker
from jobgate.core.ports import Store
from jobgate.core.scheduling.holds import Hold
from jobgate.core.scheduling.ledger import Grant
from jobgate.core.scheduling.snapshot import OnWorker
from jobgate.core.scheduling.worker_pool import WorkerCapacity
from jobgate.protocol.workers import Claim
from jobgate.resources.base import format_time
from jobgate.resources.keys import ObjectKey
from jobgate.resources.worker import ListedJob

FORGET_AFTER = timedelta(minutes=10)


@dataclass
class OpenClaim:
    claim: Claim
    grants: list[tuple[Run, Grant]] = field(default_factory=list)
    """A claim that has grants is answered only after they have been assigned or withdrawn."""
    answered: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass
class WorkerSession:
    worker: Worker
    holds: WorkerHolds
    saved: Worker | None = None
    claim: OpenClaim | None = None
    pod: WorkerPod = field(default_factory=WorkerPod)
    end: Outcome | None = None
    """Set once the worker is known to have ended."""
    problem: str | None = None
    """Why the worker cannot be given runs."""
    writing: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held for each write to its JobWorker."""

    def claimed_slots(self) -> int:
        return self.claim.claim.free if self.claim and not self.claim.grants else 0

    def unused_slots(self) -> int:
        """A worker may claim only some of these at a time, and has no open claim for a moment after each answer."""
        return max(self.claimed_slots(), self.worker.identity.slots - len(self.holds.runs))

    def give(self, claim: OpenClaim | None, grants: list[tuple[Run, Grant]]) -> bool:
        """False if that claim has been answered meanwhile."""
        if claim is None or claim is not self.claim:
            return False
        claim.grants = grants
        self.holds.give(grants, claim.claim.number, self.worker.identity.slots)
        return True

    def close(self, claim: OpenClaim) -> None:
        claim.answered.set()
        if self.claim is claim:
            self.claim = None

    def close_idle_claim(self) -> None:
        if self.claim and not self.claim.grants:
            self.close(self.claim)


@dataclass(eq=False)
class WorkerRegistry:
    store: Store
    cache: ClusterCache
    records: RecordCache
    listener: ReportListener
    queues: Queues
    now: Clock
    sessions: dict[ObjectKey, WorkerSession] = field(default_factory=dict)
    damaged: dict[ObjectKey, Worker] = field(default_factory=dict)
    """The stored workers that cannot be read, until a report or a JobWorker identifies them."""

    def __post_init__(self) -> None:
        self.records.listeners.append(self._record_changed)

    def holds_changed(self, session: WorkerSession) -> None:
        """Call this also when the worker has become silent, or reports again."""
        self.queues.wake_scheduler()
        self.queues.worker_statuses.add(session.worker.key, after=1)

    def session(self, worker: Worker) -> WorkerSession:
        """The worker's session, which is created if there is none."""
        if worker.key not in self.sessions:
            if (damaged := self.damaged.pop(worker.key, None)) and damaged.disabled:
                worker = worker.but(disabled=True)
            self.sessions[worker.key] = WorkerSession(worker, WorkerHolds((), self.now()))
        return self.sessions[worker.key]

    def session_of(self, run: Run) -> WorkerSession:
        """A restored record can name a worker of which nothing else is known."""
        return self.sessions.get(run.worker_key or ObjectKey()) or self.session(job_workers.worker_of_run(run))

    async def begin_epoch(self) -> None:
        """Each worker now counts as running all that its JobWorker lists, until it reports what it runs."""
        stored, now = await self.store.workers(), self.now()
        saved = {worker.key: worker for worker in stored if not worker.damage}
        unreadable = (each for each in stored if each.damage and each.key not in self.sessions)
        self.damaged = {each.key: each.but(last_seen=now) for each in unreadable}
        listed = self.cache.job_workers.items
        for worker in saved.values():
            self.session(worker)
        for worker in map(job_workers.worker_of, listed.values()):
            known = self.session(worker).worker
            # Trust the account that got the runs, even if another has since used this id with another operator.
            if worker.user and (known.user, known.pod_uid) != (worker.user, worker.pod_uid):
                self.sessions[worker.key] = WorkerSession(worker, WorkerHolds((), self.now()))
        for key, session in self.sessions.items():
            before = session.holds.listing()
            session.holds = WorkerHolds(listed[key].spec.jobs if key in listed else (), self.now())
            # Keep the label changes that could not be written while the store was unavailable.
            for listing in before:
                session.holds.relabel(listing.name, listing.labels)
            session.saved = saved.get(key)
            if session.claim:
                session.close(session.claim)
            for name in list(session.holds.unanswered):
                if job := self.cache.jobs.items.get(ObjectKey.of(session.worker.namespace, name)):
                    session.holds.relabel(name, [job.meta.labels])

    async def forget_departed(self) -> None:
        for key, worker in list(self.damaged.items()):
            if worker.last_seen + FORGET_AFTER < self.now() and key in self.damaged:
                del self.damaged[key]
                await self.store.delete_worker(key)
        crowded = worker_limits.crowded(session.worker for session in self.sessions.values())
        for key, session in list(self.sessions.items()):
            after = SILENCE if session.worker.namespace in crowded else FORGET_AFTER
            if self._has_departed(session, after):
                await self.store.delete_worker(key)
                session.saved = None
                if self._has_departed(session, after):
                    del self.sessions[key]

    def _has_departed(self, session: WorkerSession, after: timedelta) -> bool:
        worker = session.worker
        in_use = session.claim or self.listing(session) or worker.key in self.cache.job_workers.items
        return not in_use and worker.last_seen + after < self.now()

    # Silence.

    def start_listening(self) -> None:
        """The time in which no report could be received does not count as silence."""
        self.listener.since = now = self.now()
        for session in self.sessions.values():
            # Otherwise a time from a clock that was ahead would hide a silence.
            session.worker = session.worker.but(last_seen=min(session.worker.last_seen, now))

    def last_contact(self, session: WorkerSession) -> datetime:
        return max(self.listener.since, session.worker.last_seen)

    def observe(self, run: Run) -> ObservedWorker:
        session = self.session_of(run)
        # The claim was open until the run was bound, even if the worker's last call began long before.
        contact, bound_at = self.last_contact(session), run.attempts[-1].bound_at
        return ObservedWorker(bound_at if contact < bound_at <= self.now() else contact, session.pod, session.end)

    def no_evidence(self, session: WorkerSession) -> str | None:
        """Why jobgate cannot tell whether the worker's work has stopped, if it may have any."""
        host, now, holds = session.worker.identity.host, self.now(), session.holds
        if not holds and not self.records.of_worker(session.worker.key):
            return None
        overdue = holds.unanswered and now >= max(holds.began, self.listener.since) + SILENCE
        unanswered = f"worker {host} has not said what it runs since {format_time(holds.began)}" if overdue else None
        return silence(host, self.last_contact(session), now) or unanswered

    # What workers hold, and what they can take.

    def holds(self) -> Iterator[Hold]:
        for session in self.sessions.values():
            if session.holds:
                worker = session.worker
                where = OnWorker(worker.identity.id, worker.identity.host, self.no_evidence(session))
                yield from session.holds.holds(worker.namespace, where)

    def listing(self, session: WorkerSession) -> list[ListedJob]:
        """What its JobWorker must list. Records count too, since those of format 1 began with no JobWorker."""
        runs = self.records.of_worker(session.worker.key)
        on_record = [listing_for(run, run.spec.most_at_once(len(runs)), run.attempts[-1].token) for run in runs]
        return combined([*session.holds.listing(), *on_record])

    def capacities(self, free: Callable[[WorkerSession], int]) -> Iterator[WorkerCapacity]:
        now = self.now()
        for key, session in self.sessions.items():
            worker = session.worker
            if worker.disabled or worker.draining or session.end or now >= worker.last_seen + SILENCE:
                continue
            node = self.cache.node(worker.node)
            yield WorkerCapacity(
                worker=key,
                jobs=worker.job_keys,
                node=worker.node,
                free=free(session),
                node_labels=node.meta.labels if node else {},
                problem=session.problem,
            )

    def _record_changed(self, old: Run | None, run: Run) -> None:
        # Only a release frees the worker's hold here, since a restored record can end while the work continues.
        session = self.sessions.get(old.worker_key) if old and old.worker_key else None
        if old and session and run.was_released(token := old.attempts[-1].token):
            session.holds.drop([(run.id, token)])

    def sessions_holding(self, job: JobDefinition) -> list[WorkerSession]:
        in_namespace = (each for each in self.sessions.values() if each.worker.namespace == job.meta.namespace)
        return [each for each in in_namespace if job.meta.name in each.holds.jobs()]
