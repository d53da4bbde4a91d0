"""Which constraints, policies and exclusions apply to a job at a given time."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from jobgate.core.model.graph import JobGraph
from jobgate.core.model.labels import Labels
from jobgate.core.model.objects import Constraint, JobDefinition, Policy
from jobgate.core.scheduling import calendars
from jobgate.core.scheduling.affinity import Exclusions
from jobgate.resources.hold import JobHoldSpec
from jobgate.resources.keys import JobKey, ObjectKey

_MOST_MATCHES_KEPT = 100_000


def _without_pause(policy: Policy) -> Policy:
    return replace(policy, spec=policy.spec.but(suspend=False, quiet_hours=None))


class Rules:
    def __init__(
        self,
        jobs: Mapping[ObjectKey, JobDefinition],
        constraints: Iterable[Constraint],
        policies: Iterable[Policy],
        graph: JobGraph | None = None,
    ) -> None:
        self.jobs = jobs
        self.graph = graph or JobGraph(jobs)
        self._matches: dict[object, list[Constraint]] = {}
        self._constraints: dict[str, list[Constraint]] = defaultdict(list)
        self._policies: dict[str, list[Policy]] = defaultdict(list)
        self._by_key = {each.meta.key: each for each in constraints}
        for _, constraint in sorted(self._by_key.items()):
            self._constraints[constraint.meta.namespace].append(constraint)
        for policy in sorted(policies, key=lambda each: each.meta.key):
            self._policies[policy.meta.namespace].append(policy)

    def constraints(self, job_key: JobKey, history: Sequence[Labels]) -> list[Constraint]:
        """Matches both the job's past and present labels, because a change of labels must not free a hold."""
        return self._matching(job_key.namespace, job_key, history) + self.cluster_constraints(job_key, history)

    def cluster_constraints(self, job_key: JobKey, history: Sequence[Labels]) -> list[Constraint]:
        return self._matching("", job_key, history)

    def held_constraint(self, namespace: str, hold: JobHoldSpec) -> Constraint | None:
        scope = namespace if hold.constraint else ""
        return self._by_key.get(ObjectKey.of(scope, hold.constraint or hold.cluster_constraint or ""))

    def with_current_labels(self, job_key: JobKey, history: Sequence[Labels]) -> Sequence[Labels]:
        job = self.jobs.get(job_key)
        return [*history, job.meta.labels] if job and job.meta.labels not in history else history

    def _matching(self, scope: str, job_key: JobKey, history: Sequence[Labels]) -> list[Constraint]:
        if scope not in self._constraints:
            return []
        history = self.with_current_labels(job_key, history)
        key = (scope, job_key, *(frozenset(each.items()) for each in history))
        if key not in self._matches:
            if len(self._matches) >= _MOST_MATCHES_KEPT:
                self._matches.clear()
            self._matches[key] = [each for each in self._constraints[scope] if each.covers(job_key, *history)]
        return self._matches[key]

    def policies(self, job_key: JobKey, now: datetime) -> list[Policy]:
        return [each for each in self._policies_of(job_key) if each.in_force(now)]

    def _policies_of(self, job_key: JobKey) -> list[Policy]:
        labels = job.meta.labels if (job := self.jobs.get(job_key)) else {}
        in_scope = [*self._policies.get(job_key.namespace, ()), *self._policies.get("", ())]
        covering = (each for each in in_scope if each.covers(job_key, labels))
        return [each if job is None or each.pauses(job) else _without_pause(each) for each in covering]

    def next_change(self, job_key: JobKey, now: datetime) -> datetime | None:
        """When the policies' effect on the job may next change with time alone."""
        return calendars.next_change((each.spec for each in self._policies_of(job_key)), now)

    def resumes_at(self, job_key: JobKey, now: datetime) -> datetime | None:
        """When no policy pauses the job any more, if that is known."""
        return calendars.resumes_at((each.spec for each in self._policies_of(job_key)), now)

    def exclusions(self, job_key: JobKey, now: datetime) -> Exclusions:
        job = self.jobs.get(job_key)
        specs = [policy.spec for policy in self.policies(job_key, now)]
        own = job.spec.excluded_nodes if job and job.spec else []
        return Exclusions(
            nodes=sorted({*own, *(node for spec in specs for node in spec.excluded_nodes)}),
            selectors=[spec.excluded_node_selector for spec in specs if spec.excluded_node_selector],
        )
