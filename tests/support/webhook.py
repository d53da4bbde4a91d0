"""The chart's webhook, for an operator that runs as a process on loopback.

with Webhook(kube) as webhook:
    operator = Operator(kube, folder, database, **webhook.settings).start()
    webhook.govern(ns)
"""

from copy import deepcopy
from functools import cache

from jobgate.core.executors.existing.probe import PROBE_ANSWER, probe_pod
from jobgate.resources import kinds, names
from sandbox.host import free_ports
from tests.support.chart import render
from tests.support.kube import KINDS, ApiRefusal, eventually, template
from tests.support.operator import SYSTEM

NAME = "jobgate-webhook"
CONFIGURATION = "MutatingWebhookConfiguration"
VALIDATING = "ValidatingWebhookConfiguration"


@cache
def _rendered():
    return {kind: each for (kind, _), each in render("--show-only=templates/webhook.yaml").items() if kind != "Service"}


class Webhook:
    """Only one may be installed at a time. It gates pods only in labelled namespaces, but validates in all."""

    def __init__(self, kube):
        (self.port,) = free_ports(1)
        self.kube, self.objects = kube, deepcopy(_rendered())
        for kind in (CONFIGURATION, VALIDATING):
            client = self.objects[kind]["webhooks"][0]["clientConfig"]
            client["url"] = f"https://127.0.0.1:{self.port}{client.pop('service')['path']}"
        self.settings = {
            "JOBGATE_WEBHOOK_NAME": NAME,
            "JOBGATE_WEBHOOK_PORT": str(self.port),
            "JOBGATE_WEBHOOK_VALIDATES": "true",
        }

    def __enter__(self):
        self.apply()
        return self

    def __exit__(self, *_):
        for kind in self.objects:
            self.kube.call("DELETE", self.path(kind))

    def apply(self):
        """Like an upgrade or a sync of the chart."""
        for each in self.objects.values():
            self.kube.apply(each)

    def path(self, kind=CONFIGURATION):
        return KINDS[kind].path(SYSTEM, NAME)

    def get(self, kind=CONFIGURATION):
        return self.kube.call("GET", self.path(kind))

    def probe(self, ns):
        """The API server's refusal of the probe, or an empty text."""
        try:
            self.kube.call("POST", ns.path("Pod"), probe_pod(NAME), dryRun="All")
        except ApiRefusal as refusal:
            return str(refusal)
        return ""

    def label(self, ns, value="true"):
        patch = {"metadata": {"labels": {names.GOVERN_LABEL: value}}}
        self.kube.call("PATCH", kinds.NAMESPACE.path(name=ns.name), patch, "application/merge-patch+json")

    def govern(self, ns):
        """Labels the namespace, and waits until the running operator sees its pods."""
        self.label(ns)
        self.wait(ns)

    def wait(self, ns):
        def answers():
            assert PROBE_ANSWER in (refusal := self.probe(ns)), refusal or "the webhook is not called"
            return True

        eventually(answers)


def admit(ns, labels=None, metadata=None, **spec):
    """The pod as the API server would store it. It is a dry run, so no leader acts on it."""
    metadata = {"name": "work", "labels": labels or {}, **(metadata or {})}
    pod = {"metadata": metadata, **template(**{"restartPolicy": "Never", **spec})}
    return ns.kube.call("POST", ns.path("Pod"), pod, dryRun="All")


def is_gated(pod):
    return {"name": names.SCHEDULING_GATE} in pod["spec"].get("schedulingGates", [])
