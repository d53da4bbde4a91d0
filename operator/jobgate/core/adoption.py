"""Brings records back in line with the cluster after MongoDB was wiped or restored."""

from datetime import datetime

from jobgate.core import lifecycle
from jobgate.core.context import RunContext
from jobgate.core.objects import Job, Request
from jobgate.core.pods import Pod
from jobgate.core.records import Outcome, Run
from jobgate.resources import names
from jobgate.resources.base import Json
from jobgate.resources.definition import JobSpec


def rebuild(raw_pod: Json, job: Job | None) -> Run:
    """A record for a pod that has none, from what the pod says of itself. The pod is not bound yet."""
    pod = Pod.read(raw_pod)
    context = RunContext.model_validate_json(raw_pod["metadata"]["annotations"][names.CONTEXT_ANNOTATION])
    return Run(
        id=pod.run_id,
        namespace=pod.meta.namespace,
        job=pod.meta.labels[names.JOB_LABEL],
        name=pod.meta.labels[names.RUN_LABEL],
        job_run_uid=pod.owner_uid,
        requested_by="unknown: the record was rebuilt from the pod",
        trigger=context.trigger,
        priority=context.priority,
        parameters=context.parameters,
        scheduled_time=context.scheduled_time,
        slice=(context.slice_start, context.slice_end) if context.slice_start and context.slice_end else None,
        messages=context.messages or [],
        created_at=pod.meta.created_at,
        queued_at=pod.meta.created_at,
        definition=job.spec if job and job.spec else JobSpec(template={"spec": raw_pod["spec"]}),
        labels=pod.job_labels,
    )


def catch_up(run: Run, pods: list[Pod], now: datetime) -> Run:
    """Binds the run to its newest pod if that was let through its gate without the record knowing."""
    opened = [(pod.attempt.launch, pod.meta.uid, pod) for pod in pods if pod.attempt and not pod.gated]
    if not opened or run.phase.final or run.definition is None:
        return run
    launch, _, pod = max(opened)
    if launch < run.launch or (launch == run.launch and run.current):
        return run
    if run.current:
        # A later launch exists, so this one was closed on evidence. How it ended went with the lost data.
        run = run.with_attempt(
            outcome=lifecycle.failed("RecordLost", "its result was lost in a restore"), finished_at=now
        )
    return lifecycle.bind(run, pod.bound_attempt())


def shown_outcome(run: Run, request: Request | None) -> Outcome | None:
    """The end that the run's own JobRun shows. Only the operator writes that, and only from a finished record."""
    if request is None or request.meta.uid != run.job_run_uid or not request.phase.final:
        return None
    return Outcome.model_validate(request.status)
