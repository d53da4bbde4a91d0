"""The order in which waiting runs are listed. The scheduler also lets the values of a key take turns."""

from datetime import datetime

from jobgate.core.model.records import Run


def place_in_line(run: Run) -> tuple[bool, int, datetime, int, str]:
    return (not run.keeps_hold, -run.priority.rank, run.created_at, run.sequence, run.id)
