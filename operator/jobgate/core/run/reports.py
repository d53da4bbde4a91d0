"""What a running job may say of itself, and how that adds up."""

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
    said = update.model_dump(include={"message", "result", "items"}, exclude_none=True)
    if update.progress is not None:
        said["progress"] = int(update.progress)
    base = report if report.launch == launch else Report()
    return base.but(**said, serial=report.serial + 1, launch=launch, at=now, data=data, lines=lines)


def _last_lines(lines: list[LogLine]) -> list[LogLine]:
    kept = lines[-LOG_TAIL_LINES:]
    size = sum(len(line.text.encode()) for line in kept)
    while size > LOG_TAIL_BYTES:
        size -= len(kept.pop(0).text.encode())
    # An earlier notice is the first line to go, so there is never a second one.
    return kept if len(kept) == len(lines) else [lines[-len(kept) - 1].but(text=CUT_NOTICE), *kept]


def log_tail(text: str, lines: int | None = None) -> str:
    """As much of the end as is kept, after a notice if that is not all."""
    last = "".join(io.StringIO(text, newline="\n").readlines()[-lines:]) if lines else text
    kept = last.encode()[-LOG_TAIL_BYTES:].decode(errors="ignore")
    return text if kept == text else f"{CUT_NOTICE}\n{kept}"
