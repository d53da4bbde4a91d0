import pytest

from jobgate.core.model.graph import MAX_CHILDREN, MAX_DEPTH, JobGraph
from jobgate.resources.keys import JobKey
from tests.unit.builders import job

SLICES = {"start": "2026-01-01T00:00:00Z", "step": "1h"}


def after(name, *parents):
    return job(name, after={"jobs": list(parents)})


def sliced(name, *parents):
    return job(name, slices=SLICES | {"after": list(parents)})


def problems(*jobs):
    graph = JobGraph({each.key: each for each in jobs})
    return {each.meta.name: problem for each in jobs if (problem := graph.problem(each.key))}


@pytest.mark.parametrize(
    "jobs",
    [
        [job("a"), after("b", "a"), after("c", "a"), after("d", "b", "c")],
        [job("a"), after("b", "a"), after("c", "a", "b", "a")],
        [after("b", "missing")],
        [job("a"), after("c", "a", "missing")],
        [sliced("a"), sliced("b"), sliced("c", "a", "b")],
        [job("a", "other", slices=SLICES), after("b", "a")],
    ],
    ids=["diamond", "uneven", "missing", "half missing", "slices of two roots", "another namespace"],
)
def test_valid_shapes(jobs):
    assert problems(*jobs) == {}


@pytest.mark.parametrize(
    ("jobs", "expected"),
    [
        ([after("a", "a")], {"a": "cycle: a after a"}),
        (
            [after("a", "c"), after("b", "a"), after("c", "b"), after("below", "c")],
            {"a": "a after c after b after a", "b": "b after a after c after b", "c": "c after b after a after c"},
        ),
        ([sliced("a"), after("b", "a")], {"b": "spec.after: a runs in slices"}),
        ([job("a"), sliced("b", "a")], {"b": "spec.slices.after: a has no slices"}),
        ([job("a"), job("b"), after("c", "a", "b")], {"c": "they descend from a, b"}),
    ],
    ids=["itself", "cycle", "sliced parent", "unsliced parent", "two roots"],
)
def test_an_invalid_job_names_the_others(jobs, expected):
    found = problems(*jobs)
    assert found.keys() == expected.keys()
    assert all(text in found[name] for name, text in expected.items()), found


def test_only_the_jobs_past_a_limit_are_invalid():
    line = [job("j0"), *(after(f"j{n}", f"j{n - 1}") for n in range(1, MAX_DEPTH + 1))]
    assert list(problems(*line)) == [f"j{MAX_DEPTH}"]
    fan = [job("a"), *(after(f"c{n:03}", "a") for n in range(MAX_CHILDREN + 1))]
    assert list(problems(*fan)) == [f"c{MAX_CHILDREN}"]


def test_an_edit_moves_a_child_and_an_invalid_child_stays():
    old, new = after("c", "a"), job("c", after={"jobs": ["b"]}, maxConcurrent=0)
    jobs = {old.key: old}
    graph = JobGraph(jobs)
    assert graph.problem(old.key) is None
    jobs[new.key] = new
    graph.update(old, new)
    assert (graph.children(JobKey("ns/a")), graph.children(JobKey("ns/b"))) == ([], ["ns/c"])
    assert "maxConcurrent" in graph.problem(new.key)
