"""Merges the updates that a running job sends into its report."""

from datetime import datetime

from jobgate.core.logs import reported
from jobgate.core.model.records import Report
from jobgate.protocol.errors import OverLimit
from jobgate.protocol.reports import MAX_DATA_BYTES, MAX_DATA_KEYS, Update
from jobgate.resources.logs import DEFAULT_LOG_BYTES


def merge(report: Report, update: Update, launch: int, now: datetime, log_bytes: int = DEFAULT_LOG_BYTES) -> Report:
    data = {key: value for key, value in (report.data | update.data).items() if value is not None}
    if len(data) > MAX_DATA_KEYS or sum(len((key + value).encode()) for key, value in data.items()) > MAX_DATA_BYTES:
        raise OverLimit(f"a run's data holds at most {MAX_DATA_KEYS} keys and {MAX_DATA_BYTES} bytes")

    report = reported.with_lines(report, update, log_bytes, now)
    changes = update.model_dump(include={"message", "result", "items"}, exclude_none=True)
    if update.progress is not None:
        changes["progress"] = int(update.progress)
    base = report if report.launch == launch else Report(lines=report.lines, gap=report.gap)
    return base.but(**changes, serial=report.serial + 1, launch=launch, at=now, data=data)
