"""What people and running jobs ask of one run."""

from collections.abc import Callable
from dataclasses import dataclass

from jobgate.controller.reconcilers.activity import ActivityRecorder
from jobgate.controller.reconcilers.results import ResultWriter
from jobgate.controller.runtime import Clock, ClusterCache, Conflict, RecordCache, ReportListener, retrying
from jobgate.controller.semaphore import Semaphore
from jobgate.core import activity
from jobgate.core.executors import freeing_holds
from jobgate.core.model.records import Run
from jobgate.core.model.signatures import abort_message
from jobgate.core.ports import Store, StoreUnavailable, Unavailable
from jobgate.core.run import damage, reports
from jobgate.protocol.activity import Action, Person
from jobgate.protocol.errors import Denied
from jobgate.protocol.reports import Update
from jobgate.resources.keys import ObjectKey
from jobgate.resources.reasons import Reason


@dataclass(eq=False)
class RunService:
    store: Store
    cache: ClusterCache
    records: RecordCache
    semaphore: Semaphore
    results: ResultWriter
    activity: ActivityRecorder
    listener: ReportListener
    now: Clock

    async def run_of_pod(self, key: ObjectKey, uid: str) -> Run:
        """The run whose open launch is bound to this pod."""
        self.semaphore.require_ready()
        pod = await self.cache.pods.find(key, uid)
        run = await self.records.get(pod.run_id) if pod and pod.run_id else None
        if run and run.damage and not run.phase.final:
            # The record may be repaired, and a refusal would make the pod exit.
            raise Unavailable("this pod's record is damaged")
        if pod and pod.attempt and (run is None or (run.waiting and not run.is_closed(pod.attempt.launch))):
            # MongoDB was wiped or restored. A refusal would stop the pod that is about to be adopted.
            raise Unavailable("this pod's record is being rebuilt")
        if run is None or run.current is None or run.current.pod_uid != uid:
            raise Denied("this pod is not the current attempt of any run")
        return run

    async def report(self, run_id: str, launch: int, update: Update) -> Run:
        async def attempt() -> Run:
            run = await self.records.get(run_id)
            if run is None or run.is_closed(launch) or run.damage:
                raise Denied("this attempt is over")
            report = reports.merge(run.report, update, launch, self.now(), run.log_bytes)
            if not await self.store.save_report(run_id, report):
                await self.records.reload([run_id])
                raise Conflict
            self.records.note_report(run_id, report)
            return self.records.peek(run_id) or run

        try:
            return await retrying(attempt)
        except StoreUnavailable:
            self.listener.note_missed(run_id)
            raise

    async def abort(self, run_id: str, by: Person, reason: str | None) -> Run:
        message = abort_message(by, reason)

        def change(run: Run) -> Run:
            if run.damage:
                return damage.abort(run, message, self.now())
            if run.current and not run.spec.abortable:
                raise Denied(f"{run.name} cannot be aborted: its job has abortable: false")
            return run.but(user_requests=run.user_requests.but(abort=message))

        return await self._change(run_id, change, "Abort", by, reason)

    async def release(self, run_id: str, by: Person, reason: str) -> Run:
        def change(run: Run) -> Run:
            if run.damage:
                return damage.release(run, reason, self.cache.pods_of(run.namespace, run.id), self.now())
            if run.waiting and run.reason == Reason.NO_EVIDENCE:
                raise Denied(f"{run.name} holds nothing, and waits for a worker: {run.message}")
            if run.reason != Reason.NO_EVIDENCE:
                state = f"{run.phase} ({run.reason})"
                raise Denied(f"{run.name} is {state}; only a hold that shows NoEvidence can be released")
            return freeing_holds.release(run, reason, self.now())

        return await self._change(run_id, change, "Release", by, reason)

    async def release_with_worker(self, bound: Run, by: Person, reason: str) -> Run:
        """For a run whose worker is being released, and which may not show NoEvidence yet."""

        def change(run: Run) -> Run:
            if run.current is None or run.current.token != bound.attempts[-1].token:
                raise Denied("this attempt is over")
            return freeing_holds.release(run, reason, self.now())

        return await self._change(bound.id, change, "Release", by, reason)

    async def _change(
        self, run_id: str, change: Callable[[Run], Run], action: Action, by: Person, reason: str | None
    ) -> Run:
        self.semaphore.require_ready()

        async def attempt() -> Run:
            run = await self.records.get(run_id)
            if run is None or run.phase.final:
                raise Denied(f"{run.name} has already ended {run.phase}" if run else "its record is gone")
            if run.hold and not run.damage and await self.cache.job_holds.find(run.job_run_key, run.id):
                # Only then does Kubernetes check the right to update the hold's constraint.
                raise Denied(f"{run.name} is a JobHold, so abort or release it by changing that object")
            changed = change(run)
            await self.activity.record(activity.of_run(run, action, by, reason, self.now()))
            return await self.results.save(changed)

        return await retrying(attempt)
