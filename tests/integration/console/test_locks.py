"""Keys and JobHolds in the web console."""

import pytest
from playwright.sync_api import expect

from jobgate import Client
from tests.integration.console.test_console import MARKUP, browser, confirm, enter, fill_in, go, page  # noqa: F401

pytestmark = pytest.mark.parallel

# The fixtures of test_console.py are imported, so each test's argument hides one.
# ruff: noqa: F811

ODD_KEY = ' <b>a/b</b> &x=1#?%2F+"é '
TENANT = {"parameters": {"tenant": ""}, "concurrencyKey": "tenant", "whenBusy": "Queue"}


@pytest.fixture
def client(ns, cluster, operator):
    with Client(ns.name, kubeconfig=cluster.kubeconfig, url=operator.url) as client:
        yield client


@pytest.fixture
def tenants(ns):
    ns.job("migrate", **TENANT, requiredParameters=["tenant"], holdAfterFailure=True)
    ns.job("backup", **TENANT)
    ns.job("report")
    ns.constraint("db", jobs=["backup", "migrate"], shared={"jobs": ["report"]}, concurrencyKey="tenant")


def fact(within, title):
    return within.locator(f'dt:text-is("{title}") + dd')


def expect_sound_page(page):
    """Users' text has not become markup, and every link leads to a page."""
    expect(page.locator("main img, main bdi *")).to_have_count(0)
    for link in set(page.locator("main a").evaluate_all("links => links.map(each => each.getAttribute('href'))")):
        assert page.request.get(link).ok, link


def test_keys_and_a_hold_after_a_failure(ns, kubelet, tenants, page):
    ns.run("migrate-1", parameters={"tenant": "acme"})
    kubelet.start("migrate-1")
    go(page, "migrate")
    expect(fact(page, "Key")).to_have_text("tenant, with at most 1 run at once for each value")
    expect(fact(page, "Required")).to_have_text("tenant")
    expect(fact(page, "After a failure")).to_contain_text("keeps other jobs out")
    dialog = fill_in(page, "Run", {"tenant (required)": ODD_KEY})
    expect(dialog.get_by_label("tenant")).to_have_attribute("required", "")
    confirm(dialog, "Requested migrate-")
    assert fact(page, "Key").text_content() == ODD_KEY
    failing = page.title().split()[0]
    kubelet.start(failing)
    go(page, "migrate")
    expect(fact(page, "Running")).to_have_text("2")

    kubelet.finish("migrate-1")
    kubelet.finish(failing, 3)
    expect(page.locator("#history tbody tr")).to_have_count(2)
    page.locator("#history tr", has_text=failing).locator(".key a").click()
    expect(page.locator("#history .name")).to_have_text([failing])
    expect(page.get_by_role("searchbox")).to_have_value(ODD_KEY)
    expect(page.locator("#holds")).to_contain_text("HeldAfterFailure")
    page.get_by_role("searchbox").fill("acme")
    page.keyboard.press("Enter")
    expect(page.locator("#history .name")).to_have_text(["migrate-1"])
    expect(page.locator("#holds")).to_have_count(0)

    ns.run("backup-1", parameters={"tenant": ODD_KEY})
    go(page, "Constraints")
    expect(fact(page, "Shared")).to_have_text("report")
    expect(fact(page, "Without the key")).to_contain_text("report")
    expect(page.locator("tbody td")).to_contain_text([ODD_KEY, "HeldAfterFailure", "backup-1"])
    go(page, "See the hold")
    expect(fact(page, "Failed run")).to_have_text(failing)
    expect(page.locator("#waiting")).to_contain_text("backup-1")
    expect_sound_page(page)

    go(page, "Overview")
    expect(page.locator("#attention")).to_contain_text("Held after failure")
    expect_sound_page(page)
    confirm(fill_in(page, "Rerun"), "Requested migrate-")
    kubelet.finish(page.title().split()[0])
    kubelet.finish("backup-1", 0)
    go(page, "Overview")
    expect(page.locator("#calm")).to_be_visible()


def test_holds_of_people(ns, kubelet, tenants, client, page):
    by_hand = client.hold_until_released("db", key=ODD_KEY, reason=MARKUP)
    with client.hold("db", key="acme", reason="fixing an index"):
        ns.run("backup-1", parameters={"tenant": ODD_KEY})
        expect(page.locator("#holds")).to_contain_text(f"held by {by_hand.requested_by}: {MARKUP}")
        go(page, "Constraints")
        go(page, "On the timeline")
        expect(page.locator(".lane", has_text="db (hold)").locator("rect.held")).to_have_count(2)
        expect_sound_page(page)
        page.locator(".lane a", has_text="fixing an index").locator("rect").click()
        expect(page.locator("#actions > div > button")).to_have_text(["Abort"])
        confirm(fill_in(page, "Abort"), "is Stopping")
    expect(page.locator("h1")).to_contain_text("Aborted")
    expect(page.locator("#actions button, #log")).to_have_count(0)

    page.goto(f"/runs/{ns.name}/backup-1")
    go(page.locator("#message"), "See the hold")
    expect(fact(page, "Who")).to_have_text(by_hand.requested_by)
    expect(fact(page, "Why")).to_have_text(MARKUP)
    expect_sound_page(page)
    expect(page.locator("#actions > div > button")).to_have_text(["Release"])
    dialog = fill_in(page, "Release", {"Reason": "done"})
    dialog.get_by_role("checkbox").check()
    confirm(dialog, f"Released {by_hand.name}")
    kubelet.finish("backup-1")
