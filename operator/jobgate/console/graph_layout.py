"""Places jobs in columns, with parents on the left. Positions are pixels, so that names stay readable on any screen."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from jobgate.client.views import GraphJob

HEIGHT = 44
_MARGIN, _COLUMN_GAP, _ROW_GAP, _PADDING = 16, 48, 10, 10
# The width of a character of a name and of a state. console.css gives both a monospace font.
_NAME_CHARACTER, _STATE_CHARACTER = 7.6, 6.7
_LONGEST_NAME = 30
# More curves than this from one job would merge into a band, so they share one vertical line.
_MOST_CURVES = 5
_MOST_LEAVES = 8
_CALM = ("Succeeded", "Idle")


@dataclass(frozen=True)
class Box:
    job: GraphJob
    x: int
    y: int
    width: int
    folded: int
    """If not 0, the node stands for this many children of its parent, of which `job` is one."""

    @property
    def label(self) -> str:
        return _label(self.job, self.folded)


@dataclass(frozen=True)
class Edge:
    parent: str
    child: str
    path: str
    backwards: bool
    """It closes a cycle."""


@dataclass(frozen=True)
class Layout:
    nodes: list[Box]
    edges: list[Edge]
    width: int
    height: int


def marks(job: GraphJob) -> list[str]:
    """The words for a job's state, with the latest result last."""
    state = "Invalid" if job.problem else job.state
    words = [state != "Idle" and state, job.late and "Late", job.slices and job.slices.gaps and "Gaps", job.last_result]
    return list(dict.fromkeys(str(each) for each in words if each)) or [state]


def is_calm(job: GraphJob) -> bool:
    return all(each in _CALM for each in marks(job))


def connected(jobs: Iterable[GraphJob]) -> list[list[GraphJob]]:
    """The groups of jobs that are linked as parents and children, each in the order of layers and names."""
    left = {(job.namespace, job.name): job for job in jobs}
    groups = []
    for key in list(left):
        group = [left.pop(key)] if key in left else []
        for job in group:
            linked = ((job.namespace, name) for name in (*job.parents, *job.children))
            group += [left.pop(each) for each in linked if each in left]
        if group and (group[0].parents or group[0].children):
            groups.append(sorted(group, key=lambda job: (job.layer, job.name)))
    return groups


def _label(job: GraphJob, folded: int) -> str:
    if folded:
        return f"{folded} more"
    # Names of one family often differ only at the end.
    half = _LONGEST_NAME // 2
    return job.name if len(job.name) <= _LONGEST_NAME else f"{job.name[: half - 1]}…{job.name[-half:]}"


def _width(job: GraphJob, folded: int) -> int:
    # Wide enough for the usual states, so that the picture does not move whenever a run starts.
    states = max(sum(len(each) + 3 for each in words) - 1 for words in (marks(job), ("Running", "Succeeded")))
    return round(max(len(_label(job, folded)) * _NAME_CHARACTER, states * _STATE_CHARACTER)) + 2 * _PADDING


def _folded(jobs: Sequence[GraphJob]) -> tuple[list[GraphJob], dict[str, int]]:
    """Of the many children that only one job has and that have none, keeps first those that need attention."""
    leaves = defaultdict(list)
    for job in jobs:
        if len(job.parents) == 1 and not job.children:
            leaves[job.parents[0]].append(job)
    hidden: set[str] = set()
    counts = {}
    for each in leaves.values():
        if len(rest := sorted(each, key=is_calm)[_MOST_LEAVES:]) > 1:
            counts[rest[0].name] = len(rest)
            hidden.update(job.name for job in rest[1:])
    return [job for job in jobs if job.name not in hidden], counts


def _rows(jobs: Sequence[GraphJob], folded: dict[str, int]) -> dict[tuple[str, int], int]:
    """By name and layer, the height of a job's middle, or of its line where that passes a later layer."""
    layer_of = {job.name: job.layer for job in jobs}
    # By layer and name, what lies there and what leads to it from the layer before.
    entries: dict[int, dict[str, list[str]]] = defaultdict(dict)
    for job in jobs:
        entries[job.layer][job.name] = parents = [each for each in job.parents if layer_of[each] < job.layer]
        for parent in parents:
            for layer in range(layer_of[parent] + 1, job.layer):
                entries[layer][parent] = [parent]
    rows: dict[tuple[str, int], int] = {}
    for layer in sorted(entries):
        before = {name: [rows[each, layer - 1] for each in led] or [0] for name, led in entries[layer].items()}
        free = _MARGIN
        for *_, name in sorted((sum(ys) / len(ys), name in folded, name) for name, ys in before.items()):
            half = HEIGHT // 2 if layer_of[name] == layer else 0
            rows[name, layer] = max(free + half, min(before[name]))
            free = rows[name, layer] + half + _ROW_GAP
    return rows


def _step(x: int, y: int, to_y: int, straight: bool) -> str:
    """Crosses the gap between two columns."""
    to_x, middle = x + _COLUMN_GAP, x + _COLUMN_GAP // 2 - 4
    if straight and abs(to_y - y) > 16:
        turn = 8 if to_y > y else -8
        return f"H{middle - 8}q8 0 8 {turn}V{to_y - turn}q0 {turn} 8 {turn}H{to_x}"
    return f"H{x}C{middle} {y} {middle} {to_y} {to_x - 8} {to_y}H{to_x}"


def layout(group: Sequence[GraphJob], *, fold: bool) -> Layout:
    """`group` is one of `connected`."""
    jobs, folded = _folded(group) if fold else (list(group), {})
    rows, widths = _rows(jobs, folded), [0] * (jobs[-1].layer + 1)
    for job in jobs:
        widths[job.layer] = max(widths[job.layer], _width(job, folded.get(job.name, 0)))
    lefts = [_MARGIN + sum(widths[:layer]) + layer * _COLUMN_GAP for layer in range(len(widths))]
    nodes = {
        job.name: Box(job, lefts[job.layer], y - HEIGHT // 2, widths[job.layer], folded.get(job.name, 0))
        for job, y in sorted(((job, rows[job.name, job.layer]) for job in jobs), key=lambda at: (at[0].layer, at[1]))
    }
    wide: dict[int, list[str]] = defaultdict(list)
    for job in jobs:
        wide[job.layer] += [job.name] if len(job.children) > _MOST_CURVES else []

    def edge(parent: Box, child: Box) -> Edge:
        name, first, last = parent.job.name, parent.job.layer, child.job.layer
        end = rows[child.job.name, last]
        path = f"M{parent.x + parent.width} {rows[name, first]}"
        if first >= last:
            path += f"h10V5H{child.x - 13}V{end}H{child.x}"
        for layer in range(first, last):
            to_y = end if layer + 1 == last else rows[name, layer + 1]
            # The vertical lines of two jobs could not be told apart.
            path += _step(lefts[layer] + widths[layer], rows[name, layer], to_y, wide.get(layer) == [name])
        return Edge(name, child.job.name, path, first >= last)

    edges = [edge(nodes[parent], node) for node in nodes.values() for parent in node.job.parents]
    return Layout(
        [*nodes.values()], edges, lefts[-1] + widths[-1] + _MARGIN, max(rows.values()) + HEIGHT // 2 + _MARGIN
    )
