"""Moves one run forward: look, decide, save, and only then act."""

from dataclasses import replace

from jobgate.controller import launching
from jobgate.controller.state import State
from jobgate.core import adoption, advancing, lifecycle
from jobgate.core.advancing import PodAction, Sight
from jobgate.core.deadlines import last_activity
from jobgate.core.job_runs import needs_job_run
from jobgate.core.pods import Node, Pod
from jobgate.core.ports import Refused, Unavailable
from jobgate.core.records import Run, RunQuery, key_of
from jobgate.resources import kinds, names
from jobgate.resources.run import FAILURES, Phase


class Driver:
    def __init__(self, state: State) -> None:
        self._state = state

    async def reconcile(self, run_id: str) -> None:
        state = self._state
        saved = state.records.active.get(run_id)
        if saved is None or state.ledger is None:
            return
        run = adoption.catch_up(saved, state.world.pods_of(saved.namespace, saved.id), state.now())
        sight = await self._look(run)
        if sight.pod and self._looks_idle(run):
            run, sight = await self._read_activity(run, sight, sight.pod)
        run = advancing.advance(run, sight, state.now())

        if needs_job_run(run):
            if run.not_before is None or run.not_before <= state.now():
                run = await launching.create_job_run(state, run)
            if run != saved:
                await self._save(run)
            state.wake_at(state.queues.runs, run.id, run.not_before)
            return
        if run.waiting and state.ledger and (holder := state.ledger.holder(run)):
            # Saving wakes this loop again, and that pass opens the gate.
            await self._save(await launching.launch(state, run, holder))
            return
        if run != saved:
            run = await self._save(run)
        if run.phase.final:
            return
        if run.current and sight.pod:
            await self._act(run, sight.pod)
        state.wake_at(state.queues.runs, run.id, advancing.review_at(run, sight, state.now()))

    async def _look(self, run: Run) -> Sight:
        world, attempt = self._state.world, run.current
        request = (
            await world.requests.find(key_of(run.namespace, run.name), run.job_run_uid) if run.job_run_uid else None
        )
        pod = (
            await world.pods.find(key_of(run.namespace, attempt.pod), attempt.pod_uid)
            if attempt and attempt.pod
            else None
        )
        return Sight(
            request=request,
            pod=pod,
            node=await self._node((pod.node if pod else None) or (attempt.node if attempt else None), pod),
            job_exists=not run.waiting or await world.jobs.find(run.job_key) is not None,
            wait=self._state.waits.get(run.id) if run.waiting else None,
        )

    async def _node(self, name: str | None, pod: Pod | None) -> Node | None:
        if name is None:
            return None
        nodes, cached = self._state.world.nodes, self._state.world.node(name)
        # Where the node's state could free a hold, a cached one will not do.
        decisive = cached is None or cached.out_of_service or (pod is not None and pod.terminal and pod.meta.deleting)
        return await nodes.fetch(key_of("", name)) if decisive else cached

    def _looks_idle(self, run: Run) -> bool:
        attempt, idle = run.attempts[-1], run.spec.timeouts.idle
        return bool(idle and attempt.started_at and not attempt.stop and last_activity(run) + idle <= self._state.now())

    async def _read_activity(self, run: Run, sight: Sight, pod: Pod) -> tuple[Run, Sight]:
        # A sidecar's chatter says nothing of the work.
        work = [each for each in pod.containers.values() if each.init or each.name in run.attempts[-1].steps.values()]
        times = [last_activity(run), *(time for each in work for time in (each.started_at, each.finished_at) if time)]
        try:
            for container in work:
                if container.running and (time := await self._state.cluster.last_log_time(pod.meta, container.name)):
                    times.append(time)
        except (Refused, Unavailable):
            return run, replace(sight, logs_readable=False)
        return run.with_attempt(logged_at=min(max(times), self._state.now())), sight

    async def _act(self, run: Run, pod: Pod) -> None:
        state, now = self._state, self._state.now()
        cluster, rules = state.cluster, state.world.rules
        match advancing.pod_action(run, pod, rules.exclusions(run.job_key, now).digest, now):
            case PodAction.OPEN:
                state.world.pods.observe(await cluster.open_gate(pod.meta))
            case PodAction.STOP:
                state.world.pods.observe(await cluster.stop_pod(pod.meta))
            case PodAction.DELETE:
                await cluster.delete(kinds.POD, pod.meta)
            case PodAction.REPLACE:
                await cluster.delete(kinds.POD, pod.meta, unchanged=True)
        if pod.node is None:
            state.wake_at(state.queues.runs, run.id, rules.next_change(run.job_key, now))

    async def _save(self, run: Run) -> Run:
        limit = run.definition.pause_after_failures if run.definition else None
        if limit and run.phase in FAILURES:
            query = RunQuery(namespace=run.namespace, job=run.job, phases=(Phase.SUCCEEDED, *FAILURES), limit=limit)
            if lifecycle.completes_failure_streak(run, await self._state.store.find_runs(query)):
                # Before the record frees the hold, or the next run could slip through.
                await self._pause_job(run, limit)
                run = run.but(paused_job=True)
        return await self._state.records.save(run)

    async def _pause_job(self, run: Run, failures: int) -> None:
        reason = f"{failures} failed in a row, the last being {run.name}; undo with: jobgate resume {run.job}"
        policy = {
            "apiVersion": names.API_VERSION,
            "kind": kinds.POLICY.name,
            "metadata": {
                "namespace": run.namespace,
                "name": names.failure_pause_name(run.job),
                "labels": {names.CREATED_BY_LABEL: "operator", names.JOB_LABEL: run.job},
            },
            "spec": {"jobs": [run.job], "suspend": True, "reason": reason},
        }
        try:
            self._state.world.observe(kinds.POLICY, await self._state.cluster.create(kinds.POLICY, policy), False)
        except Refused as refusal:
            if refusal.status != 409 and "being terminated" not in refusal.message:
                raise
