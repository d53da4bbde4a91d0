"""Takes back work that a worker has, and that the store lost in a wipe or a restore."""

import logging

from jobgate.controller.state import State
from jobgate.core import claims, strays
from jobgate.core.context import RunContext
from jobgate.core.planning import MAX_HOLDS
from jobgate.core.records import Run, key_of
from jobgate.core.workers import RunReport, Worker

log = logging.getLogger(__name__)


async def take_back(state: State, record: Run | None, worker: Worker, report: RunReport) -> Run | None:
    """The record that the work is now bound to. None if it is refused, or has ended and belongs in no record."""
    held = report.assignment
    assert held
    if not _is_its_own(record, worker, report) or len(state.require_store().holders) >= MAX_HOLDS:
        return None
    job = await state.world.jobs.find(key_of(worker.namespace, held.context.job))
    spec = (record.definition if record else None) or (job.spec if job else None)
    if spec and not spec.worker:
        return None
    fits = await _fits(state, record, report, held.context)
    try:
        run = claims.adopt(record if fits else None, held, worker, job, state.now())
    except ValueError:
        return None
    if not fits:
        run = strays.set_apart(run, record)
        # A save that seemed to fail may have landed.
        if (stored := await state.records.get(run.id)) or report.verdict:
            return stored
    request = state.world.requests.items.get(key_of(run.namespace, run.name))
    if request and request.run_id == run.id:
        run = run.but(job_run_uid=request.meta.uid)
    run = await state.records.save(run)
    log.warning("adopted %s from worker %s", run.name, worker.identity.host, extra={"run_id": run.id})
    state.want_recovery()
    return run


def _is_its_own(record: Run | None, worker: Worker, report: RunReport) -> bool:
    assert report.assignment
    context, launch = report.assignment.context, report.assignment.launch
    return (
        (context.namespace, context.run_id, launch) == (worker.namespace, report.run_id, report.launch)
        and context.job in worker.identity.jobs
        and (record is None or record.job_key == key_of(context.namespace, context.job))
    )


async def _fits(state: State, record: Run | None, report: RunReport, context: RunContext) -> bool:
    """Whether the work can have the record of its own id."""
    if record:
        return strays.is_behind(record, report) and strays.has_same_work(record, context)
    ids = [each.id for each in context.messages or []] if context.trigger == "Messages" else []
    return not (ids and await state.store.taken_messages(ids))
