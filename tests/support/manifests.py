"""Objects on which `jobgate validate` and the API server must agree."""

from copy import deepcopy

from jobgate.resources.names import API_VERSION
from tests.support.kube import template

TWO = {"spec": {"containers": [{"name": "a", "image": "x"}, {"name": "b", "image": "x"}]}}
JOB = {"template": template()}
EXISTING = {"existing": {"cronJob": "backup"}}
AFTER, EVENTS, NOTIFY = {"after": {"jobs": ["a"]}}, {"events": {"selector": {}}}, {"notify": {"secret": "slack"}}
SLICES = {"start": "2027-01-01T00:00:00Z", "step": "1d"}

# A kind, a spec that its CRD refuses, and words of the API server's error.
REFUSED = [
    ("JobDefinition", {}, "template"),
    ("JobDefinition", {"template": {"spec": {"containers": []}}}, "at least 1 items"),
    ("JobDefinition", {"template": TWO}, "mainContainer must name the one"),
    ("JobDefinition", {"template": TWO, "mainContainer": "c"}, "must name one of the template's containers"),
    ("JobDefinition", JOB | {"maxConcurrent": 0}, "maxConcurrent"),
    ("JobDefinition", JOB | {"whenBusy": "Forbid"}, '"Reject", "Queue", "Replace"'),
    ("JobDefinition", JOB | {"whenBusy": "Replace", "abortable": False}, "needs abortable"),
    ("JobDefinition", JOB | {"timeouts": {"execution": "5 minutes"}}, "such as 90s, 1h30m or 7d"),
    ("JobDefinition", JOB | {"timeouts": {"execution": "0s"}}, "at least 1s"),
    ("JobDefinition", JOB | {"parameters": {"two words": ""}}, "starts with a letter"),
    ("JobDefinition", JOB | {"logSize": "2Mi"}, "from 1Ki to 1Mi"),
    ("JobDefinition", JOB | {"logLink": "javascript:alert(1)"}, "http or https"),
    ("JobDefinition", JOB | {"logLink": "https://logs.example/{podName}"}, "unknown placeholder"),
    ("JobDefinition", JOB | {"concurrencyKey": "tenant"}, "concurrencyKey must name one of"),
    ("JobDefinition", JOB | {"parameters": {"a": ""}, "requiredParameters": ["b"]}, "requiredParameters must be"),
    ("JobDefinition", JOB | EXISTING, "exactly one of template, worker, remote, notify and existing"),
    ("JobDefinition", {"existing": {}}, "exactly one of cronJob and selector"),
    ("JobDefinition", {"existing": {"cronJob": "a", "selector": {}}}, "exactly one of cronJob and selector"),
    ("JobDefinition", {"existing": {"cronJob": "shop/backup"}}, "spec.existing.cronJob"),
    ("JobDefinition", EXISTING | {"schedule": {"every": "1h"}}, "started by its owner"),
    ("JobDefinition", EXISTING | {"parameters": {"tenant": ""}}, "concurrencyKey names a pod label"),
    ("JobDefinition", EXISTING | {"retry": {"limit": 1}}, "A Job has backoffLimit"),
    ("JobDefinition", EXISTING | {"timeouts": {"idle": "1m"}}, "Use timeouts.execution"),
    ("JobDefinition", EXISTING | {"whenBusy": "Replace"}, "always queues"),
    ("JobDefinition", EXISTING | AFTER, "started by its owner"),
    ("JobDefinition", EXISTING | EVENTS, "started by its owner"),
    ("JobDefinition", JOB | AFTER | {"schedule": {"every": "1h"}}, "at most one of schedule, slices, messages"),
    ("JobDefinition", JOB | AFTER | EVENTS, "at most one of schedule, slices, messages"),
    ("JobDefinition", JOB | {"after": {"jobs": []}}, "at least 1 items"),
    ("JobDefinition", JOB | {"after": {"jobs": ["other/job"]}}, "spec.after.jobs[0]"),
    ("JobDefinition", JOB | {"after": {"jobs": [f"j{n}" for n in range(21)]}}, "at most 20 items"),
    ("JobDefinition", JOB | {"slices": SLICES | {"after": [f"j{n}" for n in range(21)]}}, "at most 20 items"),
    ("JobDefinition", JOB | {"events": {}}, "For all jobs, write selector: {}"),
    ("JobDefinition", JOB | {"events": {"jobs": ["a"], "types": ["Failure"]}}, '"Failed", "Recovered"'),
    ("JobDefinition", JOB | {"events": {"jobs": ["a"], "types": []}}, "at least 1 items"),
    ("JobDefinition", JOB | {"events": {"jobs": ["a"], "interval": "often"}}, "such as 90s"),
    ("JobDefinition", NOTIFY, "it needs events"),
    ("JobDefinition", JOB | EVENTS | NOTIFY, "exactly one of template"),
    ("JobDefinition", EVENTS | {"notify": {"secret": "https://hooks.example/x"}}, "spec.notify.secret"),
    ("JobDefinition", JOB | {"lateAfter": "1h"}, "lateAfter needs schedule, slices or after"),
    ("JobDefinition", JOB | AFTER | {"lateAfter": "0s"}, "at least 1s"),
    ("JobDefinition", JOB | AFTER | {"lateAfter": "06:00"}, "such as 90s"),
    ("JobConstraint", {"jobs": ["a"], "concurrencyKey": "{{tenant}}"}, "must be a parameter's name"),
    ("JobConstraint", {"jobs": ["a"], "shared": {}}, "name the shared members"),
    ("JobHold", {"key": "a"}, "exactly one of constraint and clusterConstraint"),
    ("JobHold", {"constraint": "db", "key": ""}, "spec.key"),
    ("JobRun", {"job": "a", "parameters": {"x": "nul\0"}}, "spec.parameters[x]"),
    ("JobRun", {"job": "a", "priority": "High"}, "ForceExecution"),
    ("JobRun", {"job": "a", "startBy": "tomorrow"}, "startBy"),
    ("JobConstraint", {}, "name the members"),
    ("JobConstraint", {"jobs": ["other/job"]}, "jobs"),
    ("JobConstraint", {"selector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}, "need values"),
    ("ClusterJobConstraint", {"jobs": ["unqualified"]}, "jobs"),
    ("JobPolicy", {"quietHours": {"windows": ["25:00-02:00"]}}, "such as 8:00-18:00"),
    ("JobPolicy", {"quietHours": {"windows": ["8am to 6pm daily"]}}, "such as 8:00-18:00"),
    ("JobPolicy", {"quietHours": {"windows": ["8:00-08:00"]}}, "another time than it starts"),
    ("JobPolicy", {"quietHours": {"windows": ["8:00-9:00"], "timeZone": "+01:00"}}, "such as Europe/Berlin"),
    ("JobPolicy", {"excludedNodes": ["Node_1"]}, "lower-case letters"),
    ("JobPolicy", {"selector": {"matchLabels": {"db": "two words"}}}, "must be a label value"),
    ("JobDefinition", JOB | {"slices": {"start": "2027-01-01T00:00:00Z", "step": "1w"}}, "1d or 1mo"),
    ("JobDefinition", {"remote": {"url": "https://me:secret@host/"}}, "URL with no user"),
    ("JobPolicy", {"quietHours": {"windows": ["02:00-02:00"]}}, "another time than it starts"),
    ("JobPolicy", {"excludedNodeSelector": {}}, "would exclude every node"),
]
_FAILED_RUN = {"job": "a", "run": "a-1", "lastToken": 1}
# With the objects above, these break each CEL rule at least once.
REFUSED_BY_RULES = [
    ("JobDefinition", JOB | {"slices": SLICES | {"end": "2027-01-01T01:00:00+01:00"}}),
    ("JobDefinition", JOB | {"schedule": {}}),
    ("JobDefinition", JOB | {"schedule": {"cron": "@every 1h"}}),
    ("JobDefinition", JOB | {"requiredParameters": ["1"]}),
    ("JobDefinition", {"worker": {}, "mainContainer": "a"}),
    ("JobDefinition", {"remote": {"url": "http://a/b", "name": "/"}}),
    ("JobConstraint", {"selector": {"matchLabels": {"two words": "a"}}}),
    ("JobConstraint", {"selector": {"matchExpressions": [{"key": "two words", "operator": "Exists"}]}}),
    ("JobHold", {"afterFailure": _FAILED_RUN, "shared": True}),
]
_SELECTOR = {"matchLabels": {"db": "a"}, "matchExpressions": [{"key": "a/b", "operator": "In", "values": ["c"]}]}
_POD_SETTINGS = {"labels": {"a": "b"}, "nodeSelector": {"a": "b"}}
_COMMON = {
    "parameters": {"tenant": "a"},
    "requiredParameters": ["tenant"],
    "concurrencyKey": "tenant",
    "maxConcurrent": 2,
    "whenBusy": "Replace",
    "abortable": True,
    "excludedNodes": ["node-1"],
    "timeouts": {"queue": "1h30m", "idle": "90s"},
    "retry": {"limit": 1, "delay": "0s"},
    "lateAfter": "7d",
    "logSize": "64Ki",
    "logLink": "https://logs.example/{pod}",
}
_HOURS = {"windows": ["Sat-Sun 8:00-18:00"], "dates": ["2027-12-25"], "timeZone": "Europe/Berlin"}
_PERIOD = {"from": "2027-01-05T08:00:00Z", "until": "2027-01-05T10:00:00+01:00"}
VALID = [
    ("JobDefinition", JOB | _COMMON | {"prepare": {"command": ["a"]}, "schedule": {"cron": "0 3 * * *"}}),
    ("JobDefinition", {"worker": {}, "schedule": {"every": "1h", "timeZone": "UTC"}}),
    ("JobDefinition", {"remote": {"url": "http://a/b", "adapter": _POD_SETTINGS}, "slices": SLICES}),
    ("JobDefinition", {"worker": {}, "messages": {"topic": "a"}}),
    ("JobDefinition", NOTIFY | {"events": {"jobs": ["a"], "types": ["Failed"], "interval": "1m"}}),
    ("JobDefinition", {"template": TWO, "mainContainer": "b", "after": {"jobs": ["b"]}}),
    ("JobDefinition", {"existing": {"selector": _SELECTOR}, "concurrencyKey": "example.com/tenant"}),
    ("JobRun", {"job": "a", "priority": "ForceExecution", "parameters": {"a": "b"}, "startBy": _PERIOD["from"]}),
    ("JobConstraint", {"jobs": ["a"], "shared": {"selector": _SELECTOR}, "maxRunning": 1}),
    ("ClusterJobConstraint", {"jobs": ["a/b"]}),
    ("JobPolicy", {"except": ["a"], "quietHours": _HOURS, "excludedNodeSelector": {"matchLabels": {"a": "b"}}}),
    ("ClusterJobPolicy", {"jobs": ["a/b"], "suspend": True, **_PERIOD}),
    ("JobHold", {"constraint": "db", "key": "a", "shared": True}),
]
_OTHER_VALUES = [None, "", "Two words!", "x" * 64, "0s", "5", 0, -1, 2**40, 1.5, True, False, [], {}, {"unknown": 1}]


def manifest(kind, spec, name="a", **metadata):
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name, **metadata}, "spec": spec}


def changed(value):
    """Copies of a mapping or a list, each with another value in one place."""
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        inner = changed(member) if isinstance(member, dict | list) else ()
        for other in (*_OTHER_VALUES, *inner):
            copy = deepcopy(value)
            copy[key] = other
            yield copy


def _pod(container=None, **spec):
    return template(container=container, **spec)["spec"]


POD = _pod(
    {
        "env": [{"name": "A", "value": "1"}, {"name": "B", "valueFrom": {"secretKeyRef": {"name": "a", "key": "b"}}}],
        "ports": [{"containerPort": 80}],
        "resources": {"requests": {"cpu": 0.5, "memory": "1G"}, "limits": {"cpu": "500m", "memory": "1Gi"}},
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        "imagePullPolicy": "Always",
        "livenessProbe": {"httpGet": {"port": "http", "httpHeaders": [{"name": "A", "value": "b"}]}},
        "securityContext": {"runAsUser": 1000},
    },
    initContainers=[{"name": "first", "image": "a", "restartPolicy": "Always"}],
    volumes=[{"name": "data", "emptyDir": {"sizeLimit": "1Gi"}}],
    nodeSelector={"kubernetes.io/os": "linux"},
    tolerations=[{"operator": "Exists"}, {"key": "a", "value": "b", "effect": "NoSchedule"}],
    activeDeadlineSeconds=60,
)
# A pod's spec that the API server refuses, the end of the field that `validate` names, and words of its message.
BAD_PODS = [
    (_pod({"comand": ["a"]}), "containers[0].comand", "Did you mean command?"),
    (_pod({"command": "ls"}), "containers[0].command", "must be a list, but is text"),
    (_pod({"env": [{"name": "A", "value": 1}]}), "env[0].value", "Put it in quotes"),
    (_pod({"env": [{"value": "1"}]}), "env[0].name", "is required"),
    (_pod({"imagePullPolicy": "always"}), "imagePullPolicy", "Always, IfNotPresent, Never"),
    (_pod({"image": None}), "containers[0].image", "is required"),
    (_pod({"name": "Main"}), "containers[0].name", "lower-case"),
    (_pod({"resources": {"limits": {"memory": "1GB"}}}), "limits.memory", "is not a quantity"),
    (_pod({"resources": {"limits": {"mem": "1G"}}}), "limits.mem", "no such resource"),
    (_pod({"resources": {"limits": {"cpu": "500m"}, "requests": {"cpu": 1}}}), "requests.cpu", "the limit of 500m"),
    (_pod({"volumeMounts": [{"name": "data", "mountPath": "/a"}]}), "volumeMounts[0].name", "has no volume"),
    (_pod({"ports": [{"containerPort": 70000}]}), "containerPort", "between 1 and 65535"),
    (_pod(initContainers=[{"name": "main", "image": "a"}]), "containers[0].name", "is used twice"),
    (_pod(nodeSelector={"a": "two words"}), "nodeSelector.a", "up to 63 letters"),
    (_pod(tolerations=[{"value": "a"}]), "tolerations[0].operator", "must be Exists"),
    (_pod(activeDeadlineSeconds=0), "activeDeadlineSeconds", "at least 1"),
]
