"""Makes the ledger and the records agree with the pods, and adopts any work that has no hold."""

import logging
from collections import defaultdict
from datetime import timedelta

from jobgate.controller import resuming
from jobgate.controller.queue import Conflict
from jobgate.controller.records import new_version
from jobgate.controller.state import State
from jobgate.core import adoption, evidence, lifecycle
from jobgate.core.ledger import Holder, Ledger
from jobgate.core.pods import Pod
from jobgate.core.records import Run, key_of
from jobgate.resources import kinds, names

log = logging.getLogger(__name__)

# A younger grant may be another operator's, whose pod is on its way.
_FRESH_GRANT = timedelta(seconds=3)


async def commit(state: State, ledger: Ledger) -> None:
    """The only way the ledger is written."""
    committed = ledger.but(version=new_version(), awaited=state.fleet.roll_call.awaited())
    state.own_versions.add(committed.version)
    try:
        if not await state.store.commit_ledger(committed, ledger.version):
            raise Conflict
    except BaseException:
        state.ledger = None
        raise
    state.ledger, state.own_versions = committed, {committed.version}


async def recover(state: State) -> bool:
    """Returns whether the store was in doubt, in which case the other loops have dropped their work."""
    # In this order: each read then explains all that the one before it shows.
    stored = await state.store.read_ledger()
    ours = state.ledger is not None and stored.version == state.ledger.version
    if ours:
        # Every grant since the last listing was this operator's, so the caches will do.
        await state.records.reload_all()
    else:
        state.ledger = None
        stored = stored.but(cluster=await resuming.own_cluster(state, stored))
        await resuming.read_everything(state, stored)

    ledger = stored.adopting(await _holds_needed(state, stored))
    await state.fleet.forget_departed(state.records.active)
    adopted = ledger.holders.keys() - stored.holders.keys()
    if ours and not adopted:
        return False
    for key in adopted:
        log.warning("adopted %s, which the ledger did not list", key, extra={"run_id": ledger.holders[key].run})
    state.ledger = None
    await (_void_unused_grants if adopted else _void_old_grants)(state, ledger)
    await _fence_gated_pods(state, ledger)
    await commit(state, ledger)
    state.fleet.roll_call.resume()  # Workers are refused while there is no ledger.
    return True


async def _holds_needed(state: State, stored: Ledger) -> list[Holder]:
    pods = [pod for pod in state.world.pods.items.values() if pod.attempt and (pod.finalized or not pod.terminal)]
    runs = await state.records.get_many({pod.run_id for pod in pods})
    holders = [holder for pod in pods if (holder := await _account_for(state, pod, runs.get(pod.run_id), stored))]
    held: dict[str, list[int]] = defaultdict(list)
    for holder in stored.holders.values():
        held[holder.run].append(holder.launch)
    for run in list(state.records.active.values()):
        holders += await _holds_on_record(state, run, held[run.id])
    return holders


async def _void_unused_grants(state: State, ledger: Ledger) -> None:
    """They were made without knowing of the adopted work, and may conflict with it."""
    for run in list(state.records.active.values()):
        if run.waiting and ledger.holder(run):
            await state.records.save(_hold_lost(run, state))


async def _void_old_grants(state: State, ledger: Ledger) -> None:
    """In a restored copy, one may have been used by a pod that has left no trace. Its token must not serve twice."""
    for run in list(state.records.active.values()):
        holder = ledger.holder(run) if run.waiting else None
        if holder is None or state.now() < holder.since + _FRESH_GRANT:
            continue
        pods = state.world.pods_of(run.namespace, run.id)
        if not any(pod.attempt and pod.attempt.launch == run.launch for pod in pods):
            message = "its grant lapsed before a pod was made; waiting for a new one"
            await state.records.save(lifecycle.put_back(run, "GrantLapsed", message, state.now()))


def _hold_lost(run: Run, state: State) -> Run:
    return lifecycle.put_back(run, "HoldLost", "its hold was lost from MongoDB; waiting for a new one", state.now())


async def _fence_gated_pods(state: State, ledger: Ledger) -> None:
    """A call to open a gate may still be on its way, from before the store lost the binding."""
    for pod in list(state.world.pods.items.values()):
        if not pod.gated or pod.meta.deleting or pod.attempt is None:
            continue
        run = state.records.active.get(pod.run_id)
        if run and run.launch == pod.attempt.launch and ledger.holder(run):
            continue
        await state.cluster.delete(kinds.POD, pod.meta, unchanged=True)
        after = await state.world.pods.fetch(pod.meta.key)
        if after and after.meta.uid == pod.meta.uid and not (after.meta.deleting and after.node is None):
            raise Conflict


async def _account_for(state: State, pod: Pod, run: Run | None, ledger: Ledger) -> Holder | None:
    """Makes the record agree with the pod. Returns a hold if the pod may be running and the record still can't say."""
    assert pod.attempt
    run, now = state.records.peek(pod.run_id) or run, state.now()
    if run is None and not pod.gated:
        run = await _rebuild(state, pod)
    if run is None or run.namespace != pod.meta.namespace:
        return None
    caught_up = adoption.catch_up(run, state.world.pods_of(run.namespace, run.id), now)
    if caught_up.waiting and pod.gated and pod.attempt.launch == caught_up.launch and not ledger.holder(caught_up):
        # Its hold was lost. Closing the launch stops an operator that confirmed that hold from binding the pod.
        caught_up = _hold_lost(caught_up, state)
    if caught_up != run or run.revision is None:
        run = await state.records.save(caught_up)
    if evidence.is_unaccounted(pod, run, state.world.node(pod.node), now):
        return Holder.of(run.but(labels=pod.job_labels), pod.attempt.launch, pod.attempt.token, pod.attempt.bound_at)
    return None


async def _rebuild(state: State, pod: Pod) -> Run | None:
    raw = await state.cluster.get(kinds.POD, pod.meta.namespace, pod.meta.name)
    job = state.world.jobs.items.get(key_of(pod.meta.namespace, pod.meta.labels.get(names.JOB_LABEL, "")))
    try:
        return adoption.rebuild(raw, job) if raw else None
    except (KeyError, TypeError, ValueError):
        # Anyone can put our labels on a pod, and that must not stop the operator.
        log.warning("pod %s has jobgate's labels, but jobgate did not build it", pod.meta.key)
        return None


async def _holds_on_record(state: State, run: Run, held: list[int]) -> list[Holder]:
    """`held` are the launches of the run that the ledger lists."""
    if attempt := run.current:
        return [Holder.of(run, attempt.launch, attempt.token, attempt.bound_at)]
    if held and max(held) > run.launch:
        # The ledger is from a later time than the record. Skip ahead, or that hold could never be closed.
        await state.records.save(run.but(launch=max(held)))
    if run.keeps_hold and not held:
        return [Holder.of(run, run.launch - 1, run.attempts[-1].token, run.attempts[-1].bound_at)]
    return []
