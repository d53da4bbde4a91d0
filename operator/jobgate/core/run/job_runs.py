"""The JobRun that shows a triggered run."""

from jobgate.core.model.objects import admission_mark
from jobgate.core.model.records import Run
from jobgate.resources import kinds, names
from jobgate.resources.base import Json


def needs_job_run(run: Run) -> bool:
    """A worker's runs are too many and too short to be worth an object each."""
    return run.waiting and run.job_run_uid is None and not run.spec.worker


def job_run_for(run: Run) -> Json:
    return {
        "apiVersion": names.API_VERSION,
        "kind": kinds.JOB_RUN.name,
        "metadata": {
            "namespace": run.namespace,
            "name": run.name,
            "labels": {names.JOB_LABEL: run.job, names.CREATED_BY_LABEL: names.BY_OPERATOR},
            "annotations": admission_mark(run),
        },
        "spec": {"job": run.job},
    }
