"""Binds a worker's run to a record again after a wipe or a restore. The run is held whether or not this succeeds."""

import logging

from jobgate.controller.state import State
from jobgate.core import adoption, claims
from jobgate.core.records import Run, key_of
from jobgate.core.workers import RunReport, Worker
from jobgate.resources.definition import JobSpec
from jobgate.resources.executors import WorkerSpec
from jobgate.resources.worker import ListedJob

log = logging.getLogger(__name__)


def may_rebind(state: State, record: Run | None, worker: Worker, report: RunReport, listed: ListedJob) -> bool:
    job_key = key_of(worker.namespace, listed.name)
    if sum(run.job_key == job_key for run in state.records.of_worker(worker.key)) >= listed.max_runs:
        return False
    return record is None or (record.job_key == job_key and claims.can_take(record, report))


async def rebind(state: State, record: Run | None, worker: Worker, report: RunReport, listed: ListedJob) -> Run | None:
    held = report.assignment
    assert held
    context = held.context
    named = (context.namespace, context.job, context.run_id, context.fencing_token)
    if named != (worker.namespace, listed.name, report.run_id, report.token):
        return None
    if record and record.definition:
        run = record if claims.has_same_work(record, context) else None
    else:
        run = await _rebuild(state, report, listed)
        run = run.but(revision=record.revision) if run and record else run
    if run is None:
        return None
    request = state.world.requests.items.get(key_of(run.namespace, run.name))
    if request and request.run_id == run.id:
        run = run.but(job_run_uid=request.meta.uid)
    run = await state.records.save(claims.adopt(run.with_labels(listed.labels), held, worker, state.now()))
    log.warning("adopted %s from worker %s", run.name, worker.identity.host, extra={"run_id": run.id})
    return run


async def _rebuild(state: State, report: RunReport, listed: ListedJob) -> Run | None:
    assert report.assignment
    context = report.assignment.context
    job = await state.world.jobs.find(key_of(context.namespace, context.job))
    spec = job.spec if job and job.spec else JobSpec(worker=WorkerSpec())
    ids = [each.id for each in context.messages or []] if context.trigger == "Messages" else []
    if not spec.worker or (ids and await state.store.taken_messages(ids)):
        return None
    try:
        return adoption.from_context(context, spec, next(iter(listed.labels), {}), state.now())
    except ValueError:
        return None
