"""Each job's holds and waiting runs. A pass costs time only for the jobs that have changed, or that can block a run."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from jobgate.core.model import labels
from jobgate.core.model.labels import Labels
from jobgate.core.model.records import Run
from jobgate.core.scheduling import holds
from jobgate.core.scheduling.holds import Hold
from jobgate.core.scheduling.ledger import Grant
from jobgate.core.scheduling.rules import Rules
from jobgate.resources.keys import JobKey, ObjectKey


@dataclass(frozen=True)
class JobOccupancy:
    waiting: list[Run]
    """The admitted runs that have no grant."""
    holds: list[Hold]
    labels: Sequence[Labels]
    """Every set of labels that one of the holds counts under."""
    unrecorded: int
    """How many of the holds are for work that no record shows."""
    has_job_holds: bool


Occupancy = Mapping[JobKey, JobOccupancy]


@dataclass(slots=True)
class _Sources:
    runs: list[Run] = field(default_factory=list)
    grants: dict[str, Grant] = field(default_factory=dict)
    others: list[Hold] = field(default_factory=list)
    later_labels: dict[str, Sequence[Labels]] = field(default_factory=dict)


class OccupancyCounter:
    """Reuses a job's last result only if all of its sources are equal, so nothing has to announce a change."""

    def __init__(self) -> None:
        self._last: dict[JobKey, tuple[_Sources, JobOccupancy]] = {}

    def count(
        self,
        runs: Mapping[JobKey, Mapping[str, Run]],
        grants: Iterable[Grant],
        others: Iterable[Hold],
        later_labels: Mapping[tuple[JobKey, str], Sequence[Labels]],
    ) -> Occupancy:
        """`runs` are the unfinished records, `grants` the unbound ones, and `others` the holds of all other sources."""
        by_job = defaultdict(_Sources, {key: _Sources(list(own.values())) for key, own in runs.items()})
        for grant in grants:
            by_job[grant.job].grants[grant.run] = grant
        for hold in others:
            by_job[hold.job].others.append(hold)
        for (key, run_id), history in later_labels.items():
            by_job[key].later_labels[run_id] = history
        last, self._last = self._last, {}
        for key, sources in by_job.items():
            known = last.get(key)
            self._last[key] = known if known and known[0] == sources else (sources, _count(sources))
        return {key: counted for key, (_, counted) in self._last.items()}


def _count(sources: _Sources) -> JobOccupancy:
    on_record = list(holds.of_records(sources.runs, sources.grants))
    held = [_relabelled(hold, sources.later_labels.get(hold.run)) for hold in holds.occupied(on_record, sources.others)]
    recorded = {hold.run for hold in on_record if not hold.kept}
    return JobOccupancy(
        waiting=[run for run in sources.runs if run.waiting and run.id not in recorded],
        holds=held,
        labels=labels.merged(*(hold.labels for hold in held)),
        unrecorded=sum(not hold.kept and hold.run not in recorded for hold in held),
        has_job_holds=any(hold.spec for hold in held),
    )


def _relabelled(hold: Hold, later: Sequence[Labels] | None) -> Hold:
    return replace(hold, labels=labels.merged(hold.labels, later)) if later else hold


def all_holds(occupancy: Occupancy) -> list[Hold]:
    return [hold for job in occupancy.values() for hold in job.holds]


def blocking_holds(occupancy: Occupancy, waiting: Collection[Run], rules: Rules) -> list[Hold]:
    """Leaves out the jobs that have no waiting run, and share no constraint with one."""
    wanted = _constraints_of(waiting, rules)

    def can_block(key: JobKey, job: JobOccupancy) -> bool:
        if job.waiting or job.has_job_holds:
            return True
        return bool(wanted) and any(each.meta.key in wanted for each in rules.constraints(key, job.labels))

    return [hold for key, job in occupancy.items() if job.holds and can_block(key, job) for hold in job.holds]


def _constraints_of(waiting: Collection[Run], rules: Rules) -> set[ObjectKey]:
    histories: dict[JobKey, list[dict[str, str]]] = defaultdict(list)
    for run in waiting:
        if not labels.includes(history := histories[run.job_key], run.label_history):
            history[:] = labels.merged(history, run.label_history)
    of_jobs = (each for key, history in histories.items() for each in rules.constraints(key, history))
    of_job_holds = (rules.held_constraint(run.namespace, run.hold) for run in waiting if run.hold)
    return {each.meta.key for each in (*of_jobs, *of_job_holds) if each}
