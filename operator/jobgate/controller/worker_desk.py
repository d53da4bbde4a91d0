"""What workers ask of the controller: to claim runs and report on them."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from jobgate.controller.desk import Desk
from jobgate.controller.fleet import OpenClaim
from jobgate.controller.pausing import save_judged
from jobgate.controller.queue import retrying, together
from jobgate.controller.state import State
from jobgate.controller.taking_back import take_back
from jobgate.core import claims, strays
from jobgate.core.errors import Denied, Missing, OverLimit
from jobgate.core.judging import NO_EVIDENCE
from jobgate.core.records import Run, key_of
from jobgate.core.workers import (
    Assignments,
    Claim,
    Identity,
    Instructions,
    Reports,
    RunReport,
    Worker,
)
from jobgate.resources import kinds, names

_SAVE_EVERY = timedelta(seconds=60)


@dataclass(frozen=True)
class Credentials:
    """What Kubernetes vouches for, as against what a worker says of itself."""

    user: str
    pod: str | None = None
    pod_uid: str | None = None


class WorkerDesk:
    def __init__(self, state: State, namespace: str) -> None:
        state.require_store()
        self._state, self._fleet, self._namespace = state, state.fleet, namespace

    async def claim(self, claim: Claim, credentials: Credentials) -> Assignments:
        worker = await self._greet(claim.worker, credentials)
        earlier = self._fleet.claims.get(worker.key)
        if earlier and earlier.taken:
            await earlier.answered.wait()
        if not self._claimed(worker, claim.number):
            await self._wait_for_grant(worker.key, claim)
        return Assignments(runs=[claims.assignment(run) for run in self._claimed(worker, claim.number)])

    async def _wait_for_grant(self, worker_key: str, claim: Claim) -> None:
        open_claims = self._fleet.claims
        if earlier := open_claims.get(worker_key):
            earlier.answered.set()
        mine = open_claims[worker_key] = OpenClaim(claim)
        self._state.queues.gate.add()
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(mine.answered.wait(), claim.wait_seconds)
            if mine.taken:
                await mine.answered.wait()
        finally:
            if open_claims.get(worker_key) is mine:
                del open_claims[worker_key]

    def _claimed(self, worker: Worker, number: int) -> list[Run]:
        return [run for run, claim in self._bound_to(worker) if claim == number]

    def _bound_to(self, worker: Worker) -> list[tuple[Run, int]]:
        return [
            (run, claimed.claim)
            for job in worker.job_keys
            for run in self._state.records.of_job(job)
            if run.current and (claimed := run.current.worker) and claimed.id == worker.identity.id
        ]

    async def report(self, reports: Reports, credentials: Credentials) -> Instructions:
        speaker, news = (
            key_of(self._namespace, reports.worker.id),
            [each.run_id for each in reports.runs if each.update],
        )
        with self._fleet.roll_call.hearing(speaker), self._fleet.listening(news, speaker):
            return await self._take_reports(reports, credentials)

    async def _take_reports(self, reports: Reports, credentials: Credentials) -> Instructions:
        state, roll_call = self._state, self._fleet.roll_call.number
        busy = sum(each.verdict is None for each in reports.runs)
        worker = await self._greet(
            reports.worker, credentials, busy=busy, totals=reports.totals, draining=reports.draining
        )
        if reports.draining and (waiting := self._fleet.claims.get(worker.key)) and not waiting.taken:
            waiting.answered.set()
        reply = Instructions(stop={}, stale=[], unknown=[], disabled=worker.disabled)
        await state.records.get_many([each.run_id for each in reports.runs])
        await together(*(self._take_report(worker, each, reply) for each in reports.runs))

        listed = {(each.run_id, each.launch) for each in reports.runs}
        for run, claim in self._bound_to(worker):
            if claim <= reports.settled and (run.reported_id, run.launch) not in listed:
                await state.records.save(claims.never_arrived(run, state.now()))
        if reply.unknown:
            self._fleet.note_unknown_runs(worker.key)
        # If a roll call has begun meanwhile, this report was compared with records from before the restore.
        elif roll_call == self._fleet.roll_call.number and self._fleet.note_full_report(worker.key):
            state.queues.gate.add()
        return reply

    async def _take_report(self, worker: Worker, report: RunReport, reply: Instructions) -> None:
        state = self._state
        record = await state.records.get(report.run_id)
        run = record if self._is_open(record, worker, report) else self._stray_for(worker, report)
        lost = record is None or (record.namespace == self._namespace and not strays.is_accounted_for(record, report))
        if run is None and lost:
            if report.assignment is None:
                reply.unknown.append(report.run_id)
                return
            run = await take_back(state, record, worker, report)
        if run is None or not self._is_open(run, worker, report):
            reply.stale.append(report.run_id)
            return
        if report.update:
            # The verdict matters more than whatever came with it.
            with suppress(OverLimit, Denied):
                await Desk(state).report(run.id, report.launch, report.update)

        async def end() -> None:
            latest = await state.records.get(run.id)
            if latest and report.verdict and self._is_open(latest, worker, report):
                await save_judged(state, claims.end(latest, report.verdict, state.now()))

        if report.verdict:
            await retrying(end)
        elif stop := run.attempts[-1].stop:
            reply.stop[report.run_id] = stop.message
        if run.reason == NO_EVIDENCE:
            state.queues.runs.add(run.id)

    def _is_open(self, run: Run | None, worker: Worker, report: RunReport) -> bool:
        attempt = run.current if run and run.namespace == self._namespace else None
        return bool(
            attempt and attempt.token == report.token and attempt.worker and attempt.worker.id == worker.identity.id
        )

    def _stray_for(self, worker: Worker, report: RunReport) -> Run | None:
        mine = (run for run, _ in self._bound_to(worker) if run.stray_of == report.run_id)
        return next((run for run in mine if self._is_open(run, worker, report)), None)

    async def _greet(self, identity: Identity, credentials: Credentials, **news: object) -> Worker:
        fleet, now = self._fleet, self._state.now()
        key = key_of(self._namespace, identity.id)
        worker = fleet.workers.get(key) or await self._meet(identity, credentials)
        worker = fleet.workers.get(key, worker)
        if (worker.user, worker.pod_uid) != (credentials.user, credentials.pod_uid):
            raise Denied(f"the worker id {identity.id} belongs to another account or pod")
        if now >= worker.last_seen + claims.SILENCE:
            self._state.queues.gate.add()
        worker = fleet.workers[key] = worker.but(last_seen=now, **news)
        saved = fleet.saved.get(key)
        if (
            saved is None
            or saved.last_seen + _SAVE_EVERY <= now
            or (worker.draining and saved.busy != worker.busy)
            or saved.draining != worker.draining
        ):
            await self._save(worker)
        return worker

    async def _meet(self, identity: Identity, credentials: Credentials) -> Worker:
        state, node = self._state, identity.host
        if credentials.pod:
            pod = await state.world.pods.find(credentials.pod, credentials.pod_uid)
            if pod is None or pod.node is None:
                raise Denied(f"pod {credentials.pod}, which the token is bound to, is not running")
            node = pod.node
            if names.ROLE_LABEL not in pod.meta.labels:
                # This brings it into the watch, which is how its death is seen at once.
                state.world.pods.observe(
                    await state.cluster.mark(kinds.POD, pod.meta, labels={names.ROLE_LABEL: "worker"})
                )
        return Worker(
            namespace=self._namespace, identity=identity, node=node, last_seen=state.now(), **vars(credentials)
        )

    async def _save(self, worker: Worker) -> None:
        await self._state.store.save_worker(worker)
        self._fleet.saved[worker.key] = worker

    def workers(self) -> list[Worker]:
        found = [each for each in self._fleet.workers.values() if self._namespace in ("", each.namespace)]
        return sorted(
            found, key=lambda each: (each.namespace, each.identity.app, each.identity.host, each.identity.started_at)
        )

    async def switch(self, worker_id: str, disabled: bool) -> Worker:
        key = key_of(self._namespace, worker_id)
        if key not in self._fleet.workers:
            raise Missing(f"there is no worker {worker_id} in namespace {self._namespace}")
        worker = self._fleet.workers[key] = self._fleet.workers[key].but(disabled=disabled)
        self._state.queues.gate.add()
        await self._save(worker)
        return worker
