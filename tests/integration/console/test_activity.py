"""Who did what, in the web console."""

from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from jobgate import Client
from jobgate.core.model.activity import Activity
from jobgate.protocol.activity import Person
from jobgate.store.documents import activity_document
from tests.integration.console.test_console import MARKUP, browser, enter, go, page  # noqa: F401

pytestmark = pytest.mark.parallel

# The fixtures of test_console.py are imported, so each test's argument hides one.
# ruff: noqa: F811


def test_the_activity_is_listed_filtered_and_paged(ns, cluster, operator, database, page):
    go(page, "Activity")
    expect(page.locator("#activity")).to_contain_text("No activity to show")
    ns.job("backup")
    with Client(ns.name, kubeconfig=cluster.kubeconfig, url=operator.url) as client:
        run = client.submit("backup", reason=MARKUP)
        client.abort(run, reason="wrong day")
        me = client.user()
    old = Activity(
        id="",
        at=datetime.now(UTC) - timedelta(days=1),
        by=Person(name=MARKUP),
        action="Pause",
        namespace=ns.name,
        kind="JobPolicy",
        name="p",
    )
    database.activity.insert_many(activity_document(old.but(id=f"{ns.name}/{each}")) for each in range(50))

    rows = page.locator("#activity tbody tr")
    expect(rows).to_have_count(50)
    for number, words in enumerate([(me, "Abort", "wrong day"), (me, "Request", MARKUP), (f"{MARKUP} (unverified)",)]):
        for each in words:
            expect(rows.nth(number)).to_contain_text(each)
    expect(page.locator("main img")).to_have_count(0)
    go(page, "Older")
    expect(rows).to_have_count(2)

    page.get_by_label("Person").fill(me)
    page.get_by_label("Action", exact=True).select_option("Abort")
    page.get_by_role("button", name="Filter").click()
    expect(rows).to_have_count(1)
    go(rows, run.name)
    expect(page).to_have_title(f"{run.name} · jobgate")
    expect(rows).to_have_count(2)
    go(page, "backup")
    expect(page).to_have_title("backup · jobgate")
    expect(rows).to_have_count(2)
