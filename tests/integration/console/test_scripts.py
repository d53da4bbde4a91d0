"""What the console's scripts do in Chromium. The Client gives fixed answers, so these need no cluster."""

import asyncio
import threading
from contextlib import contextmanager

import pytest
from aiohttp import web
from playwright.sync_api import expect

from jobgate import Client, RunView
from jobgate.console.guard import LOOPBACK, Guard
from jobgate.console.server import make_app
from jobgate.console.source import Source
from jobgate.core.run import lifecycle
from jobgate.protocol.runs import AttemptLog
from sandbox.host import free_ports
from tests.integration.console.test_console import browser, fill_in, refused  # noqa: F401
from tests.unit import builders
from tests.unit.cli.fixed_client import RUNS, job_view, use_fixed_answers

# The fixture of test_console.py is imported, so the argument hides it.
# ruff: noqa: F811

pytestmark = pytest.mark.parallel


@contextmanager
def serving(port):
    """Yields the link of a console in this process."""
    guard, loop = Guard(port), asyncio.new_event_loop()
    runner = web.AppRunner(make_app(Source(Client("ns"), "ns"), guard), shutdown_timeout=1)
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        asyncio.run_coroutine_threadsafe(runner.setup(), loop).result()
        asyncio.run_coroutine_threadsafe(web.TCPSite(runner, LOOPBACK, port).start(), loop).result()
        yield guard.link
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


@pytest.fixture
def answer(monkeypatch, tmp_path):
    """Sets what a method of the Client returns. Returns the list that gets the keyword arguments of its calls."""

    def set_answer(method, value):
        calls = []
        monkeypatch.setattr(Client, method, lambda *_, **given: calls.append(given) or value)
        return calls

    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    use_fixed_answers(monkeypatch)
    set_answer("scheduled_policies", [])
    set_answer("job", job_view("a", parameters={"tables": ""}))
    return set_answer


@pytest.fixture
def port():
    return free_ports(1)[0]


@pytest.fixture
def tab(browser, port, answer):
    faults = []
    with browser.new_context(base_url=f"http://{LOOPBACK}:{port}", permissions=["clipboard-write"]) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        yield page
    assert faults == []


def sign_in(tab, link, path):
    tab.goto(link)
    expect(tab).to_have_title("Overview · jobgate")
    tab.goto(path)


def paste(field, text):
    field.page.evaluate("text => navigator.clipboard.writeText(text)", text)
    field.press("ControlOrMeta+a")
    field.press("ControlOrMeta+v")


def update(tab):
    """Asks for a live update now."""
    tab.dispatch_event("body", "visibilitychange", {"bubbles": True})


def test_pasted_lines_stay_lines_and_a_press_before_the_next_page_sends_nothing(tab, port, answer):
    requests = answer("submit", RunView.of_record(RUNS[1]))
    with serving(port) as link:
        sign_in(tab, link, "/jobs/ns/a")
        dialog = fill_in(tab, "Run")
        tables = dialog.get_by_label("tables")
        paste(tables, "orders\n")
        expect(tables).to_have_value("orders")
        paste(tables, "orders\r\nusers")
        # With this status the browser stays on the old page, as it does while the next one loads.
        tab.route("**/runs/**", lambda route: route.fulfill(status=204))
        with tab.expect_response("**/runs/**"):
            dialog.get_by_role("button", name="Run").dblclick()
        dialog.get_by_role("button", name="Run").click()
        assert dialog.get_by_role("alert").inner_text() == "Working…"
        tab.reload()
        expect(tab.locator("#toast")).to_contain_text("Requested waits")
        expect(dialog).to_have_count(0)
    assert [each["parameters"] for each in requests] == [{"tables": "orders\nusers"}]


def test_typed_text_lasts_until_the_form_is_closed_or_the_session_ends(tab, port):
    with serving(port) as link:
        sign_in(tab, link, "/jobs/ns/a")
        dialog = fill_in(tab, "Run", {"tables": "orders\nusers"})
        dialog.get_by_label("Priority").select_option("ForceExecution")
        for leave_and_return in ([tab.reload], [tab.go_back, tab.go_forward]):
            for step in leave_and_return:
                step()
            expect(dialog.get_by_label("tables")).to_have_value("orders\nusers")
            expect(dialog.get_by_label("Priority")).to_have_value("ForceExecution")
        tab.keyboard.press("Escape")
        expect(fill_in(tab, "Run").get_by_label("tables")).to_have_value("")
        dialog.get_by_label("Reason").fill("for my eyes")

    with serving(port) as link:
        refused(dialog, "The console refused this, and did nothing")
        sign_in(tab, link, "/jobs/ns/a")
        expect(fill_in(tab, "Run").get_by_label("Reason")).to_have_value("")
        assert "for my eyes" not in tab.evaluate("JSON.stringify(sessionStorage)")


def test_a_second_enter_does_not_abort(tab, port, answer):
    aborts = answer("abort", RunView.of_record(RUNS[2]))
    with serving(port) as link:
        sign_in(tab, link, "/runs/ns/waits")
        tab.get_by_role("button", name="Abort").focus()
        for key in ("Enter", "Enter", "Tab", *"why", "Enter"):
            tab.keyboard.press(key)
        expect(tab.locator("#toast")).to_contain_text("failed is Failed")
    assert aborts == [{"reason": "why"}]


@pytest.mark.parametrize("scrolled_up", [False, True])
def test_a_log_follows_or_keeps_its_place_until_after_the_run_has_failed(tab, port, answer, scrolled_up):
    def lines(count):
        return "".join(f"line {number}\n" for number in range(count))

    def shows(count):
        update(tab)
        expect(log).to_contain_text(f"line {count - 1}")
        return log.evaluate("log => log.scrollHeight - log.clientHeight - log.scrollTop < 2 ? 'end' : log.scrollTop")

    run, log = builders.running("long"), tab.locator(".log")
    answer("record", run)
    answer("log_tails", {})
    with serving(port) as link:
        sign_in(tab, link, "/runs/ns/long")
        answer("log_tails", {"main": lines(100)})
        assert shows(100) == "end"
        if scrolled_up:
            log.evaluate("log => log.scrollTop = 300")
        answer("log_tails", {"main": lines(150)})
        assert shows(150) == (300 if scrolled_up else "end")
        answer("saved_logs", [AttemptLog(attempt=1, text=lines(160))])
        answer("record", lifecycle.end_attempt(run, lifecycle.failed("Error", "it broke"), builders.at(5)))
        assert shows(160) == (300 if scrolled_up else "end")
