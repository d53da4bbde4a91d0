"""The jobs, and a steady supply of runs for them."""

import itertools
import threading
from collections import Counter
from contextlib import suppress

import httpx

from jobgate.resources import names
from jobgate.resources.run import FINAL_PHASES
from tests.chaos import chain
from tests.chaos.journal import CAREFUL_JOBS, EXISTING_JOBS, POD_SCRIPT, SIDECAR_SCRIPT, failing
from tests.chaos.judge import Accounts, Rule
from tests.chaos.workloads import Workloads, selection
from tests.support.kube import KINDS, Namespace, template

GRACE_SECONDS = 10
# Each job's maxConcurrent.
POD_JOBS = {"migrate": 1, "export": 2, "render": 2, "backup": 1, "upgrade": 1}
# Its sidecar works on after the main container has exited, and `vacuum` would start at once if the hold were free.
_WITH_SIDECAR = "export"
REQUESTED_WORKER_JOBS = {"reindex": 2, "compact": 2, "patch": 1, "report": 2, "vacuum": 1}
MESSAGE_JOBS = {"resize": 2, "send": 10, "bounce": 6, "ship": 24}
WORKER_JOBS = REQUESTED_WORKER_JOBS | MESSAGE_JOBS
JOBS = POD_JOBS | WORKER_JOBS | dict.fromkeys(EXISTING_JOBS, 1)
# These run on the workers too. They are never deleted, since a child misses what ends while it has no definition.
CHAIN_JOBS = dict.fromkeys(chain.TRIGGERS, 1)
# Jobs that only faults ask for, each with a worker of its own, and the pod job that it must not meet.
RIVALS = {"archive": "purge", "scan": "repair", "sign": "rekey"}
KEYED_JOBS = ("compact", "patch", "backup", "upgrade")
# Each of those jobs asks for these keys in turn, and begins at another one.
_KEYS = ("", "a", "b", "c", "a", "b", "c")
# What `jobgate hold` asks for in turn: the name that the journal gives it, and its key.
HOLDS = (("hold:shards", "a"), ("hold:catalog:shared", ""), ("hold:shards", ""), ("hold:catalog", ""))
_READERS = frozenset({"export", "report", "hold:catalog:shared"})
_CONSTRAINTS = (
    Rule("pool", {"export", "render", "resize"}, 3),
    Rule("vendor", {"render", *EXISTING_JOBS}),
    Rule("mail", {"send", "bounce"}),
    Rule("transforms", set(chain.PARENTS[chain.JOIN])),
    Rule("shards", {*KEYED_JOBS, "hold:shards"}, keyed=True),
    Rule("all-shards", set(KEYED_JOBS), 3),
    Rule("catalog", {"vacuum", "hold:catalog", *_READERS}, shared=_READERS),
    # The frozen worker's key must outlast the wipe, which takes its record.
    *(Rule(f"{job}-{rival}", {job, rival}, keyed=job == "archive") for job, rival in RIVALS.items()),
)


def is_open(request):
    return request.get("status", {}).get("phase") not in FINAL_PHASES


def _constraint_spec(rule):
    def defined(jobs):
        return sorted(job for job in jobs if not job.startswith("hold:"))

    spec = {
        "jobs": defined(rule.jobs - rule.shared),
        "maxRunning": rule.limit,
        "concurrencyKey": rule.keyed and "shard",
        "shared": rule.shared and {"jobs": defined(rule.shared)},
    }
    return {field: value for field, value in spec.items() if value}


class Load:
    def __init__(self, ns, shared, api, database, restarts):
        self.accounts = Accounts()
        self.publishing, self.requesting = threading.Lock(), threading.Lock()
        self.tenant = None
        """A namespace to delete. Its one job has the same name, and shares a constraint with the others."""
        self._ns, self._shared, self._api, self._database = ns, shared, api, database
        self._numbers = itertools.count()
        self._shared_rule = Rule("db", {"migrate", "reindex"})
        self._keys = {job: itertools.cycle(_KEYS[at:] + _KEYS[:at]) for at, job in enumerate(KEYED_JOBS)}
        limits = JOBS | CHAIN_JOBS | dict.fromkeys([*RIVALS, *RIVALS.values()], 1)
        slots = (Rule(job, {job}, limit, keyed=job in KEYED_JOBS) for job, limit in limits.items())
        self.rules = [self._shared_rule, *_CONSTRAINTS, *slots]
        ns.create("ClusterJobConstraint", ns.name, {"selector": {"matchLabels": {"db": ns.name}}})
        for rule in _CONSTRAINTS:
            ns.constraint(rule.name, **_constraint_spec(rule))
        for job in limits:
            self.define(job)
        self.new_tenant()
        self.workloads = Workloads(ns, self._template, self.accounts, restarts)

    def define(self, job, ns=None):
        history = {"succeeded": 1, "failed": 1}
        if job in EXISTING_JOBS:
            self._ns.create("JobDefinition", job, {"existing": selection(job), "history": history})
            return
        pod = self.template(job, sidecar_beats=-1 if job == _WITH_SIDECAR else None)
        spec = {"maxConcurrent": JOBS.get(job, 1), "whenBusy": "Queue", "retry": {"limit": 1, "delay": "1s"}}
        spec |= {"worker": {}} if job in WORKER_JOBS | CHAIN_JOBS | RIVALS else {"template": pod}
        spec |= {"parameters": {"shard": "a" if job in ("archive", RIVALS["archive"]) else ""}}
        spec |= {"concurrencyKey": "shard", "holdAfterFailure": job in CAREFUL_JOBS} if job in KEYED_JOBS else {}
        spec |= {"messages": {"topic": job, "batchSize": 1}} if job in MESSAGE_JOBS else {}
        spec |= chain.TRIGGERS.get(job, {})
        labels = {"db": self._ns.name} if job in self._shared_rule.jobs else {}
        (ns or self._ns).job(job, labels, history=history, **spec)

    def new_tenant(self):
        tenant = Namespace(self._ns.kube, f"{self._ns.name}-{next(self._numbers)}")
        self._shared_rule.jobs.add(tenant.name)
        self.rules.append(Rule(tenant.name, {tenant.name}, 1))
        self.define(tenant.name, tenant)
        self.tenant = tenant

    def owns(self, namespace):
        return namespace.startswith(self._ns.name)

    def open_requests(self):
        found = self._ns.kube.call("GET", KINDS["JobRun"].path())["items"]
        return [each for each in found if self.owns(each["metadata"]["namespace"]) and is_open(each)]

    def note_deletion(self, requests):
        unseen = (each for each in requests if names.ADMITTED_ANNOTATION not in each["metadata"].get("annotations", {}))
        self.accounts.withdrawn |= {each["metadata"]["uid"] for each in unseen if "status" not in each}

    def request_runs(self, without=()):
        counts = Counter(each["spec"]["job"] for each in self.open_requests())
        for job, limit in (POD_JOBS | REQUESTED_WORKER_JOBS).items():
            for _ in range(0 if job in without else limit + 1 - counts[job]):
                self._request(self._ns, job)
        with self.requesting:
            if not counts[self.tenant.name]:
                self._request(self.tenant, self.tenant.name)

    def keep_requested(self, job):
        """The status of its open JobRun. Another fault may have ended the last one."""
        for each in self._ns.list("JobRun"):
            if each["spec"]["job"] == job and is_open(each):
                return each.get("status", {})
        self._request(self._ns, job)
        return {}

    def publish_messages(self):
        backlog = Counter(each["topic"] for each in self._database.messages.find({}, {"topic": 1}))
        for topic, limit in MESSAGE_JOBS.items():
            if backlog[topic] < 2 * limit:
                self._publish(topic, 3 * limit)

    def begin_chain(self):
        """Only a few are under way at a time, or their queues would delay the end."""
        under_way = {"namespace": self._ns.name, "job": {"$in": list(CHAIN_JOBS)}, "phase": "Queued"}
        if not self._database.messages.find_one({"topic": chain.ROOT}) and (
            self._database.runs.count_documents(under_way) < 3
        ):
            self._publish(chain.ROOT, 1)

    def _publish(self, topic, count):
        bodies = [f"message-{next(self._numbers)}" for _ in range(count)]
        publication = {"messages": [{"body": body} for body in bodies]}
        with self.publishing, suppress(httpx.TransportError):
            if self._api.post(f"{self._ns.name}/topics/{topic}/messages", json=publication).is_success:
                self.accounts.asked |= set(bodies)

    def _request(self, ns, job):
        # The label has it pruned, which keeps the listings short.
        labels = {names.CREATED_BY_LABEL: "chaos"}
        spec = {"job": job} | ({"parameters": {"shard": next(self._keys[job])}} if job in KEYED_JOBS else {})
        request = ns.create("JobRun", f"{job}-{next(self._numbers)}", spec, labels=labels)
        self.accounts.asked.add(request["metadata"]["uid"])

    def template(self, job, sidecar_beats=None):
        """With `sidecar_beats` it has a native sidecar, which restarts after that many beats, or never with -1."""
        script = f"FAILING='{failing(job)}'{POD_SCRIPT}"
        if sidecar_beats is None:
            return self._template(script)
        spec = self._template(script, INSTANCE="metadata.uid")["spec"]
        command = ["sh", "-c", f"BEATS={sidecar_beats}{SIDECAR_SCRIPT}"]
        sidecar = spec["containers"][0] | {"name": "sidecar", "command": command, "restartPolicy": "Always"}
        return {"spec": spec | {"initContainers": [sidecar]}}

    def _template(self, script, **fields):
        fields["NODE"] = "spec.nodeName"
        container = {
            "env": [{"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}} for name, path in fields.items()],
            "volumeMounts": [{"name": "shared", "mountPath": "/shared"}],
        }
        return template(
            script,
            container=container,
            volumes=[{"name": "shared", "hostPath": {"path": str(self._shared)}}],
            terminationGracePeriodSeconds=GRACE_SECONDS,
            automountServiceAccountToken=False,
        )
