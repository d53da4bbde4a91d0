"""The chart's objects for the hosted console."""

import pytest

from tests.support.chart import env_of, pod_spec, render

pytestmark = pytest.mark.parallel

NAME = "jobgate-console"
PATHS = {
    "Deployment": "/apis/apps/v1/namespaces/{}/deployments",
    "Service": "/api/v1/namespaces/{}/services",
    "Ingress": "/apis/networking.k8s.io/v1/namespaces/{}/ingresses",
    "NetworkPolicy": "/apis/networking.k8s.io/v1/namespaces/{}/networkpolicies",
    "PodDisruptionBudget": "/apis/policy/v1/namespaces/{}/poddisruptionbudgets",
}


@pytest.fixture(scope="module")
def chart():
    return render(
        "--set=crds.install=false,networkPolicy.enabled=true,tls.secretName=api-tls",
        "--set=console.enabled=true,console.url=https://Jobs.example.com:8443/,console.replicas=2",
        "--set=console.oidc.issuerUrl=https://id.example.com,console.oidc.clientId=jobgate",
        "--set=console.oidc.existingSecret=oidc,console.oidc.caConfigMap=ca",
        "--set=console.ingress.enabled=true,console.ingress.tlsSecretName=jobs-tls",
        "--set-literal=console.oidc.groupsPrefix=$(HOME):",
    )


def test_the_api_server_accepts_the_objects(chart, kube):
    for kind, path in PATHS.items():
        assert kube.call(
            "POST", path.format("jobgate-system"), chart[kind, NAME], dryRun="All", fieldValidation="Strict"
        )
    assert chart["Ingress", NAME]["spec"]["tls"] == [{"hosts": ["jobs.example.com"], "secretName": "jobs-tls"}]
    env = env_of(pod_spec(chart["Deployment", NAME])["containers"][0])
    assert env["JOBGATE_URL"] == "https://jobgate.jobgate-system.svc:8443"
    assert env["JOBGATE_OIDC_GROUPS_PREFIX"] == "$$(HOME):"
    operator = env_of(pod_spec(chart["Deployment", "jobgate"])["containers"][0])
    assert operator["JOBGATE_CONSOLE_URL"] == env["JOBGATE_CONSOLE_URL"]


def test_the_account_has_rights_only_on_jobgates_kinds_and_its_sessions(chart):
    rules = chart["ClusterRole", NAME]["rules"] + chart["Role", f"{NAME}-sessions"]["rules"]
    others = [(each["resources"], each.get("resourceNames")) for each in rules if each["apiGroups"] != ["jobgate.io"]]
    assert others == [(["subjectaccessreviews"], None), (["secrets"], [f"{NAME}-sessions"])]
    written = {name for each in rules if {"create", "patch", "update"} & {*each["verbs"]} for name in each["resources"]}
    assert not written & {"jobdefinitions", "jobconstraints", "clusterjobconstraints", "jobworkers"}
