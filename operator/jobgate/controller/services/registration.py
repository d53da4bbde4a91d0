"""Creates the JobDefinitions that a worker brings with it."""

from jobgate.controller.state import State
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.records import key_of
from jobgate.core.ports import Refused
from jobgate.protocol.workers import NewJob, Registered, Registration
from jobgate.resources import kinds, names


async def register(state: State, namespace: str, registration: Registration, may_create: bool) -> Registered:
    state.semaphore.require_ready()
    result = Registered(created=[], existing=[], differences={}, refused={})
    for job in registration.jobs:
        key = key_of(namespace, job.name)
        # A call to the API server for each missing name is only for those who may create it.
        if stored := await state.cache.jobs.find(key) if may_create else state.cache.jobs.items.get(key):
            result.existing.append(job.name)
            if differences := _differences(job, stored):
                result.differences[job.name] = differences
        elif not may_create:
            result.refused[job.name] = "it has no JobDefinition, and this worker may not create one"
        elif not job.spec.worker or job.spec.template or job.spec.remote:
            result.refused[job.name] = "a worker can register only jobs that run on workers"
        else:
            await _create(state, namespace, job, result)
    return result


async def _create(state: State, namespace: str, job: NewJob, result: Registered) -> None:
    body = {
        "apiVersion": names.API_VERSION,
        "kind": kinds.JOB_DEFINITION.name,
        "metadata": {"namespace": namespace, "name": job.name, "labels": job.labels},
        "spec": job.spec.to_json(),
    }
    try:
        state.cache.jobs.observe(await state.cluster.create(kinds.JOB_DEFINITION, body))
        result.created.append(job.name)
    except Refused as refusal:
        if refusal.status == 409:
            result.existing.append(job.name)
        else:
            result.refused[job.name] = refusal.message


def _differences(job: NewJob, stored: JobDefinition) -> list[str]:
    ours, theirs = job.spec.to_json(), stored.spec.to_json() if stored.spec else {}
    fields = sorted(key for key in ours | theirs if ours.get(key) != theirs.get(key))
    return fields if job.labels.items() <= stored.meta.labels.items() else [*fields, "labels"]
