"""Work that a worker has, although its record has ended or moved on without it.

A restored record can be older than the claim, and time out, be skipped or be cut anew before the worker reports. It
cannot be reopened, so the work gets a record of its own, which keeps a hold until the work has stopped.
"""

from jobgate.core import drafts
from jobgate.core.context import RunContext
from jobgate.core.records import Run
from jobgate.core.workers import RunReport


def is_accounted_for(run: Run, report: RunReport) -> bool:
    """Whether the record has the attempt, or the work has ended too late for the record to take it."""
    on_record = any(attempt.token == report.token for attempt in run.attempts)
    return on_record or (report.verdict is not None and not is_behind(run, report))


def is_behind(run: Run, report: RunReport) -> bool:
    """Whether the record can still be bound to the reported launch."""
    if any(attempt.token > report.token for attempt in run.attempts):
        return False  # Launch numbers repeat after a restore, but tokens only rise.
    return not run.phase.final and (run.launch < report.launch or (run.launch == report.launch and not run.current))


def lost_its_claim(old: Run, new: Run) -> bool:
    """Whether a record has gone back to before a worker took it, which only a restore does."""
    return bool(old.current and old.current.worker and new.waiting and new.launch <= old.launch)


def has_same_work(run: Run, context: RunContext) -> bool:
    """A batch or a slice that is cut again has the same id if it starts at the same place."""
    ours, theirs = ([each.id for each in messages or []] for messages in (run.messages, context.messages))
    return run.definition is None or (ours == theirs and (run.slice[1] if run.slice else None) == context.slice_end)


def set_apart(adopted: Run, original: Run | None) -> Run:
    """It gives up its tick, slice or messages to the records that have them. The abort keeps it from being retried."""
    id_ = drafts.run_id(adopted.job_key, "stray", adopted.id, adopted.attempts[-1].token)
    reason = f"its worker had {adopted.name}, but the restored records had moved on without it"
    return adopted.but(
        id=id_,
        name=drafts.run_name(adopted.job, id_),
        stray_of=adopted.id,
        trigger="Request",
        scheduled_time=None,
        slice=None,
        messages=[],
        definition=(original and original.definition) or adopted.definition,
        labels=original.labels if original and original.definition else adopted.labels,
        orders=adopted.orders.but(abort=reason),
    )
