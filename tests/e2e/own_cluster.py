"""A contributor's own cluster, such as kind, on which jobgate is installed already. CONTRIBUTING.md has the steps."""

import base64
import json
import re
import secrets
import subprocess
from contextlib import ExitStack
from pathlib import Path

from sandbox.cluster import NAMESPACE, RELEASE
from sandbox.host import run
from tests.support.kube import eventually


class OwnCluster(ExitStack):
    """It has those members of the sandbox's Cluster that need nothing but the API server."""

    running = True

    def __init__(self, kubeconfig, shared_dir, folder):
        super().__init__()
        self.kubeconfig, self.shared_dir = Path(kubeconfig).resolve(), Path(shared_dir)
        self.ca_file = folder / "ca.crt"
        self._ports = {}

    def connect(self):
        view = self.kubectl("config", "view", "--raw", "--minify", "--flatten", "-o", "json")
        (entry,) = json.loads(view.stdout)["clusters"]
        self.server = entry["cluster"]["server"]
        self.ca_file.write_bytes(base64.b64decode(entry["cluster"]["certificate-authority-data"]))
        self.kubectl("rollout", "status", "-n", NAMESPACE, f"deployment/{RELEASE}", "--timeout=3m")

        # The tests call the API server with a token, and a kubeconfig may have only a certificate.
        name = f"jobgate-tests-{secrets.token_hex(4)}"
        self.kubectl("create", "serviceaccount", name, "-n", NAMESPACE)
        self.callback(self.kubectl, "delete", "serviceaccount", name, "-n", NAMESPACE)
        account = f"--serviceaccount={NAMESPACE}:{name}"
        self.kubectl("create", "clusterrolebinding", name, "--clusterrole=cluster-admin", account)
        self.callback(self.kubectl, "delete", "clusterrolebinding", name)
        self.token = self.kubectl("create", "token", name, "-n", NAMESPACE, "--duration=2h").stdout.strip()
        return self

    def kubectl(self, *args, stdin=None, check=True):
        return run("kubectl", f"--kubeconfig={self.kubeconfig}", *args, stdin=stdin, check=check)

    def helm(self, *args, stdin=None, check=True):
        return run("helm", f"--kubeconfig={self.kubeconfig}", *args, stdin=stdin, check=check)

    @property
    def operator_url(self):
        return f"http://127.0.0.1:{self.forward(NAMESPACE, RELEASE, 8080)}"

    def forward(self, namespace, service, port):
        key = (namespace, service, port)
        if key not in self._ports:
            self.kubectl("rollout", "status", "-n", namespace, f"deployment/{service}", "--timeout=3m")
            log = self.ca_file.with_name(f"forward-{len(self._ports)}.log")
            target = ["-n", namespace, "--address=127.0.0.1", f"service/{service}", f":{port}"]
            command = ["kubectl", f"--kubeconfig={self.kubeconfig}", "port-forward", *target]
            process = self.enter_context(subprocess.Popen(command, stdout=self.enter_context(log.open("w"))))
            self.callback(process.terminate)
            found = eventually(lambda: re.search(r"127\.0\.0\.1:(\d+) ", log.read_text()), "kubectl port-forward")
            self._ports[key] = int(found[1])
        return self._ports[key]

    def diagnosis(self):
        log = ("logs", "-n", NAMESPACE, "-l", "app.kubernetes.io/component=operator", "--tail=200")
        return self.kubectl(*log, check=False).stdout
