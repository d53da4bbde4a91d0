"""The timeline page: one lane of runs for each job, up to now."""

from collections import defaultdict
from datetime import datetime

from jobgate.client.client import Client
from jobgate.client.views import JobView
from jobgate.console import drawing
from jobgate.console.page_request import PageRequest
from jobgate.console.pages.overview import matches
from jobgate.console.source import job_runs
from jobgate.core.model.records import Run
from jobgate.resources.base import parse_duration
from jobgate.resources.run import FINAL_PHASES, Phase

# Each window, and the step between the labels on its axis.
WINDOWS = {"5m": "1m", "15m": "3m", "1h": "10m", "6h": "1h", "24h": "4h", "7d": "1d"}
_MOST_RUNS = 1000
# Up to this many jobs get a query each, so that the runs of other jobs cannot fill the limit.
_FEW_JOBS = 10


def _chosen(request: PageRequest) -> list[JobView] | None:
    search, constraint = request.text("q"), request.text("constraint")
    if not search and not constraint:
        return None
    jobs = [job for job in request.read(Client.jobs) if matches(job, search)]
    if constraint:
        rules = [each for each in request.read(Client.constraints) if each.meta.key == constraint]
        jobs = [job for job in jobs if any(each.covers(job.key, job.labels) for each in rules)]
    return jobs


def _finished(request: PageRequest, jobs: list[JobView] | None, since: datetime) -> tuple[list[Run], datetime | None]:
    """If there are too many runs, also returns the time before which some are left out."""
    scopes: list[tuple[str | None, str | None]] = [(request.namespace, None)]
    if jobs is not None and len(jobs) <= _FEW_JOBS:
        scopes = [(job.namespace, job.name) for job in jobs]
    runs, cuts = [], []
    for namespace, job in scopes:
        client, limit = request.source.client(namespace), _MOST_RUNS // len(scopes)
        found = list(client.history(job, phases=FINAL_PHASES, since=since, limit=limit, all_namespaces=not namespace))
        runs += found
        cuts += [found[-1].sorted_at] if len(found) == limit else []
    return runs, max(cuts, default=None)


def show(request: PageRequest) -> str:
    window, jobs = request.choice("window", WINDOWS, "1h"), _chosen(request)
    scale = drawing.Scale(request.now - parse_duration(window), request.now)
    active = request.active_runs()
    finished, cut = request.from_operator(lambda: _finished(request, jobs, scale.start)) or (
        [run for run in request.read(job_runs) if run.finished_at and run.finished_at >= scale.start],
        None,
    )
    keys = None if jobs is None else {job.key for job in jobs}
    # A run that has just ended may be in both lists.
    runs = [run for run in {run.id: run for run in active + finished}.values() if keys is None or run.job_key in keys]
    lanes = defaultdict(list)
    for run in runs:
        lanes[run.namespace, run.job].append(run)
    page = request.paginate(sorted(lanes), 50)
    return request.render(
        "timeline.html",
        windows=WINDOWS,
        window=window,
        constraints=request.read_if_allowed(Client.constraints),
        ticks=scale.ticks(parse_duration(WINDOWS[window])),
        page=page,
        lanes=[(*key, drawing.traces(lanes[key], scale)) for key in page.rows],
        waiting=[run for run in runs if run.phase == Phase.QUEUED][-20:],
        cut=cut,
    )
