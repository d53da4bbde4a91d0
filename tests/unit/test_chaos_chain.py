"""The chaos test's checks of children and events must be able to fail."""

import pytest

from tests.chaos.chain import PARENTS, broken_promises
from tests.chaos.journal import Journal

IN_ORDER = "+fetch -fetch +clean -clean +enrich -enrich +merge -merge"


def record(job, phase="Succeeded", id_=None):
    parents = {each: {"runId": each} for each in PARENTS.get(job, ())}
    return {"_id": id_ or job, "job": job, "phase": phase, "root": "fetch", "parents": parents}


def batch(*runs, type_="Succeeded"):
    events = [{"runId": run, "type": type_} for run in runs]
    return {"_id": f"batch of {runs}", "job": "listen", "phase": "Succeeded", "events": events}


def verdict(records, removed=(), story=IN_ORDER):
    """`+clean` is the start of that job's run, `-clean` its success, and `!clean` its failure."""
    journal = Journal()
    for word in story.split():
        event, job = {"+": "alive", "-": "end", "!": "fail"}[word[0]], word[1:]
        journal.add(f"{event} {job} {job} {job} 1 1 worker")
    return [problem.partition(":")[0] for problem in broken_promises(records, removed, journal.work)]


BEFORE_JOIN = [record("fetch"), record("clean"), record("enrich"), batch("fetch", "clean", "enrich")]
WHOLE = [*BEFORE_JOIN, record("merge"), batch("merge")]
FAILED = [record("fetch"), record("clean"), record("enrich", "Failed"), batch("fetch", "clean")]


@pytest.mark.parametrize(
    ("records", "removed", "problems"),
    [
        (WHOLE, [], []),
        (WHOLE, WHOLE, []),
        (BEFORE_JOIN, [], ["lost child"]),
        (BEFORE_JOIN, [record("merge")], []),
        ([record("fetch") | {"root": None}, batch("fetch")], [], ["lost child", "lost child"]),
        ([*WHOLE, record("merge", "Skipped", "another")], [], ["doubled child"]),
        ([*WHOLE[1:], record("merge", "Skipped", "another")], WHOLE[:1], []),
        ([*BEFORE_JOIN, record("merge")], [], ["lost event"]),
        ([*BEFORE_JOIN, record("merge")], [batch("merge")], []),
        ([*WHOLE, batch("clean")], [], ["doubled event"]),
        ([*FAILED, record("merge", "Skipped"), batch("enrich", type_="Failed")], [], []),
        ([*FAILED, record("merge", "Skipped"), batch("enrich")], [], ["lost event"]),
        ([*FAILED, batch("enrich", type_="Failed")], [], ["lost child"]),
    ],
)
def test_children_and_events_are_counted(records, removed, problems):
    assert verdict(records, removed) == problems


@pytest.mark.parametrize(
    "story",
    [
        "+fetch +clean -fetch",
        "+fetch -fetch +clean -clean +merge",
        "+fetch -fetch +clean -clean +enrich +merge -enrich",
        "+fetch -fetch +clean -clean +enrich !enrich +merge",
    ],
)
def test_a_child_must_begin_after_all_its_parents_have_succeeded(story):
    assert verdict(WHOLE, story=story) == ["early child"]
