"""Two operator processes, with what a cluster would give them: restarts, and one address for both."""

import os
import signal
import socket
import threading
from contextlib import contextmanager, suppress

import httpx
import yaml

from jobgate.resources import kinds
from sandbox.relay import relay
from tests.chaos import gateway
from tests.chaos.replica_set import DATABASE
from tests.support.operator import JOBGATE, SYSTEM, Operator

NAMES = ("operator-1", "operator-2")


class Operators:
    def __init__(self, kube, processes, proxy, mongodb_uri, home, pods_listener):
        self.lock = threading.Lock()
        """Held by a fault that stops or freezes any."""
        self.home = home
        self.lease_namespaces = dict.fromkeys(NAMES, home)
        self._kube, self._processes, self._proxy = kube, processes, proxy
        self._down = set()
        self._starting = threading.Lock()
        self._kubeconfig, self._token = processes.folder / "kubeconfig", None
        self.rotate_token()
        settings = {"KUBECONFIG": str(self._kubeconfig), "JOBGATE_URL": f"http://{gateway.address(pods_listener)}"}
        self._each = {name: Operator(kube, processes.folder, DATABASE, mongodb_uri, **settings) for name in NAMES}
        self.listeners = (socket.create_server(("127.0.0.1", 0)), pods_listener)
        self.url = f"http://{gateway.address(self.listeners[0])}"
        for listener in self.listeners:
            threading.Thread(target=self._balance, args=[listener], daemon=True).start()

    def rotate_token(self):
        draft = self._kube.write_kubeconfig(self._processes.folder / "draft", SYSTEM, "jobgate", self._proxy.url)
        old, self._token = self._token, yaml.safe_load(draft.read_text())["users"][0]["user"]["token"]
        draft.replace(self._kubeconfig)
        self._proxy.revoked.add(old)

    def keep_running(self):
        # It exits at once if it finds no API server, and a kubelet would back off.
        if self._kube.restarting.locked():
            return
        with self._starting:
            for name, operator in self._each.items():
                if name not in self._down and not self._processes.running(name):
                    env = operator.env | {"JOBGATE_NAMESPACE": self.lease_namespaces[name]}
                    self._processes.start(name, ["env", "-i", *map("=".join, env.items()), JOBGATE, "operator"])

    def grant_for(self, namespace=None):
        """The one that the Lease names."""
        lease = self._kube.call("GET", kinds.LEASE.path(namespace or self.home, "jobgate"))
        identity = lease["spec"].get("holderIdentity", "") if lease else ""
        return next((name for name, each in self._each.items() if identity.endswith(f":{each.port}")), None)

    def is_led(self):
        """Whether the Lease's holder is ready."""
        name = self.grant_for()
        with suppress(httpx.TransportError):
            return (
                name not in {None, *self._down}
                and httpx.get(f"{self._each[name].url}/readyz", trust_env=False).is_success
            )
        return False

    @contextmanager
    def killed(self, *names):
        with self._starting:
            self._down |= set(names)
        try:
            for name in names:
                self._processes.stop(name)
            yield
        finally:
            self._down -= set(names)

    @contextmanager
    def frozen(self, *names):
        # Or one that had just exited would come back unfrozen.
        with self._starting:
            self._down |= set(names)
        self._signal(names, signal.SIGSTOP)
        try:
            yield
        finally:
            self._signal(names, signal.SIGCONT)
            self._down -= set(names)

    def errors(self):
        lines = (line for name in NAMES for line in self._processes.log(name).read_text().splitlines())
        return [
            line for line in lines if '"level": "ERROR", "logger": "jobgate' in line or line.startswith("Traceback")
        ]

    def _signal(self, names, number):
        for name in filter(self._processes.running, names):
            with suppress(ProcessLookupError):
                os.kill(self._processes.pid(name), number)

    def _balance(self, listener):
        turn = 0
        with suppress(OSError):
            while client := listener.accept()[0]:
                turn += 1
                choice = [name for name in NAMES if name not in self._down] or NAMES
                target = ("127.0.0.1", self._each[choice[turn % len(choice)]].port)
                threading.Thread(target=relay, args=(client, target), daemon=True).start()
