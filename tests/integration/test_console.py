"""The web console in Chromium, against a real API server and operator."""

from contextlib import ExitStack

import httpx
import pytest
from playwright.sync_api import expect

from tests.integration.test_claims import Worker
from tests.support.console import PATIENCE_MS, chromium, console
from tests.support.kube import eventually
from tests.support.kubelet import set_node

MARKUP = '<img src=x onerror="alert(1)"> & "so on"'


# Not for the session: Playwright keeps an event loop running, beside which no async test can run.
@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def enter(browser, operator):
    """Starts a console and follows its link."""
    faults = []

    def start(kubeconfig, *options):
        link = stack.enter_context(console(kubeconfig, "--url", operator.url, *options))
        page = stack.enter_context(
            browser.new_context(base_url=link, viewport={"width": 1200, "height": 600})
        ).new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        page.goto(link)
        expect(page).to_have_title("Overview · jobgate")
        page.wait_for_load_state()
        return page

    with ExitStack() as stack:
        yield start
    assert faults == []


@pytest.fixture
def page(enter, cluster, ns):
    return enter(cluster.kubeconfig, "-n", ns.name)


def go(within, link):
    within.get_by_role("link", name=link, exact=True).first.click()


def fill_in(page, button, fields=None):
    page.wait_for_load_state()
    page.get_by_role("button", name=button, exact=True).first.click()
    dialog = page.get_by_role("dialog")
    for label, value in (fields or {}).items():
        dialog.get_by_label(label).fill(value)
    return dialog


def confirm(dialog, outcome):
    dialog.locator("button.primary, button.danger").click()
    expect(dialog.page.locator("#toast")).to_contain_text(outcome)


def refused(dialog, words):
    dialog.locator("button.primary, button.danger").click()
    expect(dialog.get_by_role("alert")).to_contain_text(words)


def test_a_blocked_run_from_request_to_rerun(ns, kubelet, operator, page, record):
    expect(page.locator("#jobs")).to_contain_text("No jobs yet")
    ns.job("backup")
    ns.job("migrate", parameters={"to": "v1"}, description=MARKUP)
    ns.constraint("db", jobs=["backup", "migrate"])
    ns.run("backup-1")
    pod = kubelet.start("backup-1")["metadata"]["name"]
    report = {"progress": 40, "items": 900, "data": {"file": MARKUP}, "log": [MARKUP]}
    operator.api(ns.kube.token(ns.name, "default", pod=pod)).post("/v1/report", json=report).raise_for_status()

    go(page, "migrate")
    expect(page.locator("#heading")).to_contain_text(MARKUP)
    expect(page.locator("#rules")).to_contain_text("constraint db")
    dialog = fill_in(page, "Run", {"to": MARKUP})
    dialog.get_by_label("Priority").select_option("ForceExecution")
    confirm(dialog, "Requested migrate-")
    expect(page.locator("#why")).to_contain_text("waits for backup-1", use_inner_text=True)
    expect(page.locator("#parameters")).to_contain_text(MARKUP)
    expect(page.locator("#request")).to_contain_text("ForceExecution")
    name = page.title().split()[0]

    go(page, "Constraints")
    expect(page.locator(".facts > div", has_text="Held by")).to_contain_text("backup-1")
    expect(page.locator(".facts > div", has=page.get_by_text("Waiting", exact=True))).to_contain_text(name)
    go(page, "On the timeline")
    expect(page.locator(".lane", has_text=name).locator(".wait").last).to_be_attached()
    page.locator(".lane rect.busy").click()
    expect(page.locator("#progress")).to_contain_text("40%")
    expect(page.locator("#attempts")).to_contain_text("node-1")
    for section in ("#data", "#log"):
        expect(page.locator(section)).to_contain_text(MARKUP)
    expect(page.locator("main img")).to_have_count(0)
    confirm(fill_in(page, "Abort"), "backup-1 is Stopping")
    kubelet.obey_stop("backup-1")
    kubelet.finish(name, 3)
    ns.wait("migrate", "JobDefinition", lastResult="Failed")

    go(page, "Overview")
    go(page.locator("#attention"), "migrate")
    expect(page.locator("#history")).to_contain_text(name)
    expect(page.locator("#duration rect")).to_have_count(1)
    go(page, "Errors")
    expect(page.locator("#history")).not_to_contain_text("backup-1")
    go(page, name)
    confirm(fill_in(page, "Rerun"), "Requested migrate-")
    again = record(page.title().split()[0])
    assert (again["rerunOf"], again["parameters"]) == (record(name)["_id"], {"to": MARKUP})


def test_switches_release_and_updates_that_keep_the_place(ns, kubelet, page, record):
    set_node(ns.kube, ns.name)
    ns.job("backup", labels={"db": "main"})
    ns.job("migrate")
    ns.run("migrate-1")
    kubelet.start("migrate-1", ns.name)
    ns.wait("migrate-1", phase="Running")

    page.keyboard.press("/")
    page.keyboard.type("db=main\n")
    page.wait_for_url("**/?q=db%3Dmain")
    expect(page.locator("#jobs td .name")).to_have_text(["backup"])
    go(page, "backup")
    page.get_by_text("The whole spec").click()
    dialog = fill_in(page, "Pause", {"For how long": "soon", "Reason": "half a"})
    scrolled = page.evaluate("scrollTo(0, 120), scrollY")
    ns.constraint("new", jobs=["backup"])
    expect(page.locator("#rules")).to_contain_text("constraint new")
    page.keyboard.type(" thought")
    assert page.evaluate("[scrollY, document.querySelector('#spec').open]") == [scrolled, True] and scrolled
    refused(dialog, "must be a duration")
    dialog.get_by_label("For how long").fill("1h")
    confirm(dialog, "Paused backup")
    assert [each["spec"]["reason"] for each in ns.list("JobPolicy")] == ["half a thought"]
    confirm(fill_in(page, "Resume"), "Resumed backup")
    confirm(fill_in(page, "Exclude a node", {"Node": "node-2"}), "stay off node-2")

    go(page, "Policies")
    expect(page.locator("#policies")).to_contain_text("Keeps off node-2")
    confirm(fill_in(page, "Lift"), "Lifted exclude-node-2")
    assert ns.list("JobPolicy") == []
    confirm(fill_in(page, "Pause all", {"Reason": "upgrade"}), f"Paused every job in {ns.name}")

    set_node(ns.kube, ns.name, ready="Unknown")
    go(page, "Overview")
    expect(page.locator("#attention")).to_contain_text("upgrade")
    go(page.locator("#attention li", has_text="Stuck hold"), "migrate-1")
    dialog = fill_in(page, "Release", {"How do you know": "the rack is off"})
    expect(dialog).to_contain_text("may still be running")
    dialog.get_by_role("checkbox").check()
    confirm(dialog, "Released")
    assert record("migrate-1")["orders"]["release"] == "the rack is off"
    ns.delete("Node", ns.name)


def test_slices_topics_and_workers(ns, operator, api, page):
    ns.job("load", worker={}, slices={"start": "2026-01-01T00:00:00Z", "end": "2026-01-01T01:00:00Z", "step": "1h"})
    ns.job("ship", suspend=True, messages={"topic": "orders"})
    api.post("/topics/orders/messages", json={"messages": [{"body": MARKUP}]}).raise_for_status()
    worker = Worker(ns, operator, ["load"])
    eventually(worker.claim)
    worker.finish("Failed")
    ns.wait("load", "JobDefinition", lastResult="Failed")

    page.goto(f"/jobs/{ns.name}/load")
    expect(page.locator("#coverage .chart rect.bad")).to_have_count(1)
    dialog = fill_in(page, "Backfill", {"From": "2025-12-31T20:00"})
    dialog.get_by_role("button", name="Preview").click()
    expect(dialog).to_contain_text("This would run 5 slices")
    assert api.get("/jobs/load/coverage").json()["backfills"] == []
    confirm(dialog, "Backfilling 5 slices")
    confirm(fill_in(page, "Cancel"), "Cancelled the backfill")
    confirm(fill_in(page, "Move the cursor", {"The next slice": "2026-01-02T00:00"}), "Moved the cursor")
    coverage = api.get("/jobs/load/coverage").json()
    assert (coverage["status"]["cursor"], coverage["backfills"][0]["cancelled"]) == ("2026-01-02T00:00:00Z", True)

    go(page, "Topics")
    go(page, "orders")
    expect(page.locator("#pending")).to_contain_text(MARKUP)
    go(page, "ship")
    expect(page.locator("#figures")).to_contain_text("1 in orders")
    refused(fill_in(page, "Resume"), "suspend: true in its definition")
    page.keyboard.press("Escape")

    go(page, "Workers")
    confirm(fill_in(page, "Disable"), "Disabled box")
    assert worker.report()["disabled"]
    confirm(fill_in(page, "Enable"), "Enabled box")
    assert not worker.report()["disabled"]
    worker.post("claims/reports", worker=worker.identity, settled=worker.number, draining=True)


def test_a_viewer_is_told_what_they_may_not_do(ns, enter, tmp_path):
    ns.job("backup")
    page = enter(ns.kube.write_kubeconfig(tmp_path / "viewer", ns.name, ns.account("viewer", "jobgate-view")))
    expect(page.locator(".scope")).to_have_text(ns.name)
    expect(page.locator("#denied")).to_contain_text("--service-account")
    go(page, "backup")
    refused(fill_in(page, "Run"), "You lack a right")
    assert ns.list("JobRun") == []


def test_without_the_operator_kubernetes_tells_what_it_can(ns, kubelet, operator, enter, cluster):
    ns.job("backup")
    ns.run("backup-1")
    kubelet.start("backup-1")
    ns.wait("backup-1", phase="Running")
    operator.stop()
    page = enter(cluster.kubeconfig)
    expect(page.locator(".scope")).to_have_text("All namespaces")
    for path, shown in (
        ("/", "backup"),
        ("/timeline", "backup-1"),
        ("/workers", "Only the operator knows"),
        ("/constraints", "Constraints"),
        ("/topics", "No topics"),
        ("/errors", "No failures"),
        (f"/jobs/{ns.name}/backup", "backup-1"),
        (f"/runs/{ns.name}/backup-1", "node-1"),
    ):
        page.goto(f"{path}?namespace={ns.name}")
        expect(page.locator("#away")).to_contain_text("The operator is away")
        expect(page.locator("#page")).to_contain_text(shown)
    operator.start()
    expect(page.locator("#away")).to_have_count(0)


def test_only_the_link_lets_one_in_and_only_its_pages_act(ns, cluster, operator):
    ns.job("backup")
    with console(cluster.kubeconfig, "--url", operator.url, "-n", ns.name) as link:
        origin = link.partition("/enter")[0]
        user, other = (httpx.Client(base_url=origin, trust_env=False, timeout=60) for _ in range(2))
        assert [other.get(path).status_code for path in ("/", "/enter", "/enter?token=é")] == [403] * 3
        cookie = user.get(link).headers["Set-Cookie"]
        assert cookie.startswith(f"jobgate-{httpx.URL(link).port}=") and "HttpOnly" in cookie and "Strict" in cookie
        assert other.get(link).status_code == 403
        assert user.get("/", headers={"Host": "other.test"}).status_code == 403

        home = user.get("/")
        assert "default-src 'none'; script-src 'self'" in home.headers["Content-Security-Policy"]
        good = {"Origin": origin, "X-CSRF-Token": home.text.partition('name="csrf" content="')[2].partition('"')[0]}
        pause = f"/jobs/{ns.name}/backup/pause"
        for name in good:
            assert user.post(pause, headers={**good, name: "http://other.test"}).status_code == 403
            assert user.post(pause, headers={name: good[name]}).status_code == 403
        assert other.post(pause, headers=good).status_code == 403
        assert ns.list("JobPolicy") == []
        assert user.post(pause, headers=good).status_code == 200

        for path, status in {
            "/nowhere": 404,
            f"/jobs/{ns.name}/none": 404,
            f"/runs/{ns.name}/none": 404,
            "/?page=x": 400,
            "/?show=x": 400,
            "/?namespace=..": 400,
            "/timeline?window=1y": 400,
            "/errors?page=x": 400,
        }.items():
            assert user.get(path).status_code == status, path
