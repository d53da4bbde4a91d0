"""Shows and ends what cannot be read or saved. No other loop touches such a record, as it is not an active one."""

from collections import Counter

from jobgate.controller.state import State
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.records import key_of
from jobgate.core.run import damage
from jobgate.resources.definition import JobStatus


def count_by_namespace(state: State) -> Counter[str]:
    """The stored documents that hold something up. Finished records do not, and messages become failed batches."""
    cursors = [key for key in {*state.cursors.damaged(), *state.cursors.refused} if cursor_problem(state, key)]
    counts = Counter(key.partition("/")[0] for key in (*cursors, *state.workers.damaged))
    counts.update(run.namespace for run in state.records.damaged.values())
    return counts


def cursor_problem(state: State, job_key: str) -> str | None:
    job = state.cache.jobs.items.get(job_key)
    if job is None or job.spec is None or not (job.spec.slices or job.spec.schedule):
        return None
    if refusal := state.cursors.refused.get(job_key):
        return f"its cursor cannot be saved: {refusal}. jobgate keeps trying, and the job goes on once that works"
    cause = state.cursors.of(job_key).damage
    return damage.cursor_problem(job, cause) if cause and job.spec.slices else None


def in_status(state: State, job: JobDefinition, view: JobStatus) -> JobStatus:
    key = job.meta.key
    return damage.in_status(view, job, cursor_problem(state, key), state.records.damaged_of_job(key), state.now())


async def follow_orders(state: State, run_id: str) -> None:
    """The `release` or `abort` in the JobRun of a damaged record."""
    run = state.records.damaged.get(run_id)
    request = state.cache.job_runs.items.get(key_of(run.namespace, run.name)) if run else None
    if not (run and request and request.spec and request.run_id == run_id and state.semaphore.ready):
        return
    refused = request.ignored_release or run.user_requests.refused_release
    if run.keeps_hold and request.spec.release and request.spec.release != refused:
        await state.records.save(
            damage.release(run, request.spec.release, state.cache.pods_of(run.namespace, run.id), state.now())
        )
    elif not run.keeps_hold and request.spec.abort:
        await state.records.save(damage.abort(run, "aborted on request", state.now()))
