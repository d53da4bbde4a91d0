import pytest

from jobgate.controller.runtime.cluster_cache import definitions_informer
from jobgate.core.ports import Refused, Unavailable
from tests.unit.builders import meta


def raw(name, version, status=True):
    body = {"metadata": meta(name, resourceVersion=str(version)), "spec": {"worker": {}}}
    return body | ({"status": {"state": "Idle"}} if status else {})


class Replies:
    """Set replies, since no real server is out of date or restored on demand."""

    cached = consistent = ([], 0)
    on_probe = None

    async def list_cached(self, kind, keep, namespace):
        if self.cached is None:
            raise Unavailable("away")
        return list(map(keep, self.cached[0])), self.cached[1]

    async def list_all(self, kind, keep, namespace=""):
        return list(map(keep, self.consistent[0])), self.consistent[1]

    async def patch_if_unchanged(self, kind, meta, patch, subresource):
        return self.on_probe()


@pytest.fixture
def server():
    return Replies()


@pytest.fixture
def jobs(server):
    jobs = definitions_informer(server, ())
    jobs.few = 0
    return jobs


async def begin(jobs, server, *listing):
    server.cached = listing or None
    return await jobs.begin_watch("", lambda raw: None)


def known(jobs):
    return {job.meta.name: job.meta.version for job in jobs.items.values()}


async def test_a_watch_that_begins_again_finds_deletions_and_never_goes_back(jobs, server):
    await begin(jobs, server, [raw("a", 1), raw("b", 2)], 5)
    await begin(jobs, server, [raw("a", 8)], 9)
    assert await begin(jobs, server, [raw("a", 1), raw("b", 2)], 6) == 6
    jobs.follow("", raw("b", 7), deleted=False)
    assert known(jobs) == {"a": 8}


async def test_a_replica_may_lead_even_if_its_first_listing_fails(jobs, server):
    assert not jobs.started.is_set()
    with pytest.raises(Unavailable):
        await begin(jobs, server)
    server.consistent = [raw("a", 1)], 5
    await jobs.catch_up()
    assert jobs.started.is_set() and known(jobs) == {"a": 1}


def refuse():
    raise Refused(403, "no")


@pytest.mark.parametrize(
    ("status", "on_probe"),
    [(False, None), (True, lambda: None), (True, refuse), (True, lambda: raw("a", 3)), (True, lambda: raw("a", 4))],
    ids=["no status", "changed", "refused", "field dropped", "etcd restored"],
)
async def test_it_lists_if_the_probe_proves_nothing(jobs, server, status, on_probe):
    await begin(jobs, server, [raw("a", 3, status)], 5)
    server.consistent, server.on_probe = ([raw("b", 2)], 4), on_probe
    await jobs.catch_up()
    assert known(jobs) == {"b": 2}


@pytest.mark.parametrize(("cached", "expected"), [(6, {"cached": 2}), (4, {"consistent": 2})])
async def test_a_repair_reads_etcd_only_if_the_api_servers_cache_is_behind(jobs, server, cached, expected):
    await begin(jobs, server, [raw("a", 3)], 5)
    server.cached, server.consistent = ([raw("cached", 2)], cached), ([raw("consistent", 2)], 4)
    await jobs._repair()
    assert (known(jobs), jobs.unannounced) == (expected, 1)
