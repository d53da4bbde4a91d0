import bson
import pytest
from hypothesis import given, settings, strategies as st

from jobgate.core.logs.reported import line_count, lines_after
from jobgate.core.logs.text import LIVE_LINES, live_tail
from jobgate.core.model.records import Report
from jobgate.core.run import reports
from jobgate.protocol.base import MAX_BODY_BYTES
from jobgate.protocol.reports import Update
from jobgate.resources.logs import MAX_LOG_BYTES
from jobgate.sdk.report_buffer import ReportBuffer
from tests.unit.builders import NOW


def recorded(bursts, size, report=None, launch=1):
    """The record of a Python job that reports after each burst of lines."""
    buffer, report = ReportBuffer({}, size), report or Report()
    for lines in bursts:
        buffer.log("\n".join(lines))
        while update := buffer.next_update():
            assert len(update.model_dump_json()) < MAX_BODY_BYTES * 2 // 3
            report = reports.merge(report, update, launch, NOW, size)
            buffer.confirm()
    return report


def texts(report):
    return [line.text for line in report.lines]


def numbers(first, last):
    return [str(each) for each in range(first, last + 1)]


@pytest.mark.parametrize(
    ("count", "expected"),
    [
        (8, numbers(1, 8)),
        (9, ["1", "2", "==> jobgate: 1 line left out here <==", *numbers(4, 9)]),
        (5000, ["1", "2", "==> jobgate: 4,992 lines left out here <==", *numbers(4995, 5000)]),
    ],
)
def test_both_ends_are_kept_and_the_rest_is_counted(count, expected):
    assert texts(recorded([numbers(1, count)], 1024)) == expected


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from([0, 100, 200, 3000]), min_size=1, max_size=30), min_size=1, max_size=5))
def test_the_record_is_the_same_whenever_the_job_reports(widths):
    bursts = [[f"{b}.{n}{'é' * width}" for n, width in enumerate(each)] for b, each in enumerate(widths)]
    lines = [line for burst in bursts for line in burst]
    report = recorded(bursts, 2048)
    assert texts(report) == texts(reports.merge(Report(), Update(log=lines), 1, NOW, 2048))
    kept = [text for text in texts(report) if not text.startswith("==>")]
    assert len(kept) + (report.gap.lines if report.gap else 0) == len(lines)
    assert (kept[0][:5], kept[-1][:5]) == (lines[0][:5], lines[-1][:5])
    assert len("".join(kept).encode()) <= 2048


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        (1, ["2", "==> jobgate: 12 lines left out here <==", *numbers(15, 20)]),
        (13, ["==> jobgate: 1 line left out here <==", *numbers(15, 20)]),
        (14, numbers(15, 20)),
        (19, ["20"]),
        (20, []),
    ],
)
def test_a_follower_gets_each_line_once_or_is_told_that_it_is_missing(seen, expected):
    assert line_count(recorded([numbers(1, seen)], 1024)) == seen
    assert lines_after(recorded([numbers(1, 20)], 1024), seen) == expected


def test_a_later_attempt_continues_the_log():
    report = recorded([numbers(21, 40)], 1024, recorded([numbers(1, 20)], 1024), launch=2)
    assert texts(report) == ["1", "2", "==> jobgate: 32 lines left out here <==", *numbers(35, 40)]


def test_a_long_line_is_cut_between_characters():
    assert texts(recorded([["😀" * 1000]], 1024)) == ["😀" * 127 + "…"]


@pytest.mark.parametrize("line", ["", "x" * 128, "\x01" * 8000], ids=["empty", "short", "escaped in JSON"])
def test_the_largest_report_fits_beside_the_record_and_its_logs(line):
    report = recorded([[line] * (2 * MAX_LOG_BYTES // max(len(line), 128))], MAX_LOG_BYTES)
    assert report.gap and len(bson.encode(report.model_dump())) < 2 * 2**20


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("1\r1\n" * LIVE_LINES, None),
        ("0\n" + "1\n" * LIVE_LINES, "1\n" * LIVE_LINES),
        ("é" * 20000 + "!", "é" * 16383 + "!"),
    ],
    ids=["whole", "many lines", "long line"],
)
def test_only_a_live_tail_that_was_cut_says_so(text, kept):
    said = "==> jobgate: earlier output is not shown while the pod runs <==\n"
    assert live_tail(text) == (said + kept if kept else text)
