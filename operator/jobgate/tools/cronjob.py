"""The fields of a CronJob, with the defaults that Kubernetes gives them."""

from typing import Annotated, Literal

from pydantic import Field

from jobgate.protocol.base import Input
from jobgate.resources.base import Json, Model, Name

_Count = Annotated[int, Field(ge=0, le=2**31 - 1)]


class Metadata(Model):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class NamedMetadata(Metadata):
    name: Name
    namespace: Name | None = None


class NamedContainer(Model):
    name: Name


class PodSpec(Model):
    containers: Annotated[list[NamedContainer], Field(min_length=1, max_length=32)]
    restart_policy: Literal["Never", "OnFailure"] = "Never"


class PodTemplate(Input):
    metadata: Metadata = Metadata()
    spec: PodSpec


class ExitCodes(Input):
    container_name: str | None = None
    operator: Literal["In", "NotIn"]
    values: list[int]


class FailureRule(Input):
    action: str
    on_exit_codes: ExitCodes | None = None
    on_pod_conditions: list[Json] = []


class FailurePolicy(Input):
    rules: list[FailureRule] = []


class BatchJobSpec(Input):
    template: PodTemplate
    backoff_limit: _Count = 6
    active_deadline_seconds: _Count | None = None
    ttl_seconds_after_finished: _Count | None = None
    pod_failure_policy: FailurePolicy = FailurePolicy()
    pod_replacement_policy: str | None = None
    completions: _Count | None = None
    parallelism: _Count = 1
    completion_mode: str = "NonIndexed"
    backoff_limit_per_index: int | None = None
    max_failed_indexes: int | None = None
    success_policy: Json | None = None
    selector: Json | None = None
    manual_selector: bool = False
    managed_by: str = "kubernetes.io/job-controller"
    suspend: bool = False


class JobTemplate(Input):
    metadata: Metadata = Metadata()
    spec: BatchJobSpec


class CronJobSpec(Input):
    schedule: Annotated[str, Field(max_length=500)]
    time_zone: Annotated[str, Field(max_length=64)] | None = None
    concurrency_policy: Literal["Allow", "Forbid", "Replace"] = "Allow"
    starting_deadline_seconds: _Count | None = None
    successful_jobs_history_limit: _Count = 3
    failed_jobs_history_limit: _Count = 1
    suspend: bool = False
    job_template: JobTemplate


class CronJob(Model):
    api_version: Literal["batch/v1", "batch/v1beta1"]
    metadata: NamedMetadata
    spec: CronJobSpec
