"""The name of a job that is given as its class, an instance, or the name itself."""

from pydantic.alias_generators import to_snake

from jobgate.sdk.job import Job, JobRef


def is_job(value: object) -> bool:
    return isinstance(value, Job) or (isinstance(value, type) and issubclass(value, Job))


def job_name(job: JobRef) -> str:
    """Raises ValueError if it is none of the three."""
    if isinstance(job, str):
        return job
    if not is_job(job):
        raise ValueError(f"{job!r} is neither a job's name nor a subclass of jobgate.Job")
    kind = job if isinstance(job, type) else type(job)
    if job.name is None:
        return to_snake(kind.__name__).strip("_").replace("_", "-")
    if not isinstance(job.name, str):
        raise ValueError(f"the name of {kind.__name__} is not text; give the job's name or an instance in its place")
    return job.name
