"""The web console in Chromium, against a real API server and operator."""

import json
import shlex
from contextlib import ExitStack

import httpx
import pytest
from playwright.sync_api import expect

from jobgate import Client
from tests.support.console import PATIENCE_MS, chromium, console
from tests.support.kube import eventually
from tests.support.kubelet import set_node
from tests.support.worker import Worker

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


def preview(dialog, words):
    dialog.get_by_role("button", name="Preview").click()
    expect(dialog.get_by_role("alert")).to_contain_text(words)
    return dialog


def confirm(dialog, outcome):
    dialog.locator("button.primary, button.danger").click()
    expect(dialog.page.locator("#toast")).to_contain_text(outcome)


def refused(dialog, words):
    dialog.locator("button.primary, button.danger").click()
    expect(dialog.get_by_role("alert")).to_contain_text(words)


@pytest.mark.parallel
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


@pytest.mark.parallel
def test_policies_release_and_updates_that_keep_the_place(ns, kubelet, page, record):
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
    assert [each["spec"]["reason"] for each in ns.policies()] == ["half a thought"]
    confirm(fill_in(page, "Resume"), "Resumed backup")
    confirm(fill_in(page, "Exclude a node", {"Node": "node-2"}), "stay off node-2")

    go(page, "Policies")
    expect(page.locator("#policies")).to_contain_text("Keeps off node-2")
    confirm(fill_in(page, "Lift"), "Lifted exclude-node-2")
    assert ns.policies() == []
    confirm(fill_in(page, "Pause all", {"Reason": "upgrade"}), f"Paused every job in {ns.name}")

    set_node(ns.kube, ns.name, ready="Unknown")
    go(page, "Overview")
    expect(page.locator("#attention")).to_contain_text("upgrade")
    go(page.locator("#attention li", has_text="No evidence"), "migrate-1")
    dialog = fill_in(page, "Release", {"How do you know": "the rack is off"})
    expect(dialog).to_contain_text("may still be running")
    dialog.get_by_role("checkbox").check()
    confirm(dialog, "Released")
    assert record("migrate-1")["orders"]["release"] == "the rack is off"
    ns.delete("Node", ns.name)


@pytest.mark.parallel
def test_resume_leaves_another_users_pause_until_told(ns, page, tmp_path):
    ns.job("backup")
    bob = ns.account("bob", "jobgate-view", "jobgate-edit")
    with Client(kubeconfig=ns.kube.write_kubeconfig(tmp_path / bob, ns.name, bob)) as client:
        (his,) = client.pause("backup", reason=MARKUP)
    ns.wait("backup", "JobDefinition", state="Suspended")

    page.goto(f"/jobs/{ns.name}/backup")
    expect(page.locator("#rules")).to_contain_text(f"made by {his.made_by}")
    confirm(fill_in(page, "Pause", {"Reason": MARKUP}), "Paused backup")
    assert len(ns.policies()) == 2
    expect(page.locator("#rules li")).to_have_count(2)
    dialog = fill_in(page, "Resume")
    refused(dialog, f"still suspended by policy {his.name} of {his.made_by} ({MARKUP})")
    assert [each["metadata"]["name"] for each in ns.policies()] == [his.name]
    dialog.get_by_role("checkbox").check()
    confirm(dialog, "Resumed backup")
    assert ns.policies() == []


@pytest.mark.parallel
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
    preview(dialog, "This would run 5 slices")
    assert api.get("/jobs/load/coverage").json()["backfills"] == []
    confirm(dialog, "Backfilling 5 slices")
    confirm(fill_in(page, "Cancel"), "Cancelled the backfill")
    dialog = fill_in(page, "Move the cursor", {"The next slice": "2026-01-02T00:00"})
    confirm(preview(dialog, "23 slices would be skipped"), "Moved the cursor")
    coverage = api.get("/jobs/load/coverage").json()
    assert (coverage["status"]["cursor"], coverage["backfills"][0]["cancelled"]) == ("2026-01-02T00:00:00Z", True)

    go(page, "Topics")
    go(page, "orders")
    expect(page.locator("#pending")).to_contain_text(MARKUP)
    go(page, "ship")
    expect(page.locator("#figures")).to_contain_text("1 in orders")
    expect(page.get_by_role("button", name="Resume")).to_have_count(0)

    go(page, "Workers")
    confirm(fill_in(page, "Disable"), "Disabled box")
    assert worker.report()["disabled"]
    confirm(fill_in(page, "Enable"), "Enabled box")
    assert not worker.report()["disabled"]
    worker.leave()


def busy_worker(ns, worker):
    (job,) = worker.identity["jobs"]
    ns.run(f"{job}-1")
    worker.claim()
    ns.wait(f"{job}-1", phase="Running")
    return worker


@pytest.mark.own_operator(namespaces=2)
def test_silent_workers_in_the_console_and_on_the_command_line(
    ns, new_namespace, new_worker, operator, database, page, jobgate, record
):
    """One test, since silence takes 30 s."""
    doomed = new_namespace()
    for job in ("resize", "thumb"):
        ns.job(job, worker={})
    ns.job("backup", labels={"db": "main"})
    ns.constraint("db", selector={"matchLabels": {"db": "main"}})
    ns.constraint("cache", selector={"matchLabels": {"db": "cache"}})
    doomed.job("resize", worker={})
    lost, last = new_worker("resize"), busy_worker(doomed, Worker(doomed, operator, ["resize"]))
    lost.identity["host"] = MARKUP
    busy_worker(ns, lost)

    def relabel(job, db):
        ns.patch("JobDefinition", job, {"metadata": {"labels": {"db": db}}})

    relabel("resize", "main")
    eventually(lambda: {"db": "main"} in ns.get("JobWorker", lost.id)["spec"]["jobs"][0]["labels"])
    relabel("resize", None)
    assert "is in contact" in jobgate(f"release --worker {lost.id} --reason impatient", 10).stderr
    assert "there is no worker nobody" in jobgate("release --worker nobody --reason gone", 6).stderr

    database.client.drop_database(database)
    ns.run("backup-1")
    ns.wait("backup-1", reason="Recovering", message=lost.id)
    recorded, old = busy_worker(ns, new_worker("thumb")), new_worker("other")
    assert old.send("claims", worker=old.identity, number=1, free=1).status_code == 409
    relabel("thumb", "cache")
    eventually(lambda: record("thumb-1").get("laterLabels"))
    relabel("thumb", None)
    assert lost.id in jobgate("release backup-1 --reason impatient", 10).stderr
    assert f"not checked: what worker {ns.name}/{lost.id} may be running of resize" in jobgate("audit").stderr
    page.goto("/constraints")
    expect(page.locator(f'[id="constraint-{ns.name}/cache"] .facts > div', has_text="Held by")).to_contain_text(
        "thumb-1"
    )
    # No controller empties a namespace here.
    doomed.delete("Namespace", doomed.name)
    for kind in ("JobWorker", "JobDefinition", "JobRun"):
        doomed.delete(kind)

    for run in ("backup-1", "resize-1", "thumb-1"):
        ns.wait(run, reason="NoEvidence")
    for namespace, worker in ((ns, lost), (ns, recorded), (doomed, last)):
        namespace.wait(worker.id, "JobWorker", state="NoEvidence")
    command = f"jobgate release --worker {lost.id} -n {ns.name} --reason '...'"
    for run in ("backup-1", "resize-1"):
        assert command in jobgate(f"release {run} --reason off", 10).stderr
        assert "release" not in ns.get("JobRun", run)["spec"]
        assert jobgate(f"why {run}").stdout.endswith(f"  {command}\n")
        assert "NoEvidence (waits for a worker)" in jobgate(f"status {run}").stdout
    assert jobgate("history").stdout.count("(waits for a worker)") == 1
    listed = jobgate("workers").stdout
    assert command in listed and f"{old.id}: worker box uses an older protocol" in listed
    assert next(row for row in listed.splitlines() if recorded.id in row).split()[4] == "NoEvidence"
    problems = [each for each in json.loads(jobgate("doctor -o json", 11).stdout) if each["level"] != "OK"]
    # The operators of other tests may lead at the same time.
    checks = sorted(each["check"] for each in problems if each["check"] != "Leaders")
    assert checks == ["JobConstraint", "JobWorker", "JobWorker", "Workers"]
    assert sum(command in each["message"] for each in problems) == 1

    expect(page.locator(f'[id="constraint-{ns.name}/db"] .facts > div', has_text="Held by")).to_contain_text(lost.id)
    go(page, "Overview")
    expect(page.locator("#attention .badge")).to_have_text(["?Silent worker", "?Silent worker", "!Worker problem"])
    expect(page.locator("#attention li", has_text=lost.id)).to_contain_text(MARKUP)
    for run in ("resize-1", "backup-1"):
        page.goto(f"/runs/{ns.name}/{run}")
        expect(page.locator("#awaited")).to_contain_text(lost.id)
        expect(page.get_by_role("button", name="Release")).to_have_count(0)
    page.locator("#awaited a").click()
    row = page.locator("tr:target")
    expect(row).to_contain_text(f"{MARKUP} {lost.id}")
    expect(page.locator("tr", has_text=old.id)).to_contain_text("older protocol")
    expect(page.locator("main img")).to_have_count(0)
    page.wait_for_load_state()
    row.get_by_role("button", name="Release").click()
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("This frees all that it holds: resize.")
    dialog.get_by_label("How do you know").fill("the rack is off")
    dialog.get_by_role("checkbox").check()
    confirm(dialog, f"Released {MARKUP}, which held resize")
    ns.wait("backup-1", phase="Starting")
    ns.wait("resize-1", reason="RecordLost")

    assert "which held thumb" in jobgate(f"release --worker {recorded.id} --reason {shlex.quote(MARKUP)}").stdout
    ns.wait("thumb-1", reason="Released", message=MARKUP)
    freed = json.loads(jobgate(f"release --worker {last.id} -n {doomed.name} --reason off -o json").stdout)
    assert freed["holding"] == ["resize"]
    eventually(lambda: doomed.list("JobWorker") == [], "the namespace to be free to go")


@pytest.mark.parallel
def test_a_viewer_is_told_what_they_may_not_do(ns, enter, tmp_path):
    ns.job("backup")
    page = enter(ns.kube.write_kubeconfig(tmp_path / "viewer", ns.name, ns.account("viewer", "jobgate-view")))
    expect(page.locator(".scope")).to_have_text(ns.name)
    expect(page.locator("#denied")).to_contain_text("--service-account")
    go(page, "backup")
    refused(fill_in(page, "Run"), "You lack a right")
    assert ns.list("JobRun") == []


def test_each_page_without_the_operator_and_a_disabled_worker_after_its_restart(
    ns, kubelet, operator, new_worker, enter, cluster
):
    ns.job("backup")
    ns.job("verify", after={"jobs": ["backup"]})
    ns.job("ship", worker={}, messages={"topic": "orders"})
    ns.job("load", suspend=True, slices={"start": "2026-01-01T00:00:00Z", "step": "1h"})
    ns.constraint("db", jobs=["backup", "verify"])
    ns.policy("freeze", jobs=["verify"], suspend=True, reason="an upgrade")
    ns.run("backup-1")
    kubelet.start("backup-1")
    ns.create("JobHold", "repair", {"constraint": "db", "reason": "an index"})
    worker = new_worker("ship")
    worker.report()
    for kind, name, phase in (("JobRun", "backup-1", "Running"), ("JobHold", "repair", "Queued")):
        ns.wait(name, kind, phase=phase)
    page = enter(cluster.kubeconfig)
    expect(page.locator(".scope")).to_have_text("All namespaces")
    page.goto(f"/workers?namespace={ns.name}")
    confirm(fill_in(page, "Disable"), "Disabled box")

    operator.stop()
    expect(page.locator("#workers")).to_contain_text("Only the operator knows")
    for path, shown in (
        ("/", "an upgrade"),
        ("/timeline", "backup-1"),
        (f"/timeline?constraint={ns.name}/db", "repair"),
        ("/constraints", "backup-1"),
        ("/holds", "an index"),
        ("/topics", "orders"),
        (f"/topics/{ns.name}/orders", "The messages cannot be read"),
        ("/errors", "No failures"),
        ("/activity", "The activity cannot be read"),
        (f"/jobs/{ns.name}/backup", "backup-1"),
        (f"/jobs/{ns.name}/load", "slices of 1h"),
        (f"/runs/{ns.name}/backup-1", "node-1"),
        (f"/runs/{ns.name}/repair", "an index"),
        ("/dependencies", "verify"),
        ("/policies", "an upgrade"),
        ("/workers", "Only the operator knows"),
    ):
        page.goto(f"{path}{'&' if '?' in path else '?'}namespace={ns.name}")
        expect(page.locator("#page")).to_contain_text(shown)
        # These two pages need only Kubernetes.
        expect(page.locator("#unreachable")).to_have_count(int(path not in ("/dependencies", "/policies")))

    operator.start()
    assert worker.report()["disabled"]
    expect(page.locator("#unreachable")).to_have_count(0)
    expect(page.locator("#workers .badge")).to_contain_text("Disabled")
    confirm(fill_in(page, "Enable"), "Enabled box")
    assert not worker.report()["disabled"]
    worker.leave()
    expect(page.locator("#workers .badge")).to_contain_text("Stopped")


@pytest.mark.parallel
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
        assert ns.policies() == []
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
