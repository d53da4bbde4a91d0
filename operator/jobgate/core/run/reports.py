"""Merges the updates that a running job sends into its report."""

import io
from datetime import datetime

from jobgate.core.model.records import LogLine, Report
from jobgate.protocol.errors import OverLimit
from jobgate.protocol.reports import MAX_DATA_BYTES, MAX_DATA_KEYS, Update

LOG_TAIL_BYTES = 32 * 1024
LOG_TAIL_LINES = 200
CUT_NOTICE = "==> earlier output is left out: jobgate keeps only the end of a log <=="


def merge(report: Report, update: Update, launch: int, now: datetime) -> Report:
    data = {key: value for key, value in (report.data | update.data).items() if value is not None}
    if len(data) > MAX_DATA_KEYS or sum(len((key + value).encode()) for key, value in data.items()) > MAX_DATA_BYTES:
        raise OverLimit(f"a run's data holds at most {MAX_DATA_KEYS} keys and {MAX_DATA_BYTES} bytes")

    lines = _last_lines([*report.lines, *(LogLine(at=now, text=text) for text in update.log)])
    changes = update.model_dump(include={"message", "result", "items"}, exclude_none=True)
    if update.progress is not None:
        changes["progress"] = int(update.progress)
    base = report if report.launch == launch else Report()
    return base.but(**changes, serial=report.serial + 1, launch=launch, at=now, data=data, lines=lines)


def _last_lines(lines: list[LogLine]) -> list[LogLine]:
    kept = lines[-LOG_TAIL_LINES:]
    size = sum(len(line.text.encode()) for line in kept)
    while size > LOG_TAIL_BYTES:
        size -= len(kept.pop(0).text.encode())
    # An earlier notice is the first line to be dropped, so there are never two.
    return kept if len(kept) == len(lines) else [lines[-len(kept) - 1].but(text=CUT_NOTICE), *kept]


def log_tail(text: str, lines: int | None = None) -> str:
    """The end of the text that fits the limits. It begins with a notice if anything was cut."""
    last = "".join(io.StringIO(text, newline="\n").readlines()[-lines:]) if lines else text
    kept = last.encode()[-LOG_TAIL_BYTES:].decode(errors="ignore")
    return text if kept == text else f"{CUT_NOTICE}\n{kept}"
