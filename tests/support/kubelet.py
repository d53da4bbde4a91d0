"""Plays the scheduler and the kubelet, for a control plane that has neither."""

from datetime import UTC, datetime, timedelta

from jobgate.resources import kinds
from jobgate.resources.base import format_time
from tests.support.kube import eventually


def soon(seconds):
    return format_time(datetime.now(UTC) + timedelta(seconds=seconds))


def now():
    return soon(0)


def set_node(kube, name, ready="True", taints=(), labels=None, since="2020-01-01T00:00:00Z"):
    metadata = {"name": name, "labels": labels or {}}
    kube.apply({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": {"taints": list(taints)}})
    status = {"conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": since}]}
    kube.call("PATCH", f"{kinds.NODE.path(name=name)}/status", {"status": status}, "application/merge-patch+json")


def running():
    return {"running": {"startedAt": now()}}


def exited(code, reason=None):
    reason = reason or ("Error" if code else "Completed")
    return {"terminated": {"exitCode": code, "reason": reason, "startedAt": now(), "finishedAt": now()}}


def is_live(pod):
    return not pod["spec"].get("schedulingGates") and pod["status"]["phase"] not in ("Succeeded", "Failed")


class Kubelet:
    def __init__(self, ns):
        self.ns = ns

    def pod(self, run):
        """The run's pod that is past its gate and has not ended, once there is one."""

        def find():
            pods = [pod for pod in self.ns.pods(run) if is_live(pod)]
            pods = [pod for pod in pods if pod["spec"].get("nodeName") or "deletionTimestamp" not in pod["metadata"]]
            assert pods, f"{run} has no live pod: {self.ns.status(run)}"
            return pods

        (pod,) = eventually(find)
        return pod

    def schedule(self, pod, node="node-1"):
        if not pod["spec"].get("nodeName"):
            name = pod["metadata"]["name"]
            binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": node}}
            self.ns.kube.call("POST", f"{self.ns.path('Pod', name)}/binding", binding)

    def report(self, pod, phase, state, states=None, **status):
        """Every container gets `state`, unless `states` names it."""
        for spec_field, status_field in (
            ("containers", "containerStatuses"),
            ("initContainers", "initContainerStatuses"),
        ):
            status[status_field] = [
                {"name": each["name"], "image": each["image"], "state": (states or {}).get(each["name"], state)}
                for each in pod["spec"].get(spec_field, [])
            ]
        self.ns.patch("Pod", pod["metadata"]["name"], {"status": {"phase": phase, **status}}, "/status")

    def start(self, run, node="node-1"):
        pod = self.pod(run)
        self.schedule(pod, node)
        self.report(pod, "Running", running())
        return pod

    def finish(self, run, code=0, **status):
        return self.finish_pod(self.pod(run), code, **status)

    def finish_pod(self, pod, code=0, **status):
        self.schedule(pod)
        self.report(pod, "Failed" if code else "Succeeded", exited(code), **status)
        return pod

    def obey_stop(self, run):
        eventually(lambda: self.pod(run)["spec"].get("activeDeadlineSeconds") == 1, f"{run} to be told to stop")
        return self.finish(run, 143, reason="DeadlineExceeded")
