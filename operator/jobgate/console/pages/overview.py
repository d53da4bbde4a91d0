"""What needs attention, then every job."""

from collections.abc import Callable
from datetime import datetime, timedelta
from itertools import groupby

from jobgate.client.views import JobView
from jobgate.console.page_request import PageHandler, PageRequest
from jobgate.resources.reasons import Reason
from jobgate.resources.run import FAILURES
from jobgate.tools import doctor

# A status is written a little after the fact.
_GRACE = timedelta(minutes=2)


def state(job: JobView) -> str:
    return job.status.state if job.status else Reason.UNSEEN


def overdue_since(job: JobView, now: datetime) -> datetime | None:
    """A tick that is owed, or one that no operator has noticed. A paused job is not expected to run."""
    schedule = job.status.schedule if job.status and job.status.state not in ("Suspended", "Invalid") else None
    due = (schedule.owed_since or schedule.next_time) if schedule else None
    return due if due and due < now - _GRACE else None


def matches(job: JobView, search: str) -> bool:
    labels = (f"{key}={value}" for key, value in job.labels.items())
    title = (job.spec and job.spec.display_name) or ""
    text = " ".join((job.key, title, *labels)).casefold()
    return all(word in text for word in search.casefold().split())


def _filters(now: datetime) -> dict[str, Callable[[JobView], object]]:
    return {
        "Running": lambda job: job.status and job.status.running,
        "Queued": lambda job: job.status and job.status.queued,
        "Failing": lambda job: job.status and job.status.last_result in FAILURES,
        "Overdue": lambda job: overdue_since(job, now),
        "Gaps": lambda job: job.status and job.status.slices and job.status.slices.gaps,
        "Suspended": lambda job: state(job) == "Suspended",
        "Invalid": lambda job: state(job) == "Invalid",
    }


def show(request: PageRequest) -> PageHandler:
    source, namespace, search = request.source, request.namespace, request.text("q")
    everything = source.jobs(namespace)
    jobs = [job for job in everything if matches(job, search)] if search else everything
    groups = {name: list(filter(belongs, jobs)) for name, belongs in _filters(request.now).items()}
    wanted = request.choice("show", groups)
    page = request.paginate(groups[wanted] if wanted else jobs)
    active = request.active_runs()
    failures = request.from_operator(lambda: source.failures(namespace)) or []
    policies = request.if_allowed(lambda: source.policies(namespace)) or []
    # From Kubernetes, so that they show without a token too.
    listed = request.if_allowed(lambda: source.job_workers(namespace)) or []
    silent = {each.meta.key: each for each in listed if doctor.is_silent(each)}
    workers = request.from_operator(lambda: source.workers(namespace)) or []
    return PageHandler(
        "overview.html",
        total=len(jobs),
        any_jobs=bool(everything),
        groups=groups,
        wanted=wanted,
        page=page,
        namespaces=[(name, list(rows)) for name, rows in groupby(page.rows, lambda job: job.namespace)],
        stuck=[run for run in active if doctor.is_stuck(run) and run.worker_key not in silent],
        silent=list(silent.values()),
        troubled=[each for each in workers if each.problem and each.key not in silent],
        # One run stands for all that wait for a worker which this page cannot show.
        blocked=[] if silent else list(filter(doctor.waits_for_worker, active))[:1],
        pauses=[each for each in policies if each.spec.suspend],
        current={run.job_key: run for run in reversed(active)},
        failures={(run.namespace, run.name): run for run in failures},
        state=state,
        overdue_since=overdue_since,
    )
