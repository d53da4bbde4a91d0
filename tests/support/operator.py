"""`jobgate operator` as a process of its own, with the rights that the chart gives it."""

import os
import signal
import ssl
import subprocess
import sys
from pathlib import Path

import httpx

from sandbox.host import free_ports
from tests.support.kube import KINDS, eventually

JOBGATE = Path(sys.executable).with_name("jobgate")
SYSTEM = "jobgate-system"
# The URLs are plain HTTP. Without a context, httpx would read all public certificates for each call.
_PLAIN = {"trust_env": False, "verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}


def allow_lease(ns):
    """Lets an operator have its Lease in this namespace."""
    rules = [{"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get", "create", "update"]}]
    rbac = {"apiVersion": KINDS["Role"].api_version, "metadata": {"name": "lease"}}
    ns.apply(rbac | {"kind": "Role", "rules": rules})
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "lease"}
    account = {"kind": "ServiceAccount", "name": "jobgate", "namespace": SYSTEM}
    ns.apply(rbac | {"kind": "RoleBinding", "roleRef": role, "subjects": [account]})


class Operator:
    def __init__(self, kube, folder, database, mongodb_uri=None, **settings):
        (self.port,) = free_ports(1)
        self.url = f"http://127.0.0.1:{self.port}"
        self.log = folder / f"operator-{self.port}.log"
        self.process = None
        self.env = {
            "PATH": os.defpath,
            "KUBECONFIG": str(kube.write_kubeconfig(folder / f"kubeconfig-{self.port}", SYSTEM, "jobgate")),
            "JOBGATE_MONGODB_URI": mongodb_uri or kube.cluster.mongodb_uri,
            "JOBGATE_MONGODB_DATABASE": database,
            "JOBGATE_PORT": str(self.port),
            "JOBGATE_URL": self.url,
            "JOBGATE_IMAGE": "jobgate:dev",
            "JOBGATE_NAME_POLICY": "jobgate-names",
            **settings,
        }

    @property
    def scope(self):
        """The settings that make another process a replica of this one."""
        return {name: self.env[name] for name in ("JOBGATE_NAMESPACE", "JOBGATE_NAMESPACES") if name in self.env}

    def start(self, ready=True, **settings):
        if self.process is None:
            with self.log.open("a") as log:
                self.process = subprocess.Popen([JOBGATE, "operator"], env=self.env | settings, stdout=log, stderr=log)
        eventually(lambda: self.probe("/readyz" if ready else "/healthz")[0] == 200, "the operator to come up")
        return self

    def lead(self):
        """A standby is ready too, and stays one until the last holder's Lease has run out."""
        self.start(ready=False)
        eventually(lambda: "\njobgate_leader 1" in self.probe("/metrics")[1], "the operator to lead")
        return self.start()

    def probe(self, path):
        if self.process and self.process.poll() is not None:
            raise RuntimeError(f"the operator exited:\n{self.log.read_text()[-3000:]}")
        try:
            reply = httpx.get(self.url + path, timeout=20, **_PLAIN)
        except httpx.TransportError:
            return None, ""
        return reply.status_code, reply.text

    def stop(self, number=signal.SIGTERM):
        if self.process:
            process, self.process = self.process, None
            process.send_signal(number)
            return process.wait(60)
        return None

    def kill(self):
        self.stop(signal.SIGKILL)

    def api(self, token):
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.Client(base_url=self.url, headers=headers, timeout=60, **_PLAIN)


class SharedOperator(Operator):
    """The operator that `tests.suites` runs for all parallel tests."""

    def __init__(self, url, log):
        self.url, self.log, self.process = url, Path(log), None

    def start(self, ready=True):
        eventually(lambda: self.probe("/readyz")[0] == 200, "the shared operator to be ready")
        return self

    def lead(self):
        return self.start()

    def stop(self, number=signal.SIGTERM):
        raise RuntimeError("a test that stops the operator must not have the mark `parallel`")
