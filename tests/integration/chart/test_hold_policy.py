"""Who may take and release a JobHold, under the chart's admission policy on a real API server."""

import secrets

import pytest

from jobgate.resources import kinds, names
from jobgate.resources.kinds import Kind
from tests.support.chart import render
from tests.support.kube import Namespace, eventually
from tests.support.operator import SYSTEM

pytestmark = pytest.mark.parallel

RBAC, ADMISSION = "rbac.authorization.k8s.io", "admissionregistration.k8s.io/v1"
POLICY_KINDS = (
    Kind("ValidatingAdmissionPolicy", "validatingadmissionpolicies", ADMISSION, namespaced=False),
    Kind("ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings", ADMISSION, namespaced=False),
)
DB, OTHER, WIDE = {"constraint": "db"}, {"constraint": "other"}, {"clusterConstraint": "db"}
FAILURE = {"afterFailure": {"job": "migrate", "run": "migrate-1", "lastToken": 1}}


class Account:
    """Its calls return the message of a refusal, or None."""

    def __init__(self, ns, name, home=None):
        self.ns, self.headers = ns, {"Authorization": f"Bearer {ns.kube.token(home or ns.name, name, audience=None)}"}

    def call(self, method, name, body=None, content_type="application/json"):
        headers, query = self.headers | {"Content-Type": content_type}, {"dryRun": "All"}
        reply = self.ns.kube.http.request(
            method, self.ns.path("JobHold", name), json=body, headers=headers, params=query
        )
        assert reply.is_success or reply.status_code == 403, reply.text
        return None if reply.is_success else reply.json()["message"]

    def take(self, spec):
        body = {"apiVersion": names.API_VERSION, "kind": kinds.JOB_HOLD.name, "metadata": {"name": "new"}}
        return self.call("POST", None, body | {"spec": spec})

    def patch(self, name, body):
        return self.call("PATCH", name, body, "application/merge-patch+json")


def grant(ns, account, kind, *rules):
    """Binds a new Role or ClusterRole to the account."""
    metadata = {"name": f"{ns.name}-{account}"}
    rules = [{"apiGroups": [names.GROUP], **rule} for rule in rules]
    ns.apply({"apiVersion": f"{RBAC}/v1", "kind": kind, "metadata": metadata, "rules": rules})
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": kind, **metadata},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": ns.name}],
    }
    ns.apply({"apiVersion": f"{RBAC}/v1", "kind": f"{kind}Binding", "metadata": metadata, **binding})


@pytest.fixture(scope="module")
def served(kube):
    """A namespace under the policy of a release that serves only this one."""
    ns = Namespace(kube, f"holds-{secrets.token_hex(4)}")
    chart = render(f"--set=crds.install=false,fullnameOverride={ns.name},namespaces={{{ns.name}}}")
    for kind in POLICY_KINDS:
        kube.call("POST", kind.path(), chart[kind.name, f"{ns.name}-holds"], fieldValidation="Strict")
    yield ns
    for kind in POLICY_KINDS:
        kube.call("DELETE", kind.path(name=f"{ns.name}-holds"))
    ns.clear()
    # The operator of other tests sees these holds too, and a deletion would not end them.
    for hold in ns.list("JobHold"):
        ns.patch("JobHold", hold["metadata"]["name"], {"spec": {"release": "the test is over"}})


@pytest.fixture(scope="module")
def accounts(served):
    holds = {"resources": ["jobholds"], "verbs": ["create", "patch"]}
    update_db = {"resourceNames": ["db"], "verbs": ["update"]}
    grant(served, served.account("dba"), "Role", holds, {"resources": ["jobconstraints"], **update_db})
    grant(
        served, served.account("platform"), "ClusterRole", holds, {"resources": ["clusterjobconstraints"], **update_db}
    )
    # A Role cannot give a right on a cluster-wide object, even if it names one.
    grant(
        served, served.account("editor", "jobgate-edit"), "Role", {"resources": ["clusterjobconstraints"], **update_db}
    )
    made = {name: Account(served, name) for name in ("dba", "platform", "editor")}
    made["operator"] = Account(served, "jobgate", SYSTEM)
    eventually(
        lambda: not (made["dba"].take(DB) or made["platform"].take(WIDE) or made["editor"].take(DB)), "the roles"
    )
    eventually(lambda: made["dba"].take(OTHER), "the policy to count")
    return made


@pytest.mark.parametrize(
    ("spec", "target", "allowed"),
    [
        (DB, "JobConstraint db", {"dba", "editor", "operator"}),
        (OTHER, "JobConstraint other", {"editor", "operator"}),
        (WIDE, "ClusterJobConstraint db", {"platform", "operator"}),
        (FAILURE, "JobDefinition migrate", {"editor", "operator"}),
    ],
)
def test_a_hold_needs_the_right_to_update_what_it_names(served, accounts, spec, target, allowed):
    name = target.lower().replace(" ", "-")
    served.create("JobHold", name, spec)
    changes = ({"spec": {"release": "done"}}, {"spec": {"abort": True}}, {"metadata": {"finalizers": None}})
    for who, account in accounts.items():
        taking, changing = account.take(spec), [account.patch(name, change) for change in changes]
        if who in allowed:
            assert (who, taking, changing) == (who, None, [None] * 3)
        else:
            assert taking.endswith(f"to take this hold, you need the right to update the {target}")
            needs = f"to change or release this hold, you need the right to update the {target}"
            assert [each.endswith(needs) for each in changing] == [True] * 3
    assert accounts["editor"].call("DELETE", name) is None


def test_a_release_leaves_the_namespaces_of_another_alone(kube, accounts):
    elsewhere = Namespace(kube, f"holds-{secrets.token_hex(4)}")
    editor = Account(elsewhere, elsewhere.account("editor", "jobgate-edit"))
    eventually(lambda: editor.take(WIDE) is None, "its role")
    assert accounts["editor"].take(WIDE)


@pytest.mark.parametrize(("value", "rendered"), [("null", True), ("false", False)])
def test_only_an_explicit_false_turns_it_off(value, rendered):
    chart = render(f"--set=crds.install=false,rbac.holdPolicy={value}")
    assert [(kind.name, "jobgate-holds") in chart for kind in POLICY_KINDS] == [rendered] * 2
