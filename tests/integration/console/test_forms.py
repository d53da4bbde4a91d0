"""The console's actions in Chromium, against a real API server and operator."""

import pytest
from playwright.sync_api import expect

from tests.integration.console.test_console import browser, confirm, enter, fill_in, page, preview, refused  # noqa: F401
from tests.integration.console.test_locks import fact
from tests.support.kube import eventually
from tests.support.kubelet import set_node

# The fixtures of test_console.py are imported, so each test's argument hides one.
# ruff: noqa: F811

pytestmark = pytest.mark.parallel


def lose_the_answer(dialog):
    """Confirms the form. The console acts, but its answer does not reach the browser. Returns what was sent."""
    sent = []

    def lose(route):
        sent.append(route.request.post_data)
        assert route.fetch(timeout=0).ok
        route.abort()

    dialog.page.route(f"**{dialog.locator('form').get_attribute('action')}", lose, times=1)
    refused(dialog, "You can send it again")
    return sent[0]


def confirm_twice(dialog, outcome):
    lose_the_answer(dialog)
    confirm(dialog, outcome)


def reasons(api, *actions):
    """Newest first."""
    entries = api.get("/activity", params={"action": actions}).json()["entries"]
    return [each["reason"] for each in entries if each.get("reason")]


def offered(page):
    return page.locator("#actions > div > button")


def test_a_run_is_requested_aborted_and_released_once(ns, kubelet, cluster, enter, api, page):
    ns.job("backup", parameters={"tables": ""}, whenBusy="Queue", abortable=False)
    page.goto(f"/jobs/{ns.name}/backup")
    dialog = fill_in(page, "Run", {"tables": "orders\nusers", "Reason": "before the upgrade"})
    body = lose_the_answer(dialog)
    page.reload()
    confirm(dialog, "Requested backup-")
    other = enter(cluster.kubeconfig, "-n", ns.name)
    headers = {"Origin": other.url.rstrip("/"), "X-CSRF-Token": other.get_attribute("meta[name=csrf]", "content")}
    assert other.request.post(f"/jobs/{ns.name}/backup/run", data=body, headers=headers).ok
    other.close()
    (requested,) = ns.list("JobRun")
    first = requested["metadata"]["name"]
    assert requested["spec"]["parameters"] == {"tables": "orders\nusers"}

    set_node(ns.kube, ns.name)
    kubelet.start(first, ns.name)
    expect(offered(page)).to_have_text(["Exclude a node"])
    expect(fact(page, "Abortable")).to_have_text("no")

    page.goto(f"/jobs/{ns.name}/backup")
    confirm(fill_in(page, "Run"), "Requested backup-")
    second = page.title().split()[0]
    confirm_twice(fill_in(page, "Abort", {"Reason": "not needed"}), f"{second} has already ended Aborted")
    dialog = fill_in(page, "Rerun")
    expect(dialog).to_contain_text("This would run backup again")
    confirm_twice(dialog, "Requested backup-")
    third = page.title().split()[0]
    assert len(ns.list("JobRun")) == 3

    set_node(ns.kube, ns.name, ready="Unknown")
    ns.wait(first, reason="NoEvidence")
    page.goto(f"/runs/{ns.name}/{first}")
    dialog = fill_in(page, "Release", {"How do you know": "the rack is off"})
    dialog.get_by_role("checkbox").check()
    page.reload()
    expect(dialog.get_by_label("How do you know")).to_have_value("the rack is off")
    expect(dialog.get_by_role("checkbox")).not_to_be_checked()
    dialog.get_by_role("checkbox").check()
    confirm_twice(dialog, "(Released)")
    assert reasons(api) == ["the rack is off", "not needed", "before the upgrade"]
    kubelet.finish(third)
    ns.delete("Node", ns.name)


def test_a_pause_is_made_and_lifted_once_and_resume_is_offered_only_if_it_works(ns, api, page, jobgate):
    ns.job("backup")
    page.goto(f"/jobs/{ns.name}/backup")
    confirm_twice(fill_in(page, "Pause", {"For how long": "1h"}), "Paused backup")
    assert len(ns.policies()) == 1

    ns.policy("freeze", suspend=True)
    expect(page.locator("#rules")).to_contain_text("policy freeze")
    expect(offered(page)).to_have_text(["Run", "Pause", "Exclude a node"])
    ns.delete("JobPolicy", "freeze")
    dialog = fill_in(page, "Resume", {"Reason": "it is fixed"})
    lose_the_answer(dialog)
    confirm(dialog, "backup is no longer paused")

    jobgate("pause backup --reason sooner")
    expect(page.locator("#rules")).to_contain_text("sooner")
    dialog = fill_in(page, "Resume")
    lose_the_answer(dialog)
    jobgate("pause backup --reason later")
    refused(dialog, "(later) was made after you opened this form")
    page.keyboard.press("Escape")
    expect(page.locator("#rules")).to_contain_text("later")
    confirm_twice(fill_in(page, "Lift", {"Reason": "done"}), "no longer exists")

    dialog = fill_in(page, "Pause", {"Reason": "for a moment"})
    lose_the_answer(dialog)
    jobgate("resume backup")
    eventually(lambda: ns.list("JobPolicy") == [])
    refused(dialog, "which has ended since; nothing was done")
    assert ns.list("JobPolicy") == []
    assert reasons(api, "Resume") == ["done", "it is fixed"]


def test_slices_are_previewed_in_the_jobs_zone_and_changed_once(ns, new_worker, api, page, jobgate):
    def coverage():
        return api.get("/jobs/load/coverage").json()

    def work():
        (context,) = eventually(worker.claim)
        worker.finish()
        return context["run"]

    days = {"start": "2026-01-01T00:00:00+01:00", "end": "2026-01-03T00:00:00+01:00", "step": "1d"}
    ns.job("load", worker={}, slices=days | {"timeZone": "Europe/Berlin"})
    worker = new_worker("load")
    first, _ = work(), work()
    page.goto(f"/runs/{ns.name}/{first}")
    dialog = fill_in(page, "Rerun")
    expect(dialog).to_contain_text("the slice 2026-01-01 00:00:00 to 2026-01-02 00:00:00 (Europe/Berlin) again")
    expect(dialog).to_contain_text("has succeeded before")

    page.goto(f"/jobs/{ns.name}/load")
    expect(fact(page, "Complete up to")).to_have_text("2026-01-03 00:00:00")
    dialog = fill_in(page, "Backfill")
    start = dialog.get_by_role("button", name="Backfill")
    expect(start).to_be_disabled()
    dialog.get_by_label("Which slices").select_option("Rerun")
    preview(dialog, "needs a time in From")
    expect(start).to_be_disabled()
    dialog.get_by_label("From (Europe/Berlin)").fill("2025-10-26 02:30")
    preview(dialog, "occurs twice in Europe/Berlin")
    dialog.get_by_label("From").fill("2025-12-30")
    preview(dialog, "This would run 4 slices")
    dialog.get_by_label("From").fill("2025-12-29")
    expect(dialog.get_by_role("alert")).to_have_count(0)
    expect(start).to_be_disabled()
    preview(dialog, "This would run 5 slices: 2025-12-29 00:00:00 to 2026-01-03 00:00:00 (Europe/Berlin)")
    assert "would run 5 slices" in jobgate("backfill load --from 2025-12-29 --rerun --dry-run").stdout
    dialog.get_by_label("Reason").fill("a wrong rate")
    confirm_twice(dialog, "Backfilling 5 slices")
    assert len(coverage()["backfills"]) == 1
    expect(page.locator("#coverage .chart rect.due")).to_have_text(
        "Waiting: 2025-12-30 00:00:00 to 2026-01-03 00:00:00"
    )
    expect(page.locator("#coverage .chart rect:is(.good, .bad)")).to_have_count(0)

    dialog = fill_in(page, "Cancel")
    for _ in range(5):
        work()
    confirm(dialog, "Nothing was cancelled")

    dialog = fill_in(page, "Move the cursor", {"The next slice": "2062-01-03"})
    dialog.get_by_role("checkbox").check()
    preview(dialog, "13149 slices would be skipped")
    expect(dialog).to_contain_text("That time is in the future")
    assert "13149 slices would be skipped" in jobgate("cursor load --set 2062-01-03 --dry-run").stdout
    jobgate("cursor load --set 2026-01-04")
    refused(dialog, "have changed since the preview")
    expect(dialog.get_by_role("button", name="Move")).to_be_disabled()
    page.keyboard.press("Escape")
    expect(fact(page.locator("#coverage"), "Cursor")).to_have_text("2026-01-04 00:00:00")
    dialog = fill_in(page, "Move the cursor")
    expect(dialog.get_by_label("The next slice")).to_have_value("2026-01-04 00:00:00")
    expect(dialog.get_by_role("checkbox")).not_to_be_checked()
    expect(dialog.get_by_role("alert")).to_have_count(0)

    dialog.get_by_label("The next slice").fill("2026-01-02")
    preview(dialog, "1 slice would run")
    dialog.get_by_label("Reason").fill("late data")
    lose_the_answer(dialog)
    work()
    confirm(dialog, "Moved the cursor to 2026-01-02 00:00:00 (Europe/Berlin)")
    assert worker.claim(wait=0) == []
    assert coverage()["status"]["cursor"] == "2026-01-02T23:00:00Z"
    eventually(lambda: coverage()["status"]["watermark"] == "2026-01-02T23:00:00Z")
    assert reasons(api) == ["late data", "a wrong rate"]


def test_only_the_failed_batches_of_the_preview_are_rerun_or_discarded(ns, new_worker, api, page):
    def failed():
        return api.get("/topics/orders/failed").json()["batches"]

    def fail_next():
        (context,) = eventually(worker.claim)
        worker.finish("Failed")
        eventually(lambda: failed() and not any(each.get("rerun") for each in failed()))
        return context["run"]

    def fail(body):
        api.post("/topics/orders/messages", json={"messages": [{"body": body}]}).raise_for_status()
        name = fail_next()
        eventually(lambda: name in [each["name"] for each in failed()])
        return name

    ns.job("ship", worker={}, messages={"topic": "orders", "batchSize": 1})
    worker = new_worker("ship")
    first = fail("a")
    page.goto(f"/topics/{ns.name}/orders")
    dialog = fill_in(page, "Rerun all")
    expect(dialog).to_contain_text(f"This would rerun 1 failed batch with 1 message: {first}.")
    second = fail("b")
    lose_the_answer(dialog)
    again = fail_next()
    confirm(dialog, f"Requested {again}")
    assert worker.claim(wait=0) == []

    dialog = fill_in(page, "Discard all", {"Reason": "test data"})
    expect(dialog).to_contain_text(f"This would discard 2 failed batches with 2 messages: {first}, {second}.")
    third = fail("c")
    confirm_twice(dialog, "nothing more was discarded")
    assert [each["name"] for each in failed()] == [third]
    assert reasons(api) == ["test data"]
