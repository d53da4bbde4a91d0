"""What the API server may answer: deep nesting, a request to wait, broken watches, or nothing."""

import asyncio
import json
import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
from hypothesis import given, settings, strategies as st

from jobgate import Client, Unreachable
from jobgate.client import discovery, transport
from jobgate.connection.login import Login
from jobgate.connection.replies import MAX_DEPTH, decode, retry_after
from jobgate.core.ports import Refused, Unavailable
from jobgate.kube import lease, watches
from jobgate.kube.api import KubeApi
from jobgate.resources.kinds import Kind
from tests.support.kube import template
from tests.support.loopback import scripted_server, write_kubeconfig

TEXT = st.text('[]{}"\\,: aé\n', max_size=6)
VALUES = st.recursive(
    st.none() | st.integers() | TEXT, lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner), max_leaves=8
)
EMPTY = {"items": [], "metadata": {"resourceVersion": "1"}}


def cut(value, levels):
    if not isinstance(value, list | dict):
        return value
    if not levels:
        return None
    if isinstance(value, list):
        return [cut(each, levels - 1) for each in value]
    return {key: cut(each, levels - 1) for key, each in value.items()}


@settings(derandomize=True, max_examples=150, deadline=None)
@given(VALUES, VALUES, TEXT, st.integers(MAX_DEPTH - 4, MAX_DEPTH + 2))
def test_only_what_lies_too_deep_is_cut(inside, beside, key, levels):
    for level in range(levels):
        inside = [inside, key] if level % 2 else {key: inside}
    whole = [beside, inside, beside, inside]
    assert decode(json.dumps(whole, ensure_ascii=False).encode()) == cut(whole, MAX_DEPTH)


@pytest.mark.parametrize("content", [b"[" * 10_000, b"[" * 10_000 + b'"a', b"]" * 300 + b"[" * 10_000, b""])
def test_broken_json_is_a_value_error_at_any_depth(content):
    with pytest.raises(ValueError):
        decode(content)


def test_retry_after_is_seconds_or_a_date():
    def asked(value):
        return retry_after({"Retry-After": value})

    assert [asked(each) for each in ("7", "-1", "soon", "nan", "", "Wed, 21 Oct 2015 07:28:00 GMT")] == [7] + [0] * 5
    assert 3000 < asked(format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)) <= 3600


@pytest.fixture
def server(tmp_path):
    """Gives its replies in order, and then repeats the last."""
    with scripted_server(lambda _: server.replies.pop(0) if server.replies[1:] else server.replies[0]) as server:
        cluster = {"server": f"http://127.0.0.1:{server.port}"}
        server.kubeconfig = str(write_kubeconfig(tmp_path / "config", cluster, {"token": "mine"}))
        yield server


@pytest.fixture
async def api(server):
    yield (api := KubeApi(Login(server.kubeconfig)))
    await api.close()


@pytest.fixture
def waits(monkeypatch):
    waits, sleep = [], asyncio.sleep
    monkeypatch.setattr(time, "sleep", waits.append)
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: sleep(seconds and (waits.append(seconds) or 0)))
    return waits


async def test_a_deep_object_spoils_neither_a_listing_nor_the_reply_to_a_write(server, api):
    def job(name, nested):
        metadata = {"namespace": "c", "name": name, "uid": name, "resourceVersion": "1", "generation": 1}
        body = {"metadata": metadata | {"creationTimestamp": "2027-01-05T08:00:00Z"}}
        return json.dumps(body | {"spec": {"template": template(deep="X")}}).encode().replace(b'"X"', nested)

    deep = job("deep", b"[" * 9900 + b"]" * 9900)
    server.replies = [(200, b'{"metadata": {}, "items": [%s, %s]}' % (deep, job("plain", b"[]")))]
    with Client(kubeconfig=server.kubeconfig) as client:
        assert [each.name for each in client.jobs()] == ["deep", "plain"]
    server.replies = [(200, deep)]
    assert (await api.call("PUT", "/things/deep", {}))["metadata"]["name"] == "deep"


def wait_for(seconds, status=429):
    return status, {"message": "too busy"}, ("Retry-After", seconds)


async def test_the_operator_waits_as_asked_and_sends_again(server, api, waits):
    server.replies = [wait_for(3), wait_for(8), (201, {"made": True})]
    assert (await api.call("POST", "/things", {}), waits) == ({"made": True}, [3, 8])


@pytest.mark.parametrize(("status", "error"), [(504, Unavailable), (500, Refused)])
async def test_a_write_that_may_have_landed_waits_and_is_not_sent_again(server, api, waits, status, error):
    server.replies = [wait_for(3, status), (201, {})]
    with pytest.raises(error, match="too busy"):
        await api.call("POST", "/things", {})
    assert (waits, len(server.seen)) == ([3], 1)


async def test_a_wait_ends_with_the_time_of_its_call(server, api):
    server.replies = [wait_for(3600)]
    with pytest.raises(Unavailable):
        await api.call("GET", "/things", seconds=0.2)
    assert len(server.seen) <= 1


async def test_a_leader_that_is_told_to_wait_still_steps_down_when_its_lease_ends(server, api, monkeypatch):
    for name, seconds in (("DURATION", 0.3), ("_RENEW_EVERY", 0), ("_CALL_TIMEOUT", 3600)):
        monkeypatch.setattr(lease, name, seconds)
    held = {"metadata": {}, "spec": {"holderIdentity": "me"}}
    server.replies, stopped = [(404, {}), (201, held), wait_for(3600)], asyncio.Event()

    async def lead():
        try:
            await asyncio.Future()
        finally:
            monkeypatch.setattr(lease, "_CALL_TIMEOUT", 0)
            stopped.set()

    electing = asyncio.create_task(lease.Election(api, "ns", "me", "").run(lead))
    try:
        assert await asyncio.wait_for(stopped.wait(), 30)
    finally:
        electing.cancel()
        await asyncio.wait([electing])


def test_the_client_waits_as_asked_unless_that_is_too_long(server, waits):
    with Client(kubeconfig=server.kubeconfig) as client:
        server.replies = [wait_for(3), (503, {}), wait_for(8, 503), (200, EMPTY)]
        assert (client.jobs(), waits) == ([], [3, 0.5, 8])
        server.replies = [wait_for(3600), (200, EMPTY)]
        with pytest.raises(Unreachable, match="too busy"):
            client.jobs()


def test_the_client_does_not_try_again_after_a_slow_refusal(server, monkeypatch):
    server.replies = [(503, {"message": "error trying to reach service"})]
    monkeypatch.setattr(transport.time, "monotonic", lambda: 30.0 * len(server.seen))
    with Client(kubeconfig=server.kubeconfig) as client, pytest.raises(Unreachable, match="trying to reach"):
        client.jobs()
    assert len(server.seen) == 1


@pytest.mark.parametrize(("scheme", "port"), [("http", 8080), ("https", 8443)])
def test_a_firewalled_service_proxy_is_named_with_the_way_around_it(server, monkeypatch, scheme, port):
    monkeypatch.setattr(discovery, "_PROXY_SECONDS", 0.1)
    monkeypatch.delenv("JOBGATE_URL", raising=False)
    user, token = (201, {"status": {"userInfo": {"username": "ann"}}}), (201, {"status": {"token": "minted"}})
    server.replies = [user, token, (200, {"spec": {"ports": [{"name": scheme}]}}), None]
    with Client(kubeconfig=server.kubeconfig, operator="ops/gate") as client, pytest.raises(Unreachable) as failure:
        list(client.history())
    way = f"`kubectl -n ops port-forward service/gate {port}:{scheme}` and add `--url {scheme}://localhost:{port}`"
    assert ("firewall" in str(failure.value), way in str(failure.value)) == (True, True)


async def test_every_watch_goes_on_after_a_failure(server):
    """Each kind meets one kind of failure, and must then show the object `after`."""

    def thing(name, **metadata):
        return {"metadata": {"name": name, "uid": name, "resourceVersion": "1", **metadata}}

    def event(type_, body):
        return json.dumps({"type": type_, "object": body}).encode() + b"\n"

    listed, added = (200, EMPTY | {"items": [thing("after")]}), event("ADDED", thing("after"))
    empty, more = (200, EMPTY), (200, {"items": [], "metadata": {"continue": "more"}})
    deep = json.dumps(thing("after") | {"spec": "X"}).encode().replace(b'"X"', b"[" * 9000 + b"]" * 9000)
    annotated = thing("after", annotations={"kopf.zalando.org/last-handled-configuration": "{"})
    scripts = {
        "errors": [empty, (200, event("ERROR", {"code": 500, "message": "etcd is away"})), listed],
        "expiries": [empty, (200, event("ERROR", {"code": 410})), listed],
        "pages": [more, (410, {}), listed],
        "missinglists": [(404, {}), listed],
        "refusedwatches": [empty, (410, {}), listed],
        "logins": [(401, {}), empty, (401, {}), (200, added)],
        "halves": [empty, (200, added[:30]), (200, added)],
        "deeplists": [(200, b'{"metadata": {}, "items": [%s]}' % deep)],
        "deepevents": [empty, (200, b'{"type": "ADDED", "object": %s}\n' % deep)],
        "annotations": [empty, (200, event("ADDED", annotated))],
    }
    resources = [
        {"name": name, "kind": name, "singularName": "", "namespaced": True, "verbs": ["list", "watch", "patch"]}
        for name in scripts
    ]
    version = {"version": "v1"}
    served = {
        "/api": {"versions": ["v1"]},
        "/api/v1": {"resources": [resources[0] | {"name": "namespaces"}]},
        "/apis": {"groups": [{"name": "test", "versions": [version], "preferredVersion": version}]},
        "/apis/test/v1": {"resources": resources},
    }

    def answer(request):
        if request.route in served:
            return 200, served[request.route]
        script = scripts[request.route.rpartition("/")[2]]
        return script.pop(0) if script else None

    server.answer, seen, stop = answer, defaultdict(list), asyncio.Event()

    def observe(kind, raw, _):
        seen[kind.plural].append(raw["metadata"]["name"])
        if len(seen) == len(scripts):
            stop.set()

    kinds = [Kind(name, name, "test/v1") for name in scripts]
    async with asyncio.timeout(30):
        await watches.watch(Login(server.kubeconfig), kinds, [], observe, asyncio.Event(), stop)
    assert seen == {name: ["after"] for name in scripts}
