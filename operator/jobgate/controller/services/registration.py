"""Creates the JobDefinitions that a worker registers."""

from jobgate.controller.runtime import Informer
from jobgate.controller.runtime.failures import unless_exists
from jobgate.core.model.objects import JobDefinition
from jobgate.core.ports import Refused
from jobgate.protocol.workers import NewJob, Registered, Registration
from jobgate.resources import kinds
from jobgate.resources.keys import ObjectKey


async def register(
    jobs: Informer[JobDefinition], namespace: str, registration: Registration, may_create: bool
) -> Registered:
    result = Registered(created=[], existing=[], differences={}, refused={})
    for job in registration.jobs:
        key = ObjectKey.of(namespace, job.name)
        # Only a worker that may create jobs causes a call to the API server for each missing name.
        if stored := await jobs.find(key) if may_create else jobs.items.get(key):
            result.existing.append(job.name)
            if differences := _differences(job, stored):
                result.differences[job.name] = differences
        elif not may_create:
            result.refused[job.name] = "it has no JobDefinition, and this worker may not create one"
        elif not job.spec.worker or job.spec.template or job.spec.remote or job.spec.notify or job.spec.existing:
            result.refused[job.name] = "a worker can register only jobs that run on workers"
        else:
            manifest = kinds.JOB_DEFINITION.manifest(key, job.spec.to_json(), labels=job.labels)
            try:
                (result.created if await unless_exists(jobs.create(manifest)) else result.existing).append(job.name)
            except Refused as refusal:
                result.refused[job.name] = refusal.message
    return result


def _differences(job: NewJob, stored: JobDefinition) -> list[str]:
    ours, theirs = job.spec.to_json(), stored.spec.to_json() if stored.spec else {}
    fields = sorted(key for key in ours | theirs if ours.get(key) != theirs.get(key))
    return fields if job.labels.items() <= stored.meta.labels.items() else [*fields, "labels"]
