"""The worker protocol, spoken by hand."""

import secrets

from tests.support.kube import eventually
from tests.support.kubelet import Kubelet


class Worker:
    def __init__(self, ns, operator, jobs, node=None):
        self.ns, self.number, self.held, self.epoch = ns, 0, {}, None
        account = ns.account("worker", "jobgate-worker")
        self.id = secrets.token_hex(8)
        self.identity = {"id": self.id, "app": "shop", "host": "box", "pid": 1, "jobs": jobs, "slots": 4}
        self.identity["startedAt"] = "2026-01-01T00:00:00Z"
        self.pod = None
        if node:
            spec = {"serviceAccountName": account, "nodeName": node, "containers": [{"name": "app", "image": "x"}]}
            self.pod = ns.create("Pod", f"worker-{self.id}", spec)
            Kubelet(ns).report(self.pod, "Running", {"running": {"startedAt": "2026-01-01T00:00:00Z"}})
        self.http = operator.api(ns.kube.token(ns.name, account, pod=self.pod and self.pod["metadata"]["name"]))

    def send(self, path, **body):
        """The first reply that is not 503."""
        url = f"/v1/namespaces/{self.ns.name}/{path}"
        return eventually(lambda: (reply := self.http.post(url, json=body)).status_code != 503 and reply)

    def post(self, path, **body):
        reply = self.send(path, **body)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def claim(self, free=4, wait=25, again=False):
        if self.epoch is None:
            self.report()
        self.number += not again
        body = {"worker": self.identity, "epoch": self.epoch, "number": self.number, "free": free, "waitSeconds": wait}
        runs = self.post("claims", **body)["runs"]
        self.held |= {each["context"]["runId"]: each for each in runs}
        return [each["context"] for each in runs]

    def report(self, forget=False, draining=False, **news):
        """Reports again if the reply has a new epoch, as a worker must."""
        runs = [
            {"runId": id_, "job": each["context"]["job"], "launch": each["launch"], **news}
            | {"token": each["context"]["fencingToken"]}
            for id_, each in self.held.items()
        ]
        body = {"worker": self.identity, "settled": self.number, "runs": runs, "draining": draining}
        reply = self.post("claims/reports", epoch=self.epoch, **body)
        if reply["epoch"] != self.epoch:
            self.epoch = reply["epoch"]
            return self.report(forget, draining, **news)
        if forget:
            self.held = {}
        return reply

    def finish(self, result="Succeeded", **verdict):
        return self.report(forget=True, verdict={"result": result, **verdict})

    def leave(self):
        self.finish()
        self.report(draining=True)
