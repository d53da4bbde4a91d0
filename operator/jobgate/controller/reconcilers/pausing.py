"""pauseAfterFailures."""

import logging

from jobgate.controller.state import State
from jobgate.core.model.records import Run, RunQuery
from jobgate.core.ports import Refused
from jobgate.core.run import lifecycle
from jobgate.resources import kinds, names
from jobgate.resources.run import FAILURES, Phase

log = logging.getLogger(__name__)


async def save_judged(state: State, run: Run) -> Run:
    """Saves a record that may just have failed. Any pause comes first, or the next run could slip through."""
    limit = run.definition.pause_after_failures if run.definition else None
    if limit and run.phase in FAILURES:
        query = RunQuery(namespace=run.namespace, job=run.job, phases=(Phase.SUCCEEDED, *FAILURES), limit=limit)
        if lifecycle.completes_failure_streak(run, await state.store.find_runs(query)):
            await _pause_job(state, run, limit)
            run = run.but(paused_job=True)
    return await state.records.save(run)


async def _pause_job(state: State, run: Run, failures: int) -> None:
    reason = f"{run.name} was failure {failures} in a row; undo with: jobgate resume {run.job}"
    policy = {
        "apiVersion": names.API_VERSION,
        "kind": kinds.POLICY.name,
        "metadata": {
            "namespace": run.namespace,
            "name": names.failure_pause_name(run.job),
            "labels": {names.CREATED_BY_LABEL: names.BY_OPERATOR, names.JOB_LABEL: run.job},
        },
        "spec": {"jobs": [run.job], "suspend": True, "reason": reason},
    }
    try:
        state.cache.informers[kinds.POLICY].observe(await state.cluster.create(kinds.POLICY, policy))
    except Refused as refusal:
        # The run has ended all the same, and its hold must be freed.
        if refusal.status != 409:
            log.warning("cannot pause %s: %s", run.job_key, refusal, extra={"run_id": run.id})
