"""Work that a worker has, although its record has ended or moved on without it.

A restored record can be older than the claim, and time out, be aborted or be granted anew before the worker reports. It
cannot be reopened, so the work gets a record of its own, which keeps a hold until the work has stopped.
"""

from jobgate.core import drafts
from jobgate.core.records import Run
from jobgate.core.workers import RunReport


def is_behind(run: Run, report: RunReport) -> bool:
    """Whether the record can still be bound to the reported launch."""
    return not run.phase.final and (run.launch < report.launch or (run.launch == report.launch and not run.current))


def is_stray(run: Run, report: RunReport) -> bool:
    return not is_behind(run, report) and all(attempt.token != report.token for attempt in run.attempts)


def under_own_id(report: RunReport, original: Run) -> RunReport:
    """Without the tick, slice or messages, which the original record accounts for."""
    id_ = drafts.run_id(original.job_key, "stray", original.id, report.token)
    if (held := report.assignment) is None:
        return report.but(run_id=id_)
    context = held.context.but(
        run_id=id_,
        run=drafts.run_name(original.job, id_),
        trigger="Request",
        scheduled_time=None,
        slice_start=None,
        slice_end=None,
        messages=None,
    )
    return report.but(run_id=id_, assignment=held.but(context=context))


def aborted(stray: Run, original: Run) -> Run:
    """The order also keeps it from being retried, which it could not be without its data."""
    reason = f"its worker had {original.name}, whose restored record had moved on without it"
    return stray.but(labels=original.labels | stray.labels, orders=stray.orders.but(abort=reason))
