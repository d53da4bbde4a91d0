"""One job: its settings, rules, charts and history."""

from datetime import datetime
from functools import partial
from itertools import groupby

from jobgate.client.client import Client
from jobgate.client.errors import JobNotFound, NotFound, WrongState
from jobgate.client.times import local_time
from jobgate.client.views import JobView, PolicyView, RecordPage
from jobgate.console import drawing
from jobgate.console.job_holds import after_failures
from jobgate.console.page_request import PageRequest
from jobgate.console.pages.dependencies import links_of
from jobgate.console.records import in_line, job_runs
from jobgate.core.model import spans
from jobgate.core.model.records import Run
from jobgate.core.scheduling.calendars import in_force
from jobgate.core.status import speed
from jobgate.resources import names
from jobgate.resources.run import ACTIVE_PHASES, FAILURES, FINAL_PHASES, LAUNCHED_PHASES, Phase

_CHARTED = 60
_ACTIVE_SHOWN = 25


def history(request: PageRequest, job: str | None, phases: tuple[Phase, ...]) -> RecordPage:
    """One page of records. If the operator does not answer, the JobRuns that still exist."""
    wanted = request.choice("phase", phases)
    phases = (Phase(wanted),) if wanted else phases
    page, key, everywhere = request.text("page") or None, request.key, request.all_namespaces
    found = request.from_operator(
        lambda: request.client.search(job, phases=phases, key=key, limit=25, page=page, all_namespaces=everywhere)
    )
    if found:
        return found
    runs = [run for run in request.read_if_allowed(job_runs) if key in (None, run.key)]
    return RecordPage(runs=[run for run in runs if job in (None, run.job) and run.phase in phases][:100])


def failure_holds(request: PageRequest, job: str) -> list[Run]:
    """The holds that the job's failures have left, and that have not ended."""
    name = names.hold_job(job)
    found = request.runs(
        lambda: request.client.search(name, phases=ACTIVE_PHASES, key=request.key, limit=500).runs,
        lambda run: run.job == name and not run.phase.final and request.key in (None, run.key),
    )
    return after_failures(found)


def _active(request: PageRequest, job: str) -> tuple[list[Run], bool]:
    """Also returns whether some are left out. Two queries, so that a long queue cannot push the running runs out."""
    client, key, limit = request.client, request.key, _ACTIVE_SHOWN + 1
    runs = request.runs(
        lambda: [
            *client.search(job, phases=LAUNCHED_PHASES, key=key, limit=limit).runs,
            *client.queue(job, key=key, limit=limit),
        ],
        lambda run: run.job == job and not run.phase.final and key in (None, run.key),
    )
    groups = [list(group) for _, group in groupby(in_line(runs), lambda run: run.phase == Phase.QUEUED)]
    shown = [run for group in groups for run in group[:_ACTIVE_SHOWN]]
    return shown, len(shown) < len(runs)


def _policies(request: PageRequest, job: JobView) -> list[PolicyView]:
    """Those in force, and then those that start later."""
    present = request.if_allowed(lambda: request.client.policies_of(job)) or []
    scheduled = request.read_if_allowed(Client.scheduled_policies)
    return present + [each for each in scheduled if each.covers(job) and each not in present]


def _resumable(job: JobView, policies: list[PolicyView], now: datetime) -> list[PolicyView]:
    """The pauses that Resume lifts. None if it would leave the job suspended, or if the job is not suspended."""
    suspending = [each for each in policies if each.spec.suspend and each.pauses(job) and in_force(each.spec, now)]
    if not suspending or (job.spec and job.spec.suspend) or not all(each.is_pause_of(job.name) for each in suspending):
        return []
    return [each for each in policies if each.is_pause_of(job.name)]


def show(request: PageRequest) -> str:
    client, name = request.client, request.path["job"]
    try:
        job = client.job(name)
    except JobNotFound:
        past = history(request, name, tuple(Phase))
        if not past.runs and not request.text("phase") and not request.key:
            raise
        return request.render("deleted_job.html", name=name, history=past)
    charted = request.runs(
        lambda: client.search(name, phases=(Phase.SUCCEEDED, *FAILURES), limit=_CHARTED).runs,
        lambda run: run.job == name and run.phase.final,
    )
    try:
        coverage = request.from_operator(lambda: client.coverage(name)) if job.spec and job.spec.slices else None
    except (NotFound, WrongState):
        coverage = None  # The operator has not seen this spec yet.
    policies = _policies(request, job)
    resumable = _resumable(job, policies, request.now)
    zone = job.spec.slices.time_zone if job.spec and job.spec.slices else "UTC"
    active, more_active = _active(request, name)
    return request.render(
        "job.html",
        job=job,
        active=active,
        more_active=more_active,
        holds=failure_holds(request, name),
        history=history(request, name, FINAL_PHASES),
        durations=drawing.columns(charted, lambda run: run.seconds),
        speeds=drawing.columns(charted, lambda run: speed([run]) if run.phase == Phase.SUCCEEDED else None),
        coverage=coverage,
        coverage_map=drawing.coverage_map(coverage) if coverage else [],
        to_run=spans.subtract(coverage.waiting, coverage.blocked, coverage.running) if coverage else [],
        constraints=[each for each in request.read_if_allowed(Client.constraints) if each.covers(job.key, job.labels)],
        policies=policies,
        resumable=resumable,
        user=client.user() if resumable else None,
        zone=zone,
        local=partial(local_time, zone=zone),
        links=links_of(request, job),
    )
