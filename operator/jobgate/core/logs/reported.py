"""Which of the lines that a job reports stay in its record: the first ones, a count of those left out, and the last."""

from collections import deque
from datetime import datetime

from jobgate.core.logs.text import decoded, first_bytes, notice
from jobgate.core.model.records import LogGap, LogLine, Report
from jobgate.protocol.reports import Update

# A stored line also has its time, so many empty lines must not count as nothing.
_LEAST_LINE_BYTES = 128
_ELLIPSIS = "…"


def line_bytes(text: str) -> int:
    return max(len(text.encode()), _LEAST_LINE_BYTES)


def clipped(text: str, size: int) -> str:
    """A line may take half of the size, so that there is room for both the first line and the last."""
    data = text.encode()
    return text if len(data) <= size // 2 else decoded(first_bytes(data, size // 2 - 3)) + _ELLIPSIS


def fits_beginning(text: str, used: int, size: int) -> bool:
    """Whether the line belongs to the beginning of the log, after lines that take `used` bytes."""
    return used == 0 or used + line_bytes(text) <= size // 4


def with_lines(report: Report, update: Update, size: int, now: datetime) -> Report:
    if not (update.log or update.skipped_lines):
        return report
    gap, new = report.gap, [LogLine(at=now, text=clipped(text, size)) for text in update.log]
    if gap:
        first, rest = report.lines[: gap.index], report.lines[gap.index + 1 :]
    else:
        first, rest = _split(report.lines if update.skipped_lines else [*report.lines, *new], size)
    missing = gap.lines if gap else 0
    if update.skipped_lines:
        # There is only one gap, so it also takes the lines between the beginning and the skipped ones.
        missing, rest = missing + len(rest) + update.skipped_lines, []
    last = deque([*rest, *new] if gap or update.skipped_lines else rest)
    used = sum(line_bytes(line.text) for line in (*first, *last))
    while used > size and last:
        used -= line_bytes(last.popleft().text)
        missing += 1
    if not missing:
        return report.but(lines=[*first, *last])
    said = LogLine(at=last[0].at if last else now, text=_left_out(missing))
    return report.but(lines=[*first, said, *last], gap=LogGap(index=len(first), lines=missing))


def line_count(report: Report) -> int:
    """How many lines the job has reported, with those that were left out."""
    return len(report.lines) + (report.gap.lines - 1 if report.gap else 0)


def lines_after(report: Report, count: int) -> list[str]:
    """What a reader still needs who has been told of the first `count` lines."""
    texts, gap = [line.text for line in report.lines], report.gap
    if gap is None or count <= gap.index:
        return texts[count:]
    missed, last = gap.index + gap.lines - count, texts[gap.index + 1 :]
    return [_left_out(missed), *last] if missed > 0 else last[-missed:]


def _left_out(lines: int) -> str:
    return notice(f"{lines:,} line{'s' * (lines > 1)} left out here")


def _split(lines: list[LogLine], size: int) -> tuple[list[LogLine], list[LogLine]]:
    """The beginning of the log, and the other lines."""
    used = 0
    for index, line in enumerate(lines):
        if not fits_beginning(line.text, used, size):
            return lines[:index], lines[index:]
        used += line_bytes(line.text)
    return lines, []
