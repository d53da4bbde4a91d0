"""Which jobs follow which, with their latest states. It needs only the JobDefinitions, and no operator."""

from collections.abc import Iterable, Mapping

from jobgate.client import states
from jobgate.client.base import ClientBase
from jobgate.client.checks import name_of
from jobgate.client.errors import JobNotFound
from jobgate.client.views import GraphJob, JobView
from jobgate.core.model.graph import JobGraph
from jobgate.core.model.objects import JobDefinition
from jobgate.resources import kinds
from jobgate.resources.keys import JobKey, ObjectKey


class GraphMethods(ClientBase):
    def graph(self, job: str | None = None, *, all_namespaces: bool = False) -> list[GraphJob]:
        """The jobs that have parents, children or `events`, ordered by namespace, layer and name.

        With `job`: that job, the jobs after it, all that those follow, and the jobs that get their events.
        """
        job = job and name_of("job", job)
        found = self._cluster.find(kinds.JOB_DEFINITION, self._scope(all_namespaces))
        jobs = graph_of(map(JobDefinition.read, found), job)
        if job and not jobs:
            where = "any namespace" if all_namespaces else f"namespace {self.namespace}"
            raise JobNotFound(f"there is no JobDefinition {job} in {where}")
        return jobs


def graph_of(definitions: Iterable[JobDefinition], job: str | None = None) -> list[GraphJob]:
    """Each parent of a job in the result is in the result too. That is not so for children and sources of events."""
    jobs = {each.meta.key: each for each in definitions}
    graph = JobGraph(jobs)
    sources = {each.key: _event_sources(each, jobs) for each in jobs.values() if each.events}
    if job is None:
        keys = _with_ancestors(graph, (each.key for each in jobs.values() if each.parents or each.events))
    else:
        known = {key for each in jobs.values() for key in (each.key, *graph.parents(each.key))}
        named = [key for key in known if key.name == job]
        keys = _with_ancestors(graph, [*named, *(each for key in named for each in graph.descendants(key))])
        keys = _with_ancestors(graph, [*keys, *(key for key, of in sources.items() if not keys.isdisjoint(of))])
    layers = _layers(graph, keys)
    shown = (_view(key, jobs.get(key), graph, layers[key], sources.get(key)) for key in keys)
    return sorted(shown, key=lambda each: (each.namespace, each.layer, each.name))


def _event_sources(subscriber: JobDefinition, jobs: Mapping[ObjectKey, JobDefinition]) -> list[JobKey]:
    events, namespace = subscriber.events, subscriber.meta.namespace
    assert events
    others = (each for each in jobs.values() if each.meta.namespace == namespace and each is not subscriber)
    return sorted(each.key for each in others if events.selects(events.types[0], each.meta.name, each.meta.labels))


def _with_ancestors(graph: JobGraph, keys: Iterable[JobKey]) -> set[JobKey]:
    return {each for key in keys for each in (key, *graph.ancestors(key))}


def _layers(graph: JobGraph, keys: set[JobKey]) -> dict[JobKey, int]:
    """Each job is one layer below its lowest parent. A cycle is cut above its first job by name."""
    layers: dict[JobKey, int] = {}
    # A job has more ancestors than its parent, unless both are in one cycle.
    for key in sorted(keys, key=lambda key: (len({key, *graph.ancestors(key)}), key)):
        layers[key] = max((layers[each] + 1 for each in graph.parents(key) if each in layers), default=0)
    return layers


def _view(key: JobKey, job: JobDefinition | None, graph: JobGraph, layer: int, of: list[JobKey] | None) -> GraphJob:
    children = [each.name for each in graph.children(key)]
    missing = GraphJob(namespace=key.namespace, name=key.name, layer=layer, children=children, state="Missing")
    if job is None:
        return missing.but(missing=True)
    view = JobView.of(job)
    status = view.status
    return missing.but(
        parents=list(job.parents),
        state=states.job_state(view),
        last_result=status and status.last_result,
        last_run=status and status.last_run,
        late=states.lateness(view),
        problem=graph.problem(key) or (status.message if status and status.state == "Invalid" else None),
        sliced=job.sliced,
        slices=status and status.slices,
        events_from=None if of is None else [each.name for each in of],
    )
