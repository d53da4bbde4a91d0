import pytest

from jobgate.notify.wording import notifications
from tests.unit.notify.builders import AT, DAY, HOSTILE, context, event, storm


def first(given):
    return next(notifications(given))


def test_one_event_says_which_job_what_happened_why_and_how_to_go_on():
    assert first(context(event(key="eu", scheduled_time=AT))).body.splitlines() == [
        "shop/export failed at 2026-03-01T02:00:00Z: run export-x1, key eu, scheduled for 2026-03-01T02:00:00Z",
        "Error: main exited with code 1: disk full",
        "jobgate logs export-x1 -n shop",
        "jobgate rerun export-x1 -n shop",
    ]
    assert "slice 2026-03-01T02:00:00Z to 2026-03-02T02:00:00Z\n" in first(context(event(slice=DAY))).body


def test_a_link_to_the_log_is_whole_or_left_out_and_no_chat_reads_it_as_markup():
    linked = event(log_link="https://logs.example/?q=[a](b)&by=@here*")
    line = "https://logs.example/?q=%5Ba%5D(b)&by=%40here%2A"
    assert first(context(linked)).body.endswith(f"\nLog: {line}")
    assert first(context(linked, *(event("Late", job) for job in "bcd"))).body.endswith(f"\nLog of export-x1: {line}")
    assert {each.body.partition("https")[2] for each in notifications(context(linked))} == {line[5:], ""}


def test_a_message_links_to_the_hosted_console(monkeypatch):
    monkeypatch.setenv("JOBGATE_CONSOLE_URL", "https://jobs.test")
    assert "https://jobs.test/runs/shop/id-7" in first(context(event(run_id="id-7"))).body.splitlines()
    assert "https://jobs.test/runs/shop/id-1" in first(context()).body.splitlines()
    assert all("https://jobs.test/jobs/shop/job-0" in each.body for each in list(notifications(storm()))[:-1])


def test_a_reason_that_only_repeats_the_type_is_left_out():
    late = event("Late", run=None, reason="Late", message="it is suspended", commands=[])
    assert first(context(late)).body == "shop/export is late at 2026-03-01T02:00:00Z\nit is suspended"


@pytest.mark.parametrize(
    ("given", "severity", "title"),
    [
        (context(), "info", "shop/tell: test message from jobgate"),
        (context(event(count=7)), "failure", "shop/export failed (7 times)"),
        (context(event("Late")), "warning", "shop/export is late"),
        (context(event("NoEvidence", "hold:db")), "warning", "shop/hold:db is stuck with no evidence"),
        (context(event("Recovered")), "success", "shop/export recovered"),
        (context(event("Succeeded")), "success", "shop/export succeeded"),
        (context(event(), event("Recovered")), "failure", "shop/export: 2 events (1 failed, 1 recovered)"),
        (context(event("Recovered"), event("Late", "b")), "warning", "shop: 2 events (1 late, 1 recovered)"),
        (storm(), "failure", "shop: 1000 events (720 failed, 1 late, 1 recovered, 278 more)"),
    ],
)
def test_the_title_has_the_counts_and_the_worst_event_gives_the_severity(given, severity, title):
    assert {(each.severity, each.title) for each in notifications(given)} == {(severity, title)}


def test_a_storm_is_a_short_summary_of_the_worst_events():
    lines = first(storm()).body.splitlines()
    assert [each.split(":")[0] for each in lines[:10]] == [f"job-{n} failed (40 times)" for n in range(10)]
    assert lines[10:] == ["And 600 more events.", "jobgate logs job-0-x1 -n shop", "jobgate status -n shop"]
    assert max(map(len, lines)) < 160


def test_every_form_keeps_a_command_and_the_end_of_a_long_error():
    for each in notifications(context(event(message="Traceback " + "x" * 5000 + " disk full"))):
        assert "Error: Traceback" in each.body and "disk full\njobgate logs export-x1 -n shop" in each.body


def test_a_jobs_text_gets_no_line_of_its_own_and_no_control_character():
    for each in notifications(context(event(message=HOSTILE, key=HOSTILE, reason=HOSTILE))):
        assert each.title == "shop/export failed"
        assert all(line.isprintable() for line in each.body.split("\n"))
        assert "\njobgate abort" not in each.body
