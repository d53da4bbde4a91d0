"""Draws the graph of jobs as a tree for a terminal, or as a Mermaid flowchart."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from jobgate.cli import output
from jobgate.client.states import slice_progress
from jobgate.client.views import GraphJob
from jobgate.client.words import counted, some_of
from jobgate.resources.run import Phase

_ASCII = str.maketrans("├└│─", "+`|-")
# A job that gets the events of more jobs has no arrows from them, since these would hide the dependencies.
_MAX_EVENT_ARROWS = 5
_STYLES = {
    "bad": "stroke:#d1242f,stroke-width:3px",
    "active": "stroke:#0969da,stroke-width:3px",
    "good": "stroke:#1a7f37",
    "missing": "stroke:#d1242f,stroke-dasharray:5",
}


def _by_namespace(jobs: Sequence[GraphJob]) -> dict[str, dict[str, GraphJob]]:
    return {name: {job.name: job for job in group} for name, group in groupby(jobs, lambda job: job.namespace)}


def _state(job: GraphJob) -> str:
    return f"{job.state}, Late" if job.late and job.state != "Late" else job.state


def tree_rows(jobs: Sequence[GraphJob], *, unicode: bool = True) -> Iterator[output.Row]:
    for of_namespace in _by_namespace(jobs).values():
        for branch, job, under in _walk(of_namespace):
            yield {
                "NAMESPACE": job.namespace,
                "JOB": (branch if unicode else branch.translate(_ASCII)) + job.name,
                "STATE": _state(job),
                "LAST RESULT": job.last_result,
                "NOTE": "; ".join(_notes(job, under)),
            }


def _walk(jobs: dict[str, GraphJob]) -> Iterator[tuple[str, GraphJob, str | None]]:
    """Each job comes once, under the last of its parents. So all that it waits for is above it."""
    # Leaving out the links that go to the same or an earlier layer cuts the cycles.
    awaited = {job.name: {each for each in job.parents if jobs[each].layer < job.layer} for job in jobs.values()}
    roots = sorted((job for job in jobs.values() if not awaited[job.name]), key=lambda job: job.events_from is not None)
    stack: list[tuple[str, str, GraphJob, str | None]] = [("", "", job, None) for job in reversed(roots)]
    while stack:
        branch, indent, job, under = stack.pop()
        yield branch, job, under
        children = [name for name in job.children if job.name in awaited.get(name, ())]
        for name in children:
            awaited[name].remove(job.name)
        for number, name in enumerate(name for name in reversed(children) if not awaited[name]):
            own, below = ("├─ ", "│  ") if number else ("└─ ", "   ")
            stack.append((indent + own, indent + below, jobs[name], job.name))


def _notes(job: GraphJob, under: str | None) -> Iterator[str]:
    if others := [each for each in job.parents if each != under]:
        yield f"{'also after' if under else 'after'} {', '.join(others)}"
    if job.missing:
        yield "it has no JobDefinition"
    if job.slices:
        yield f"slices: lag {job.slices.lag}, {slice_progress(job.slices)}"
    if job.events_from is not None:
        yield f"gets the events of {some_of(job.events_from) or 'no existing job'}"
    yield from filter(None, (job.problem, job.late and job.late.message))


def mermaid(jobs: Sequence[GraphJob]) -> Iterator[str]:
    """Nodes have numbers as their ids, because Mermaid would read a name such as `end` or `a--b` as its own syntax."""
    ids = {(job.namespace, job.name): f"j{number}" for number, job in enumerate(jobs)}
    namespaces = _by_namespace(jobs)
    yield "flowchart LR"
    for number, (namespace, of_namespace) in enumerate(namespaces.items()):
        lines = [line for job in of_namespace.values() for line in _node(job, ids)]
        if len(namespaces) > 1:
            lines = [f'subgraph n{number}["{namespace}"]', *(f"  {line}" for line in lines), "end"]
        yield from (f"  {line}" for line in lines)
    used = set(map(_style, jobs))
    yield from (f"  classDef {name} {style}" for name, style in _STYLES.items() if name in used)


def _node(job: GraphJob, ids: dict[tuple[str, str], str]) -> Iterator[str]:
    id_, sources, style = ids[job.namespace, job.name], job.events_from or [], _style(job)
    label = [job.name, _state(job) + (f", last {job.last_result}" if job.last_result else "")]
    if job.slices and (job.slices.gaps or job.slices.waiting):
        label.append(slice_progress(job.slices))
    if job.events_from is not None:
        label.append(f"events of {counted(len(sources), 'job')}")
    yield f'{id_}["{"<br>".join(label)}"]' + (f":::{style}" if style else "")
    yield from (f"{ids[job.namespace, parent]} --> {id_}" for parent in job.parents)
    if len(sources) <= _MAX_EVENT_ARROWS:
        yield from (f"{ids[job.namespace, each]} -.-> {id_}" for each in sources if (job.namespace, each) in ids)


def _style(job: GraphJob) -> str | None:
    failed = job.last_result in (Phase.FAILED, Phase.TIMED_OUT) or (job.slices and job.slices.gaps)
    applies = {
        "missing": job.missing,
        "active": job.state in ("Running", "Queued") and not job.late,
        "bad": failed or job.late or job.problem,
        "good": job.last_result == Phase.SUCCEEDED,
    }
    return next((name for name in applies if applies[name]), None)
