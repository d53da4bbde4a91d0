"""after, events and late_after on a class, and what the context and run_job make of them."""

from datetime import UTC, datetime, timedelta

import pytest

from jobgate import InvalidRequest, Job
from jobgate.sdk.definition import definition_of, manifest
from jobgate.testing import run_job
from tests.unit.sdk.test_job import START, define

HOURS = {"start": START, "step": "1h"}


class ExportOrders(Job):
    def __init__(self, name=None):
        self.name = name

    def execute(self, ctx):
        ctx.data["file"] = "orders.csv"


class Named(ExportOrders):
    name = "enrich"


class Computed(Job):
    name = property(lambda self: "computed")


class Report(Job):
    after = [ExportOrders, "enrich"]
    late_after = "3h"

    def execute(self, ctx):
        assert ctx.parents[ExportOrders] is ctx.parents["export-orders"] and Named in ctx.parents
        ctx.result(f"{ctx.trigger} { ({name: each.data for name, each in ctx.parents.items()}) }")


class Tell(Job):
    events = {"selector": {}}

    def execute(self, ctx):
        ctx.result(f"{ctx.trigger} {[(each.job, str(each.type), each.message) for each in ctx.events]}")


@pytest.mark.parametrize(
    ("attributes", "spec"),
    [
        ({"after": [ExportOrders, Named, "load"]}, {"after": {"jobs": ["export-orders", "enrich", "load"]}}),
        ({"after": ExportOrders}, {"after": {"jobs": ["export-orders"]}}),
        ({"after": ExportOrders("eu")}, {"after": {"jobs": ["eu"]}}),
        ({"after": Computed()}, {"after": {"jobs": ["computed"]}}),
        ({"after": "load", "late_after": timedelta(hours=3)}, {"after": {"jobs": ["load"]}, "lateAfter": "3h"}),
        ({"after": set("cadb")}, {"after": {"jobs": ["a", "b", "c", "d"]}}),
        ({"after": {"jobs": (Named,)}}, {"after": {"jobs": ["enrich"]}}),
        ({"slices": HOURS | {"after": [Named]}}, {"slices": HOURS | {"after": ["enrich"]}}),
        ({"slices": HOURS | {"after": "load"}}, {"slices": HOURS | {"after": ["load"]}}),
        ({"events": {"jobs": Named, "types": "Late"}}, {"events": {"jobs": ["enrich"], "types": ["Late"]}}),
        ({"events": {"selector": {}, "interval": "0s"}}, {"events": {"selector": {}, "interval": "0s"}}),
        # Classes had such attributes before these words were settings.
        ({"events": lambda self: [], "after": datetime.now(UTC)}, {}),
        ({"new_events": [], "later": "x", "date_after": "1d"}, {}),
        ({"__init__": lambda self: vars(self).update(events=["seen"])}, {}),
        ({"__init__": lambda self: vars(self).update(events={"jobs": ["a"]})}, {"events": {"jobs": ["a"]}}),
    ],
)
def test_attributes_become_the_spec(attributes, spec):
    assert define(**attributes).spec.model_dump(mode="json", exclude_unset=True) == {"worker": {}, **spec}


@pytest.mark.parametrize(
    ("attributes", "complaint"),
    [
        ({"after": []}, "after.jobs: .*at least 1"),
        ({"after": [3]}, "after: 3 is neither a job's name nor a subclass"),
        ({"after": dict}, "after: .* is neither"),
        ({"after": "ExportOrders"}, "after.jobs"),
        ({"after": Computed}, "give the job's name or an instance"),
        ({"after": [f"job-{number}" for number in range(21)]}, "at most 20"),
        ({"after": "import-prices"}, "cannot run after itself"),
        ({"slices": HOURS | {"after": "import-prices"}}, "cannot run after itself"),
        ({"afer": [Named]}, "use after"),
        ({"event": {"jobs": ["a"]}}, "use events"),
        ({"lateAfter": "1h"}, "use late_after"),
        ({"after": "a", "cron": "@daily"}, "cron and after"),
        ({"after": "a", "slices": HOURS}, "slices and after; to follow other slices"),
        ({"after": "a", "events": {"jobs": ["a"]}}, "after and events"),
        ({"topic": "a", "events": {"jobs": ["a"]}}, "topic and events"),
        ({"late_after": "1h"}, "late_after goes with"),
        ({"late_after": "1h", "topic": "a"}, "late_after goes with"),
        ({"late_after": "1h", "events": {"jobs": ["a"]}}, "late_after goes with"),
        ({"late_after": "0s", "every": "1h"}, "late_after"),
        ({"events": [Named]}, "events must be a dict"),
        ({"events": {}}, "events needs jobs or selector"),
        ({"events": {"jobs": ["a"], "types": ["Broken"]}}, "events.types"),
        ({"events": {"jobs": ["a"], "type": "Failed"}}, "events.type: there is no such setting"),
        ({"events": {"selector": {"match_labels": {"a b": "c"}}}}, "name for a label"),
        ({"events": {"selector": {"match_expressions": [{"key": "a", "operator": "In"}]}}}, "need values"),
        ({"events": {"jobs": ["a"]}, "parameters": {"a": ""}, "required_parameters": ["a"]}, "needs a default"),
    ],
)
def test_a_mistake_is_named(attributes, complaint):
    with pytest.raises(InvalidRequest, match=f"^ImportPrices: .*{complaint}"):
        define(**attributes)


@pytest.mark.parametrize("image", [None, "shop:1"])
def test_the_manifest_has_the_settings(image):
    spec = manifest(f"{__name__}:Report", image)["spec"]
    assert (spec["after"], spec["lateAfter"]) == ({"jobs": ["export-orders", "enrich"]}, "3h")
    assert manifest(f"{__name__}:Tell", image)["spec"]["events"] == {"selector": {}}


def test_reading_a_class_does_not_change_it():
    class Rollup(ExportOrders):
        slices = HOURS | {"after": Named}

    assert definition_of(Rollup()).spec.slices.after == ["enrich"] and Rollup.slices["after"] is Named


def test_run_job_passes_on_the_data_of_parents():
    trial = run_job(Report(), parents={ExportOrders: run_job(ExportOrders())})
    assert trial.message == "After {'export-orders': {'file': 'orders.csv'}, 'enrich': {}}"
    assert "this run has no parent export-orders; it has none" in run_job(Report()).message


def test_run_job_passes_on_events():
    events = [{"job": Named, "type": "Failed", "message": "no disk"}, {"job": "load", "type": "Late"}]
    assert run_job(Tell(), events=events).message == "Events [('enrich', 'Failed', 'no disk'), ('load', 'Late', '')]"


@pytest.mark.parametrize(
    ("job", "arguments", "complaint"),
    [
        (Report, {"parents": {"load": {}}}, "report does not name load"),
        (Report, {"parents": [Named]}, "parents must be a dict"),
        (Report, {"parents": {Named: {"rows": 3}}}, "data.rows"),
        (Report, {"events": [{"job": "a", "type": "Late"}]}, "has no setting events"),
        (Tell, {"events": ["Failed"]}, "an event must be a dict"),
        (Tell, {"events": [{"job": 3, "type": "Late"}]}, "events: job"),
        (Tell, {"events": [{"job": "a", "type": "Late", "mesage": ""}]}, "events: mesage"),
    ],
)
def test_run_job_names_a_mistake(job, arguments, complaint):
    with pytest.raises(InvalidRequest, match=complaint):
        run_job(job(), **arguments)
