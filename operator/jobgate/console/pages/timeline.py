"""The timeline page: one lane of runs for each job and for each group of JobHolds, up to now."""

from collections import defaultdict
from datetime import datetime

from jobgate.client.client import Client
from jobgate.console import drawing
from jobgate.console.job_holds import Subject, subject_of
from jobgate.console.page_request import PageRequest
from jobgate.console.pages.overview import matches
from jobgate.console.records import job_runs
from jobgate.core.model.records import Run
from jobgate.resources import names
from jobgate.resources.base import parse_duration
from jobgate.resources.run import FINAL_PHASES, Phase

# Each window, and the step between the labels on its axis.
WINDOWS = {"5m": "1m", "15m": "3m", "1h": "10m", "6h": "1h", "24h": "4h", "7d": "1d"}
_MOST_RUNS = 1000
# Up to this many lanes get a query each, so that the runs of other lanes cannot fill the limit.
_FEW_LANES = 20


def _chosen(request: PageRequest) -> set[Subject] | None:
    """The jobs that the filters select, and the JobHolds that can keep those jobs waiting."""
    search, constraint = request.text("q"), request.text("constraint")
    if not search and not constraint:
        return None
    jobs = [job for job in request.read(Client.jobs) if matches(job, search)]
    if constraint:
        rules = [each for each in request.read(Client.constraints) if each.meta.key == constraint]
        jobs = [job for job in jobs if any(each.covers(job.key, job.labels) for each in rules)]
    else:
        rules = request.read_if_allowed(Client.constraints)
        rules = [each for each in rules if any(each.covers(job.key, job.labels) for job in jobs)]
    return {
        *(Subject(job.key, "job") for job in jobs),
        *(Subject(job.key, "failure") for job in jobs if job.spec and job.spec.hold_after_failure),
        *(Subject(each.meta.key, "constraint") for each in rules),
    }


def _finished(request: PageRequest, chosen: set[Subject] | None, since: datetime) -> tuple[list[Run], datetime | None]:
    """If there are too many runs, also returns the time before which some are left out."""
    scopes: set[tuple[str | None, str | None]] = {(request.namespace, None)}
    if chosen is not None and len(chosen) <= _FEW_LANES:
        scopes = {(each.key.namespace or request.namespace, each.recorded_as) for each in chosen}
    # Most lanes of JobHolds are empty, so they do not lower the limit of the others.
    shares = sum(not (job or "").startswith(names.HOLD_PREFIX) for _, job in scopes) or 1
    runs, cuts = [], []
    for namespace, job in scopes:
        client, limit = request.source.client(namespace), _MOST_RUNS // shares
        found = list(client.history(job, phases=FINAL_PHASES, since=since, limit=limit, all_namespaces=not namespace))
        runs += found
        cuts += [found[-1].sorted_at] if len(found) == limit else []
    return runs, max(cuts, default=None)


def show(request: PageRequest) -> str:
    window, chosen = request.choice("window", WINDOWS, "1h"), _chosen(request)
    scale = drawing.Scale(request.now - parse_duration(window), request.now)
    active = request.active_runs()
    finished, cut = request.from_operator(lambda: _finished(request, chosen, scale.start)) or (
        [run for run in request.read(job_runs) if run.finished_at and run.finished_at >= scale.start],
        None,
    )
    # A run that has just ended may be in both lists.
    runs = [
        run
        for run in {run.id: run for run in active + finished}.values()
        if chosen is None or subject_of(run) in chosen
    ]
    lanes = defaultdict(list)
    for run in runs:
        lanes[subject_of(run)].append(run)
    page = request.paginate(sorted(lanes), 50)
    return request.render(
        "timeline.html",
        windows=WINDOWS,
        window=window,
        constraints=request.read_if_allowed(Client.constraints),
        ticks=scale.ticks(parse_duration(WINDOWS[window])),
        page=page,
        lanes=[(key, drawing.traces(lanes[key], scale)) for key in page.rows],
        waiting=[run for run in runs if run.phase == Phase.QUEUED][-20:],
        cut=cut,
    )
