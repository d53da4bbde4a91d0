"""The driver of runs in pods."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime

from jobgate.controller.executors.base import ExecutorDriver
from jobgate.controller.runtime import Clock, ClusterCache, RecordCache, ReportListener, WorkQueue, WriteThrottle
from jobgate.controller.runtime.failures import Conflict
from jobgate.controller.semaphore import Semaphore
from jobgate.core import status
from jobgate.core.executors.pod import eviction, idleness, karpenter, refusals
from jobgate.core.executors.pod.executor import ObservedPod, PodAction, PodExecutor, is_slow_to_start
from jobgate.core.executors.pod.template import Installation, build_pod, later_labels_note, pod_name, steps_of
from jobgate.core.model import definitions, labels
from jobgate.core.model.events import Event, last_warning, may_have_started
from jobgate.core.model.objects import JobDefinition, JobRun
from jobgate.core.model.pods import Container, Pod
from jobgate.core.model.records import Attempt, Run
from jobgate.core.ports import Cluster, Refused, Unavailable
from jobgate.core.run import lifecycle
from jobgate.core.run.reconcile import Observed
from jobgate.core.scheduling import why_waiting
from jobgate.core.scheduling.affinity import Exclusions, UnbuildablePod
from jobgate.core.scheduling.ledger import Grant
from jobgate.core.scheduling.snapshot import Wait
from jobgate.resources import kinds
from jobgate.resources.base import Json
from jobgate.resources.keys import ObjectKey
from jobgate.resources.reasons import Reason

_LARGE_BYTES = 100_000


def _is_large(run: Run) -> bool:
    return len(definitions.stored_form(run.spec).text) > _LARGE_BYTES


async def stop_pod(cluster: Cluster, cache: ClusterCache, pod: Pod) -> None:
    try:
        cache.pods.observe(await cluster.stop_pod(pod.meta))
    except Refused:
        # A webhook may forbid the change. Stopping the pod matters more than keeping its log.
        await cluster.delete(kinds.POD, pod.meta)


@dataclass(eq=False)
class PodDriver(ExecutorDriver[ObservedPod]):
    executor: PodExecutor
    cluster: Cluster
    cache: ClusterCache
    records: RecordCache
    semaphore: Semaphore
    listener: ReportListener
    throttle: WriteThrottle
    queue: WorkQueue[str]
    installation: Installation
    now: Clock

    async def check(self, job: JobDefinition) -> Wait | None:
        checked = job.status.get("observedGeneration") == job.meta.generation
        refused = any(run.refused_for is not None for run in self.records.of_job(job.key))
        passed = checked and not refused and status.ready_condition(job.status).get("status") == "True"
        return None if passed else await self._dry_run(job)

    async def launch(self, run: Run, grant: Grant) -> Run:
        epoch = self.semaphore.epoch.value
        # The grant may be old, if MongoDB or the API server was unreachable since.
        if paused := self._requeue_if_paused(run):
            return paused
        try:
            pod = await self._create_pod(run, grant.token)
        except Refused as refusal:
            return refusals.refused(run, refusal, self.now())
        except UnbuildablePod as error:
            return lifecycle.finish(run, lifecycle.failed(Reason.INVALID_POD, str(error)), self.now())

        built_for_this_hold = pod and pod.run_id == run.id and pod.attempt and pod.attempt.token == grant.token
        if pod is None or pod.meta.deleting or not built_for_this_hold:
            message = "its pod was removed before it started; launching another"
            return lifecycle.requeue(run, Reason.POD_REMOVED, message, self.now())
        # The pod exists now, so it counts as a hold for this operator and for every later one.
        await self.semaphore.confirm(epoch, self.throttle.urgent(run.namespace))
        if self.semaphore.grant_of(run) != grant:
            raise Conflict
        # A create can be slow, and the job may have been paused meanwhile.
        return self._requeue_if_paused(run) or lifecycle.bind(run, pod.bound_attempt().but(bound_at=self.now()))

    def _requeue_if_paused(self, run: Run) -> Run | None:
        pause = why_waiting.pause(self.cache.rules, run.job_key, self.now())
        return lifecycle.requeue(run, pause.reason, pause.message, self.now()) if pause else None

    async def refresh(self, run: Run) -> None:
        """A lost node is about to close the attempt, and a cached pod may not show that a remote job has started."""
        if run.pod_key and run.attempts[-1].node_lost_at:
            await self.cache.pods.fetch(run.pod_key)

    async def observe(self, run: Run) -> tuple[Run, ObservedPod]:
        attempt = run.attempts[-1]
        pod = await self.cache.pods.find(run.pod_key, attempt.pod_uid) if run.pod_key else None
        node = await self.cache.node_as_evidence((pod.node if pod else None) or attempt.node, pod, self.now())
        work = ObservedPod(pod, node, self.listener.since_for(run))
        return await self._read_signals(run, pod, work) if pod else (run, work)

    async def _read_signals(self, run: Run, pod: Pod, work: ObservedPod) -> tuple[Run, ObservedPod]:
        """Reads the pod's logs and Events, when its status does not show what is happening."""
        if idleness.is_read_due(run, pod, work.listening_since, self.now()):
            with suppress(Refused, Unavailable):
                names = idleness.logs_to_read(run, pod)
                last_lines = {name: await self.cluster.last_log_time(pod.meta, name) for name in names}
                run, work = idleness.note_logs(run, pod, last_lines, self.now()), replace(work, logs_read=True)
        if is_slow_to_start(run, pod, self.now()):
            with suppress(Refused, Unavailable):
                work = replace(work, warning=last_warning(await self._events(pod)))
        # If the pod ran without being noticed, another pod would start the same attempt again.
        unseen = pod.rejected and not (run.attempts[-1].started_at or run.spec.remote)
        if unseen and may_have_started(await self._events(pod), self.now() - pod.meta.created_at):
            run = lifecycle.started(run, run.attempts[-1].bound_at)
        if step := eviction.step_to_check(run, pod):
            work = replace(work, exit_check=await self._check_exit(pod, step, self.now()))
        return run, work

    async def _events(self, pod: Pod) -> list[Event]:
        return [Event.read(raw) for raw in await self.cluster.events(pod.meta)]

    async def _check_exit(self, pod: Pod, step: Container, asked_at: datetime) -> eviction.ExitCheck:
        suspect = eviction.looks_evicted(pod, step)
        events: list[Event] = []
        log_gone = False
        try:
            events = await self._events(pod)
        except (Refused, Unavailable) as error:
            # If the pod may have been evicted and the error is temporary, try again before deciding the result.
            if suspect and not (isinstance(error, Refused) and error.status < 500):
                raise
        if suspect:
            # The node may be gone permanently.
            with suppress(Refused, Unavailable):
                log_gone = await self.cluster.read_log(pod.meta, step.name, most_bytes=1000, last_lines=1) is None
        return eviction.find(pod, step, events, log_gone, asked_at)

    async def act(self, run: Run, observed: Observed) -> None:
        pod: Pod | None = observed.work.pod
        if pod is None or run.attempts[-1].pod_uid != pod.meta.uid:
            return
        now, rules = self.now(), self.cache.rules
        match self.executor.action(run, pod, (await self._exclusions(run)).digest, now):
            case PodAction.OPEN:
                await self._open_gate(run, pod, observed.job_run)
            case PodAction.STOP:
                await stop_pod(self.cluster, self.cache, pod)
            case PodAction.DELETE:
                await self.cluster.delete(kinds.POD, pod.meta)
            case PodAction.REPLACE:
                await self.cluster.delete(kinds.POD, pod.meta, unchanged=True)
        if pod.node is None:
            self.queue.add_at(run.id, rules.next_change(run.job_key, now))
            self.queue.add_at(run.id, karpenter.turn_ends_at(run, now))
        if pod.has_finalizer and not labels.includes(pod.label_history, run.later_labels):
            # On the pod, the labels survive a wipe. A webhook may forbid the change.
            with suppress(Refused):
                await self.cache.pods.mark(pod.meta, annotations=later_labels_note(run))

    async def _open_gate(self, run: Run, pod: Pod, job_run: JobRun | None) -> None:
        def inputs(record: Run | None, job_run: JobRun | None) -> object:
            requests = job_run and (job_run.meta.generation, job_run.meta.deleting)
            return record and record.revision, requests, self.cache.rules.exclusions(run.job_key, self.now())

        before = inputs(run, job_run)
        async with self.throttle.urgent(run.namespace, large=_is_large(run)):
            # The run may have been aborted, or a node excluded, during the wait for a turn.
            if inputs(self.records.active.get(run.id), job_run and self.cache.job_run_of(run)) == before:
                self.cache.pods.observe(await self.cluster.open_gate(pod.meta))
            else:
                self.queue.add(run.id)

    async def _create_pod(self, run: Run, token: int) -> Pod | None:
        """Creates the pod with a scheduling gate, so that it cannot start yet. May return an existing pod instead."""
        try:
            async with self.throttle.urgent(run.namespace, large=_is_large(run)):
                return Pod.read(await self.cache.pods.create(await self._build(run, token)))
        except Refused as refusal:
            # An earlier try may have succeeded. A quota then counts that pod, and refuses before the name is checked.
            existing = await self.cache.pods.fetch(ObjectKey.of(run.namespace, pod_name(run)))
            if existing is None and refusal.status != 409:
                raise
            return existing

    async def _dry_run(self, job: JobDefinition) -> Wait | None:
        """Tries the job's pod without creating it, so that a mistake shows before the first run."""
        assert job.spec
        meta, spec = job.meta, job.spec
        where = {"namespace": meta.namespace, "job": meta.name, "name": meta.name}
        trial = Run(id=meta.uid, created_at=meta.created_at, definition=spec, parameters=spec.parameters, **where)
        try:
            await self.cluster.create(kinds.POD, await self._build(trial, token=0), dry_run=True)
        except UnbuildablePod as error:
            return Wait(Reason.INVALID_TEMPLATE, str(error))
        except Refused as refusal:
            kind, cause = refusals.kind_of(refusal), refusals.cause_of(refusal, spec)
            if kind is Reason.POD_REFUSED:
                return Wait(kind, f"its pod is refused at present, so the template could not be checked: {cause}")
            # The quota is checked last, so a pod that only exceeds it has passed every other check.
            return Wait(Reason.INVALID_TEMPLATE, cause) if kind is Reason.INVALID_POD else None
        return None

    async def _build(self, run: Run, token: int) -> Json:
        exclusions, now, number = await self._exclusions(run), self.now(), lifecycle.next_attempt_number(run)
        new = Attempt(number=number, launch=run.launch, token=token, bound_at=now, steps=steps_of(run.spec))
        attempt = (run.current or new).but(pod=pod_name(run), exclusions=exclusions.digest)
        return build_pod(run, attempt, exclusions, self.installation)

    async def _exclusions(self, run: Run) -> Exclusions:
        """The nodes that the run's pod must avoid at present."""
        nodes, now = self.cache.nodes, self.now()
        exclusions = self.cache.rules.exclusions(run.job_key, now)
        if exclusions.nodes and karpenter.turn_ends_at(run, now) and karpenter.manages_any(nodes.items.values()):
            named = [await nodes.find(ObjectKey.of("", name)) for name in exclusions.nodes]
            # The rules may have changed meanwhile.
            latest = self.cache.rules.exclusions(run.job_key, self.now())
            can_omit_names = latest == exclusions and not karpenter.manages_any(named)
            return karpenter.without_names(latest) if can_omit_names else latest
        return exclusions
