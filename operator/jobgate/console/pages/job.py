"""One job: its settings, rules, charts and history."""

from jobgate.client.errors import JobNotFound, NotFound, WrongState
from jobgate.client.views import RecordPage
from jobgate.console import drawing
from jobgate.console.page_request import PageHandler, PageRequest
from jobgate.console.pages.overview import state
from jobgate.core.status import speed
from jobgate.resources.run import ACTIVE_PHASES, FAILURES, FINAL_PHASES, Phase

_CHARTED = 60


def history(visit: PageRequest, job: str | None, phases: tuple[Phase, ...]) -> RecordPage:
    """One page of records, or without the operator the JobRuns that are left."""
    wanted = visit.choice("phase", phases)
    phases = (Phase(wanted),) if wanted else phases
    page = visit.text("page") or None
    found = visit.from_operator(
        lambda: visit.client.search(job, phases=phases, limit=25, page=page, all_namespaces=visit.wide)
    )
    if found:
        return found
    runs = visit.if_allowed(lambda: visit.source.job_runs(visit.namespace)) or []
    return RecordPage(runs=[run for run in runs if job in (None, run.job) and run.phase in phases][:100])


def show(visit: PageRequest) -> PageHandler:
    client, name = visit.client, visit.path["job"]
    try:
        job = client.job(name)
    except JobNotFound:
        past = history(visit, name, tuple(Phase))
        if not past.runs and not visit.text("phase"):
            raise
        return PageHandler("deleted_job.html", name=name, history=past)
    spec = job.spec
    active = visit.runs(
        lambda: client.search(name, phases=ACTIVE_PHASES, limit=25).runs,
        lambda run: run.job == name and not run.phase.final,
    )
    charted = visit.runs(
        lambda: client.search(name, phases=(Phase.SUCCEEDED, *FAILURES), limit=_CHARTED).runs,
        lambda run: run.job == name and run.phase.final,
    )
    try:
        coverage = visit.from_operator(lambda: client.coverage(name)) if spec and spec.slices else None
    except (NotFound, WrongState):
        coverage = None  # The operator has not seen this spec yet.
    constraints = visit.if_allowed(lambda: visit.source.constraints(visit.namespace)) or []
    return PageHandler(
        "job.html",
        job=job,
        state=state(job),
        active=active,
        history=history(visit, name, FINAL_PHASES),
        durations=drawing.columns(charted, lambda run: run.seconds),
        speeds=drawing.columns(charted, lambda run: speed([run]) if run.phase == Phase.SUCCEEDED else None),
        coverage=coverage,
        coverage_map=drawing.coverage_map(coverage) if coverage else [],
        constraints=[each for each in constraints if each.covers(job.key, job.labels)],
        policies=visit.if_allowed(lambda: client.policies_of(job)) or [],
    )
