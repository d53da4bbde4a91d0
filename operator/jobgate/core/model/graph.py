"""Which jobs follow which, as their definitions say."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from graphlib import CycleError, TopologicalSorter

from jobgate.core.model.objects import JobDefinition
from jobgate.resources.keys import JobKey, ObjectKey

MAX_DEPTH = 20
"""The most jobs on one path from a root, the root included."""
MAX_CHILDREN = 100


def _reachable(start: JobKey, step: Callable[[JobKey], Iterable[JobKey]]) -> dict[JobKey, JobKey]:
    """Nearest first, each with the job from which it was reached. It has `start` only if that is in a cycle."""
    found: dict[JobKey, JobKey] = {}
    queue = [start]
    for key in queue:
        for each in step(key):
            if each not in found:
                found[each] = key
                queue.append(each)
    return found


class JobGraph:
    """Links are declared only on the child. Whoever changes `jobs` must call `update`."""

    def __init__(self, jobs: Mapping[ObjectKey, JobDefinition]) -> None:
        self._jobs = jobs
        self._children: dict[JobKey, set[JobKey]] = defaultdict(set)
        self._subscribers: dict[str, set[JobKey]] = defaultdict(set)
        self._parents: dict[JobKey, list[JobKey]] = {}
        # These two are by namespace, so that an edit costs other namespaces nothing.
        self._problems: dict[str, dict[JobKey, str | None]] = defaultdict(dict)
        self._oldest: dict[str, dict[JobKey, set[JobKey]]] = defaultdict(dict)
        for job in jobs.values():
            self.update(None, job)

    def update(self, old: JobDefinition | None, new: JobDefinition | None) -> None:
        for job in filter(None, (old, new)):
            self._problems.pop(job.meta.namespace, None)
            self._oldest.pop(job.meta.namespace, None)
        if old:
            self._subscribers[old.meta.namespace].discard(old.key)
            for parent in self._parents.pop(old.key, ()):
                self._children[parent].discard(old.key)
        if new and new.events:
            self._subscribers[new.meta.namespace].add(new.key)
        if new and new.parents:
            self._parents[new.key] = [JobKey.of(new.meta.namespace, name) for name in new.parents]
            for parent in self._parents[new.key]:
                self._children[parent].add(new.key)

    def parents(self, key: JobKey) -> list[JobKey]:
        """They need not exist."""
        return self._parents.get(key, [])

    def children(self, key: JobKey) -> list[JobKey]:
        return sorted(self._children.get(key, ()))

    def ancestors(self, key: JobKey) -> list[JobKey]:
        """Nearest first. A job in a cycle is among its own ancestors."""
        return list(_reachable(key, self.parents))

    def descendants(self, key: JobKey) -> list[JobKey]:
        return list(_reachable(key, self.children))

    def roots(self, key: JobKey) -> list[JobKey]:
        """A job with no parents is its own root."""
        return [each for each in (key, *self.ancestors(key)) if not self.parents(each)]

    def is_sliced(self, key: JobKey) -> bool:
        return key in self._jobs and self._jobs[key].sliced

    def missing_parents(self, key: JobKey) -> list[JobKey]:
        return [each for each in self.parents(key) if each not in self._jobs]

    def subscribers(self, namespace: str) -> list[JobDefinition]:
        """The jobs that have `events`."""
        return [self._jobs[key] for key in sorted(self._subscribers.get(namespace, ())) if key in self._jobs]

    def problem(self, key: JobKey) -> str | None:
        """Why the job is invalid, by its own spec or by its place among the others."""
        job = self._jobs.get(key)
        if job is None or job.problem or not job.parents:
            return job.problem if job else None
        known = self._problems[key.namespace]
        if key not in known:
            cause = self._cycle(key) or self._wrong_parent(job) or self._over_limit(job) or self._several_roots(job)
            known[key] = cause and f"spec.{'slices.after' if job.sliced else 'after'}: {cause}"
        return known[key]

    def _cycle(self, key: JobKey) -> str | None:
        reached_from = _reachable(key, self.parents)
        if key not in reached_from:
            return None
        path = [key, reached_from[key]]
        while path[-1] != key:
            path.append(reached_from[path[-1]])
        names = [each.name for each in reversed(path)]
        shown = names if len(names) <= MAX_DEPTH else [*names[: MAX_DEPTH - 1], "...", key.name]
        return f"the jobs form a cycle: {' after '.join(shown)}"

    def _wrong_parent(self, job: JobDefinition) -> str | None:
        for parent in filter(None, map(self._jobs.get, self.parents(job.key))):
            if job.sliced and not parent.sliced:
                return f"{parent.meta.name} has no slices. To follow each of its runs, use after in place of slices"
            if parent.sliced and not job.sliced:
                return f"{parent.meta.name} runs in slices. To follow it, give {job.meta.name} slices with after"
        return None

    def _over_limit(self, job: JobDefinition) -> str | None:
        level = {job.key}
        for _ in range(MAX_DEPTH):
            level = {parent for each in level for parent in self.parents(each)}
        # Above a cycle the levels never end. The jobs in it are invalid, and say so themselves.
        if level and not self._has_cycle_above(job.key):
            return f"a chain may be at most {MAX_DEPTH} jobs deep, and the one from {min(level).name} is deeper"
        for parent in self.parents(job.key):
            if len(self._children[parent]) > MAX_CHILDREN and job.key not in self._oldest_children(parent):
                return f"{parent.name} already has {MAX_CHILDREN} children, which is the limit"
        return None

    def _has_cycle_above(self, key: JobKey) -> bool:
        try:
            TopologicalSorter({each: self.parents(each) for each in self.ancestors(key)}).prepare()
        except CycleError:
            return True
        return False

    def _oldest_children(self, parent: JobKey) -> set[JobKey]:
        known = self._oldest[parent.namespace]
        if parent not in known:
            children = filter(None, map(self._jobs.get, self._children[parent]))
            known[parent] = {each.key for each in sorted(children, key=_age)[:MAX_CHILDREN]}
        return known[parent]

    def _several_roots(self, job: JobDefinition) -> str | None:
        # A missing job may turn out to have parents of its own.
        roots = sorted(each.name for each in self.roots(job.key) if each in self._jobs)
        if job.sliced or len(roots) < 2:
            return None
        return f"its parents must descend from one job, but they descend from {', '.join(roots[:MAX_DEPTH])}"


def _age(job: JobDefinition) -> tuple[datetime, str]:
    return job.meta.created_at, job.meta.name
