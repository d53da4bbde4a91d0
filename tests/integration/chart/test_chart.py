"""What `helm template` renders, and what its hook and its roles do on a real API server."""

import secrets
from base64 import b64decode
from unittest.mock import patch

import pytest
from pymongo.uri_parser import parse_uri
from typer.testing import CliRunner

from jobgate.cli import app
from sandbox.host import free_ports
from tests.support.chart import env_of, pod_spec, render
from tests.support.kube import Namespace, eventually
from tests.support.operator import Operator

HOME = f"release-{secrets.token_hex(4)}"
SECRET = "jobgate-mongodb"
DIGEST = "sha256:" + "ab" * 32
AWKWARD = "p@ss: w/ö+rd%$(HOME)"
# As docs/install.md gives them for OpenShift.
NO_IDS = [f"podSecurityContext.{each}=null" for each in ("runAsUser", "runAsGroup")] + [
    f"mongodb.podSecurityContext.{each}=null" for each in ("runAsUser", "runAsGroup", "fsGroup")
]


@pytest.fixture(scope="module")
def chart():
    return render(namespace=HOME)


@pytest.fixture(scope="module")
def customised():
    return render(
        f"--set=image.digest={DIGEST},mongodb.image.digest={DIGEST},{','.join(NO_IDS)}",
        "--set=mongodb.extraArgs={--ipv6},jobDefaults.logSize=1Mi",
        "--set-literal=jobDefaults.logLink=https://logs.example/{pod}?q=$(HOME)",
        f"--set-literal=mongodb.password={AWKWARD}",
        '--set-json=mongodb.podAnnotations={"backup.velero.io/backup-volumes": "data"}',
        '--set-json=mongodb.extraEnv=[{"name": "TZ", "value": "UTC"}, {"name": "GLIBC_TUNABLES", "value": "own"}]',
        '--set-json=networkPolicy={"enabled": true, "metricsFrom": [{"ipBlock": {"cidr": "10.1.0.0/16"}}]}',
        namespace=HOME,
    )


@pytest.fixture(scope="module")
def home(kube, chart):
    """The release's namespace, with its accounts and Roles."""
    home = Namespace(kube, HOME)
    for (kind, _), each in chart.items():
        if kind in ("ServiceAccount", "Role", "RoleBinding"):
            home.apply(each)
    return home


@pytest.fixture
def sync(home, tmp_path):
    """Runs the passwords hook with its own account, and returns what the Secret then holds."""
    home.delete("Secret", SECRET)
    kubeconfig = home.kube.write_kubeconfig(tmp_path / "config", HOME, "jobgate-passwords")

    def run_hook(chart):
        (container,) = pod_spec(chart["Job", "jobgate-passwords"])["containers"]
        given = decoded(chart["Secret", container["envFrom"][0]["secretRef"]["name"]])
        with patch.dict("os.environ", env_of(container) | given, KUBECONFIG=str(kubeconfig)):
            exec(container["command"][-1], {})
        return decoded(home.get("Secret", SECRET))

    return run_hook


def decoded(secret):
    return {key: b64decode(value).decode() for key, value in secret["data"].items()}


def status_for(home, account, path):
    token = home.kube.token(*account, audience=None)
    return home.kube.http.get(path, headers={"Authorization": f"Bearer {token}"}).status_code


@pytest.mark.parallel
def test_it_renders_the_same_each_time(chart):
    assert render(namespace=HOME) == chart


@pytest.mark.parallel
def test_passwords_are_random_and_outlive_each_sync(chart, home, sync):
    first = sync(chart)
    assert sync(chart) == first
    uri = parse_uri(first["uri"])
    assert (uri["password"], uri["nodelist"]) == (first["password"], [(f"{SECRET}.{HOME}.svc", 27017)])

    home.delete("Secret", SECRET)
    passwords = {each[key] for each in (first, sync(chart)) for key in ("password", "root-password")}
    assert [len(each) for each in passwords] == [32] * 4


@pytest.mark.parallel
def test_a_secret_of_an_earlier_release_is_kept_from_pruning(chart, home, sync):
    stored = {"password": "old", "root-password": "older"}
    home.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": SECRET}, "stringData": stored})
    assert sync(chart).items() >= stored.items()
    # Helm and Argo CD read these from the live object, after the hook.
    assert home.get("Secret", SECRET)["metadata"]["annotations"] == {
        "helm.sh/resource-policy": "keep",
        "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
        "argocd.argoproj.io/compare-options": "IgnoreExtraneous",
    }


@pytest.mark.parallel
def test_a_password_in_the_values_replaces_only_that_one(chart, customised, sync):
    before, after = sync(chart), sync(customised)
    assert (after["password"], parse_uri(after["uri"])["password"]) == (AWKWARD, AWKWARD)
    assert after["root-password"] == before["root-password"]
    assert sync(chart) == after


@pytest.mark.parallel
def test_each_right_on_secrets_names_one_secret(chart):
    rights = [
        (role, rule.get("resourceNames"))
        for role, each in chart.items()
        for rule in each.get("rules", [])
        if {"secrets", "*"} & set(rule["resources"])
    ]
    assert rights == [(("Role", "jobgate"), ["jobgate-webhook"]), (("Role", "jobgate-passwords"), [SECRET])]


@pytest.mark.parallel
def test_only_the_charts_own_accounts_are_bound(chart):
    subjects = {(each["kind"], each.get("namespace")) for one in chart.values() for each in one.get("subjects", [])}
    assert subjects == {("ServiceAccount", HOME)}


@pytest.mark.parallel
@pytest.mark.parametrize("role", ["jobgate-proxy", "jobgate-client"])
def test_the_service_proxy_is_allowed_to_the_api_and_not_to_the_metrics(chart, home, role):
    tenant = HOME, home.account(f"{role}-user")
    api = home.path("Service", "jobgate:http") + "/proxy/"
    assert status_for(home, tenant, api) == 403
    home.kubectl("create", "rolebinding", tenant[1], f"--role={role}", f"--serviceaccount={':'.join(tenant)}")
    # A call that is allowed finds no Service. Making one would mislead the command in other tests.
    eventually(lambda: status_for(home, tenant, api) == 404, "the binding to count")

    port = env_of(pod_spec(chart["Deployment", "jobgate"])["containers"][0])["JOBGATE_METRICS_PORT"]
    for target in ("jobgate", "jobgate:metrics", f"jobgate:{port}", "http:jobgate:metrics"):
        assert status_for(home, tenant, home.path("Service", target) + "/proxy/metrics") == 403


@pytest.mark.parallel
def test_a_tenant_without_the_proxy_role_is_told_its_name(home, tmp_path):
    tenant = home.account("tenant", "jobgate-view")
    kubeconfig = home.kube.write_kubeconfig(tmp_path / "config", HOME, tenant)
    (tmp_path / "token").write_text(home.kube.token(HOME, tenant))
    line = ["history", f"--kubeconfig={kubeconfig}", f"--operator={HOME}/jobgate"]
    result = CliRunner().invoke(app, line, env={"JOBGATE_TOKEN_FILE": str(tmp_path / "token")})
    assert (result.exit_code, f"the Role jobgate-proxy in namespace {HOME}" in result.stderr) == (7, True)


def test_with_a_metrics_port_the_apis_port_has_no_metrics(kube, operator, database, tmp_path):
    (port,) = free_ports(1)
    standby = Operator(kube, tmp_path, database.name, JOBGATE_METRICS_PORT=str(port))
    try:
        assert standby.start().probe("/metrics")[0] == 404
        standby.url = f"http://127.0.0.1:{port}"
        eventually(lambda: "\njobgate_leader 0" in standby.probe("/metrics")[1], "the metrics")
        assert standby.probe("/openapi.json")[0] == 404
    finally:
        standby.stop()


@pytest.mark.parallel
def test_the_network_policy_can_close_the_metrics_alone(customised):
    assert customised["NetworkPolicy", "jobgate"]["spec"]["ingress"] == [
        {"ports": [{"port": 8080}, {"port": 8443}, {"port": 10250}]},
        {"ports": [{"port": 9090}], "from": [{"ipBlock": {"cidr": "10.1.0.0/16"}}]},
    ]


@pytest.mark.parallel
def test_argo_cd_prunes_no_crd(chart):
    annotations = [each["metadata"]["annotations"] for (kind, _), each in chart.items() if kind.startswith("Custom")]
    assert {each["argocd.argoproj.io/sync-options"] for each in annotations} == {"Prune=false,Delete=false"}


@pytest.mark.parallel
def test_the_api_server_stores_the_claim_template_as_it_is_rendered(chart, home):
    rendered = chart["StatefulSet", SECRET]
    path = f"/apis/apps/v1/namespaces/{HOME}/statefulsets"
    stored = home.kube.call("POST", path, rendered, dryRun="All", fieldValidation="Strict")
    (ours,), (theirs,) = (each["spec"]["volumeClaimTemplates"] for each in (rendered, stored))
    assert (ours["apiVersion"], ours["kind"]) == (theirs["apiVersion"], theirs["kind"])


@pytest.mark.parallel
def test_mongod_is_set_up_for_ipv6_and_recent_kernels(chart):
    mongod = pod_spec(chart["StatefulSet", SECRET])["containers"][0]
    assert {"--bind_ip_all", "--ipv6"} <= set(mongod["args"])
    assert env_of(mongod) == {"GLIBC_TUNABLES": "glibc.pthread.rseq=1"}


@pytest.mark.parallel
def test_values_reach_every_pod(customised):
    pods = [pod_spec(each) for (kind, _), each in customised.items() if kind in ("Deployment", "StatefulSet", "Job")]
    images = {container["image"] for pod in pods for container in pod["containers"]}
    assert images == {f"jobgate:0.1.0@{DIGEST}", f"mongo:8.0@{DIGEST}"}
    env = env_of(pod_spec(customised["Deployment", "jobgate"])["containers"][0])
    assert env["JOBGATE_IMAGE"] in images
    assert env["JOBGATE_DEFAULT_LOG_SIZE"] == "1Mi"
    assert env["JOBGATE_DEFAULT_LOG_LINK"] == "https://logs.example/{pod}?q=$$(HOME)"
    assert [{"runAsUser", "runAsGroup", "fsGroup"} & pod["securityContext"].keys() for pod in pods] == [set()] * 4

    mongodb = customised["StatefulSet", SECRET]["spec"]["template"]
    assert mongodb["metadata"]["annotations"]["backup.velero.io/backup-volumes"] == "data"
    assert [each["value"] for each in mongodb["spec"]["containers"][0]["env"]] == ["UTC", "own"]
    assert mongodb["spec"]["containers"][0]["args"].count("--ipv6") == 1
