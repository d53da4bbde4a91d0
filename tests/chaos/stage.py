"""Everything that a chaos run sets up in a cluster and beside it, and takes away again."""

import secrets
import shutil
import socket
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import httpx
import yaml

from sandbox.cluster import RELEASE
from sandbox.host import CHECKOUT, wait_until
from sandbox.processes import Processes
from tests.chaos import gateway, timetable
from tests.chaos.holds import Holds
from tests.chaos.journal import Journal
from tests.chaos.load import Load
from tests.chaos.operators import Operators
from tests.chaos.outside import Outside
from tests.chaos.proxy import Proxy
from tests.chaos.replica_set import ReplicaSet
from tests.chaos.workers import Workers
from tests.support.kube import KINDS, ApiRefusal, Kube, Namespace
from tests.support.operator import SYSTEM

_RBAC = "rbac.authorization.k8s.io"


class PatientKube(Kube):
    """Waits out a restart of the API server."""

    def __init__(self, cluster):
        super().__init__(cluster)
        self.restarting = threading.Lock()

    def call(self, *args, **options):
        for _ in range(3):
            with suppress(httpx.TransportError, ApiRefusal):
                return super().call(*args, **options)
            with self.restarting:
                pass
            time.sleep(1)
        return super().call(*args, **options)


class Stage:
    def __init__(self, cluster, logs, members, every_kind_of_job):
        self.cluster, self.kube = cluster, PatientKube(cluster)
        self.name = f"chaos-{secrets.token_hex(3)}"
        self.shared = cluster.shared_dir / self.name
        self.losses = []
        self.last_loss = None
        """When the last wipe or restore ended: by the clock, and in the oplog."""
        self.stripped = set()
        """The UIDs of pods whose finalizer was removed."""
        self.booting = threading.Lock()
        """Servers start one at a time, or a small machine would starve them all."""
        self.timetable = self.outside = None
        self._logs, self._members, self._every_kind_of_job = logs, members, every_kind_of_job
        self._journal, self._reading = Journal(), threading.Lock()

    def __enter__(self):
        with ExitStack() as stack:
            self._set_up(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error):
        return self._stack.__exit__(*error)

    @property
    def journal(self):
        with self._reading:
            self._journal.read_on(self._journal_file)
        return self._journal

    def pods(self):
        found = self.kube.call("GET", KINDS["Pod"].path())["items"]
        return [pod for pod in found if self.load.owns(pod["metadata"]["namespace"])]

    def _set_up(self, stack):
        stack.enter_context(self.kube.http)
        self.shared.mkdir()
        (self.shared / "journal").touch()
        self._journal_file = stack.enter_context((self.shared / "journal").open("rb"))
        processes = Processes(self.cluster.folder / self.name)
        processes.folder.mkdir()
        stack.callback(processes.guard().communicate)
        stack.callback(self._keep_logs, processes)
        self.mongodb = ReplicaSet(processes, self._members)
        self.mongodb.start()
        stack.enter_context(self.mongodb.client)

        stack.enter_context(self._release_out_of_the_way())
        self.ns = Namespace(self.kube, self.name)
        stack.callback(self._remove_objects, processes)
        self.lease_elsewhere = Namespace(self.kube, f"{self.name}-lease").name
        self._allow_leases()
        self.mongodb.initiate()
        self.proxy = stack.enter_context(Proxy(self.cluster))
        for_pods = gateway.listen(self.cluster)
        self.operators = Operators(self.kube, processes, self.proxy, self.mongodb.uri, self.name, for_pods)
        for listener in self.operators.listeners:
            stack.enter_context(listener)
            stack.callback(listener.shutdown, socket.SHUT_RDWR)
        self.operators.keep_running()

        token = self.kube.token(self.name, self.ns.account("person", "jobgate-view", "jobgate-edit"))
        self._bind("jobgate-view", "person")
        self._bind("jobgate-edit", "person")
        self.api = httpx.Client(
            base_url=f"{self.operators.url}/v1/namespaces/",
            headers={"Authorization": f"Bearer {token}"},
            trust_env=False,
            timeout=10,
        )
        stack.enter_context(self.api)
        self.load = Load(self.ns, self.shared, self.api, self.mongodb.database, restarts=self._every_kind_of_job)
        if self._every_kind_of_job:
            self.outside = stack.enter_context(Outside(gateway.listen(self.cluster), self.shared / "journal"))
            self.timetable = timetable.Timetable(self.ns, self.api, self.outside, self.load.template)
            self.load.rules += timetable.RULES
        more_jobs = timetable.ON_WORKERS if self.timetable else ()
        self.workers = Workers(self.ns, processes, self.operators.url, self.shared / "journal", more_jobs)
        self.holds = Holds(self.ns, processes, self.shared)

    @contextmanager
    def _release_out_of_the_way(self):
        """Its operator, with a database of its own, would run the same jobs. Only its CRDs and roles are needed."""
        path = KINDS["Deployment"].path(SYSTEM, RELEASE)
        deployment = self.kube.call("GET", path)
        if deployment is None:
            self._apply_crds_and_roles()
            yield
            return
        operator_pods = {"labelSelector": "app.kubernetes.io/component=operator"}
        self.kube.call("PATCH", path, {"spec": {"replicas": 0}}, "application/merge-patch+json")
        try:
            wait_until(
                lambda: not self.kube.call("GET", KINDS["Pod"].path(SYSTEM), **operator_pods)["items"],
                "the installed operator to stop",
                interval=1,
            )
            yield
        finally:
            replicas = deployment["spec"]["replicas"]
            self.kube.call("PATCH", path, {"spec": {"replicas": replicas}}, "application/merge-patch+json")
            wait_until(
                lambda: self.kube.call("GET", path)["status"].get("readyReplicas") == replicas,
                "the installed operator to come back",
                interval=1,
            )

    def _apply_crds_and_roles(self):
        self.kube.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": SYSTEM}})
        chart = self.cluster.helm("template", RELEASE, CHECKOUT / "charts/jobgate", "-n", SYSTEM)
        for manifest in filter(None, yaml.safe_load_all(chart.stdout)):
            if "Role" in manifest["kind"] or manifest["kind"] in ("ServiceAccount", "CustomResourceDefinition"):
                self.kube.apply(manifest)
        self.cluster.kubectl("wait", "--for=condition=Established", "-f", CHECKOUT / "crds")

    def _allow_leases(self):
        rules = [{"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get", "create", "update"]}]
        self.ns.apply(
            {"apiVersion": f"{_RBAC}/v1", "kind": "ClusterRole", "metadata": {"name": self.name}, "rules": rules}
        )
        self._bind(self.name, "jobgate", SYSTEM)

    def _bind(self, role, account, namespace=None):
        self.ns.apply(
            {
                "apiVersion": f"{_RBAC}/v1",
                "kind": "ClusterRoleBinding",
                "metadata": {"name": f"{self.name}-{account}-{role}"},
                "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": role},
                "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": namespace or self.name}],
            }
        )

    def _keep_logs(self, processes):
        self._logs.mkdir(parents=True, exist_ok=True)
        for file in [*processes.folder.glob("*.log"), self.shared / "journal"]:
            shutil.copy(file, self._logs)

    def _remove_objects(self, processes):
        for file in processes.folder.glob("operator-*.pid"):
            processes.stop(file.stem)
        self.ns.clear()
        for namespace in self.kube.call("GET", KINDS["Namespace"].path())["items"]:
            if (name := namespace["metadata"]["name"]).startswith(self.name):
                self.kube.call("DELETE", KINDS["Namespace"].path(name=name))
