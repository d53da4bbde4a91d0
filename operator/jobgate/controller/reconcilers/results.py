"""Saves the result of an attempt, and applies pauseAfterFailures."""

import logging
from dataclasses import dataclass

from jobgate.controller.runtime import Informer, RecordCache, unless_exists
from jobgate.core.model.objects import Policy
from jobgate.core.model.records import Run, RunQuery
from jobgate.core.ports import Refused, Store
from jobgate.core.run import lifecycle
from jobgate.resources import kinds, names
from jobgate.resources.keys import ObjectKey
from jobgate.resources.run import FAILURES, Phase

log = logging.getLogger(__name__)


@dataclass(eq=False)
class ResultWriter:
    store: Store
    records: RecordCache
    policies: Informer[Policy]

    async def save(self, run: Run) -> Run:
        """The pause is created before the record is saved. Otherwise the next run could start before the pause."""
        limit = run.definition.pause_after_failures if run.definition else None
        if limit and run.phase in FAILURES:
            query = RunQuery(namespace=run.namespace, job=run.job, phases=(Phase.SUCCEEDED, *FAILURES), limit=limit)
            if lifecycle.completes_failure_streak(run, await self.store.find_runs(query)):
                await self._pause_job(run, limit)
                run = run.but(paused_job=True)
        return await self.records.save(run)

    async def _pause_job(self, run: Run, failures: int) -> None:
        reason = f"{run.name} was failure {failures} in a row; undo with: jobgate resume {run.job}"
        key = ObjectKey.of(run.namespace, names.failure_pause_name(run.job))
        spec = {"jobs": [run.job], "suspend": True, "reason": reason}
        own = {names.CREATED_BY_LABEL: names.BY_OPERATOR, names.JOB_LABEL: run.job}
        try:
            await unless_exists(self.policies.create(kinds.POLICY.manifest(key, spec, labels=own)))
        except Refused as refusal:
            # The run has ended anyway, and its hold must be freed.
            log.warning("cannot pause %s: %s", run.job_key, refusal, extra={"run_id": run.id})
