"""Reads a pod's logs and Events, where its status cannot tell what is going on."""

from contextlib import suppress
from dataclasses import replace

from jobgate.controller.state import State
from jobgate.core.executors.pod import eviction, idleness
from jobgate.core.executors.pod import executor as pod_executor
from jobgate.core.model.events import Event, last_warning, may_have_started
from jobgate.core.model.pods import Container, Pod
from jobgate.core.model.records import Run
from jobgate.core.ports import Refused, Unavailable
from jobgate.core.run import lifecycle
from jobgate.core.run.reconcile import Observed


async def look_closer(state: State, run: Run, sight: Observed) -> tuple[Run, Observed]:
    pod = sight.pod
    if pod is None:
        return run, sight
    if idleness.is_read_due(run, pod, sight.listening_since, state.now()):
        with suppress(Refused, Unavailable):
            names = idleness.logs_to_read(run, pod)
            last_lines = {name: await state.cluster.last_log_time(pod.meta, name) for name in names}
            run, sight = idleness.note_logs(run, pod, last_lines, state.now()), replace(sight, logs_read=True)
    if pod_executor.is_slow_to_start(run, pod, state.now()):
        with suppress(Refused, Unavailable):
            sight = replace(sight, warning=last_warning(await _events(state, pod)))
    # If it ran unseen, another pod would start the same attempt again.
    unseen = pod.rejected and not (run.attempts[-1].started_at or run.spec.remote)
    if unseen and may_have_started(await _events(state, pod), state.now() - pod.meta.created_at):
        run = lifecycle.started(run, run.attempts[-1].bound_at)
    if step := eviction.step_to_check(run, pod):
        sight = replace(sight, exit_check=await _check_exit(state, pod, step))
    return run, sight


async def _events(state: State, pod: Pod) -> list[Event]:
    return [Event.read(raw) for raw in await state.cluster.events(pod.meta)]


async def _check_exit(state: State, pod: Pod, step: Container) -> eviction.ExitCheck:
    suspect, asked_at = eviction.looks_evicted(pod, step), state.now()
    events: list[Event] = []
    log_gone = False
    try:
        events = await _events(state, pod)
    except (Refused, Unavailable) as error:
        # Where an answer can still come, a result in doubt waits for it.
        if suspect and not (isinstance(error, Refused) and error.status < 500):
            raise
    if suspect:
        # The node may be gone for good.
        with suppress(Refused, Unavailable):
            log_gone = await state.cluster.log_tail(pod.meta, step.name) is None
    return eviction.find(pod, step, events, log_gone, asked_at)
