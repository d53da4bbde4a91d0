"""The JobRuns that `--each` and a rerun by labels will create. All is checked here, before the first is created."""

import hashlib
import secrets
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from jobgate.client.checks import valid
from jobgate.client.errors import InvalidRequest, JobNotFound
from jobgate.client.run_batches import each_parameter, run_batch_labels
from jobgate.client.selection import Selection
from jobgate.client.views import JobView, RunView
from jobgate.resources.definition import JobSpec, WhenBusy
from jobgate.resources.limits import quoted
from jobgate.resources.run import MAX_KEY_LENGTH, JobRunSpec, ParameterName, Priority
from jobgate.resources.run_batches import EACH_LABEL, MAX_VALUES, RUN_BATCH_LABEL
from jobgate.resources.selector import LabelValue


class Request(NamedTuple):
    name: str
    """It follows from the work, so two commands at once cannot both create the JobRun."""
    spec: JobRunSpec
    labels: dict[str, str]


class RunPlan(NamedTuple):
    selector: str
    requests: list[Request]
    existing: list[RunView]
    """Runs that belong to the same work, and need no request."""


class RunBatch(NamedTuple):
    name: str
    runs: list[RunView]

    @property
    def selector(self) -> str:
        return run_batch_selector(self.name)


def run_batch_selector(name: str) -> str:
    if not name or not _is_valid(LabelValue, name):
        rule = "use up to 63 letters, digits, -, _ and ., with a letter or digit at each end"
        raise InvalidRequest(f"{quoted(name)} cannot be the name of a batch: {rule}")
    return f"{RUN_BATCH_LABEL}={name}"


def new_run_batch_name(job: str) -> str:
    return f"{job[:48].rstrip('.-')}-batch-{secrets.token_hex(4)}"


def distinct_values(parameter: str, values: Iterable[str]) -> list[str]:
    """Checks the values, and drops repeats."""
    if not _is_valid(ParameterName, parameter) or not _is_valid(LabelValue, parameter):
        raise InvalidRequest(f"{quoted(parameter)} must be a parameter's name that ends with a letter or a digit")
    if isinstance(values, str):
        raise InvalidRequest(f"the values of {parameter} must be a list, not one string")
    distinct: dict[str, None] = {}
    for number, value in enumerate(values, 1):
        if problem := value_problem(value):
            raise InvalidRequest(f"value {number} of {parameter} {problem}")
        distinct[value] = None
        if len(distinct) > MAX_VALUES:
            raise InvalidRequest(f"{parameter} has more than {MAX_VALUES:,} values; split them into several batches")
    if not distinct:
        raise InvalidRequest(f"there is no value for {parameter}")
    return list(distinct)


def value_problem(value: object) -> str | None:
    if not isinstance(value, str):
        return f"is not text: {quoted(value)}"
    if not value.strip():
        return "is empty, and an empty key would stand for all keys"
    if len(value) > MAX_KEY_LENGTH:
        return f"is longer than {MAX_KEY_LENGTH} characters"
    if not value.isprintable():
        return f"has a character that cannot be printed: {quoted(value)}"
    return None


def each_requests(shared: JobRunSpec, parameter: str, values: list[str], run_batch: str) -> list[Request]:
    if parameter in shared.parameters:
        raise InvalidRequest(f"{parameter} has a value for each run, so it cannot also have one value for all")
    labels = {RUN_BATCH_LABEL: run_batch, EACH_LABEL: parameter}
    specs = {value: shared.but(parameters={**shared.parameters, parameter: value}) for value in values}
    return [Request(_name(spec.job, f"{run_batch}/{value}"), spec, labels) for value, spec in specs.items()]


def check_each(job: JobView, parameter: str, requests: list[Request]) -> None:
    """Refuses what the operator would reject for every value, and runs that would turn each other away."""
    given = requests[0].spec.parameters
    spec = _spec_for(job, given)
    if missing := spec.missing_parameters(spec.parameters | given):
        raise InvalidRequest(f"job {job.name} requires a value for {', '.join(missing)}")
    if spec.when_busy != WhenBusy.QUEUE and spec.concurrency_key != parameter and len(requests) > spec.max_concurrent:
        raise InvalidRequest(
            f"job {job.name} has whenBusy: {spec.when_busy} and maxConcurrent: {spec.max_concurrent}, so it cannot "
            f"take {len(requests)} runs at once; give it concurrencyKey: {parameter}, or whenBusy: Queue"
        )


def rerun_requests(
    selection: Selection, priority: Priority | str, parameters: Mapping[str, str], reason: str | None = None
) -> list[Request]:
    requests = []
    for run in selection.runs:
        if not run.phase.final or run.ok:
            continue
        if (job := selection.selector.job_of(run)) is None:
            raise JobNotFound(f"{run.name} cannot be run again, as there is no JobDefinition {run.job}")
        if job.spec and job.spec.existing:
            continue
        key = _spec_for(job, parameters).concurrency_key
        if fixed := sorted(parameters.keys() & {key, *each_parameter(run)}):
            raise InvalidRequest(f"{fixed[0]} tells the runs of {run.job} apart, so it cannot have one value for all")
        values = {**parameters, **each_parameter(run)}
        spec = valid(JobRunSpec, job=run.job, priority=priority, parameters=values, rerun_of=run.run_id, reason=reason)
        labels = selection.selector.own_labels(run) | run_batch_labels(run)
        requests.append(Request(_name(run.job, run.run_id), spec, labels))
    return requests


def _spec_for(job: JobView, parameters: Mapping[str, str]) -> JobSpec:
    if job.spec is None:
        raise InvalidRequest(f"JobDefinition {job.name} is invalid; jobgate status {job.name} says why")
    if job.spec.existing:
        raise InvalidRequest(f"job {job.name} governs existing work, which only its owner can start")
    if unknown := sorted(parameters.keys() - job.spec.parameters.keys()):
        declared = ", ".join(sorted(job.spec.parameters)) or "none"
        raise InvalidRequest(f"unknown parameter {', '.join(unknown)}; job {job.name} declares {declared}")
    return job.spec


def _name(job: str, work: str) -> str:
    digest = hashlib.sha256(f"{job}/{work}".encode()).hexdigest()
    return f"{job[:50].rstrip('.-')}-{digest[:12]}"


def _is_valid(kind: Any, text: str) -> bool:
    try:
        TypeAdapter(kind).validate_python(text)
    except ValidationError:
        return False
    return True
