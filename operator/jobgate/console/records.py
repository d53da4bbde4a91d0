"""The lists of records that several pages share. Those that take a Client can be given to `Source.read`."""

from collections.abc import Iterable

from jobgate.client.client import Client
from jobgate.client.states import run_origin
from jobgate.client.views import REQUEST_FIELDS, RunView
from jobgate.core.model.records import Attempt, Outcome, Report, Run, Workload
from jobgate.core.scheduling.queue import place_in_line
from jobgate.resources.run import FAILURES, LAUNCHED_PHASES, Phase

MOST_WAITING = 500


def active_records(client: Client, all_namespaces: bool) -> list[Run]:
    """Two queries, so that a long queue cannot push the runs that block it out of the result."""
    launched = client.history(phases=LAUNCHED_PHASES, limit=5000, all_namespaces=all_namespaces)
    return [*launched, *client.queue(limit=MOST_WAITING, all_namespaces=all_namespaces)]


def in_line(runs: Iterable[Run]) -> list[Run]:
    return sorted(runs, key=lambda run: (run.phase == Phase.QUEUED, place_in_line(run)))


def is_queue_cut(active: Iterable[Run]) -> bool:
    return sum(run.phase == Phase.QUEUED for run in active) == MOST_WAITING


def failed_records(client: Client, all_namespaces: bool) -> list[Run]:
    return list(client.history(phases=FAILURES, limit=100, all_namespaces=all_namespaces))


def job_runs(client: Client, all_namespaces: bool) -> list[Run]:
    """The runs that have a JobRun or a JobHold, newest first. This works without the operator."""
    return [as_record(view) for view in client.runs(all_namespaces=all_namespaces)]


def as_record(view: RunView) -> Run:
    """Converts a JobRun's status to a record, so that pages handle only one type."""
    ending = Outcome(phase=view.phase, reason=view.reason, message=view.message, exit_code=view.exit_code)
    attempt = Attempt(
        number=view.attempt or 0,
        launch=0,
        token=0,
        bound_at=view.started_at or view.created_at,
        pod=view.pod,
        node=view.node,
        started_at=view.started_at,
        finished_at=view.finished_at,
        outcome=ending if view.phase.final else None,
    )
    kind, _, workload = (view.workload or "").partition("/")
    same = (*REQUEST_FIELDS, "key", "scheduled_time", "phase", "reason", "message", "finished_at")
    return Run(
        **{name: getattr(view, name) for name in same},
        id=view.run_id,
        slice=(view.slice_start, view.slice_end) if view.slice_start and view.slice_end else None,
        trigger=run_origin(view).trigger,
        workload=Workload(kind=kind, name=workload, uid="") if workload else None,
        attempts=[attempt] if view.attempt else [],
        report=Report(progress=view.progress, items=view.items, result=view.result, data=view.data or {}),
    )
