"""Tries a job's pod without creating it, so that a mistake shows on apply and not at the first run."""

from datetime import datetime, timedelta

from jobgate.controller.executors import pod as pod_driver
from jobgate.controller.state import State
from jobgate.core import status
from jobgate.core.executors.pod import refusals
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.records import Run
from jobgate.core.ports import Refused
from jobgate.core.scheduling.affinity import UnbuildablePod
from jobgate.resources.reasons import Reason

_SHORTEST_PAUSE, _LONGEST_PAUSE = timedelta(seconds=1), timedelta(minutes=1)


async def check_template(state: State, job: JobDefinition) -> tuple[Reason, str | None]:
    """The reason and the message for a Ready condition that is False. There is no message if the pod is accepted."""
    if job.spec is None or job.spec.worker or _is_known_to_pass(state, job):
        return Reason.INVALID_TEMPLATE, None
    meta = job.meta
    trial = Run(
        id=meta.uid,
        namespace=meta.namespace,
        job=meta.name,
        name=meta.name,
        created_at=meta.created_at,
        definition=job.spec,
        parameters=job.spec.parameters,
    )
    try:
        await pod_driver.try_pod(state, trial)
    except UnbuildablePod as error:
        return Reason.INVALID_TEMPLATE, str(error)
    except Refused as refusal:
        kind, cause = refusals.kind_of(refusal), refusals.cause_of(refusal, job.spec)
        if kind is Reason.POD_REFUSED:
            state.wake_at(state.queues.job_statuses, meta.key, _next_check(job, state.now()))
            return kind, f"its pod is refused at present, so the template could not be checked: {cause}"
        # A quota is asked last, so a pod that gets that far has passed every check.
        return Reason.INVALID_TEMPLATE, cause if kind is Reason.INVALID_POD else None
    return Reason.INVALID_TEMPLATE, None


def _is_known_to_pass(state: State, job: JobDefinition) -> bool:
    checked = job.status.get("observedGeneration") == job.meta.generation
    refused = any(run.refused_for is not None for run in state.records.of_job(job.meta.key))
    return checked and not refused and status.ready_condition(job.status).get("status") == "True"


def _next_check(job: JobDefinition, now: datetime) -> datetime:
    """Soon at first, since a ServiceAccount is often created just after the definition."""
    ready = status.ready_condition(job.status)
    since = datetime.fromisoformat(ready["lastTransitionTime"]) if ready.get("status") == "False" else now
    return now + max(_SHORTEST_PAUSE, min(now - since, _LONGEST_PAUSE))
