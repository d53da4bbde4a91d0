import pytest
from pydantic import ValidationError

from jobgate.core.model.records import Report
from jobgate.core.run import reports
from jobgate.core.run.reports import OverLimit
from jobgate.protocol.reports import MAX_DATA_BYTES, MAX_DATA_KEYS, Update
from tests.unit.builders import NOW, bind, retrying


def merged(*updates, report=None, launch=1):
    report = report or Report()
    for update in updates:
        report = reports.merge(report, Update(**update), launch, NOW)
    return report


def test_updates_add_up():
    report = merged(
        {"progress": 50, "message": "reading", "data": {"a": 1, "b": "2"}, "log": ["one"]},
        {"progress": 0, "items": 0, "data": {"b": None, "c": ""}, "log": ["two"]},
    )
    assert (report.progress, report.items, report.message, report.serial, report.at) == (0, 0, "reading", 2, NOW)
    assert (report.data, [line.text for line in report.lines]) == ({"a": "1", "c": ""}, ["one", "two"])


def test_only_data_outlives_an_attempt():
    first = merged({"progress": 90, "result": "nearly", "data": {"cursor": "9"}})
    for report in (merged({}, report=first, launch=2), bind(retrying(report=first)).latest_report):
        assert (report.progress, report.result, report.data) == (None, None, {"cursor": "9"})


@pytest.mark.parametrize("first", [{f"k{n}": "" for n in range(MAX_DATA_KEYS)}, {"k": "x" * (MAX_DATA_BYTES - 1)}])
def test_data_is_bounded_across_updates(first):
    report = merged({"data": first})
    with pytest.raises(OverLimit):
        merged({"data": {"more": ""}}, report=report)


@pytest.mark.parametrize(
    "update",
    [{"progress": 101}, {"progress": float("nan")}, {"items": -1}, {"items": 2**63}, {"message": "x" * 1001},
     {"data": {"$set": ""}}, {"data": {"a\n": ""}}, {"log": ["x" * 8001]}, {"progres": 1}],
)  # fmt: skip
def test_bad_updates_are_refused(update):
    with pytest.raises(ValidationError):
        Update(**update)
