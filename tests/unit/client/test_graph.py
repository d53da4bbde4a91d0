import pytest

from jobgate.client.graph import graph_of
from tests.unit.builders import job


def after(name, *parents):
    return job(name, after={"jobs": list(parents)})


DIAMOND = [job("export"), after("a", "export"), after("b", "export"), after("report", "a", "b", "export")]
OTHERS = [job("alone"), job("backup"), after("verify", "backup"), job("tell", events={"jobs": ["backup", "gone"]})]


@pytest.mark.parametrize(
    ("jobs", "named", "layers"),
    [
        (DIAMOND + OTHERS, None, {"backup": 0, "export": 0, "tell": 0, "a": 1, "b": 1, "verify": 1, "report": 2}),
        (DIAMOND + OTHERS, "a", {"export": 0, "a": 1, "b": 1, "report": 2}),
        (DIAMOND[:3], "a", {"export": 0, "a": 1}),
        (OTHERS, "verify", {"backup": 0, "tell": 0, "verify": 1}),
        (OTHERS, "alone", {"alone": 0}),
        (OTHERS, "unknown", {}),
        ([after("a", "gone")], "gone", {"gone": 0, "a": 1}),
        ([after("a", "y"), after("x", "y"), after("y", "x")], None, {"x": 0, "y": 1, "a": 2}),
        ([after("a", "a")], None, {"a": 0}),
    ],
)
def test_which_jobs_are_shown_and_in_which_layer(jobs, named, layers):
    assert [(each.name, each.layer) for each in graph_of(jobs, named)] == list(layers.items())


def test_links_and_problems():
    everything = job("all", events={"selector": {}})
    jobs = {each.name: each for each in graph_of([*OTHERS, everything, after("a", "a"), after("b", "gone")])}
    assert (jobs["gone"].missing, jobs["gone"].state, jobs["gone"].children) == (True, "Missing", ["b"])
    assert (jobs["b"].missing, jobs["b"].parents, jobs["b"].problem) == (False, ["gone"], None)
    assert "cycle" in jobs["a"].problem
    assert (jobs["tell"].events_from, jobs["backup"].events_from) == (["backup"], None)
    assert jobs["all"].events_from == ["a", "alone", "b", "backup", "tell", "verify"]
