"""The overview page: what needs attention, then every job."""

import re
from collections.abc import Callable
from datetime import datetime
from itertools import groupby

from jobgate.client import states
from jobgate.client.client import Client
from jobgate.client.views import JobView
from jobgate.console.job_holds import by_urgency
from jobgate.console.page_request import PageRequest
from jobgate.console.records import failed_records
from jobgate.resources.base import EARLIEST
from jobgate.resources.definition import JobStatus
from jobgate.resources.run import FAILURES


def matches(job: JobView, search: str) -> bool:
    """A word such as env=prod must be a whole label. Any other word may be a part of a name or of a label."""
    labels = [f"{key}={value}".casefold() for key, value in job.labels.items()]
    title = (job.spec and job.spec.display_name) or ""
    text = " ".join((job.key, title, *labels)).casefold()
    words = re.sub(r" ?=+ ?", "=", " ".join(search.casefold().replace(",", " ").split())).split()
    return all(word in labels if "=" in word else word in text for word in words)


def _newest_first(jobs: list[JobView], time: Callable[[JobStatus], datetime | None]) -> list[JobView]:
    """Only the first few are listed, and an old problem must not hide a new one."""
    return sorted(jobs, key=lambda job: (job.status and time(job.status)) or EARLIEST, reverse=True)


def _filters(now: datetime) -> dict[str, Callable[[JobView], object]]:
    return {
        "Running": lambda job: job.status and job.status.running,
        "Queued": lambda job: job.status and job.status.queued,
        "Failing": lambda job: job.status and job.status.last_result in FAILURES,
        "Late": states.lateness,
        "Overdue": lambda job: states.overdue_since(job, now),
        "Gaps": lambda job: job.status and job.status.slices and job.status.slices.gaps,
        "Suspended": lambda job: states.job_state(job) == "Suspended",
        "Invalid": lambda job: states.job_state(job) == "Invalid",
        "NotEnforced": states.not_enforced,
    }


def show(request: PageRequest) -> str:
    everything, search = request.read(Client.jobs), request.text("q")
    jobs = [job for job in everything if matches(job, search)] if search else everything
    groups = {name: list(filter(belongs, jobs)) for name, belongs in _filters(request.now).items()}
    wanted = request.choice("show", groups)
    page = request.paginate(groups[wanted] if wanted else jobs)
    active = request.active_runs()
    failures = request.from_operator(lambda: request.read(failed_records)) or []
    # JobWorkers come from Kubernetes, so they are shown even to a user who has no token.
    silent = states.silent_workers(request.read_if_allowed(Client.job_workers))
    workers = request.from_operator(lambda: request.read(Client.workers)) or []
    return request.render(
        "overview.html",
        total=len(jobs),
        any_jobs=bool(everything),
        groups=groups,
        failing=_newest_first(groups["Failing"], lambda status: status.last_finished_at),
        late=_newest_first(groups["Late"], lambda status: status.late.since if status.late else None),
        wanted=wanted,
        page=page,
        namespaces=[(name, list(rows)) for name, rows in groupby(page.rows, lambda job: job.namespace)],
        stuck=states.stuck_runs((run for run in active if not run.hold), silent),
        holds=by_urgency(active),
        silent=list(silent.values()),
        with_problem=[each for each in workers if each.problem and each.key not in silent],
        # If runs wait for a worker that this page cannot show, one of them is shown as an example.
        blocked=[] if silent else list(filter(states.waits_for_worker, active))[:1],
        pauses=[each for each in request.read_if_allowed(Client.policies) if each.spec.suspend],
        current={run.job_key: run for run in reversed(active)},
        failures={(run.namespace, run.name): run for run in failures},
    )
