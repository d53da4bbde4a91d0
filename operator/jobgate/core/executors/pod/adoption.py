"""Repairs records from the pods in the cluster, after MongoDB was wiped or restored."""

from collections.abc import Collection
from datetime import datetime

from jobgate.core.executors import freeing_holds, remote
from jobgate.core.executors.pod.own_templates import notify_spec_in
from jobgate.core.model.objects import JobDefinition
from jobgate.core.model.ownership import owns_message, owns_run
from jobgate.core.model.pods import Pod
from jobgate.core.model.records import RemoteState, Run
from jobgate.core.run import lifecycle
from jobgate.protocol.context import RunContext
from jobgate.resources import names
from jobgate.resources.base import Json
from jobgate.resources.definition import JobSpec
from jobgate.resources.reasons import Reason


def from_context(context: RunContext, spec: JobSpec, labels: dict[str, str], created_at: datetime) -> Run:
    """Rebuilds a lost record from the context that its work was given. The record is not bound yet."""
    ids = [each.id for each in context.messages or []] + [each.id for each in context.events or []]
    own_messages = all(owns_message(context.namespace, each) for each in ids)
    if not own_messages or not owns_run(context.namespace, context.run_id):
        raise ValueError("it names a run or a message of another namespace")
    return Run(
        id=context.run_id,
        namespace=context.namespace,
        job=context.job,
        name=context.run,
        requested_by="unknown: the record was rebuilt",
        trigger=context.trigger,
        priority=context.priority,
        scheduled_time=context.scheduled_time,
        slice=(context.slice_start, context.slice_end) if context.slice_start and context.slice_end else None,
        messages=context.messages or [],
        root=context.root,
        root_time=context.root_time,
        parents=context.parents or {},
        events=context.events or [],
        event_depth=context.event_depth or 0,
        created_at=created_at,
        queued_at=created_at,
        definition=spec,
        labels=labels,
    ).with_parameters(context.parameters, spec)


def rebuild(raw_pod: Json, job: JobDefinition | None) -> Run | None:
    """None if the pod does not describe a run. Anyone can put our labels on a pod, or change its annotations."""
    try:
        return _rebuild(raw_pod, job)
    except (KeyError, TypeError, ValueError):
        return None


def _rebuild(raw_pod: Json, job: JobDefinition | None) -> Run:
    pod = Pod.read(raw_pod)
    context = RunContext.model_validate_json(raw_pod["metadata"]["annotations"][names.CONTEXT_ANNOTATION])
    adapter, notify = remote.spec_in(raw_pod["spec"]), notify_spec_in(raw_pod["spec"])
    has_pods = job and job.spec and (job.spec.template or job.spec.remote or (job.spec.notify and notify))
    spec = job.spec if job and job.spec and has_pods else JobSpec(template={"spec": raw_pod["spec"]})
    if adapter or notify:
        # The definition may have changed its executor since the pod was made.
        spec = spec.but(template=None, main_container=None, prepare=None, after_execution=None)
        spec = spec.but(remote=adapter, notify=None if adapter else notify)
    # Use the pod's own namespace and labels, since its annotation can be forged.
    own = context.but(run_id=pod.run_id, namespace=pod.meta.namespace, job=pod.meta.labels[names.JOB_LABEL])
    return from_context(own, spec, pod.job_labels, pod.meta.created_at).but(job_run_uid=pod.owner_uid)


def without_messages(run: Run, taken: Collection[str]) -> Run:
    """A restore can bring back an earlier batch with some of the same messages. Those stay with that batch."""
    left = [each for each in run.messages if each.id not in taken]
    # A retry would give the job an empty batch.
    spec = run.spec if left else run.spec.but(retry=run.spec.retry.but(limit=0))
    return run.but(messages=left, definition=spec)


def is_beyond_repair(run: Run, pod: Pod, now: datetime) -> bool:
    """Whether the pod shows a remote job that the restored record cannot adopt. Only a record can end such a job."""
    if run.job != pod.meta.labels.get(names.JOB_LABEL) or not freeing_holds.shows_remote_job(pod, run):
        return False
    # One at a time: if the record follows another remote job, the pod counts by itself until that has ended.
    follows_one = run.current is not None and run.current.remote is not None and run.spec.remote is not None
    return not follows_one and not freeing_holds.is_followed(pod, _bind_newest(run, [pod], now))


def _bind_newest(run: Run, pods: list[Pod], now: datetime) -> Run:
    """Binds the run to its newest pod, if that pod's scheduling gate was removed and the record does not show it."""
    opened = [pod for pod in pods if pod.attempt and not pod.gated]
    if not opened or run.phase.final or run.definition is None or run.definition.worker:
        return run
    pod = max(opened, key=lambda each: (freeing_holds.shows_remote_job(each, run), _age_order(each)))
    noted = pod.bound_attempt()
    if run.current is None or run.current.token != noted.token:
        # A pod that is not bound is deleted, and counts until it has stopped. That would not stop a remote job.
        was_closed = noted.launch < run.launch and not freeing_holds.shows_remote_job(pod, run)
        if was_closed or run.last_token >= noted.token:
            return run
        launch = max(noted.launch, run.launch + bool(run.current))
        number = max(noted.number, lifecycle.next_attempt_number(run))
        if run.current:
            # A later launch exists, so this attempt was closed on evidence before the restore.
            lost = lifecycle.failed(Reason.RECORD_LOST, "its result was lost in a restore")
            run = run.with_attempt(outcome=lost, finished_at=now)
        # A record that was made again after a wipe has today's defaults. The hold must count by what really runs.
        run = lifecycle.bind(
            run.with_parameters(pod.parameters or run.parameters, run.spec), noted.but(launch=launch, number=number)
        )
    return _with_remote_trace(run, pod, now) if run.spec.remote else run


def _age_order(pod: Pod) -> tuple[int, int, str]:
    """One launch of a remote job can have had several adapters."""
    assert pod.attempt
    return pod.attempt.token, pod.remote.adapters if pod.remote else 0, pod.meta.uid


def _with_remote_trace(run: Run, adapter: Pod, now: datetime) -> Run:
    """Copies the newest adapter's pod into the attempt, with the remote job's address if the pod has it."""
    attempt, shown, noted = run.attempts[-1], adapter.remote, adapter.attempt
    if shown is None or noted is None:
        return run
    known = attempt.remote or RemoteState()
    # Between two adapters, the record already counts the next one.
    last_bound = known.adapters if attempt.pod else known.adapters - 1
    if shown.adapters > last_bound:
        run = run.with_attempt(pod=adapter.meta.name, pod_uid=adapter.meta.uid, node=None, exclusions=noted.exclusions)
        known = RemoteState(uri=known.uri, adapters=shown.adapters)
    run = run.with_attempt(remote=known.but(uri=known.uri or shown.uri))
    started_at = min(noted.started_at or adapter.started_at or now, now)
    return run if attempt.started_at else lifecycle.started(run, started_at)


def catch_up(run: Run, pods: list[Pod], now: datetime) -> Run:
    """Adds the launch and the labels that the run's pods show and its record lacks."""
    run = _bind_newest(run, pods, now)
    if run.phase.final or run.definition is None:
        return run
    return run.with_labels(labels for pod in pods if pod.attempt for labels in pod.label_history)


def close_ungranted(run: Run, pods: list[Pod], now: datetime) -> Run:
    """For a run with no grant. Closes the launch of a pod from an earlier grant, so that the pod is deleted."""
    launches = [pod.attempt.launch for pod in pods if pod.attempt and pod.gated and pod.attempt.launch >= run.launch]
    if not run.waiting or not launches:
        return run
    message = "its pod was created under a grant that is no longer valid; waiting for a new grant"
    return lifecycle.requeue(run.but(launch=max(launches)), Reason.GRANT_LAPSED, message, now)
