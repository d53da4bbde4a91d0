"""Which JobDefinition governs a workload, and the first record and the traces that follow from that."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from jobgate.core.model.objects import JobDefinition, JobRun, labels_fit
from jobgate.core.model.pods import Pod
from jobgate.core.model.records import Run, Workload
from jobgate.core.model.workloads import BatchJob, PodTrace, WorkloadRef
from jobgate.core.scheduling.rules import Rules
from jobgate.core.triggers import drafts
from jobgate.resources import names
from jobgate.resources.base import Json
from jobgate.resources.definition import JobSpec
from jobgate.resources.executors import ExistingSpec
from jobgate.resources.keys import JobKey
from jobgate.resources.selector import Selector

_MAX_KEYS = 64
# A CronJob adds the scheduled time to its own name, in minutes since 1970.
_SCHEDULED_JOB = re.compile(r"(.+)-\d{8}")
_DELETED_DEFINITION = JobSpec(existing=ExistingSpec(selector=Selector()))


def selecting(definitions: Iterable[JobDefinition], pod: Pod, job: BatchJob | None) -> list[JobDefinition]:
    return _selecting(definitions, pod, job.cron_job if job else None)


def selecting_running(definitions: Iterable[JobDefinition], pod: Pod, job: BatchJob | None) -> list[JobDefinition]:
    """For a pod that may be running. If its Job is gone, only that Job's name still shows the CronJob."""
    assert pod.governed
    owner = pod.governed.workload
    if job is None and owner.kind == "Job" and (scheduled := _SCHEDULED_JOB.fullmatch(owner.name)):
        return _selecting(definitions, pod, scheduled[1])
    return selecting(definitions, pod, job)


def _selecting(definitions: Iterable[JobDefinition], pod: Pod, cron_job: str | None) -> list[JobDefinition]:
    found = (each for each in definitions if each.existing and each.existing.selects(pod.meta.labels, cron_job))
    return sorted(found, key=lambda each: each.meta.name)


def selected_twice(title: str, definitions: Sequence[JobDefinition]) -> str:
    listed = " and ".join(each.meta.name for each in definitions[:5])
    return f"{title} is selected by the JobDefinitions {listed}; change them so that only one selects it"


def keys_of(definition: JobDefinition, pod: Pod, job: BatchJob | None, rules: Rules) -> dict[str, str]:
    """The labels that a concurrencyKey names. A label that differs between a Job's pods cannot stand for the Job."""
    labels = job.pod_labels if job else pod.meta.labels
    specs = [definition.spec, *(each.spec for each in rules.constraints(definition.key, [definition.meta.labels]))]
    keys = [spec.concurrency_key for spec in specs if spec and spec.concurrency_key in labels]
    return {key: labels[key] for key in keys[:_MAX_KEYS] if key}


def draft(job_key: JobKey, pods: Sequence[Pod], job: BatchJob | None, job_runs: Iterable[JobRun], now: datetime) -> Run:
    """`job_runs` are the job's. After a wipe, one of them is this run's."""
    first = pods[0]
    assert first.governed
    ref, cron_job = first.governed.workload, job.cron_job if job else None
    # The pods that still have a trace are counted later.
    succeeded = max(0, job.succeeded - sum(pod.phase == "Succeeded" for pod in pods)) if job else 0
    workload = Workload(kind=ref.kind, name=ref.name, uid=ref.uid, cron_job=cron_job, succeeded=succeeded)
    created_at = job.meta.created_at if job else first.meta.created_at
    own = [each for each in job_runs if each.run_id == first.run_id]
    # A JobRun that already says that the record was lost would end the new record too.
    usable = next((each for each in own if not each.was_given_up), None)
    name = drafts.run_name(job_key.name, first.run_id, now if own else created_at)
    return Run(
        id=first.run_id,
        namespace=job_key.namespace,
        job=job_key.name,
        name=usable.meta.name if usable else name,
        job_run_uid=usable.meta.uid if usable else None,
        trigger="Existing",
        requested_by=f"CronJob {cron_job}" if cron_job else workload.title,
        workload=workload,
        created_at=created_at,
        sequence=first.meta.version,
        queued_at=job.active_since if job else created_at,
    )


def already_running(run: Run, trace: PodTrace, definition: JobDefinition | None) -> Run:
    """Such work is not admitted, since nothing may reject it."""
    spec = definition.spec if definition and definition.spec and definition.existing else _DELETED_DEFINITION
    return run.but(definition=spec, labels=trace.labels[0]).with_parameters(trace.parameters, spec)


def trace_for(run: Run, pod: Pod, token: int, epoch: str, now: datetime) -> PodTrace:
    assert pod.governed
    facts = {"job": run.job, "labels": run.label_history, "parameters": run.parameters, "first": run.current is None}
    return _trace(pod, pod.governed.workload, token=token, epoch=epoch, bound_at=now, **facts)


def found_trace(
    definition: JobDefinition, pod: Pod, workload: WorkloadRef, keys: Mapping[str, str], now: datetime
) -> PodTrace:
    labels = [dict(definition.meta.labels) if labels_fit(definition.meta.labels) else {}]
    return _trace(pod, workload, job=definition.meta.name, labels=labels, parameters=keys, token=0, bound_at=now)


def _trace(pod: Pod, workload: WorkloadRef, **fields: object) -> PodTrace:
    return PodTrace.model_validate({"pod_uid": pod.meta.uid, "workload": workload, **fields})


def is_gated_by_hand(cron_job: Json) -> bool:
    template = cron_job["spec"]["jobTemplate"]["spec"]["template"]
    has_label = (template.get("metadata", {}).get("labels") or {}).get(names.ROLE_LABEL) == names.EXISTING_ROLE
    return has_label and {"name": names.SCHEDULING_GATE} in template["spec"].get("schedulingGates", [])
