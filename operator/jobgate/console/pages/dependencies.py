"""The dependencies page: a picture of each group of linked jobs, and the jobs that get events."""

from dataclasses import dataclass

from jobgate.client.client import Client
from jobgate.client.views import GraphJob, JobView
from jobgate.console import graph_layout
from jobgate.console.page_request import PageRequest

_GROUPS_PER_PAGE = 10
_MOST_SUBSCRIBERS = 100
_GRAPH_SECONDS = 1


@dataclass(frozen=True)
class Links:
    parents: list[GraphJob]
    children: list[GraphJob]
    subscribers: list[GraphJob]


def links_of(request: PageRequest, job: JobView) -> Links | None:
    """None if they are not known yet. A job's page does not wait for a long list of jobs, and gets them later."""
    try:
        graph = request.if_allowed(lambda: request.source.read(Client.graph, job.namespace, _GRAPH_SECONDS).value)
    except TimeoutError:
        return None
    if graph is None:
        return None
    # Only the first few are listed.
    graph = sorted(graph, key=graph_layout.is_calm)
    return Links(
        parents=[each for each in graph if job.name in each.children],
        children=[each for each in graph if job.name in each.parents],
        subscribers=[each for each in graph if job.name in (each.events_from or ())],
    )


def show(request: PageRequest) -> str:
    only, words = request.text("job"), request.text("q").casefold().split()

    def is_wanted(namespace: str, name: str) -> bool:
        return only in ("", name) and all(word in f"{namespace}/{name}" for word in words)

    jobs = request.read(Client.graph)
    groups = [each for each in graph_layout.connected(jobs) if any(is_wanted(job.namespace, job.name) for job in each)]
    page = request.paginate(groups, _GROUPS_PER_PAGE)
    subscribers = [
        job
        for job in jobs
        if job.events_from is not None and any(is_wanted(job.namespace, name) for name in (job.name, *job.events_from))
    ]
    return request.render(
        "dependencies.html",
        page=page,
        groups=[(each, graph_layout.layout(each, fold=not only and not words)) for each in page.rows],
        only=only,
        subscribers=subscribers[:_MOST_SUBSCRIBERS],
        more_subscribers=len(subscribers[_MOST_SUBSCRIBERS:]),
        node_height=graph_layout.HEIGHT,
    )
