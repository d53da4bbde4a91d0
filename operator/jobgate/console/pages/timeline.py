"""The timeline page: one lane of runs for each job and for each group of JobHolds, up to now."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime

from jobgate.client.client import Client
from jobgate.console import drawing
from jobgate.console.job_holds import Subject, subject_of
from jobgate.console.page_request import PageRequest
from jobgate.console.pages.overview import matches
from jobgate.console.records import is_queue_cut, job_runs
from jobgate.core.model.records import Run, RunWait
from jobgate.core.run.waits import is_notable
from jobgate.resources import names
from jobgate.resources.base import parse_duration
from jobgate.resources.run import FINAL_PHASES, Phase

# Each window, and the step between the labels on its axis.
WINDOWS = {"5m": "1m", "15m": "3m", "1h": "10m", "6h": "1h", "24h": "4h", "7d": "1d"}
_MOST_RUNS = 1000
# Up to this many lanes get a query each, so that the runs of other lanes cannot fill the limit.
_FEW_LANES = 20
_ROWS_IN_LIST = 20
# A namespace and the `job` of records. None stands for all.
Scope = tuple[str | None, str | None]


def _chosen(request: PageRequest, active: list[Run]) -> set[Subject] | None:
    """The jobs that the filters select, and the JobHolds that can keep those jobs waiting."""
    search, constraint = request.text("q"), request.text("constraint")
    if not search and not constraint:
        return None
    jobs = [job for job in request.read(Client.jobs) if matches(job, search)]
    # As in the scheduler, a run counts under all the labels that its job has had while the run existed.
    labels = {job.key: [job.labels] for job in jobs}
    for run in active:
        if run.job_key in labels and any(run.label_history):
            labels[run.job_key] += run.label_history
    if constraint:
        rules = [each for each in request.read(Client.constraints) if each.meta.key == constraint]
        jobs = [job for job in jobs if any(each.covers(job.key, *labels[job.key]) for each in rules)]
    else:
        rules = request.read_if_allowed(Client.constraints)
        rules = [each for each in rules if any(each.covers(job.key, *labels[job.key]) for job in jobs)]
    return {
        *(Subject(job.key, "job") for job in jobs),
        *(Subject(job.key, "failure") for job in jobs if job.spec and job.spec.hold_after_failure),
        *(Subject(each.meta.key, "constraint") for each in rules),
    }


def _records(request: PageRequest, scopes: Collection[Scope], since: datetime) -> tuple[list[Run], list[datetime]]:
    """Also returns, for each scope that has too many runs, the time before which some are left out."""
    if len(scopes) > _FEW_LANES:
        scopes = [(request.namespace, None)]
    # Most lanes of JobHolds are empty, so they do not lower the limit of the others.
    shares = sum(not (job or "").startswith(names.HOLD_PREFIX) for _, job in scopes) or 1
    runs, cuts = [], []
    for namespace, job in scopes:
        client, limit = request.source.client(namespace), _MOST_RUNS // shares
        found = list(client.history(job, phases=FINAL_PHASES, since=since, limit=limit, all_namespaces=not namespace))
        runs += found
        cuts += [found[-1].sorted_at] if len(found) == limit else []
    return runs, cuts


def _finished(request: PageRequest, scopes: Collection[Scope], since: datetime) -> tuple[list[Run], list[datetime]]:
    return request.from_operator(lambda: _records(request, scopes, since)) or (
        [run for run in request.read(job_runs) if run.finished_at and run.finished_at >= since],
        [],
    )


def _waits_since(runs: list[Run], since: datetime) -> list[tuple[Run, RunWait]]:
    return [(run, wait) for run in runs for wait in run.waits if wait.until is None or wait.until >= since]


def _runs(request: PageRequest, active: list[Run], since: datetime) -> tuple[list[Run], list[datetime]]:
    chosen = _chosen(request, active)
    if chosen is None:
        finished, cuts = _finished(request, [(request.namespace, None)], since)
        return active + finished, cuts
    scopes: set[Scope] = {(each.key.namespace or request.namespace, each.recorded_as) for each in chosen}
    finished, cuts = _finished(request, scopes, since)
    runs = [run for run in active + finished if subject_of(run) in chosen]
    # A run that kept others waiting under the constraint stays in the picture when its job is relabelled or deleted.
    shown, constraint = {run.id for run in runs}, request.text("constraint")
    blockers = {
        wait.blocker: (run.namespace, wait.blocker_job)
        for run, wait in _waits_since(runs, since)
        if wait.constraint == constraint and wait.blocker and wait.blocker not in shown
    }
    others, more_cuts = _finished(request, set(blockers.values()) - scopes, since)
    return runs + [run for run in active + others if run.id in blockers], cuts + more_cuts


def show(request: PageRequest) -> str:
    window = request.choice("window", WINDOWS, "1h")
    scale = drawing.Scale(request.now - parse_duration(window), request.now)
    active = request.active_runs()
    found, cuts = _runs(request, active, scale.start)
    # A run that has just ended may be both active and finished.
    runs = list({run.id: run for run in found}.values())
    lanes = defaultdict(list)
    for run in runs:
        lanes[subject_of(run)].append(run)
    page = request.paginate(sorted(lanes), 50)
    earlier = [(run, wait) for run, wait in _waits_since(runs, scale.start) if is_notable(wait)]
    expanded = request.choice("all", ("waiting", "waits"))
    return request.render(
        "timeline.html",
        windows=WINDOWS,
        window=window,
        constraints=request.read_if_allowed(Client.constraints),
        ticks=scale.ticks(parse_duration(WINDOWS[window])),
        page=page,
        lanes=[(key, drawing.traces(lanes[key], scale)) for key in page.rows],
        waiting=[run for run in runs if run.phase == Phase.QUEUED],
        waits=sorted(earlier, key=lambda each: each[1].from_, reverse=True),
        most={name: _MOST_RUNS if name == expanded else _ROWS_IN_LIST for name in ("waiting", "waits")},
        cut=max(cuts, default=None),
        queue_is_cut=is_queue_cut(active),
    )
