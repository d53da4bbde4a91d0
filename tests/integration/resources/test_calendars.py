"""The API server accepts and refuses the same calendars as the models."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.support.calendars import BAD_POLICIES, WINDOWS
from tests.support.kube import ApiRefusal

pytestmark = pytest.mark.parallel


def test_a_bad_calendar_is_refused_with_the_field(ns):
    for spec, field, words in BAD_POLICIES:
        with pytest.raises(ApiRefusal) as refusal:
            ns.create("JobPolicy", "bad", spec)
        assert field in str(refusal.value) and words in str(refusal.value), spec


def test_every_form_of_window_and_the_longest_lists_are_accepted(ns):
    windows = [window for window, *_ in WINDOWS]
    windows += ["Wednesday-Thursday," * 4 + "Fri 08:00-18:00".ljust(24)] * (24 - len(windows))
    hours = {"windows": windows, "dates": ["2028-02-29", "2027-12-25T00:00:00Z"] * 250}
    ns.create(
        "JobPolicy", "all", {"quietHours": hours, "from": "2020-01-01T00:00:00Z", "until": "2999-01-01T00:00:00Z"}
    )
    ns.wait("all", "JobPolicy", state="Active")


def test_the_recipe_for_holidays_applies_with_its_unquoted_dates(ns, tmp_path):
    manual = (Path(__file__).parents[3] / "docs/maintenance.md").read_text()
    recipe = tmp_path / "holidays.yaml"
    recipe.write_text(re.search(r"## Holidays.*?```yaml\n(.*?)```", manual, re.DOTALL)[1])
    ns.kubectl("apply", "-f", str(recipe))
    assert ns.wait("holidays", "JobPolicy", state="Active")
    assert ns.get("JobPolicy", "holidays")["spec"]["quietHours"]["dates"][0] == "2027-12-24"


def test_a_waiting_run_says_when_the_last_of_adjoining_policies_ends(ns):
    today = datetime.now(UTC).date()
    days = [str(today + timedelta(days)) for days in range(4)]
    ns.job("load")
    ns.policy("holidays", quietHours={"dates": days[:2]})
    ns.policy("freeze", suspend=True, **{"from": f"{days[2]}T00:00:00Z", "until": f"{days[3]}T06:00:00Z"})
    ns.wait("freeze", "JobPolicy", state="Scheduled")
    ns.run("load-1", "load")
    ns.wait("load-1", reason="QuietHours", message=f"{days[3]}T06:00:00Z")
