"""Two replicas of the hosted console, with the chart's rights and settings, and a real identity provider."""

import os
import secrets
import subprocess
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect
from yarl import URL

from jobgate import Client
from jobgate.client.cluster import ClusterClient
from jobgate.client.errors import AccessDenied
from jobgate.console.hosted import sessions
from jobgate.console.hosted.reviews import ConsoleAccount, Reviews
from jobgate.console.hosted.rights import Right
from jobgate.protocol.people import ConsoleUser, join_credential
from sandbox.host import free_ports
from tests.integration.console.test_console import browser, confirm, fill_in, go, refused  # noqa: F401
from tests.support.certificates import issue_certificate
from tests.support.chart import env_of, pod_spec, render
from tests.support.console import PATIENCE_MS
from tests.support.kube import KINDS, Namespace, eventually
from tests.support.kubelet import Kubelet, set_node
from tests.support.loopback import server_tls
from tests.support.oidc import CLIENT_ID, CLIENT_SECRET, identity_provider
from tests.support.operator import JOBGATE
from tests.support.receivers import http_receiver

# The fixture `browser` is imported, so an argument of that name hides it.
# ruff: noqa: F811

RBAC = "rbac.authorization.k8s.io"
ANN, BOB = "oidc:ann@example.com", "oidc:bob@example.com"
PAGES = [
    "/",
    "/timeline",
    "/dependencies",
    "/workers",
    "/constraints",
    "/holds",
    "/policies",
    "/topics",
    "/errors",
    "/activity",
]


def bind(ns, role, subject, kind="User", rules=None):
    """A ClusterRole of the chart, or a new Role with these rules."""
    manifest = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": role}}
    if rules:
        ns.apply(manifest | {"kind": "Role", "rules": rules})
    reference = {"apiGroup": RBAC, "kind": "Role" if rules else "ClusterRole", "name": role}
    ns.apply(manifest | {"kind": "RoleBinding", "roleRef": reference, "subjects": [{"kind": kind, "name": subject}]})


def rule(verb, resource, group="jobgate.io"):
    return {"apiGroups": [group], "resources": [resource], "verbs": [verb]}


@contextmanager
def replica(env, port, log):
    with log.open("w") as output:
        env = env | {"JOBGATE_PORT": str(port)}
        process = subprocess.Popen([JOBGATE, "hosted-console"], env=env, stdout=output, stderr=output)
    try:
        yield process
    finally:
        process.terminate()
        assert process.wait(60) == 0 and "Traceback" not in log.read_text(), log.read_text()


@pytest.fixture
def hosted(kube, operator, new_namespace, tmp_path):
    shop, bank = new_namespace(), new_namespace()
    home, ports = Namespace(kube, f"console-{secrets.token_hex(4)}"), free_ports(2)
    urls, name = [f"http://127.0.0.1:{port}" for port in ports], f"{home.name}-console"
    with ExitStack() as stack:
        provider = stack.enter_context(identity_provider(urls[0]))
        chart = render(
            f"--set=crds.install=false,fullnameOverride={home.name},namespaces={{{shop.name},{bank.name}}}",
            f"--set=console.enabled=true,console.url={urls[0]}",
            f"--set=console.oidc.issuerUrl={provider.issuer},console.oidc.clientId={CLIENT_ID}",
            namespace=home.name,
        )
        stack.callback(home.clear)
        for each in chart.values():
            if each["kind"] in KINDS and each["metadata"]["name"].startswith((name, f"{home.name}-holds")):
                home.apply(each)
        for namespace in (shop, bank):
            # The chart has one Role and one RoleBinding of this name in each namespace.
            for kind in ("Role", "RoleBinding"):
                namespace.apply(chart[kind, name] | {"metadata": {"name": name}})
        (token := tmp_path / "token").write_text(kube.token(home.name, name))
        env = env_of(pod_spec(chart["Deployment", name])["containers"][0]) | {
            "PATH": os.defpath,
            "KUBECONFIG": str(kube.write_kubeconfig(tmp_path / "kubeconfig", home.name, name)),
            "JOBGATE_URL": operator.url,
            "JOBGATE_TOKEN_FILE": str(token),
            "JOBGATE_OIDC_CLIENT_SECRET": CLIENT_SECRET,
        }
        logs = {port: tmp_path / f"{port}.log" for port in ports}
        processes = [stack.enter_context(replica(env, port, log)) for port, log in logs.items()]
        for process, log in zip(processes, logs.values(), strict=True):
            eventually(lambda process=process, log=log: "serving" in log.read_text() or process.poll() is not None)
        yield SimpleNamespace(
            shop=shop, bank=bank, home=home, name=name, urls=urls, provider=provider, token=token.read_text()
        )


@pytest.fixture
def sign_in(browser, hosted):
    """Opens a link in a new browser, and logs in at the provider."""
    faults = []

    def follow(login, link="/"):
        page = stack.enter_context(browser.new_context(base_url=hosted.urls[0])).new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        page.goto(link)
        log_in(page, login)
        return page

    with ExitStack() as stack:
        yield follow
    assert faults == []


@pytest.fixture
def node(kube, tmp_path):
    """A Node whose kubelet is on loopback, and answers "ok" when it is asked for a log."""
    issue_certificate(tmp_path)
    with http_receiver(tls=server_tls(tmp_path)) as node:
        node.name = f"logs-{secrets.token_hex(4)}"
        set_node(kube, node.name)
        path, addresses = KINDS["Node"].path(name=node.name), [{"type": "InternalIP", "address": "127.0.0.1"}]
        status = {"addresses": addresses, "daemonEndpoints": {"kubeletEndpoint": {"Port": node.port}}}
        kube.call("PATCH", f"{path}/status", {"status": status}, "application/merge-patch+json")
        yield node
        kube.call("DELETE", path)


def log_in(page, login):
    page.get_by_label("Login").fill(login)
    page.get_by_role("button", name="Log in").click()
    page.wait_for_url("http://127.0.0.1:*/**")


def post(page, path, form=None, **headers):
    """As a form of the page does it."""
    csrf = page.locator("meta[name=csrf]").get_attribute("content")
    headers = {"Origin": str(URL(page.url).origin()), "X-CSRF-Token": csrf} | headers
    return page.request.post(path, form=form or {}, headers=headers)


def test_two_people_see_and_do_what_rbac_lets_them(hosted, sign_in, node, cluster, operator, jobgate):
    shop, bank, label = hosted.shop, hosted.bank, {"db": hosted.name}
    hosted.provider.add("ann")
    hosted.provider.add("bob", groups=["bankers", "system:masters"])
    bind(shop, "jobgate-view", ANN)
    bind(shop, "runner", ANN, rules=[rule("create", "jobruns"), rule("patch", "jobholds"), rule("update", "records")])
    bind(bank, "jobgate-view", "oidc:bankers", "Group")
    bind(bank, "jobgate-edit", "oidc:bankers", "Group")
    shop.job("restock", labels=label)
    bank.job("payroll", labels=label, schedule={"cron": "0 0 29 2 *"})
    shop.create("ClusterJobConstraint", hosted.name, {"selector": {"matchLabels": label}})
    bank.run("payroll-1")
    Kubelet(bank).start("payroll-1", node.name)

    bob = sign_in("bob", f"/runs/{bank.name}/payroll-1")
    expect(bob).to_have_title("payroll-1 · jobgate")
    expect(bob.locator("main")).to_contain_text(f"{BOB} may not get pods/log")
    assert node.requests == []
    bind(bank, "logs", BOB, rules=[rule("get", "pods/log", group="")])
    expect(bob.locator("pre.log")).to_have_text("ok")
    node.status = 500
    assert "cannot be read" in bob.request.get(bob.url).text()
    node.status = 200
    ann = sign_in("ann")
    expect(ann.locator("#account")).to_contain_text(ANN)
    go(ann, "restock")
    confirm(fill_in(ann, "Run"), "Requested restock-")
    expect(ann.locator("#why")).to_contain_text(hosted.name)
    waiting, run = URL(ann.url).path, ann.title().split()[0]

    # Each page is read for one person just after the other, when a shared cache would still be fresh.
    for path in PAGES:
        assert "restock" not in (for_bob := bob.request.get(path)).text() and for_bob.ok, path
        assert "payroll" not in (for_ann := ann.request.get(path)).text() and for_ann.ok, path
    assert "payroll" in bob.request.get(hosted.urls[1]).text()
    assert "payroll" not in ann.request.get(waiting).text()
    for path in (waiting, f"/jobs/{shop.name}/restock", f"/?namespace={shop.name}"):
        assert bob.request.get(path).status == 403, path
    assert post(bob, f"/jobs/{shop.name}/restock/run").status == 403
    assert post(bob, "/policies/pause").status == 403
    refused(fill_in(ann, "Abort"), f"{ANN} may not patch jobruns")

    assert post(bob, f"/jobs/{bank.name}/payroll/pause", {"reason": "audit"}).ok
    (pause,) = bank.policies()
    assert post(bob, f"/jobs/{bank.name}/payroll/resume", {"pauses": pause["metadata"]["name"]}).ok
    assert post(bob, f"/runs/{bank.name}/payroll-1/abort").ok
    Kubelet(bank).obey_stop("payroll-1")
    Kubelet(shop).finish(run)

    shop.constraint("db", jobs=["restock"])
    with Client(shop.name, kubeconfig=cluster.kubeconfig, url=operator.url) as admin:
        hold = admin.hold_until_released("db", reason="by hand")
        release = f"/runs/{shop.name}/{hold.name}/release", {"stopped": "on", "reason": "done"}
        assert f"{ANN} may not update jobconstraints.jobgate.io db" in post(ann, *release).text()
        bind(shop, "holder", ANN, rules=[rule("update", "jobconstraints")])
        eventually(lambda: post(ann, *release).ok, "the new right to count")

        def done(namespace, user):
            entries = admin.in_namespace(namespace.name).activity(user=user)
            return sorted((each.action, each.by.verified) for each in entries)

        eventually(lambda: done(shop, ANN) == [("Release", True), ("Request", True)], "Ann's activity")
        eventually(lambda: done(bank, BOB) == [("Abort", True), ("Pause", True), ("Resume", True)], "Bob's activity")
    listed = jobgate(f"activity -n {shop.name}").stdout
    assert ANN in listed and "unverified" not in listed

    check_the_operator_reviews_the_person(hosted, operator)
    check_sessions(hosted, ann, bob)


def check_the_operator_reviews_the_person(hosted, operator):
    shop, kube = hosted.shop, hosted.shop.kube
    runs = f"/v1/namespaces/{shop.name}/runs"

    def status(token, name):
        with operator.api(join_credential(token, ConsoleUser.model_construct(name=name))) as api:
            return api.get(runs).status_code

    assert [status(hosted.token, name) for name in (ANN, BOB, "system:admin", "")] == [200, 403, 401, 401]
    assert status(kube.token(shop.name, shop.account("tenant", "jobgate-view", "jobgate-edit")), ANN) == 401


def check_sessions(hosted, ann, bob):
    """This is part of the test above, so that the replicas and browsers start only once."""
    first, second = hosted.urls
    assert post(ann, "/auth/sign-out", Origin="https://example.com").status == 403
    assert post(ann, f"/jobs/{hosted.shop.name}/restock/run", **{"X-CSRF-Token": "wrong"}).status == 401
    (cookie,) = ann.context.cookies(first)
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Lax")

    with httpx.Client(trust_env=False) as copy:
        copy.cookies[cookie["name"]] = cookie["value"]
        assert [copy.get(url).status_code for url in hosted.urls] == [200, 200]
        ann.goto("/")
        ann.get_by_role("button", name="Sign out").click()
        expect(ann.locator("main")).to_contain_text("You have signed out")
        assert ann.evaluate("sessionStorage.length") == 0
        assert [copy.get(url).status_code for url in hosted.urls] == [401, 401]

    with httpx.Client(trust_env=False, headers={"Accept": "text/html"}) as other:
        back = hosted.provider.log_in(other.get(f"{first}/holds").headers["Location"], "ann")
        assert httpx.get(back, trust_env=False).status_code == 400
        assert other.get(back.replace(first, second)).headers["Location"] == "/holds"
        assert ANN in other.get(f"{first}/holds").text
        assert other.get(back).status_code == 400

    hosted.provider.add("nameless", email=" ")
    hosted.provider.add("root", email="system:admin")
    for login, cause in [("nameless", "sent no name"), ("root", "reserves system: names")]:
        ann.locator("[data-sign-in]").click()
        log_in(ann, login)
        expect(ann.locator("main")).to_contain_text(cause)
        assert ann.request.get("/").status == 401

    bob.goto(f"/jobs/{hosted.bank.name}/payroll")
    dialog, secret = fill_in(bob, "Run", {"Reason": "for my eyes"}), f"{hosted.name}-sessions"
    table = sessions.decode(hosted.home.get("Secret", secret)["data"]["sessions"])
    aged = {key: each.but(since=each.since - timedelta(hours=8)) for key, each in table.items()}
    hosted.home.patch("Secret", secret, {"data": {"sessions": sessions.encode(aged)}})
    refused(dialog, "Your session has ended. Nothing was changed.")
    dialog.get_by_role("link", name="Sign in again").click()
    log_in(bob, "bob")
    expect(dialog.get_by_label("Reason")).to_have_value("for my eyes")

    bob.context.clear_cookies()
    bob.goto("/")
    log_in(bob, "ann")
    expect(bob.locator("#account")).to_contain_text(ANN)
    bob.wait_for_load_state()
    assert "for my eyes" not in bob.evaluate("JSON.stringify(sessionStorage)")


@pytest.mark.parallel
def test_a_console_for_all_namespaces_finds_those_of_the_person(cluster, new_namespace):
    mine, other = new_namespace(), new_namespace()
    for each in (mine, other):
        each.job("backup")
    bind(mine, "jobgate-view", mine.name)
    account, right = ConsoleAccount(ClusterClient(str(cluster.kubeconfig), None), []), Right("list", "jobruns")
    assert Reviews(account, ConsoleUser(name=mine.name)).namespaces_with(right) == [mine.name]
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": "jobgate-view"}
    binding = {"apiVersion": f"{RBAC}/v1", "kind": "ClusterRoleBinding", "metadata": {"name": other.name}}
    other.apply(binding | {"roleRef": role, "subjects": [{"kind": "User", "name": other.name}]})
    everywhere = Reviews(account, ConsoleUser(name=other.name))
    assert everywhere.namespaces_with(right) is None
    with pytest.raises(AccessDenied, match="may not create jobruns"):
        everywhere.require(Right("create", "jobruns", mine.name))
    account.cluster.close()


@pytest.mark.own_operator
def test_statuses_and_notifications_get_the_consoles_url(ns, kubelet, operator, jobgate):
    console = "https://jobs.example.com"
    operator.stop()
    operator.start(JOBGATE_CONSOLE_URL=f"{console}/")
    try:
        ns.create("JobDefinition", "tell", {"notify": {"secret": "chat"}, "events": {"selector": {}}})
        ns.run("tell-1")
        assert env_of(kubelet.start("tell-1")["spec"]["containers"][0])["JOBGATE_CONSOLE_URL"] == console
        kubelet.finish("tell-1")
        link = f"{console}/runs/{ns.name}/{ns.wait('tell-1', phase='Succeeded')['runId']}"
        ns.wait("tell", "JobDefinition", url=f"{console}/jobs/{ns.name}/tell")
        assert f"{console}/jobs/{ns.name}/tell" in jobgate("status tell").stdout
        assert link in jobgate("status tell-1").stdout
        ns.delete("JobRun", "tell-1")
        eventually(lambda: not ns.get("JobRun", "tell-1"), "the JobRun to go")
        assert link in jobgate("status tell-1").stdout
    finally:
        operator.stop()
