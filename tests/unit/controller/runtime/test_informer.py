import asyncio
import itertools

import pytest

from jobgate.controller.runtime.informer import Informer, UnreadableObject
from jobgate.core.model.objects import JobRun
from jobgate.resources import kinds
from jobgate.resources.keys import ObjectKey
from tests.unit.builders import meta

KEY = ObjectKey("ns/r")


def raw(version, job="a", **more):
    return {"metadata": meta("r", resourceVersion=str(version), **more), "spec": {"job": job}}


class Replies:
    """Set replies, since no real server delivers them out of order on demand."""

    listing, own_listing, found, meanwhile = ([], 0), ([], 0), None, None

    async def list_all(self, kind, keep, namespace=""):
        listed, version = self.own_listing if namespace else self.listing
        return list(map(keep, listed)), version

    async def get(self, kind, namespace, name):
        if self.meanwhile:
            await self.meanwhile()
        return self.found


@pytest.fixture
def server():
    return Replies()


@pytest.fixture
def cache(server):
    return Informer(server, kinds.JOB_RUN, JobRun.read, lambda request: request.job)


def version(cache):
    return cache.items[KEY].meta.version if KEY in cache.items else None


@pytest.mark.parametrize(
    ("news", "expected"),
    [
        ([("event", 3), ("event", 10), ("get", 5), ("list", 4)], 10),
        ([("event", 3), ("get", 5), ("list", 9)], 9),
        ([("event", 3), ("deleted", 6), ("get", 5), ("list", 4)], None),
        ([("event", 3), ("event", 5), ("empty list", 7)], None),
        ([("deleted", 4), ("event", 8), ("empty list", 6)], 8),
        ([("event", 3), ("own", 9), ("list", 5), ("get", 4)], 9),
        ([("event", 8), ("own", 5), ("empty own", 6)], 8),
        ([("own", 3), ("list", 4), ("deleted", 6)], None),
    ],
)
async def test_the_newest_news_wins_in_any_order(server, news, expected):
    for order in itertools.permutations(news):
        cache = Informer(server, kinds.JOB_RUN, JobRun.read)
        for source, number in order:
            server.found, server.listing = raw(number), ([raw(number)] if source in ("list", "own") else [], number)
            if source == "get":
                await cache.fetch(KEY)
            elif source.endswith("list"):
                await cache.relist()
            elif source.endswith("own"):
                # If it has been overtaken, the whole listing that follows is current.
                server.own_listing, server.listing = server.listing, ([raw(expected)] if expected else [], 20)
                await cache.relist_in("ns")
            else:
                cache.observe(raw(number), deleted=source == "deleted")
        assert version(cache) == expected, order


async def test_listeners_hear_of_each_change_once_and_groups_follow(cache, server):
    heard = []
    cache.listeners.append(lambda old, new: heard.append((old and old.job, new and new.job)))
    for each in (raw(1), raw(1), raw(2, "b")):
        cache.observe(each)
    server.listing = ([raw(2, "b")], 2)
    await cache.relist()
    assert (cache.group("a"), len(cache.group("b"))) == ([], 1)
    cache.observe(raw(2, "b"), deleted=True)
    assert (heard, cache.group("b")) == ([(None, "a"), ("a", "b"), ("b", None)], [])


async def test_a_listing_from_a_restored_etcd_is_believed(cache, server):
    for server.listing in (([raw(90)], 100), ([raw(5)], 10)):
        await cache.relist()
    assert version(cache) == 5
    cache.observe(raw(11))
    assert version(cache) == 11


async def test_find_asks_the_server_before_it_says_gone(cache, server):
    server.found = raw(2, uid="old")
    assert (await cache.find(KEY, "old")).meta.uid == "old"
    server.found = raw(3, uid="new")
    assert (await cache.find(KEY, "new")).meta.uid == "new"
    assert await cache.find(KEY, "old") is None
    server.found = None
    assert await cache.fetch(KEY) is None


async def test_a_slow_not_found_does_not_erase_a_newer_object(cache, server):
    async def created():
        cache.observe(raw(5))

    server.meanwhile = created
    assert (await cache.fetch(KEY)).meta.version == 5


async def test_an_object_that_only_left_the_watchs_selector_is_not_gone(cache, server):
    cache.observe(raw(4))
    cache.observe(raw(5), deleted=True)
    server.found = raw(5)
    assert await cache.find(KEY) is not None


async def test_an_unreadable_object_does_not_hide_the_others(cache, server):
    server.listing = ([{"metadata": meta("bad")}, raw(2)], 2)
    await cache.relist()
    assert version(cache) == 2


async def test_an_unreadable_object_is_not_taken_for_news_that_the_watch_missed(cache, server):
    server.listing = ([raw(3) | {"spec": None}], 3)
    await cache.relist()
    assert (cache.items, cache.unannounced) == ({}, 0)


async def test_a_listing_of_one_namespace_removes_only_its_objects_and_for_good(cache, server):
    for each in (raw(3), raw(4, namespace="ns2")):
        cache.observe(each)
    server.own_listing = ([], 7)
    await cache.relist_in("ns")
    cache.observe(raw(5))
    assert list(cache.items) == ["ns2/r"]


async def test_callers_share_a_listing_but_not_one_that_began_before_they_called(cache, server):
    begun = []

    async def list_all(kind, keep):
        begun.append(number := len(begun) + 1)
        await asyncio.sleep(0)
        return [keep(raw(number))], number

    async def version_after_listing():
        await cache.relist()
        return version(cache)

    server.list_all = list_all
    assert await asyncio.gather(*(version_after_listing() for _ in range(4))) == [1, 2, 2, 2]


async def test_an_unreadable_object_is_not_gone_and_is_counted_until_it_is(cache, server):
    server.found = raw(3) | {"spec": None}
    with pytest.raises(UnreadableObject, match="JobRun r: AttributeError"):
        await cache.find(KEY)
    assert list(cache.unreadable) == [KEY]
    server.listing = ([], 4)
    await cache.relist()
    assert cache.unreadable == {}


async def test_a_listener_that_fails_on_one_object_keeps_no_news_from_the_others(cache, server):
    heard = []
    cache.listeners += [lambda old, new: 1 / (new.job != "bad"), lambda old, new: heard.append(new.job)]
    server.listing = ([raw(1, "bad", namespace="other"), raw(2)], 2)
    await cache.relist()
    assert (heard, list(cache.unreadable)) == (["bad", "a"], ["other/r"])
