"""Reads the store and the cluster afresh, at start and whenever someone else may have written the ledger."""

from jobgate.controller.state import State
from jobgate.core.ledger import Ledger
from jobgate.core.ports import UnusableStore
from jobgate.core.records import RunQuery
from jobgate.resources.run import RESULTS


async def own_cluster(state: State, stored: Ledger) -> str:
    cluster = await state.cluster.identity()
    if stored.cluster not in ("", cluster, state.options.take_over_from):
        raise UnusableStore(
            f"this database belongs to another cluster. If that one runs no jobs any more, "
            f"set JOBGATE_TAKE_OVER_FROM (the chart's takeOverFrom) to {stored.cluster}"
        )
    return cluster


async def read_everything(state: State, stored: Ledger) -> None:
    await state.store.prepare()
    await state.world.relist()
    await state.records.reload_all()
    await state.cursors.reload_all()
    await _note_unshown_results(state)
    on_record = [run for run in state.records.active.values() if run.definition and run.spec.worker]
    await state.fleet.reload()
    defined = any(job.spec and job.spec.worker for job in state.world.jobs.items.values())
    if (defined or on_record or stored.awaited or state.fleet.workers) and stored.version not in state.own_versions:
        state.fleet.call_the_roll(on_record, stored.awaited)
    # A crash may have come between storing a batch and deleting its messages.
    batches = [run for run in state.records.active.values() if run.trigger == "Messages"]
    await state.store.delete_messages([message.id for run in batches for message in run.messages])


async def _note_unshown_results(state: State) -> None:
    """The last operator may have died before it wrote these into their jobs' statuses."""
    latest = await state.store.find_runs(RunQuery(phases=RESULTS, limit=500))
    busy = [key for key, job in state.world.jobs.items.items() if job.status.get("running") or job.status.get("queued")]
    state.new_results |= {run.job_key: run.id for run in latest} | dict.fromkeys(busy, "unknown")
