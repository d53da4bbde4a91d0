"""Chains, events, lateness and dependent slices in the web console."""

import pytest
from playwright.sync_api import expect

from tests.integration.console.test_console import MARKUP, browser, confirm, enter, fill_in, go, page, preview  # noqa: F401
from tests.integration.console.test_locks import expect_sound_page, fact
from tests.support.kube import eventually

# The fixtures of test_console.py are imported, so each test's argument hides one.
# ruff: noqa: F811

pytestmark = pytest.mark.parallel


def work(worker, result="Succeeded", **verdict):
    """Ends the worker's next runs, and returns the context of the first."""
    claimed = eventually(worker.claim)
    worker.report(update={"data": {"file": MARKUP}})
    worker.finish(result, **verdict)
    return claimed[0]


def test_a_chain_from_its_failure_to_its_repair(ns, new_worker, page):
    def node(name):
        return page.locator(f'[id="node-{ns.name}/{name}"]')

    parents = {"transform": ["export"], "enrich": ["export"], "ping": ["pong"], "pong": ["ping"], "orphan": ["gone"]}
    for name, jobs in parents.items():
        ns.job(name, worker={}, after={"jobs": jobs})
    ns.job("export", worker={})
    ns.job("report", worker={}, after={"jobs": ["transform", "enrich"]}, lateAfter="1s")
    ns.job("tell", worker={}, events={"jobs": ["enrich"], "types": ["Failed"], "interval": "0s"})
    ns.wait("tell", "JobDefinition", state="Idle")
    others, enricher, teller = new_worker("export", "transform", "report"), new_worker("enrich"), new_worker("tell")
    ns.run("export-1")
    work(others)
    work(others)
    failed = work(enricher, "Failed", message=MARKUP)["run"]
    told = work(teller)["run"]
    eventually(lambda: ns.status("report", "JobDefinition").get("late"))

    page.reload()
    expect(page.locator("#attention li", has_text="Late")).to_contain_text("report")
    go(page, "Dependencies")
    for name, words in {"export": "✓ Succeeded", "enrich": "✕ Failed", "report": "Late", "gone": "Missing"}.items():
        expect(node(name)).to_contain_text(words)
    expect(page.locator(".card", has=node("ping"))).to_contain_text("cycle")
    expect(page.locator(".edge.bad")).to_have_count(1)
    expect(page.locator("#subscribers")).to_contain_text("enrich")
    expect_sound_page(page)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    node("report").click()
    expect(page.locator("#late")).to_be_visible()
    expect(fact(page, "Parents").get_by_role("link")).to_have_text(["enrich", "transform"])
    page.set_viewport_size({"width": 1200, "height": 600})

    page.goto(f"/runs/{ns.name}/{told}")
    expect(page.locator("#events")).to_contain_text(MARKUP)
    expect_sound_page(page)
    go(page.locator("#events"), failed)
    expect(fact(page, "Parents")).to_have_text("export-1")
    expect(page.locator("#data-of-export")).to_contain_text(MARKUP)
    expect(page.locator("#chain tbody tr")).to_have_count(4)
    expect_sound_page(page)
    page.locator("#chain tr", has_text="Skipped").get_by_role("link").first.click()
    expect(page.locator("#message")).to_contain_text("ParentFailed")
    expect(page.get_by_role("button", name="Rerun")).to_have_count(0)
    go(page, "See that run")
    expect(page.locator("h1")).to_contain_text(failed)
    confirm(fill_in(page, "Rerun"), "Requested enrich-")
    work(enricher)
    report = work(others)["run"]
    expect(page.locator("#chain header")).to_contain_text("Succeeded")
    expect(fact(page, "Children")).to_have_text(report)


def test_a_blocked_rollup_and_a_backfill_with_no_downstream_work(ns, new_worker, api, page):
    hours = {"start": "2026-01-01T00:00:00Z", "end": "2026-01-01T02:00:00Z"}
    ns.job("load", worker={}, slices=hours | {"step": "1h"})
    ns.job("rollup", worker={}, slices=hours | {"step": "2h", "after": ["load"]})
    worker = new_worker("load", "rollup")
    work(worker)
    work(worker, "Failed")

    page.goto(f"/jobs/{ns.name}/rollup")
    expect(fact(page, "Blocked")).to_have_text("2026-01-01 00:00:00 to 2026-01-01 02:00:00")
    expect(fact(page, "Waits for")).to_contain_text("2026-01-01 01:00:00 to 2026-01-01 02:00:00")
    expect(page.locator("#coverage .chart rect.blocked")).to_have_count(1)
    go(fact(page, "Waits for"), "load")
    expect(fact(page, "Gaps").last).to_contain_text("01:00:00")
    confirm(preview(fill_in(page, "Backfill"), "1 dependent slice would run too: 1 of rollup"), "Backfilling 1 slice")
    assert [work(worker)["job"] for _ in range(2)] == ["load", "rollup"]
    eventually(lambda: api.get("/jobs/rollup/coverage").json()["done"])

    dialog = fill_in(page, "Backfill", {"From": "2026-01-01T01:00"})
    dialog.get_by_label("Which slices").select_option("Rerun")
    dialog.get_by_label("No downstream work").check()
    preview(dialog, "1 dependent slice would be left as a gap: 1 of rollup")
    confirm(dialog, "Backfilling 1 slice")
    work(worker)
    go(fact(page, "Children"), "rollup")
    expect(page.locator("#coverage .chart rect.bad")).to_have_count(1)
