import pytest
from pydantic import ValidationError

from jobgate.core.model.records import Report
from jobgate.core.run import reports
from jobgate.core.run.reports import LOG_TAIL_BYTES, LOG_TAIL_LINES, OverLimit
from jobgate.protocol.reports import MAX_DATA_BYTES, MAX_DATA_KEYS, Update
from jobgate.sdk.report_buffer import ReportBuffer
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


@pytest.mark.parametrize("width", [1, 4000])
def test_the_logs_tail_is_kept(width):
    texts = [f"{index}{'é' * width}" for index in range(300)]
    notice, *kept = [line.text for line in merged({"log": texts[:-1]}, {}, {"log": texts[-1:]}).lines]
    assert (notice, kept) == (reports.CUT_NOTICE, texts[-len(kept) :])
    assert len(kept) <= LOG_TAIL_LINES
    assert len("".join(kept).encode()) <= LOG_TAIL_BYTES


def test_a_tail_is_cut_between_characters():
    assert reports.log_tail("é" * LOG_TAIL_BYTES + "!") == f"{reports.CUT_NOTICE}\n{'é' * (LOG_TAIL_BYTES // 2 - 1)}!"


@pytest.mark.parametrize("end", ["", "\n"])
def test_only_a_tail_that_was_cut_says_so(end):
    assert reports.log_tail(f"1\r1\n2{end}", lines=2) == f"1\r1\n2{end}"
    assert reports.log_tail(f"\n1\n2{end}", lines=2) == f"{reports.CUT_NOTICE}\n1\n2{end}"


@pytest.mark.parametrize(("count", "width", "cut"), [(200, 1, False), (1000, 1, True), (50, 1000, True)])
@pytest.mark.parametrize("at_once", [False, True])
def test_lines_that_a_python_job_dropped_before_it_sent_them_count_as_cut(count, width, cut, at_once):
    journal, lines = ReportBuffer({}), ["x" * width] * count
    for text in ["\n".join(lines)] if at_once else lines:
        journal.log(text)
    assert (merged({"log": journal.next_update().log}).lines[0].text == reports.CUT_NOTICE) == cut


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
