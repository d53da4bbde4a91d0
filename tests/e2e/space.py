"""A namespace whose pods really run."""

import secrets
import time
from itertools import chain, repeat

import httpx

from jobgate.resources.run import FINAL_PHASES
from sandbox.cluster import NAMESPACE
from sandbox.host import wait_until
from tests.support.kube import KINDS, Namespace, eventually, template

PATIENCE = 150
FOREVER = "sleep 3600"
# Under emulation Helm takes as long to read the cluster's schemas as for all its other work.
NO_SCHEMAS = "--disable-openapi-validation"
# The file that a container writes to, to say what it really did.
JOURNAL = "/shared/$NAMESPACE.$JOBGATE_JOB"
_FIELDS = {"NAMESPACE": "metadata.namespace", "NODE": "spec.nodeName"}


def pod(script="true", image="busybox:1.37", container=None, **spec):
    """A template that is quick to stop, and whose container knows $NAMESPACE and $NODE."""
    env = [{"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}} for name, path in _FIELDS.items()]
    spec = {"terminationGracePeriodSeconds": 1, **spec}
    return template(f"umask 0; {script}", image, {"env": env, **(container or {})}, **spec)


def until(check, what="", timeout=PATIENCE):
    """Like `eventually`, but it polls slowly enough to leave the processors to the pods."""

    pauses = chain([0], repeat(0.3))

    def unhurried():
        time.sleep(next(pauses))
        return check()

    return eventually(unhurried, what, timeout)


def operator_pod(kube):
    pods = kube.call("GET", KINDS["Pod"].path(NAMESPACE), labelSelector="app.kubernetes.io/component=operator")
    (live,) = (each for each in pods["items"] if "deletionTimestamp" not in each["metadata"])
    return live


def wait_for_operator(cluster):
    def ready():
        try:
            return httpx.get(f"{cluster.operator_url}/readyz", trust_env=False).is_success
        except httpx.TransportError:
            return False

    wait_until(ready, "the operator to answer on its Service", timeout=60, interval=0.5)


def kill_operator(kube):
    """As when its node loses power: no goodbye, and the next operator is in a new pod."""
    victim = operator_pod(kube)
    kube.cluster.nodes[victim["spec"]["nodeName"]].kill_container(
        victim["status"]["containerStatuses"][0]["containerID"]
    )
    kube.call("DELETE", KINDS["Pod"].path(NAMESPACE, victim["metadata"]["name"]), gracePeriodSeconds=0)


class Space(Namespace):
    def __init__(self, kube):
        super().__init__(kube, f"test-{secrets.token_hex(4)}")
        self._token = None

    def job(self, name, labels=None, **spec):
        if "existing" in spec:
            return self.create("JobDefinition", name, spec, labels=labels or {})
        if "template" in spec:
            spec["template"] = self.with_shared_folder(spec["template"])
        return super().job(name, labels, **spec)

    def with_shared_folder(self, template):
        """A template that mentions /shared/$NAMESPACE gets the cluster's shared folder as /shared."""
        if "/shared/$NAMESPACE" not in str(template):
            return template
        inner = template["spec"]
        volume = {"name": "shared", "hostPath": {"path": str(self.kube.cluster.shared_dir)}}
        mount = {"volumeMounts": [{"name": "shared", "mountPath": "/shared"}]}
        mounted = {"volumes": [volume], "containers": [each | mount for each in inner["containers"]]}
        return template | {"spec": inner | mounted}

    def file(self, name):
        """What a container knows as /shared/$NAMESPACE.<name>."""
        return self.kube.cluster.shared_dir / f"{self.name}.{name}"

    def journal(self, name):
        return self.file(name).read_text().splitlines() if self.file(name).exists() else []

    def wait(self, name, kind="JobRun", timeout=PATIENCE, **fields):
        """As in any namespace, but a run that has ended otherwise fails at once."""

        def matches(status):
            return all(
                value in status.get(field, "") if field == "message" else status.get(field) == value
                for field, value in fields.items()
            )

        def settled():
            status = self.status(name, kind)
            assert matches(status) or status.get("phase") in FINAL_PHASES, f"{name} has not got {fields}: {status}"
            return status

        status = until(settled, f"{name} to have a status", timeout)
        assert matches(status), f"{name} ended without {fields}: {status}"
        return status

    def api(self, path, **query):
        """A GET on the operator's API, as a viewer of this namespace."""
        if self._token is None:
            self._url = f"{self.kube.cluster.operator_url}/v1/namespaces/{self.name}"
            self._token = self.kube.token(self.name, self.account("reader", "jobgate-view"))
        headers = {"Authorization": f"Bearer {self._token}"}
        reply = httpx.get(self._url + path, params=query, headers=headers, trust_env=False, timeout=60)
        assert reply.is_success, reply.text
        return reply.json()

    def record(self, run):
        return self.api(f"/runs/{run}")

    def saved_logs(self, run, attempts=1):
        """Each attempt's tail. They are saved just after the attempt ends."""

        def saved():
            logs = self.api(f"/runs/{run}/logs")["logs"]
            return len(logs) >= attempts and [each["text"] for each in logs]

        return eventually(saved, f"the log of {run} to be saved")

    def remove(self):
        """Returns once the pods have gone, so that they cannot slow down the next test."""
        self.clear()
        for kind in ("Deployment", "CronJob", "Job"):
            self.delete(kind, propagationPolicy="Background")
        self.delete("Pod", gracePeriodSeconds=1)
        until(lambda: not self.list("Pod"), f"the pods in {self.name} to go")
        self.delete("Namespace", self.name)
