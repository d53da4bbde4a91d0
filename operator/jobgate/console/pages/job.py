"""One job: its settings, rules, charts and history."""

from jobgate.client.client import Client
from jobgate.client.errors import JobNotFound, NotFound, WrongState
from jobgate.client.views import RecordPage
from jobgate.console import drawing
from jobgate.console.page_request import PageRequest
from jobgate.console.source import job_runs
from jobgate.core.status import speed
from jobgate.resources.run import ACTIVE_PHASES, FAILURES, FINAL_PHASES, Phase

_CHARTED = 60


def history(request: PageRequest, job: str | None, phases: tuple[Phase, ...]) -> RecordPage:
    """One page of records. If the operator does not answer, the JobRuns that still exist."""
    wanted = request.choice("phase", phases)
    phases = (Phase(wanted),) if wanted else phases
    page = request.text("page") or None
    found = request.from_operator(
        lambda: request.client.search(job, phases=phases, limit=25, page=page, all_namespaces=request.all_namespaces)
    )
    if found:
        return found
    runs = request.read_if_allowed(job_runs)
    return RecordPage(runs=[run for run in runs if job in (None, run.job) and run.phase in phases][:100])


def show(request: PageRequest) -> str:
    client, name = request.client, request.path["job"]
    try:
        job = client.job(name)
    except JobNotFound:
        past = history(request, name, tuple(Phase))
        if not past.runs and not request.text("phase"):
            raise
        return request.render("deleted_job.html", name=name, history=past)
    active = request.runs(
        lambda: client.search(name, phases=ACTIVE_PHASES, limit=25).runs,
        lambda run: run.job == name and not run.phase.final,
    )
    charted = request.runs(
        lambda: client.search(name, phases=(Phase.SUCCEEDED, *FAILURES), limit=_CHARTED).runs,
        lambda run: run.job == name and run.phase.final,
    )
    try:
        coverage = request.from_operator(lambda: client.coverage(name)) if job.spec and job.spec.slices else None
    except (NotFound, WrongState):
        coverage = None  # The operator has not seen this spec yet.
    return request.render(
        "job.html",
        job=job,
        active=active,
        history=history(request, name, FINAL_PHASES),
        durations=drawing.columns(charted, lambda run: run.seconds),
        speeds=drawing.columns(charted, lambda run: speed([run]) if run.phase == Phase.SUCCEEDED else None),
        coverage=coverage,
        coverage_map=drawing.coverage_map(coverage) if coverage else [],
        constraints=[each for each in request.read_if_allowed(Client.constraints) if each.covers(job.key, job.labels)],
        policies=request.if_allowed(lambda: client.policies_of(job)) or [],
    )
