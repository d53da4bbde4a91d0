"""Who waits for whom, in Chromium against a real API server and operator."""

import pytest
from playwright.sync_api import expect

from tests.integration.console.test_console import browser, enter, go, page  # noqa: F401
from tests.integration.console.test_locks import expect_sound_page, fact
from tests.support.kube import eventually

# The fixtures of test_console.py are imported, so each test's argument hides one.
# ruff: noqa: F811

pytestmark = pytest.mark.parallel


def test_the_queue_and_who_blocked_whom_afterwards(ns, kubelet, page, api, jobgate, record):
    for job in ("backup", "migrate", "report"):
        ns.job(job, labels={"db": "main"})
    ns.constraint("db", selector={"matchLabels": {"db": "main"}})
    ns.policy("freeze", jobs=["bakcup"], suspend=True)
    ns.run("backup-1")
    kubelet.start("backup-1")
    ns.run("report-1")
    ns.wait("report-1", reason="Constraint")
    ns.run("migrate-1", priority="ForceExecution")
    ns.patch("JobDefinition", "backup", {"metadata": {"labels": {"db": None}}})
    ns.wait("db", "JobConstraint", members=["migrate", "report"])
    ns.wait("freeze", "JobPolicy", unmatched=["bakcup"])
    eventually(lambda: record("migrate-1") and record("migrate-1").get("waits"))
    for query, expected in (("limit=1", ["migrate-1"]), ("job=report", ["report-1"]), ("key=other", [])):
        assert [each["name"] for each in api.get(f"/queue?{query}").json()["runs"]] == expected

    go(page, "Policies")
    expect(page.locator("#policies")).to_contain_text("Warning There is no job named bakcup. It applies to no job.")
    expect_sound_page(page)
    go(page, "Constraints")
    expect(fact(page, "Waiting").locator(".name")).to_have_text(["migrate-1", "report-1"])
    go(page, "On the timeline")
    lanes = page.locator(".lane > .name")
    expect(lanes).to_have_text(["backup", "migrate", "report"])
    expect(page.locator("#waiting td:first-child")).to_have_text(["migrate-1", "report-1"])

    for run in ("backup-1", "migrate-1", "report-1"):
        kubelet.finish(run)
    longest = ns.wait("migrate-1", phase="Succeeded")["longestWait"]
    cause = "waiting for backup-1 (constraint db)"
    assert longest["message"] == cause
    assert cause in jobgate("status migrate-1").stdout and cause in jobgate("why migrate-1").stdout
    expect(page.locator(".lane rect.good")).to_have_count(3)
    expect(lanes).to_have_text(["backup", "migrate", "report"])
    expect(page.locator(".lane rect ~ .wait")).to_have_count(0)
    expect(page.locator(".lane", has_text="migrate-1").locator(".wait title").first).to_contain_text(cause)
    expect_sound_page(page)
    go(page.locator("#waits tr", has_text=cause), "migrate-1")
    expect(page).to_have_title("migrate-1 · jobgate")
    go(page.locator("#waits tr", has_text=cause), "See that run")
    expect(page).to_have_title("backup-1 · jobgate")
