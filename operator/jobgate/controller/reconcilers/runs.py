"""Moves one run forward: look, decide, save, and only then act."""

from contextlib import suppress

from jobgate.controller.executors import pod as pod_driver
from jobgate.controller.executors.placement import exclusions_for
from jobgate.controller.executors.pod_signals import look_closer
from jobgate.controller.reconcilers import damage
from jobgate.controller.reconcilers.pausing import save_judged
from jobgate.controller.state import State
from jobgate.core.executors.pod import adoption, karpenter
from jobgate.core.executors.pod import executor as pod_executor
from jobgate.core.executors.pod.executor import PodAction
from jobgate.core.executors.pod.template import later_labels_note
from jobgate.core.model import labels
from jobgate.core.model.objects import JobRun
from jobgate.core.model.pods import Pod
from jobgate.core.model.records import Run, key_of
from jobgate.core.ports import Refused
from jobgate.core.run import lifecycle, reconcile
from jobgate.core.run.job_runs import needs_job_run
from jobgate.core.run.reconcile import Observed
from jobgate.resources import kinds


class RunReconciler:
    def __init__(self, state: State) -> None:
        self._state = state

    async def reconcile(self, run_id: str) -> None:
        await damage.follow_orders(self._state, run_id)
        # A launch goes through all its steps in one turn, or in a crowd the first pod would start with the last.
        while await self._step(run_id):
            pass

    async def _step(self, run_id: str) -> bool:
        """Returns whether a launch has got one step further, and has more to go."""
        state = self._state
        saved = state.records.active.get(run_id)
        if saved is None or not state.semaphore.ready or self._is_being_handed_out(saved):
            return False
        await self._refresh_pod(saved)
        run = self._catch_up(saved)
        run, sight = await look_closer(state, run, await self._look(run))
        now = state.now()
        run = reconcile.next_record(run, sight, now)

        if reconcile.is_ended_by_silence(saved, run):
            # Another operator may have taken over, and have heard what this one has not.
            await state.semaphore.confirm(state.semaphore.epoch.value)
        if needs_job_run(run):
            return await self._give_job_run(run, saved)
        if self._is_being_handed_out(saved):
            return False
        if (attempt := run.current) and attempt.remote and (due := attempt.remote.relaunch_at) and not attempt.pod:
            if due <= state.now() and run == saved:
                await state.records.save(await pod_driver.relaunch_adapter(state, run))
                return False
            state.wake_at(state.queues.runs, run.id, due)
        if grant := state.semaphore.grant_of(run):
            # The next step opens the gate.
            return (await save_judged(state, await pod_driver.launch(state, run, grant))).current is not None
        if run != saved:
            run = await save_judged(state, run)
        if not run.phase.final:
            state.wake_at(state.queues.runs, run.id, reconcile.review_at(run, sight, now))
            if run.current and sight.pod and run.current.pod_uid == sight.pod.meta.uid:
                await self._act(run, sight.pod, sight.job_run)
        return False

    def _is_being_handed_out(self, run: Run) -> bool:
        return bool(self._state.semaphore.grant_of(run) and run.spec.worker)

    async def _refresh_pod(self, run: Run) -> None:
        """The loss of its node is about to close the attempt, and a cached pod may not show that a remote job began."""
        if run.current and run.current.pod and run.current.node_lost_at:
            await self._state.cache.pods.fetch(key_of(run.namespace, run.current.pod))

    def _catch_up(self, run: Run) -> Run:
        """With the pods, after a restore or another operator, and with the job's labels."""
        state, pods = self._state, self._state.cache.pods_of(run.namespace, run.id)
        run = adoption.with_noted_labels(adoption.catch_up(run, pods, state.now()), pods)
        if not state.semaphore.grant_of(run):
            run = adoption.close_ungranted(run, pods, state.now())
        return state.semaphore.with_later_labels(run)

    async def _give_job_run(self, run: Run, saved: Run) -> bool:
        state = self._state
        if (not_before := lifecycle.not_before(run, state.now())) is None or not_before <= state.now():
            run = await pod_driver.create_job_run(state, run)
        if run != saved:
            await save_judged(state, run)
        state.wake_at(state.queues.runs, run.id, run.not_before)
        return run.job_run_uid is not None

    async def _look(self, run: Run) -> Observed:
        cache, attempt = self._state.cache, run.current
        request = (
            await cache.job_runs.find(key_of(run.namespace, run.name), run.job_run_uid) if run.job_run_uid else None
        )
        pod = (
            await cache.pods.find(key_of(run.namespace, attempt.pod), attempt.pod_uid)
            if attempt and attempt.pod
            else None
        )
        worker = self._state.workers.sight(run) if attempt and attempt.worker else None
        node = (pod.node if pod else None) or (attempt.node if attempt and not worker else None)
        return Observed(
            job_run=request,
            pod=pod,
            worker=worker,
            node=await cache.node_as_evidence(node, pod, self._state.now()),
            job_exists=not run.waiting or await cache.jobs.find(run.job_key) is not None,
            wait=self._state.waits.get(run.id) if run.waiting else None,
            listening_since=self._state.workers.listening_since(run),
        )

    async def _open_gate(self, run: Run, pod: Pod, request: JobRun | None) -> None:
        state = self._state

        def grounds(record: Run | None, request: JobRun | None) -> object:
            orders = request and (request.meta.generation, request.meta.deleting)
            return record and record.revision, orders, state.cache.rules.exclusions(run.job_key, state.now())

        before = grounds(run, request)
        async with state.throttle.urgent(run.namespace, large=pod_driver.is_large(run)):
            # The wait for a turn can be long enough for an abort, or for a node to be excluded.
            latest = request and state.cache.job_runs.items.get(request.meta.key)
            if grounds(state.records.active.get(run.id), latest) == before:
                state.cache.pods.observe(await state.cluster.open_gate(pod.meta))
            else:
                state.queues.runs.add(run.id)

    async def _act(self, run: Run, pod: Pod, request: JobRun | None) -> None:
        state, now = self._state, self._state.now()
        cluster, rules = state.cluster, state.cache.rules
        match pod_executor.pod_action(run, pod, (await exclusions_for(state, run)).digest, now):
            case PodAction.OPEN:
                await self._open_gate(run, pod, request)
            case PodAction.STOP:
                try:
                    state.cache.pods.observe(await cluster.stop_pod(pod.meta))
                except Refused:
                    # A webhook may forbid the change. Stopping matters more than the log.
                    await cluster.delete(kinds.POD, pod.meta)
            case PodAction.DELETE:
                await cluster.delete(kinds.POD, pod.meta)
            case PodAction.REPLACE:
                await cluster.delete(kinds.POD, pod.meta, unchanged=True)
        if pod.node is None:
            state.wake_at(state.queues.runs, run.id, rules.next_change(run.job_key, now))
            state.wake_at(state.queues.runs, run.id, karpenter.turn_ends_at(run, now))
        if pod.has_finalizer and not labels.includes(pod.label_history, run.later_labels):
            # So that they outlast a wipe. A webhook may forbid the change.
            with suppress(Refused):
                state.cache.pods.observe(await cluster.mark(kinds.POD, pod.meta, annotations=later_labels_note(run)))
