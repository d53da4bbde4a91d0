"""Binds a worker's run to a record again after a wipe or a restore. The run is held whether or not this succeeds.

A worker's word never creates a run. There must be a record, or a JobRun to make one from.
"""

import logging

from jobgate.controller.state import State
from jobgate.core.executors.worker import executor as worker_executor
from jobgate.core.model.records import Run, key_of
from jobgate.core.model.workers import Worker
from jobgate.protocol.workers import RunReport
from jobgate.resources.worker import ListedJob

log = logging.getLogger(__name__)


def record_for(state: State, record: Run | None, worker: Worker, report: RunReport, listed: ListedJob) -> Run | None:
    """The record that could take the reported run. `record` is the stored one with its id."""
    job_key = key_of(worker.namespace, listed.name)
    record = record or _from_job_run(state, job_key, report.run_id)
    return record if record and record.job_key == job_key and worker_executor.can_take(record, report) else None


def _from_job_run(state: State, job_key: str, run_id: str) -> Run | None:
    job, requests = state.cache.jobs.items.get(job_key), state.cache.job_runs.group(job_key)
    request = next((each for each in requests if each.run_id == run_id and each.status), None)
    if job is None or job.spec is None or request is None or request.phase.final:
        return None
    draft = request.draft()
    return draft.but(
        definition=job.spec,
        labels=dict(job.meta.labels),
        parameters=job.spec.parameters | draft.parameters,
        queued_at=draft.created_at,
    )


async def rebind(state: State, record: Run, worker: Worker, report: RunReport, listed: ListedJob) -> Run | None:
    held = report.assignment
    assert held
    if held.context.fencing_token != report.token or not worker_executor.has_same_work(record, held.context):
        return None
    run = await state.records.save(worker_executor.adopt(record.with_labels(listed.labels), held, worker, state.now()))
    log.warning("adopted %s from worker %s", run.name, worker.identity.host, extra={"run_id": run.id})
    return run
