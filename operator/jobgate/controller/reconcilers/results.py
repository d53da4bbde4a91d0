"""Saves the result of an attempt, and applies holdAfterFailure and pauseAfterFailures."""

import logging
from contextlib import suppress
from dataclasses import dataclass

from jobgate.controller.reconcilers.activity import ActivityRecorder
from jobgate.controller.runtime import Clock, ClusterCache, Conflict, RecordCache, unless_exists
from jobgate.controller.semaphore import Semaphore
from jobgate.core.executors.worker.holds import RunKey, WorkerRun
from jobgate.core.model.job_holds import JobHold
from jobgate.core.model.records import Attempt, Run, RunQuery
from jobgate.core.ports import Refused, Store
from jobgate.core.run import failure_holds, job_holds, lifecycle
from jobgate.resources import kinds, names
from jobgate.resources.keys import ObjectKey
from jobgate.resources.reasons import Reason
from jobgate.resources.run import FAILURES, Phase

log = logging.getLogger(__name__)


@dataclass(eq=False)
class ResultWriter:
    store: Store
    records: RecordCache
    cache: ClusterCache
    semaphore: Semaphore
    activity: ActivityRecorder
    now: Clock

    async def save(self, run: Run) -> Run:
        """The hold and the pause are created before the record is saved. Otherwise another run could start first."""
        if attempt := failure_holds.just_closed(self.records.peek(run.id), run):
            if failure_holds.leaves_hold(run, attempt):
                await self._hold(self.semaphore.with_later_labels(run), attempt)
            for hold in failure_holds.repaired(
                run, attempt, self.cache.holds_after_failure(run.job_key), self.cache.rules
            ):
                await self._end(hold, Reason.REPAIRED, run.name)
        limit = run.definition.pause_after_failures if run.definition else None
        if limit and run.phase in FAILURES:
            query = RunQuery(namespace=run.namespace, job=run.job, phases=(Phase.SUCCEEDED, *FAILURES), limit=limit)
            if lifecycle.completes_failure_streak(run, await self.store.find_runs(query)):
                run = run.but(paused_job=await self._pause_job(run, limit))
        return await self.records.save(run)

    async def note_unrecorded_failures(self, namespace: str, ended: dict[RunKey, WorkerRun]) -> None:
        """For a worker's runs that have ended with no success. A wipe or a restore may have removed their attempts."""
        for (run_id, token), work in ended.items():
            job = self.cache.jobs.items.get(ObjectKey.of(namespace, work.job.name))
            if job and job.spec and job.spec.hold_after_failure:
                record = await self.records.get(run_id)
                if not (record and token in (*record.delayed_tokens, *(each.token for each in record.attempts))):
                    run = failure_holds.stand_in(job, (run_id, token), work, self.now())
                    await self._hold(run, run.attempts[-1])

    async def _hold(self, run: Run, attempt: Attempt) -> None:
        """If the JobHold cannot be created, this raises. The attempt then stays open, and keeps its own hold."""
        epoch, holds = self.semaphore.epoch.value, self.cache.job_holds
        try:
            await unless_exists(holds.create(failure_holds.manifest(run, attempt, self.semaphore.last_token)))
        except Refused as refusal:
            if "because it is being terminated" not in refusal.message:
                raise
            return  # Nothing can repair the job any more, and the open attempt would keep its namespace for ever.
        if (hold := await holds.find(failure_holds.hold_key(run, attempt))) is None:
            raise Conflict
        # A later operator lists the JobHolds before it reads the records. Local mode closes attempts before any epoch.
        if epoch:
            await self.semaphore.confirm(epoch)
        if await self.records.get(hold.meta.uid) is None:
            # In local mode, only the record outlasts a restart.
            with suppress(Conflict):
                await self.records.save(
                    job_holds.next_record(hold, None, job_holds.ObservedHold(self.now()), self.now())
                )
        for earlier in failure_holds.superseded(hold, self.cache.holds_after_failure(run.job_key)):
            await self._end(earlier, Reason.SUPERSEDED, hold.meta.name)

    async def _end(self, hold: JobHold, reason: Reason, by: str) -> None:
        await self.cache.job_holds.mark(hold.meta, annotations=failure_holds.ended_by(reason, by))

    async def _pause_job(self, run: Run, failures: int) -> bool:
        """If this returns false, the next failure tries again."""
        reason = f"{run.name} was failure {failures} in a row; undo with: jobgate resume {run.job}"
        key = ObjectKey.of(run.namespace, names.failure_pause_name(run.job))
        spec = {"jobs": [run.job], "suspend": True, "reason": reason}
        own = {names.CREATED_BY_LABEL: names.BY_OPERATOR, names.JOB_LABEL: run.job}
        manifest = kinds.POLICY.manifest(
            key, spec, labels=own, annotations={names.REQUESTED_BY_ANNOTATION: "pauseAfterFailures"}
        )
        policies = self.cache.informers[kinds.POLICY]
        try:
            if (earlier := await policies.fetch(key)) and earlier.spec.lifted:
                await self.activity.delete_lifted(earlier)
                if await policies.fetch(key):
                    raise Refused(409, f"the lifted JobPolicy {key.name} still has a finalizer")
            await unless_exists(policies.create(manifest))
        except Refused as refusal:
            # The run has ended anyway, and its hold must be freed.
            log.warning("cannot pause %s: %s", run.job_key, refusal, extra={"run_id": run.id})
            return False
        return True
