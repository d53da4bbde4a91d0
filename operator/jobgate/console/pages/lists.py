"""Workers, constraints, policies, topics and errors."""

from collections import defaultdict
from dataclasses import dataclass, field

from jobgate.console.pages.job import history
from jobgate.console.visit import Page, Visit
from jobgate.resources.run import FAILURES, Phase
from jobgate.sdk.views import JobView


def workers(visit: Visit) -> Page:
    found = visit.from_operator(lambda: visit.client.workers(all_namespaces=visit.wide))
    ordered = sorted(found or [], key=lambda each: (each.namespace, each.identity.app, each.identity.host, each.key))
    return Page("workers.html", sheet=visit.sheet(ordered), known=found is not None)


def constraints(visit: Visit) -> Page:
    sheet = visit.sheet(visit.source.constraints(visit.namespace), 25)
    labels = {job.key: job.labels for job in visit.source.jobs(visit.namespace)}
    active, rows = visit.active_runs(), []
    for rule in sheet.rows:
        # As at the gate, a run counts by the labels that it was admitted with, and by its job's labels now.
        runs = [
            run
            for run in active
            if rule.covers(run.job_key, labels.get(run.job_key, run.labels))
            or (run.labels and rule.covers(run.job_key, run.labels))
        ]
        holders = [run for run in runs if run.phase != Phase.QUEUED or run.keeps_hold]
        rows.append((rule, holders, [run for run in runs if run.phase == Phase.QUEUED and not run.keeps_hold]))
    return Page("constraints.html", sheet=sheet, rows=rows)


def policies(visit: Visit) -> Page:
    return Page("policies.html", sheet=visit.sheet(visit.source.policies(visit.namespace)))


@dataclass
class _Topic:
    backlog: int = 0
    consumers: list[JobView] = field(default_factory=list)


def _topics(visit: Visit) -> dict[tuple[str, str], _Topic]:
    """The operator lists only those with pending messages. The jobs name the rest, and their last known backlog."""
    found: dict[tuple[str, str], _Topic] = defaultdict(_Topic)
    pending = visit.from_operator(lambda: visit.client.topics(all_namespaces=visit.wide))
    for job in visit.source.jobs(visit.namespace):
        if job.spec and job.spec.messages:
            entry = found[job.namespace, job.spec.messages.topic]
            entry.consumers.append(job)
            if pending is None and job.status and job.status.messages:
                entry.backlog = job.status.messages.backlog
    for each in pending or []:
        found[each.namespace, each.name].backlog = each.backlog
    return found


def topics(visit: Visit) -> Page:
    return Page("topics.html", sheet=visit.sheet(sorted(_topics(visit).items())))


def topic(visit: Visit) -> Page:
    name = visit.path["topic"]
    messages = visit.from_operator(lambda: visit.client.peek(name))
    return Page("topic.html", name=name, topic=_topics(visit)[visit.path["namespace"], name], messages=messages)


def errors(visit: Visit) -> Page:
    return Page("errors.html", history=history(visit, None, FAILURES), phases=FAILURES)
