"""The checks of `audit` for children, events and dependent slices.

They use none of the decisions that make children or start slices, so that a mistake there cannot hide itself.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from jobgate.core.model import spans
from jobgate.core.model.graph import JobGraph
from jobgate.core.model.records import Run
from jobgate.core.scheduling.admission import MAX_QUEUE
from jobgate.resources.base import format_time
from jobgate.resources.keys import JobKey, ObjectKey
from jobgate.resources.reasons import Reason
from jobgate.resources.run import Phase
from jobgate.tools.overlaps import Period, periods_of
from jobgate.tools.reading import Reading

DependencyCheck = Literal["LostChild", "DoubledChild", "EarlyChild", "LostEvent", "DoubledEvent", "SliceOverlap"]

# Far longer than an operator needs to act on an outbox.
OUTBOX_TIME = timedelta(minutes=2)
# Such a run may have succeeded, and have had its children, before a restore of MongoDB.
_RESULT_UNKNOWN = (Reason.RECORD_LOST, Reason.RELEASED, Reason.RESTORED, Reason.NO_EVIDENCE)


class Fault(NamedTuple):
    check: DependencyCheck
    run: Run
    message: str


def check(reading: Reading) -> Iterator[Fault]:
    graph = JobGraph({ObjectKey(key): job for key, job in reading.jobs.items()})
    yield from _unmade_children(reading, graph)
    for each in (_vanished_children, _early_children, _doubled_children, _unsent_events, _doubled_events):
        yield from each(reading)
    yield from _overlapping_slices(reading, graph)


def _is_recent(run: Run, since: datetime) -> bool:
    return run.finished_at is None or run.finished_at > since


def _unmade_children(reading: Reading, graph: JobGraph) -> Iterator[Fault]:
    chains = defaultdict(list)
    for run in reading.runs.values():
        chains[run.chain_key].append(run)
    long_ago = reading.now - reading.skew - OUTBOX_TIME
    lately_unfinished = Counter(run.job_key for run in reading.runs.values() if _is_recent(run, long_ago))

    def may_wait_for(other: Run, ancestors: set[str]) -> bool:
        if other.job in ancestors and _is_recent(other, long_ago):
            return True
        return other.outbox is not None and not ancestors.isdisjoint(other.outbox.children)

    for run in reading.runs.values():
        if not (run.outbox and run.finished_at and run.finished_at <= long_ago):
            continue
        for child in run.outbox.children:
            ancestors = graph.ancestors(key := JobKey.of(run.namespace, child))
            jobs = [reading.jobs.get(each) for each in (key, *ancestors)]
            # An edit may have ended the wait only just now. A child also waits while its job's queue is full.
            if lately_unfinished[key] >= MAX_QUEUE or any(reading.settled_at(job) > long_ago for job in jobs if job):
                continue
            names = {each.name for each in ancestors}
            if not any(may_wait_for(other, names) for other in chains[run.chain_key]):
                ended = format_time(run.finished_at)
                yield Fault("LostChild", run, f"ended at {ended}, and its child of job {child} still has no record")


def _vanished_children(reading: Reading) -> Iterator[Fault]:
    for run in reading.runs.values():
        for child in run.children:
            job = reading.jobs.get(JobKey.of(run.namespace, child.job))
            if child.run_id in reading.runs or not (job and job.spec and run.finished_at):
                continue
            # A child ends after its parent, so it cannot have been pruned or left out of the reading.
            if run.finished_at - reading.skew > max(reading.since, reading.kept_from(job)):
                yield Fault("LostChild", run, f"has the child {child.run}, whose record is gone")


def _early_children(reading: Reading) -> Iterator[Fault]:
    for run in _originals(reading):
        if not run.parents or not run.attempts:
            continue
        job = reading.jobs.get(run.job_key)
        if job and run.created_at > reading.settled_at(job):
            for name in sorted(set(job.parents) - run.parents.keys()):
                yield Fault("EarlyChild", run, f"started with no run of its parent {name}")
        for parent in filter(None, (reading.runs.get(each.run_id) for each in run.parents.values())):
            if parent.phase != Phase.SUCCEEDED and not parent.damage and parent.reason not in _RESULT_UNKNOWN:
                yield Fault("EarlyChild", run, f"started although its parent {parent.name} is {parent.phase}")


def _originals(reading: Reading) -> list[Run]:
    """Leaves out reruns. A rerun whose record was rebuilt after a restore has no `rerun_of`, but has its trigger."""
    runs = (run for run in reading.runs.values() if run.trigger in ("After", "Events"))
    return sorted(runs, key=lambda run: (run.created_at, run.id))


def _doubled_children(reading: Reading) -> Iterator[Fault]:
    first: dict[tuple[JobKey, frozenset[str]], Run] = {}
    for run in _originals(reading):
        parents = frozenset(each.run_id for each in run.parents.values())
        if parents and (other := first.setdefault((run.job_key, parents), run)) is not run:
            yield Fault("DoubledChild", run, f"and {other.name} follow the same runs of {', '.join(run.parents)}")


def _unsent_events(reading: Reading) -> Iterator[Fault]:
    long_ago = reading.now - reading.skew - OUTBOX_TIME
    for run in reading.runs.values():
        for each in run.outbox.events if run.outbox else ():
            if each.event.at <= long_ago:
                event = f"{each.event.type} event of {format_time(each.event.at)}"
                yield Fault("LostEvent", run, f"has a {event} that has not reached {', '.join(each.subscribers)}")


def _doubled_events(reading: Reading) -> Iterator[Fault]:
    first: dict[tuple[JobKey, str], Run] = {}
    for run in _originals(reading):
        others = {event.id: first.setdefault((run.job_key, event.id), run) for event in run.events}
        if event := next((each for each in run.events if others[each.id] is not run), None):
            yield Fault(
                "DoubledEvent", run, f"and {others[event.id].name} both have a {event.type} event of {event.job}"
            )


def _overlapping_slices(reading: Reading, graph: JobGraph) -> Iterator[Fault]:
    periods: dict[JobKey, list[Period]] = defaultdict(list)
    for period in periods_of((run for run in reading.runs.values() if run.slice), reading.skew):
        periods[period.run.job_key].append(period)
    for key in sorted(periods):
        if (job := reading.jobs.get(key)) is None or graph.problem(key):
            continue
        for parent_key in graph.parents(key):
            if parent := reading.jobs.get(parent_key):
                since = max(reading.settled_at(job), reading.settled_at(parent))
                yield from _side_by_side([*periods[key], *periods.get(parent_key, ())], key, since)


def _side_by_side(periods: list[Period], child: JobKey, since: datetime) -> Iterator[Fault]:
    """The link may not have existed for a run that was made before `since`."""
    active: list[Period] = []
    # Tokens give the order of the grants, even if the operator's clock was set back in between.
    recent = (each for each in periods if each.run.created_at > since)
    for period in sorted(recent, key=lambda each: (each.token, each.start)):
        active = [each for each in active if each.end > period.start]
        for other in active:
            own, of_parent = (period.run, other.run) if period.run.job_key == child else (other.run, period.run)
            assert own.slice and of_parent.slice
            if own.job != of_parent.job and spans.overlap(own.slice, of_parent.slice):
                when = format_time(period.start)
                yield Fault("SliceOverlap", own, f"ran at {when} beside {of_parent.name}, a slice that it depends on")
        active.append(period)
