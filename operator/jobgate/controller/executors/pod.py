"""Steps two and three of a launch: create the gated pod, confirm the grant, and bind the pod to the record."""

from datetime import timedelta

from jobgate.controller.executors.placement import exclusions_for
from jobgate.controller.runtime.failures import Conflict
from jobgate.controller.runtime.records import new_version
from jobgate.controller.state import State
from jobgate.core.executors.pod import refusals
from jobgate.core.executors.pod.template import build_pod, pod_name, steps_of
from jobgate.core.model import definitions
from jobgate.core.model.pods import Pod
from jobgate.core.model.records import Attempt, Run, key_of
from jobgate.core.ports import Refused
from jobgate.core.run import lifecycle
from jobgate.core.run.job_runs import job_run_for
from jobgate.core.scheduling.affinity import UnbuildablePod
from jobgate.core.scheduling.ledger import Grant
from jobgate.core.triggers import drafts
from jobgate.resources import kinds
from jobgate.resources.base import Json
from jobgate.resources.reasons import Reason

_LARGE_BYTES = 100_000


def is_large(run: Run) -> bool:
    return len(definitions.stored_form(run.spec).text) > _LARGE_BYTES


async def _pod_for(state: State, run: Run, token: int) -> Json:
    exclusions, now = await exclusions_for(state, run), state.now()
    number = lifecycle.next_attempt_number(run)
    attempt = run.current or Attempt(
        number=number, launch=run.launch, token=token, bound_at=now, steps=steps_of(run.spec)
    )
    return build_pod(
        run, attempt.but(pod=pod_name(run), exclusions=exclusions.digest), exclusions, state.options.installation
    )


async def try_pod(state: State, run: Run) -> None:
    await state.cluster.create(kinds.POD, await _pod_for(state, run, token=0), dry_run=True)


async def launch(state: State, run: Run, holder: Grant) -> Run:
    """The record to save. Until it is saved, the pod cannot run."""
    semaphore, epoch = state.semaphore, state.semaphore.epoch.value
    # The grant may be old, if MongoDB or the API server was away since.
    if paused := _put_back_if_paused(state, run):
        return paused
    try:
        pod = await _create(state, run, holder.token)
    except Refused as refusal:
        return refusals.refused(run, refusal, state.now())
    except UnbuildablePod as error:
        return lifecycle.finish(run, lifecycle.failed(Reason.INVALID_POD, str(error)), state.now())

    built_for_this_hold = pod and pod.run_id == run.id and pod.attempt and pod.attempt.token == holder.token
    if pod is None or pod.meta.deleting or not built_for_this_hold:
        return lifecycle.requeue(
            run, Reason.POD_REMOVED, "its pod was removed before it started; launching another", state.now()
        )
    # After the create. From here on the pod counts by itself, for this operator and for every later one.
    await semaphore.confirm(epoch)
    if semaphore.grant_of(run) != holder:
        raise Conflict
    # A create can be slow, and whoever paused the job meanwhile has been shown that nothing runs.
    return _put_back_if_paused(state, run) or lifecycle.bind(run, pod.bound_attempt().but(bound_at=state.now()))


def _put_back_if_paused(state: State, run: Run) -> Run | None:
    pause = state.cache.rules.pause(run.job_key, state.now())
    return lifecycle.requeue(run, pause.reason, pause.message, state.now()) if pause else None


async def relaunch_adapter(state: State, run: Run) -> Run:
    """Within the same attempt and under the same hold, since the remote job runs on."""
    attempt = run.attempts[-1]
    assert attempt.remote
    # The garbage collector would remove a pod of a deleted JobRun before it could stop the remote job.
    owner = await state.cache.job_runs.find(key_of(run.namespace, run.name), run.job_run_uid)
    owned = run if owner and not owner.meta.deleting else run.but(job_run_uid=None)
    try:
        pod = await _create(state, owned, attempt.token)
    except (Refused, UnbuildablePod) as error:
        later = attempt.remote.but(
            trouble=f"no adapter can be launched: {error}"[:500], relaunch_at=state.now() + timedelta(seconds=10)
        )
        return run.with_attempt(remote=later)
    if pod is None or pod.attempt is None or pod.run_id != run.id:
        return run.with_attempt(remote=attempt.remote.but(adapters=attempt.remote.adapters + 1))
    return run.with_attempt(pod=pod.meta.name, pod_uid=pod.meta.uid, exclusions=pod.attempt.exclusions)


async def _create(state: State, run: Run, token: int) -> Pod | None:
    try:
        async with state.throttle.urgent(run.namespace, large=is_large(run)):
            created = await state.cluster.create(kinds.POD, await _pod_for(state, run, token))
    except Refused as refusal:
        # An earlier try may have landed. A quota then counts that very pod, and refuses before the name clashes.
        existing = await state.cache.pods.fetch(key_of(run.namespace, pod_name(run)))
        if existing is None and refusal.status != 409:
            raise
        return existing
    state.cache.pods.observe(created)
    return Pod.read(created)


async def create_job_run(state: State, run: Run) -> Run:
    """A triggered run needs its JobRun before its pod, which that owns."""
    try:
        async with state.throttle.urgent(run.namespace):
            created = await state.cluster.create(kinds.JOB_RUN, job_run_for(run))
    except Refused as refusal:
        existing = await state.cache.job_runs.fetch(key_of(run.namespace, run.name))
        if existing is None:
            return lifecycle.requeue(
                run, Reason.JOB_RUN_REFUSED, f"its JobRun was refused, and will be tried again: {refusal}", state.now()
            )
        if existing.run_id != run.id:
            return run.but(name=drafts.run_name(run.job, new_version()))
        return run.but(job_run_uid=existing.meta.uid)
    state.cache.job_runs.observe(created)
    return run.but(job_run_uid=created["metadata"]["uid"])
