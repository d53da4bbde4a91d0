from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from jobgate.console.hosted.merging import LISTS
from jobgate.protocol.paging import page_after, position
from jobgate.protocol.records import RunBody
from jobgate.protocol.runs import Queue
from jobgate.server.app import ROUTES

START = datetime(2027, 1, 1, tzinfo=UTC)


def test_every_list_of_all_namespaces_can_be_merged():
    lists = {each.path: each.right for each in ROUTES if each.method == "GET" and "{" not in each.path}
    assert lists == {path: ("list", listing.resource) for path, listing in LISTS.items()}


@pytest.mark.parametrize(("path", "field"), [("/v1/runs", "runs"), ("/v1/activity", "entries")])
@pytest.mark.parametrize("limit", [1, 2, 3, 7, 8])
def test_the_pages_have_each_entry_once_and_the_newest_first(path, field, limit):
    def entry(id_):
        time = START + timedelta(seconds=int(id_[0]))
        return SimpleNamespace(id=id_, at=time, created_at=time, finished_at=None, result_at=None)

    def answer(ids, page):
        rest = [each for each in map(entry, ids) if not page or (each.at, each.id) < position(page)]
        more = page_after(rest[limit - 1].at, rest[limit - 1].id) if len(rest) > limit else None
        return SimpleNamespace(**{field: rest[:limit]}, next=more)

    namespaces, seen, page = [["9a", "8a", "7a", "2a"], [], ["8b", "2b", "1b"]], [], ""
    while page is not None:
        merged = LISTS[path].merge([answer(ids, page) for ids in namespaces], {"limit": limit})
        seen, page = seen + [each.id for each in merged[field]], merged["next"]
    assert seen == ["9a", "8b", "8a", "7a", "2b", "2a", "1b"]


def test_a_page_of_latest_runs_leaves_out_what_the_next_page_has():
    a, b, c = (SimpleNamespace(namespace=each, job="x") for each in "abc")
    parts = [SimpleNamespace(runs=[run], next=more) for run, more in [(a, None), (b, "b/y"), (c, "c/x")]]
    assert LISTS["/v1/latest"].merge(parts, {}) == {"runs": [a, b], "next": "b/y"}


def test_the_queue_is_by_priority_and_then_by_age():
    def waiting(name, age, **fields):
        fields |= {"id": name, "name": name, "namespace": name, "job": "x", "created_at": START - timedelta(age)}
        return Queue(runs=[RunBody(**fields, phase="Queued", reason="Constraint", message="")])

    parts = [waiting("new", 1), waiting("old", 2), waiting("forced", 0, priority="ForceExecution")]
    assert [each.name for each in LISTS["/v1/queue"].merge(parts, {"limit": 2})["runs"]] == ["forced", "old"]
