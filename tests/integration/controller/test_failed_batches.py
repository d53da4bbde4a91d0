"""Failed batches and damaged records through the command and the console, against a real operator and MongoDB."""

import json
from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from tests.integration.console.test_console import (  # noqa: F401
    MARKUP,
    browser,
    enter,
    page,
)
from tests.integration.controller.test_triggers import live
from tests.support.kube import eventually


@pytest.fixture
def fail(ns, kubelet, jobgate):
    """Publishes each message, fails its batch, and returns the runs' names."""

    def run(*bodies):
        ns.job("ship", messages={"topic": "orders", "batchSize": 1}, maxConcurrent=len(bodies))
        jobgate("publish orders", stdin="\n".join(bodies))
        runs = {each["messages"][0]["body"]: each["run"] for each in live(ns, len(bodies))}
        for name in runs.values():
            kubelet.finish(name, 1)
        eventually(lambda: jobgate("topics").stdout.split()[3:] == ["orders", "0", str(len(bodies))])
        return [runs[body] for body in bodies]

    return run


@pytest.mark.parallel
def test_the_command_lists_reruns_and_discards_failed_batches(ns, kubelet, jobgate, fail):
    def failed():
        return json.loads(jobgate("topics orders --failed -o json").stdout)

    first, second = fail("a", "b")
    assert "exited with code 1" in jobgate("topics orders --failed").stdout
    jobgate("topics orders --discard", 2)
    assert "nothing was discarded" in jobgate(f"topics orders --discard {first} other", 6).stderr
    assert jobgate(f"topics orders --discard {first}").stdout == "discarded 1 failed batch of orders\n"

    rerun = jobgate("topics orders --rerun --all").stdout.strip()
    assert jobgate("topics orders --rerun --all").stdout == ""
    assert [(each["name"], each["rerun"], each["messages"][0]["body"]) for each in failed()] == [(second, rerun, "b")]
    kubelet.finish(live(ns)[0]["run"])
    eventually(lambda: failed() == [])


@pytest.mark.parallel
def test_the_console_shows_reruns_and_discards_failed_batches(ns, kubelet, fail, page):  # noqa: F811
    first, second = fail(MARKUP, "b")
    page.goto(f"/topics?namespace={ns.name}")
    page.get_by_role("link", name="orders").click()
    expect(page.locator("#failed pre").first).to_have_text(MARKUP)

    def press(run, label):
        row = page.get_by_role("row").filter(has_text=run)
        row.get_by_role("button", name=label).click()
        row.get_by_role("dialog").get_by_role("button", name=label).click()

    press(first, "Discard")
    expect(page.get_by_role("link", name=first)).to_have_count(0)
    press(second, "Rerun")
    expect(page.locator("#failed")).to_contain_text("Running again as")
    kubelet.finish(live(ns)[0]["run"])
    expect(page.locator("#failed")).to_have_count(0)


def test_a_damaged_record_and_an_old_time_show_and_the_hold_is_released(ns, jobgate, operator, database, page):  # noqa: F811
    ns.job("backup", whenBusy="Queue")
    running, waiting = (jobgate("run backup").stdout.strip() for _ in range(2))
    live(ns)
    operator.stop()
    for name, change in ((running, {"attempts": 5}), (waiting, {"startBy": datetime(9001, 1, 1, 4, tzinfo=UTC)})):
        assert database.runs.update_one({"namespace": ns.name, "name": name}, {"$set": change}).matched_count
    operator.lead()
    eventually(lambda: "NoEvidence" in jobgate(f"status {running}").stdout)
    assert all(text in jobgate("history backup -o json").stdout for text in ("record is damaged", "9001-01-01"))
    assert "jobgate release" in jobgate(f"why {waiting}").stdout
    jobgate("audit")
    assert "jobgate release" in jobgate(f"abort {running}", 10).stderr
    page.goto(f"/runs/{ns.name}/{running}")
    expect(page.get_by_role("button", name="Release")).to_be_visible()
    expect(page.get_by_role("button", name="Abort")).to_have_count(0)
    jobgate(f"release {running} --reason off")
    eventually(lambda: [each["run"] for each in live(ns)] == [waiting])
    assert database.damaged.find_one({"document.name": running})["document"]["attempts"] == 5
    operator.seen = operator.log.stat().st_size  # It has logged the damage as an error.
