"""How the pages look in Chromium. The Client gives fixed answers, so these need no cluster."""

import threading
import time
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from playwright.sync_api import expect

from jobgate import Client
from jobgate.console import source
from jobgate.console.read_cache import ReadCache
from tests.integration.console.long_names import PAGES, use_long_names
from tests.integration.console.test_console import browser, go  # noqa: F401
from tests.integration.console.test_scripts import answer, port, serving, sign_in, tab, update  # noqa: F401
from tests.unit import builders
from tests.unit.cli import fixed_client
from tests.unit.cli.fixed_client import job_view, worker

# The fixtures of other files are imported, so each test's argument hides one.
# ruff: noqa: F811

pytestmark = pytest.mark.parallel

# The picture of the dependencies may scroll, and the last column of the overview is cut on purpose.
OUT_OF_SIGHT = """() => [...document.querySelectorAll("body *")]
  .filter((each) => !each.closest(".graph, svg *, .clip, .skip, .unseen"))
  .filter((each) => each.getBoundingClientRect().right > innerWidth
    || (getComputedStyle(each).overflowX !== "visible" && each.scrollWidth > each.clientWidth + 1))
  .map((each) => each.outerHTML.slice(0, 120))"""
TOO_SMALL = """() => [["button, select, summary, input:not([type=checkbox]), nav a", 44], ["main a:not(svg a)", 24]]
  .flatMap(([selector, least]) => [...document.querySelectorAll(selector)].filter((each) => {
    const { width, height } = each.getBoundingClientRect();
    return each.checkVisibility() && Math.min(width, height) < least;
  }))
  .map((each) => each.outerHTML.slice(0, 120))"""


def test_long_names_fit_on_every_page_and_a_phone_has_large_targets(tab, port, monkeypatch):
    use_long_names(monkeypatch)
    with serving(port) as link:
        sign_in(tab, link, "/")
        for path in PAGES:
            assert tab.goto(path).ok, path
            for width in (1280, 900, 390):
                tab.set_viewport_size({"width": width, "height": 800})
                assert tab.evaluate(OUT_OF_SIGHT) == [], (path, width)
            assert tab.evaluate(TOO_SMALL) == [], path


def test_the_overview_and_the_workers(tab, port, answer):
    def failed(number):
        status = {"lastResult": "Failed", "lastRun": "failed", "lastFinishedAt": builders.at(number)}
        return job_view(f"j{number}", status).but(labels={"env": "production" if number else "prod"})

    now = datetime.now(UTC)
    answer("jobs", [failed(number) for number in range(5)])
    answer("workers", [worker("worker-1", now, draining=True), worker("worker-2", now - timedelta(minutes=1))])
    with serving(port) as link:
        sign_in(tab, link, "/")
        expect(tab.locator("#attention li[id^=Failing] .name")).to_have_text(["j4", "j3", "j2", "j1"])
        tab.goto("/?q=env=prod")
        expect(tab.locator("#jobs td .name")).to_have_text(["j0"])
        go(tab, "Workers")
        expect(tab.locator("#workers code")).to_have_text(["worker-1", "worker-2"])
        expect(tab.locator("#workers .badge")).to_contain_text(["Stopped", "Silent"])


def test_a_long_queue_is_shown_from_its_front_and_says_that_it_is_cut(tab, port, answer, monkeypatch):
    queue = [builders.queued(f"r{number}", key="k") for number in range(500)]
    monkeypatch.setattr(fixed_client, "RUNS", queue[::-1])
    answer("queue", queue)
    with serving(port) as link:
        sign_in(tab, link, "/")
        for path, listed, notice in (
            ("/constraints", 'dt:text-is("Waiting") + dd .name', "and 490 more"),
            ("/jobs/ns/a?key=k", "#active .name", "more runs are left out"),
            ("/timeline", "#waiting .name", "the next 20 of 500"),
        ):
            tab.goto(path)
            assert tab.locator(listed).all_inner_texts()[:10] == [f"r{number}" for number in range(10)]
            expect(tab.locator("#page")).to_contain_text(notice)
        expect(tab.locator("#queue-cut")).to_contain_text("only the next 500 in line")
        go(tab, "Show more")
        expect(tab.locator("#waiting .name")).to_have_count(500)


def test_a_page_says_when_its_list_is_old(tab, port, monkeypatch):
    skipped, answered, before = [], threading.Event(), Client("ns").policies()

    def policies(*_, **__):
        return [] if skipped and answered.wait(60) else before

    monkeypatch.setattr(Client, "policies", policies)
    monkeypatch.setattr(source, "ReadCache", partial(ReadCache, lambda: time.monotonic() + sum(skipped)))
    with serving(port) as link:
        sign_in(tab, link, "/policies")
        skipped.append(240)
        update(tab)
        expect(tab.locator("#old")).to_contain_text("Part of this page is 4m")
        answered.set()
        expect(tab.locator("#policies")).to_contain_text("No policy is in force")
        expect(tab.locator("#old")).to_have_count(0)
