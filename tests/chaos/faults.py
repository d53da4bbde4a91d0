"""The faults. Each takes the stage and dice, heals what it broke, and returns whether it found something to hit."""

import asyncio
import json
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial

from jobgate.kube.lease import DURATION as LEASE_SECONDS
from jobgate.resources import names
from sandbox.host import SandboxError, wait_until
from tests.chaos.journal import Loss
from tests.chaos.load import GRACE_SECONDS, JOBS, RIVALS
from tests.chaos.operators import NAMES
from tests.chaos.proxy import refusal
from tests.chaos.replica_set import patiently
from tests.chaos.workloads import workload_of
from tests.support.kube import KINDS, ApiRefusal

_MERGE = "application/merge-patch+json"
_OUT_OF_SERVICE = {"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}


def within(seconds, condition, interval=0.5):
    with suppress(SandboxError):
        wait_until(condition, "", timeout=seconds, interval=interval)
        return True
    return False


def kill_leader(stage, dice):
    with stage.operators.lock:
        if leader := stage.operators.grant_for():
            with stage.operators.killed(leader):
                time.sleep(dice.uniform(0, 2))
        return leader


def freeze_leader(stage, dice):
    operators = stage.operators
    with operators.lock:
        if not (leader := operators.grant_for()):
            return False
        with operators.frozen(leader):
            replaced = within(4 * LEASE_SECONDS, lambda: operators.grant_for() not in (leader, None), interval=2)
            time.sleep(dice.uniform(2, 5))
        return replaced


def two_leaders(stage, dice):
    """The standby comes back with a Lease of its own."""
    operators, elsewhere = stage.operators, stage.lease_elsewhere
    with operators.lock:
        standby = next(name for name in NAMES if name != operators.grant_for())
        stage.kube.call("DELETE", KINDS["Lease"].path(elsewhere, "jobgate"))
        with operators.killed(standby):
            operators.lease_namespaces[standby] = elsewhere
        both = within(
            60, lambda: operators.grant_for(elsewhere) == standby and operators.grant_for() not in (standby, None), 2
        )
        time.sleep(dice.uniform(10, 15))
        with operators.killed(standby):
            operators.lease_namespaces[standby] = operators.home
        return both


def stop_mongodb(stage, dice):
    with stage.booting, stage.mongodb.lock:
        stage.mongodb.kill()
        time.sleep(dice.uniform(0, 2))
        stage.mongodb.start()
        stage.mongodb.wait_for_all()
    return stage.mongodb.mark()


def cut_off_mongodb(stage, dice):
    """It neither answers nor refuses. Calls time out, and the writes among them may land afterwards."""
    with stage.mongodb.lock:
        stage.mongodb.pause(True)
        time.sleep(dice.uniform(11, 13))
        stage.mongodb.pause(False)
    return stage.mongodb.mark()


def kill_primary(stage, dice):
    with stage.mongodb.lock:
        stage.mongodb.wait_for_all()
        stage.mongodb.kill(stage.mongodb.primary())
        elected = stage.mongodb.mark()
        stage.mongodb.start()
    return elected


def _remembered(copy):
    """A worker forgets a run once it has reported its end, so one that is open in the copy seems not to have come."""
    attempts = ((run["_id"], each) for run in copy.get("runs", []) for each in run["attempts"])
    known = ((run, each) for run, each in attempts if each.get("outcome") or not each.get("worker"))
    return frozenset((run, str(each["number"])) for run, each in known)


def _lose_data(stage, copy):
    mongodb = stage.mongodb
    with stage.load.publishing:
        stage.load.accounts.removed |= mongodb.pending_messages()
        began = stage.journal.length
        mongodb.replace(copy)
        stage.losses.append(Loss(began, stage.journal.length, _remembered(copy)))
        stage.last_loss = (datetime.now(UTC), mongodb.mark())
    return True


def wipe_mongodb(stage, dice):
    with stage.mongodb.lock:
        _lose_data(stage, {})
        # Or another lane's restore could undo it before any operator has seen it.
        return within(120, lambda: patiently(stage.mongodb.database.ledger.find_one))


def _back_up(stage):
    with stage.mongodb.lock:
        return stage.mongodb.copy()


def _restore(stage, copy):
    # No operator may see half a restore. These keep their memory of what came after the copy.
    with stage.operators.lock, stage.mongodb.lock, stage.operators.frozen(*NAMES):
        return _lose_data(stage, copy)


def restore_mongodb(stage, dice):
    copy = _back_up(stage)
    time.sleep(dice.uniform(8, 15))
    return _restore(stage, copy)


def _is_at_work(stage, job, since):
    return any(each.job == job and each.first > since and not each.ended for each in stage.journal.work)


@contextmanager
def _busy_worker(stage, job):
    """Gives whether the job's worker has a run. That writes its end only after the block, so the judge counts it."""
    pin, since = stage.shared / f"pin-{job}", stage.journal.length

    def busy():
        stage.load.keep_requested(job)
        return _is_at_work(stage, job, since)

    pin.touch()
    try:
        yield within(120, busy, interval=2)
    finally:
        pin.unlink()


def _freeze_worker_across(lose_data, stage, job):
    def rival_has_waited_long_enough():
        started = any(each.job == RIVALS[job] and each.first > since for each in stage.journal.work)
        return started or stage.load.keep_requested(RIVALS[job]).get("reason") == "NoEvidence"

    with _busy_worker(stage, job) as busy:
        if not busy:
            return False
        with stage.workers.frozen(f"worker-{job}"):
            since = stage.journal.length
            lose_data()
            # NoEvidence takes one operator 30 s of listening, which the faults of its own lane may never leave it.
            if not (waited := within(240, rival_has_waited_long_enough, interval=2)):
                with stage.operators.lock:
                    waited = within(120, rival_has_waited_long_enough, interval=2)
            # Time for the rival's pod to start, should the operator give up on the worker now.
            time.sleep(10)
            return waited


def freeze_worker_across_wipe(stage, dice):
    return _freeze_worker_across(partial(wipe_mongodb, stage, dice), stage, "archive")


def freeze_worker_across_restore(stage, dice):
    """The copy is older than the worker's claim."""
    return _freeze_worker_across(partial(_restore, stage, _back_up(stage)), stage, "scan")


def kill_worker(stage, dice):
    """The rival can start only on a person's word."""
    with _busy_worker(stage, "sign") as busy:
        if busy:
            stage.workers.kill_and_replace("worker-sign")
            stage.load.keep_requested(RIVALS["sign"])
        return busy


def kill_hold(stage, dice):
    """Its command works on until the operator has noticed the silence. Only a person's word frees the hold."""
    job, key = dice.choice([("hold:shards", "b"), ("hold:catalog:shared", "")])
    pin, holds = stage.shared / "pin-killed-hold", stage.holds
    pin.touch()
    try:
        name = holds.take(job, key, pin="killed-hold")
        within(120, lambda: holds.has_begun(name) or not holds.is_running(name))
        if not holds.has_begun(name):
            holds.interrupt(name)
            return False
        holds.kill(name)
        # NoEvidence takes one operator 30 s of listening, which the other faults may never leave it.
        within(90, lambda: holds.reason_of(name) != "Held", interval=2)
        # Time for a rival to start, should the operator give up on the hold now.
        time.sleep(5)
        return True
    finally:
        pin.unlink()


def restart_api_server(stage, dice):
    with stage.booting, stage.kube.restarting:
        # On a busy machine it can miss its own start-up deadlines and exit. Its supervisor would try again.
        for _ in range(2):
            with suppress(SandboxError):
                stage.cluster.restart_api_server()
                return True
        stage.cluster.restart_api_server()
    return True


def stall_watches(stage, dice):
    stage.proxy.stalled = True
    time.sleep(dice.uniform(5, 12))
    stage.proxy.stalled = False
    return stage.proxy.end_watches()


def expire_watches(stage, dice):
    return stage.proxy.end_watches(expired=True)


def refuse_calls(codes, stage, dice):
    """Half of all calls, for a few seconds. A 5xx may come although the call took effect."""
    refused = []

    async def meddle(request, send):
        if dice.random() < 0.5:
            return await send()
        refused.append(code := dice.choice(codes))
        if code >= 500 and request.method != "GET" and dice.random() < 0.5:
            await asyncio.shield(send())
        return refusal(code)

    seconds, stage.proxy.meddle = dice.uniform(2, 4), meddle
    time.sleep(seconds)
    stage.proxy.meddle = None
    return refused


def rotate_token(stage, dice):
    stage.operators.rotate_token()
    return stage.proxy.end_watches()


def _run_id(pod):
    return workload_of(pod) or json.loads(pod["metadata"]["annotations"][names.CONTEXT_ANNOTATION])["runId"]


def _at_work(stage):
    """The runs whose containers write to the journal just now."""
    since = stage.journal.length
    time.sleep(0.6)
    return {each.run for each in stage.journal.work if each.last > since and not each.ended and each.in_pod}


def _working_pods(stage, seconds):
    """Waits until there are some."""
    runs = set()
    if not within(seconds, lambda: runs.update(_at_work(stage)) or runs):
        return []
    placed = (pod for pod in stage.pods() if "nodeName" in pod["spec"])
    return [pod for pod in placed if pod["status"]["phase"] in ("Pending", "Running") and _run_id(pod) in runs]


def _pod_path(pod):
    return KINDS["Pod"].path(pod["metadata"]["namespace"], pod["metadata"]["name"])


def on_a_frozen_node(fault, stage, dice):
    """Its kubelet is frozen, and its pods work on and on."""
    pins = {node: stage.shared / f"pin-{node}" for node in stage.cluster.nodes}
    with ExitStack() as healing:
        for pin in pins.values():
            pin.touch()
            healing.callback(pin.unlink, missing_ok=True)
        if not (pods := _working_pods(stage, 60)):
            return False
        node = dice.choice(pods)["spec"]["nodeName"]
        for other in pins.keys() - {node}:
            pins[other].unlink()
        stage.cluster.freeze(node)
        healing.callback(stage.cluster.thaw, node)
        return fault(stage, dice, node, [pod for pod in pods if pod["spec"]["nodeName"] == node])


def force_delete_pod(stage, dice, node, pods):
    deleted = [stage.kube.call("DELETE", _pod_path(pod), gracePeriodSeconds=0) for pod in pods]
    time.sleep(GRACE_SECONDS + dice.uniform(3, 6))
    return any(deleted)


def _node_is(stage, node, ready):
    found = stage.kube.call("GET", KINDS["Node"].path(name=node)) or {"status": {}}
    return any((each["type"], each["status"]) == ("Ready", ready) for each in found["status"].get("conditions", []))


def _switch_off_and_on(stage, node, pods, method, *change):
    """Gives word that the machine is off, and keeps it within its pods' grace period, however slow the call is."""
    power = threading.Timer(GRACE_SECONDS / 3, stage.cluster.switch_off, [node])
    power.start()
    stage.kube.call(method, KINDS["Node"].path(name=node), *change)
    power.join()

    def let_go():
        left = (stage.kube.call("GET", _pod_path(pod)) for pod in pods)
        return not any(pod and pod["metadata"].get("finalizers") for pod in left)

    # Its return would be evidence of another kind.
    freed = within(120, let_go, interval=3)
    with suppress(ApiRefusal):
        stage.kube.call("PATCH", KINDS["Node"].path(name=node), {"spec": {"taints": None}}, _MERGE)
    with stage.booting:
        stage.cluster.switch_on(node)
        wait_until(lambda: _node_is(stage, node, "True"), f"{node} to come back", timeout=300, interval=2)
    return freed


def delete_node(stage, dice, node, pods):
    time.sleep(dice.uniform(2, 5))
    return _switch_off_and_on(stage, node, pods, "DELETE")


def taint_node(stage, dice, node, pods):
    wait_until(lambda: _node_is(stage, node, "Unknown"), f"{node} to be called silent", timeout=300, interval=2)
    return _switch_off_and_on(stage, node, pods, "PATCH", {"spec": {"taints": [_OUT_OF_SERVICE]}}, _MERGE)


def delete_run(stage, dice):
    if not (requests := stage.load.open_requests()):
        return False
    under_way = [each for each in requests if each.get("status", {}).get("phase") in ("Starting", "Running")]
    request = dice.choice(under_way if under_way and dice.random() < 0.7 else requests)
    stage.load.note_deletion([request])
    return stage.kube.call(
        "DELETE", KINDS["JobRun"].path(request["metadata"]["namespace"], request["metadata"]["name"])
    )


def delete_definition(stage, dice):
    job = dice.choice(sorted(JOBS))
    deleted = stage.ns.delete("JobDefinition", job)
    time.sleep(dice.uniform(0.5, 3))
    stage.load.define(job)
    return deleted


def delete_pod(stage, dice):
    if not (pods := [pod for pod in stage.pods() if pod["status"]["phase"] in ("Pending", "Running")]):
        return False
    pod = dice.choice(pods)
    stage.load.workloads.note_deletion(pod)
    return stage.kube.call("DELETE", _pod_path(pod))


def strip_pod(stage, dice):
    """Its finalizer is removed and it is deleted by force, so no evidence will ever come."""
    pin = stage.shared / "pin-all"
    pin.touch()
    try:
        if not (pods := _working_pods(stage, 30)):
            return False
        pod = dice.choice(pods)
        stage.stripped.add(pod["metadata"]["uid"])
        with suppress(ApiRefusal):
            stage.kube.call("PATCH", _pod_path(pod), {"metadata": {"finalizers": None}}, _MERGE)
        return stage.kube.call("DELETE", _pod_path(pod), gracePeriodSeconds=0)
    finally:
        pin.unlink()


def delete_namespace(stage, dice):
    with stage.load.requesting:
        tenant = stage.load.tenant
        requests = [each for each in stage.load.open_requests() if each["metadata"]["namespace"] == tenant.name]
        if not requests:
            return False
        stage.load.note_deletion(requests)
        stage.load.new_tenant()
    return stage.kube.call("DELETE", KINDS["Namespace"].path(name=tenant.name))


def with_operators_down(fault, stage, dice):
    with stage.operators.lock, stage.operators.killed(*NAMES):
        return fault(stage, dice)


def with_an_operator_up(fault, stage, dice):
    return within(60, stage.operators.is_led, interval=2) and fault(stage, dice)


_DELETIONS = {"run": delete_run, "definition": delete_definition, "pod": delete_pod, "namespace": delete_namespace}

# These cost minutes of work on a slow machine, so each hits only once.
COSTLY = {"API server restarted", "MongoDB stopped", "kubelet frozen, Node deleted", "kubelet frozen, Node tainted"}
# So do these, or their losses would keep an operator from ever listening for 30 s on end.
ONCE = COSTLY | {"busy worker frozen across a wipe", "busy worker frozen across a restore"}

# The lanes go on side by side, each with one fault at a time.
LANES = {
    "operator": {
        "operator killed": kill_leader,
        "operator frozen past its Lease": freeze_leader,
        "two leaders": two_leaders,
        **{f"{what} deleted, operators down": partial(with_operators_down, each) for what, each in _DELETIONS.items()},
    },
    "mongodb": {
        "MongoDB stopped": stop_mongodb,
        "MongoDB cut off": cut_off_mongodb,
        "MongoDB wiped": wipe_mongodb,
        "MongoDB restored": restore_mongodb,
        "MongoDB primary lost": kill_primary,
    },
    "wiped worker": {"busy worker frozen across a wipe": freeze_worker_across_wipe},
    "restored worker": {"busy worker frozen across a restore": freeze_worker_across_restore},
    "dead worker": {"busy worker killed": kill_worker},
    "dead hold": {"jobgate hold killed": kill_hold},
    "api": {
        "API server restarted": restart_api_server,
        "watches stalled": stall_watches,
        "watches expired": expire_watches,
        "401 replies": partial(refuse_calls, [401]),
        "429 replies": partial(refuse_calls, [429]),
        "5xx replies": partial(refuse_calls, [500, 502, 503, 504]),
        "token rotated": rotate_token,
    },
    "node": {
        "kubelet frozen, pod force-deleted": partial(on_a_frozen_node, force_delete_pod),
        "kubelet frozen, Node deleted": partial(on_a_frozen_node, delete_node),
        "kubelet frozen, Node tainted": partial(on_a_frozen_node, taint_node),
    },
    "objects": {
        **{f"{what} deleted, operator up": partial(with_an_operator_up, each) for what, each in _DELETIONS.items()},
        "pod's finalizer stripped": strip_pod,
    },
}
