"""A thin client for the API server, since each kubectl call can take a second."""

import json
import ssl
import time

import httpx
import yaml

from jobgate.resources import kinds, names
from jobgate.resources.kinds import Kind

_RBAC = "rbac.authorization.k8s.io/v1"
_ADMISSION = "admissionregistration.k8s.io/v1"
KINDS = {
    kind.name: kind
    for kind in (
        *kinds.OWN_KINDS,
        kinds.POD,
        kinds.NODE,
        kinds.NAMESPACE,
        kinds.EVENT,
        kinds.LEASE,
        Kind("ServiceAccount", "serviceaccounts", "v1"),
        Kind("ConfigMap", "configmaps", "v1"),
        kinds.SECRET,
        Kind("Service", "services", "v1"),
        Kind("ResourceQuota", "resourcequotas", "v1"),
        Kind("Deployment", "deployments", "apps/v1"),
        Kind("Job", "jobs", "batch/v1"),
        Kind("CronJob", "cronjobs", "batch/v1"),
        Kind("Role", "roles", _RBAC),
        Kind("RoleBinding", "rolebindings", _RBAC),
        Kind("ClusterRole", "clusterroles", _RBAC, namespaced=False),
        Kind("ClusterRoleBinding", "clusterrolebindings", _RBAC, namespaced=False),
        Kind("EndpointSlice", "endpointslices", "discovery.k8s.io/v1"),
        Kind("MutatingWebhookConfiguration", "mutatingwebhookconfigurations", _ADMISSION, namespaced=False),
        Kind("ValidatingWebhookConfiguration", "validatingwebhookconfigurations", _ADMISSION, namespaced=False),
        kinds.ADMISSION_POLICY,
        kinds.POLICY_BINDING,
        Kind("CustomResourceDefinition", "customresourcedefinitions", "apiextensions.k8s.io/v1", namespaced=False),
    )
}


def eventually(check, what="", timeout=60):
    """The first true value of `check`. It may also fail an assertion, whose text is then the one shown."""
    began = time.monotonic()
    while True:
        try:
            result = check()
            assert result, f"timed out waiting for {what or 'a condition'}"
            return result
        except AssertionError:
            if (waited := time.monotonic() - began) > timeout:
                raise
        # Each check costs the API server time that other tests need.
        time.sleep(0.1 if waited < 2 else 0.3)


class ApiRefusal(Exception):
    pass


class Kube:
    def __init__(self, cluster):
        self.cluster = cluster
        self.http = httpx.Client(
            base_url=cluster.server,
            verify=ssl.create_default_context(cafile=cluster.ca_file),
            headers={"Authorization": f"Bearer {cluster.token}"},
            trust_env=False,
            timeout=60,
        )

    def call(self, method, path, body=None, content_type="application/json", **query):
        content = None if body is None else json.dumps(body, ensure_ascii=False)
        reply = self.http.request(method, path, content=content, params=query, headers={"Content-Type": content_type})
        if reply.status_code == 404 and method in ("GET", "DELETE"):
            return None
        if reply.is_error:
            raise ApiRefusal(reply.json()["message"])
        return reply.json()

    def apply(self, body, namespace=None, **query):
        path = KINDS[body["kind"]].path(body["metadata"].get("namespace", namespace), body["metadata"]["name"])
        made = self.call("PATCH", path, body, "application/apply-patch+yaml", fieldManager="tests", force=True, **query)
        if "roleRef" in made and not query:
            self._wait_until_in_force(made)
        return made

    def _wait_until_in_force(self, binding):
        """The API server authorizes from a cache, which gets a new binding only some time after the write."""
        namespace, reference = binding["metadata"].get("namespace", "default"), binding["roleRef"]
        role = self.call("GET", KINDS[reference["kind"]].path(namespace, reference["name"])) or {}
        subject = binding["subjects"][0]
        acting_as = {
            "User": {"Impersonate-User": subject["name"].encode()},
            "Group": {"Impersonate-User": "someone", "Impersonate-Group": subject["name"].encode()},
            "ServiceAccount": {
                "Impersonate-User": f"system:serviceaccount:{subject.get('namespace', namespace)}:{subject['name']}"
            },
        }[subject["kind"]]

        def has_all_rules():
            path, review = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews", {"spec": {"namespace": namespace}}
            granted = self.http.post(path, json=review, headers=acting_as).raise_for_status().json()["status"]
            return all(rule in granted["resourceRules"] for rule in role.get("rules") or () if "resources" in rule)

        eventually(has_all_rules, f"{binding['metadata']['name']} to be in force")

    def token(self, namespace, account, audience=names.TOKEN_AUDIENCE, pod=None):
        spec = {"audiences": [audience] if audience else [], "expirationSeconds": 86400}
        if pod:
            spec["boundObjectRef"] = {"kind": "Pod", "apiVersion": "v1", "name": pod}
        path = f"{KINDS['ServiceAccount'].path(namespace, account)}/token"
        return self.call("POST", path, {"spec": spec})["status"]["token"]

    def write_kubeconfig(self, path, namespace, account, server=None):
        """A kubeconfig with no more rights than the ServiceAccount has."""
        cluster = {"server": server or self.cluster.server, "certificate-authority": str(self.cluster.ca_file)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": {"token": self.token(namespace, account, audience=None)}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u", "namespace": namespace}}],
            "current-context": "c",
        }
        path.write_text(yaml.safe_dump(config))
        return path


def made_by(user):
    """The metadata of another user's policy. Only as a copy from a backup may it have that name."""
    annotations = {names.REQUESTED_BY_ANNOTATION: user, names.RECORDED_ANNOTATION: "original"}
    return {"labels": {names.CREATED_BY_LABEL: names.BY_CLIENT}, "annotations": annotations}


def template(script="true", image="busybox:1.37", container=None, **pod_spec):
    main = {"name": "main", "image": image, "command": ["sh", "-c", script], **(container or {})}
    return {"spec": {"containers": [main], **pod_spec}}


class Namespace:
    """One test's namespace, and the things that a user does in it."""

    def __init__(self, kube, name):
        self.kube, self.name = kube, name
        self._cluster_objects = []
        kube.call("POST", kinds.NAMESPACE.path(), {"metadata": {"name": name}})
        self.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}})

    def path(self, kind, name=None):
        return KINDS[kind].path(self.name, name)

    def apply(self, body, **query):
        if not KINDS[body["kind"]].namespaced:
            self._cluster_objects.append((body["kind"], body["metadata"]["name"]))
        return self.kube.apply(body, self.name, **query)

    def create(self, kind, name, spec, **metadata):
        body = {"apiVersion": KINDS[kind].api_version, "kind": kind, "metadata": {"name": name, **metadata}}
        return self.apply({**body, "spec": spec})

    def get(self, kind, name):
        return self.kube.call("GET", self.path(kind, name))

    def list(self, kind, **query):
        return self.kube.call("GET", self.path(kind), **query)["items"]

    def patch(self, kind, name, body, subresource=""):
        return self.kube.call("PATCH", self.path(kind, name) + subresource, body, "application/merge-patch+json")

    def delete(self, kind, name=None, **query):
        return self.kube.call("DELETE", self.path(kind, name), **query)

    def kubectl(self, *args, **options):
        return self.kube.cluster.kubectl("-n", self.name, *args, **options)

    def job(self, name, labels=None, **spec):
        default = {} if "worker" in spec or "remote" in spec else {"template": template()}
        return self.create("JobDefinition", name, default | spec, labels=labels or {})

    def run(self, name, job=None, **spec):
        """By default, run `backup-1` is of job `backup`."""
        return self.create("JobRun", name, {"job": job or name.rpartition("-")[0], **spec})

    def constraint(self, name, **spec):
        return self.create("JobConstraint", name, spec)

    def policy(self, name, **spec):
        return self.create("JobPolicy", name, spec)

    def policies(self):
        """Without those that are lifted, which the operator is about to delete."""
        return [each for each in self.list("JobPolicy") if not each["spec"].get("lifted")]

    def account(self, name, *cluster_roles):
        """A ServiceAccount with those roles in this namespace only."""
        self.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}})
        for role in cluster_roles:
            self.apply(
                {
                    "apiVersion": _RBAC,
                    "kind": "RoleBinding",
                    "metadata": {"name": f"{name}-{role}"},
                    "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role},
                    "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": self.name}],
                }
            )
        return name

    def status(self, name, kind="JobRun"):
        return (self.get(kind, name) or {}).get("status", {})

    def wait(self, name, kind="JobRun", timeout=60, **fields):
        """The status, once it has these values. `message` need only be contained."""

        def check():
            status = self.status(name, kind)
            for field, value in fields.items():
                found = value in status.get(field, "") if field == "message" else status.get(field) == value
                assert found, f"{kind} {name} has not got {field}={value!r}: {status}"
            return status

        return eventually(check, f"{kind} {name} to have a status", timeout)

    def pods(self, run=None):
        return self.list("Pod", labelSelector=f"{names.RUN_LABEL}={run}" if run else names.RUN_LABEL)

    def clear(self):
        for kind, name in self._cluster_objects:
            self.delete(kind, name)
        for kind in ("JobDefinition", "JobRun", "JobHold"):
            self.delete(kind)
