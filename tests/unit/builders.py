"""Values for the unit tests. Objects are written as the API server would send them, then read by jobgate."""

import itertools
import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from jobgate.core.executors.pod.executor import ObservedPod
from jobgate.core.executors.pod.template import Installation, build_pod, pod_name, steps_of
from jobgate.core.model import objects, pods
from jobgate.core.model.records import Attempt, Run
from jobgate.core.run import lifecycle
from jobgate.core.run.reconcile import Observed
from jobgate.core.scheduling import holds
from jobgate.core.scheduling.affinity import Exclusions
from jobgate.core.scheduling.ledger import Ledger
from jobgate.core.scheduling.rules import Rules
from jobgate.protocol.activity import Person
from jobgate.resources.base import format_time
from jobgate.resources.definition import Retry
from jobgate.resources.run import Phase, Priority

NOW = datetime(2026, 3, 2, 12, tzinfo=UTC)
CHECK, IGNORE, FORCE = Priority
MAIN = {"name": "main", "image": "app"}
ANN = Person(name="ann", verified=True)
_serial = itertools.count(1)


def at(seconds):
    return NOW + timedelta(seconds=seconds)


def stamp(seconds):
    return format_time(at(seconds))


def template(*others, main=MAIN, **fields):
    return {"spec": {"containers": [*others, main], **fields}}


def meta(name, namespace="ns", **more):
    fields = {"name": name, "uid": name, "resourceVersion": "1", "generation": 1, "creationTimestamp": stamp(0)}
    return fields | ({"namespace": namespace} if namespace else {}) | more


def job(name="a", namespace="ns", labels=None, **spec):
    return objects.JobDefinition.read(
        {"metadata": meta(name, namespace, labels=labels), "spec": {"template": template(), **spec}}
    )


def constraint(*jobs, name="c", namespace="ns", **spec):
    return objects.Constraint.read({"metadata": meta(name, namespace), "spec": {"jobs": list(jobs), **spec}})


def policy(*jobs, name="p", namespace="ns", labels=None, **spec):
    return objects.Policy.read({"metadata": meta(name, namespace, labels=labels), "spec": {"jobs": list(jobs), **spec}})


def request(name="r", status=None, metadata=None, **spec):
    raw = {"metadata": meta(name) | (metadata or {}), "spec": {"job": "a", **spec}, "status": status or {}}
    return objects.JobRun.read(raw)


def rules(*things):
    def only(kind):
        return [each for each in things if isinstance(each, kind)]

    return Rules(
        {each.meta.key: each for each in only(objects.JobDefinition)}, only(objects.Constraint), only(objects.Policy)
    )


def draft(name="r", **fields):
    """Each is younger than the one made before it."""
    defaults = {"namespace": "ns", "job": "a", "created_at": NOW, "sequence": next(_serial)}
    return Run(id=name, name=name, **defaults | fields)


def queued(name="r", of=None, **fields):
    of = of or job()
    admitted = {"job": of.meta.name, "namespace": of.meta.namespace, "labels": dict(of.meta.labels), "queued_at": NOW}
    return draft(name, definition=of.spec, **admitted | fields)


def attempt_for(run, bound=0):
    return Attempt(
        number=lifecycle.next_attempt_number(run),
        launch=run.launch,
        token=6 + run.launch,
        bound_at=at(bound),
        pod=pod_name(run),
        pod_uid=f"pod-{run.launch}",
        steps=steps_of(run.spec),
    )


def bind(run, bound=0):
    return lifecycle.bind(run, attempt_for(run, bound))


def starting(name="r", of=None, **fields):
    return bind(queued(name, of, **fields))


def running(name="r", of=None, **fields):
    run = starting(name, of, **fields).with_attempt(node="n1", started_at=NOW)
    return run.with_reason("Running", "running on n1").but(phase=Phase.RUNNING)


def retrying(name="r", of=None, keep_hold=False, **fields):
    """Its first attempt failed at NOW, and the next is due a minute later."""
    run = running(name, of, **fields)
    retry = Retry(limit=3, keep_hold=keep_hold)
    run = run.but(definition=run.spec.but(retry=retry))
    return lifecycle.end_attempt(run, lifecycle.failed("Error", "it broke"), NOW)


def holding(*runs):
    """The holds of these runs, in this order. One that waits and keeps no hold has a grant."""
    grants = Ledger().granting([run for run in runs if run.waiting and not run.keeps_hold], [], NOW).holders
    return list(holds.of_records(runs, {grant.run: grant for grant in grants.values()}))


RUNS = {"running": {"startedAt": stamp(0)}}


def waits(reason="ContainerCreating", message=""):
    return {"waiting": {"reason": reason, "message": message}}


def exits(code, when=5, reason=None):
    reason = reason or ("Error" if code else "Completed")
    return {"terminated": {"exitCode": code, "reason": reason, "startedAt": stamp(0), "finishedAt": stamp(when)}}


# What the kubelet writes for a container that it never started.
NEVER_RAN = {"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown", "startedAt": None}}


def raw_pod(run, phase="Running", *, node="n1", gated=False, deleted=None, states=None, status=None, **by_container):
    """The run's own pod. Other keywords give containers' states, and `deleted` says when it was deleted."""
    raw = json.loads(json.dumps(build_pod(run, run.current or attempt_for(run), Exclusions(), Installation())))
    metadata, spec, states = raw["metadata"], raw["spec"], (states or {}) | by_container
    metadata |= {"uid": f"pod-{run.launch}", "resourceVersion": "1", "creationTimestamp": stamp(0)}
    if deleted is not None:
        metadata |= {"deletionTimestamp": stamp(deleted + 30), "deletionGracePeriodSeconds": 30}
    if not gated:
        del spec["schedulingGates"]
        spec |= {"nodeName": node} if node else {}
    raw["status"] = {"phase": phase, **(status or {})}
    for field, statuses in (("initContainers", "initContainerStatuses"), ("containers", "containerStatuses")):
        listed = [each["name"] for each in spec.get(field, []) if each["name"] in states]
        raw["status"][statuses] = [{"name": name, "state": states[name]} for name in listed]
    return raw


def pod(run, phase="Running", seen=-3600, **more):
    return replace(pods.Pod.read(raw_pod(run, phase, **more)), rejection_seen_at=at(seen))


def node(ready="True", since=-3600, tainted=False):
    read = pods.Node.read(
        {
            "metadata": meta("n1", None),
            "spec": {"taints": [{"key": "node.kubernetes.io/out-of-service"}] if tainted else []},
            "status": {"conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": stamp(since)}]},
        }
    )
    return replace(read, read_at=at(10**9))


READY, SILENT, OFF = node(), node("Unknown"), node("Unknown", tainted=True)


def observed(job_run=None, pod=None, node=None, *, job_exists=True, wait=None, listening_since=None, **signals):
    """What the reconciler sees of a run in a pod."""
    return Observed(job_run, ObservedPod(pod, node, listening_since, **signals), job_exists, wait, listening_since)


def state(run):
    return f"{run.phase}/{run.reason}"
