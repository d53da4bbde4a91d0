"""Reads a pod's logs and Events, when its status does not show what is happening."""

from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from jobgate.controller.runtime import Clock
from jobgate.core.executors.pod import eviction, idleness
from jobgate.core.executors.pod.executor import ObservedPod, is_slow_to_start
from jobgate.core.model.events import Event, last_warning, may_have_started
from jobgate.core.model.pods import Container, Pod
from jobgate.core.model.records import Run
from jobgate.core.ports import Cluster, Refused, Unavailable
from jobgate.core.run import lifecycle


async def read_signals(cluster: Cluster, run: Run, work: ObservedPod, now: Clock) -> tuple[Run, ObservedPod]:
    pod = work.pod
    if pod is None:
        return run, work
    if idleness.is_read_due(run, pod, work.listening_since, now()):
        with suppress(Refused, Unavailable):
            names = idleness.logs_to_read(run, pod)
            last_lines = {name: await cluster.last_log_time(pod.meta, name) for name in names}
            run, work = idleness.note_logs(run, pod, last_lines, now()), replace(work, logs_read=True)
    if is_slow_to_start(run, pod, now()):
        with suppress(Refused, Unavailable):
            work = replace(work, warning=last_warning(await _events(cluster, pod)))
    # If the pod ran without being noticed, another pod would start the same attempt again.
    unseen = pod.rejected and not (run.attempts[-1].started_at or run.spec.remote)
    if unseen and may_have_started(await _events(cluster, pod), now() - pod.meta.created_at):
        run = lifecycle.started(run, run.attempts[-1].bound_at)
    if step := eviction.step_to_check(run, pod):
        work = replace(work, exit_check=await _check_exit(cluster, pod, step, now()))
    return run, work


async def _events(cluster: Cluster, pod: Pod) -> list[Event]:
    return [Event.read(raw) for raw in await cluster.events(pod.meta)]


async def _check_exit(cluster: Cluster, pod: Pod, step: Container, asked_at: datetime) -> eviction.ExitCheck:
    suspect = eviction.looks_evicted(pod, step)
    events: list[Event] = []
    log_gone = False
    try:
        events = await _events(cluster, pod)
    except (Refused, Unavailable) as error:
        # If the pod may have been evicted and the error is temporary, try again before deciding the result.
        if suspect and not (isinstance(error, Refused) and error.status < 500):
            raise
    if suspect:
        # The node may be gone permanently.
        with suppress(Refused, Unavailable):
            log_gone = await cluster.log_tail(pod.meta, step.name) is None
    return eviction.find(pod, step, events, log_gone, asked_at)
