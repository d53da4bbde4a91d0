"""The picture of the dependencies."""

import itertools
import random
import re

import pytest

from jobgate.client.graph import graph_of
from jobgate.client.views import GraphJob
from jobgate.console import graph_layout
from jobgate.console.graph_layout import HEIGHT, connected, layout, marks
from tests.unit import builders
from tests.unit.builders import NOW


def graph(parents, namespace="ns"):
    return graph_of(
        builders.job(name, namespace, after={"jobs": each} if each else None) for name, each in parents.items()
    )


def points(path):
    """Where each part of a path ends, and the middle of each straight part."""
    x = y = 0
    for command, text in re.findall("([A-Za-z])([^A-Za-z]*)", path):
        numbers, before = list(map(int, text.split())), (x, y)
        if command in "MCq":
            x, y = (x + numbers[-2], y + numbers[-1]) if command == "q" else numbers[-2:]
        else:
            x, y = {"H": (numbers[0], y), "h": (x + numbers[0], y), "V": (x, numbers[0])}[command]
            yield (x + before[0]) / 2, (y + before[1]) / 2
        yield x, y


@pytest.mark.parametrize("seed", range(30))
def test_every_link_is_drawn_and_nothing_lies_on_a_job(seed):
    rng = random.Random(seed)
    names = [f"job-{number}{'x' * rng.randrange(45)}" for number in range(rng.randint(2, 25))]
    # An odd seed has cycles and a missing parent.
    choices = [[*names, "gone"] if seed % 2 else names[:place] for place in range(len(names))]
    parents = {name: rng.sample(of, min(len(of), rng.randint(1, 3))) for name, of in zip(names, choices, strict=True)}
    pictures = [layout(group, fold=False) for group in connected(graph(parents))]
    drawn = sorted((edge.child, edge.parent) for picture in pictures for edge in picture.edges)
    assert drawn == sorted((name, parent) for name, of in parents.items() for parent in of)
    assert any(edge.backwards for picture in pictures for edge in picture.edges) <= seed % 2
    for picture in pictures:
        nodes = {node.job.name: node for node in picture.nodes}
        for one, other in itertools.combinations(picture.nodes, 2):
            assert one.x + one.width < other.x or one.y + HEIGHT < other.y
        for edge in picture.edges:
            way, parent, child = list(points(edge.path)), nodes[edge.parent], nodes[edge.child]
            assert way[0] == (parent.x + parent.width, parent.y + HEIGHT / 2)
            assert way[-1] == (child.x, child.y + HEIGHT / 2)
            for x, y in way:
                assert 0 < x < picture.width and 0 < y < picture.height
                assert not [each for each in picture.nodes if 0 < x - each.x < each.width and 0 < y - each.y < HEIGHT]


def test_groups_keep_to_their_namespace():
    jobs = [*graph({"a": [], "b": ["a"], "c": ["c"]}), *graph({"b": ["a"]}, "other")]
    jobs += graph_of([builders.job("tell", events={"selector": {}})])
    found = [" ".join(f"{job.namespace}/{job.name}" for job in group) for group in connected(jobs)]
    assert found == ["ns/a ns/b", "ns/c", "other/a other/b"]


def test_a_wide_fan_out_is_folded_but_keeps_what_needs_attention():
    jobs = graph({"root": [], "end": ["leaf-20"], **{f"leaf-{number}": ["root"] for number in range(10, 40)}})
    (group,) = connected(job.but(state="Idle", last_result="Failed" if job.name == "leaf-39" else None) for job in jobs)
    labels = [node.label for node in layout(group, fold=True).nodes]
    assert labels == ["root", *(f"leaf-{number}" for number in (*range(10, 17), 20, 39)), "21 more", "end"]
    assert len(layout(group, fold=False).nodes) == 32


LATE = {"expected": NOW, "since": NOW, "message": "it failed"}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"state": "Idle"}, ["Idle"]),
        ({"state": "Idle", "last_result": "Succeeded"}, ["Succeeded"]),
        ({"state": "Late", "late": LATE, "last_result": "Failed"}, ["Late", "Failed"]),
        ({"state": "Running", "late": LATE}, ["Running", "Late"]),
        ({"state": "Unseen", "problem": "a cycle"}, ["Invalid"]),
    ],
)
def test_a_state_is_given_in_words(fields, words):
    job = GraphJob(namespace="ns", name="a", layer=0, **fields)
    assert (marks(job), graph_layout.is_calm(job)) == (words, words in (["Idle"], ["Succeeded"]))
