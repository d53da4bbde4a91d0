"""Between the operator and the API server, watches stall and calls time out."""

import asyncio

import pytest

from jobgate.controller.runtime.warm_informer import WarmInformer
from tests.chaos.proxy import Proxy, refusal
from tests.support.kube import eventually
from tests.support.kubelet import is_live
from tests.support.operator import SYSTEM, Operator

pytestmark = pytest.mark.own_operator


@pytest.fixture(scope="module")
def running_proxy(cluster):
    with Proxy(cluster) as proxy:
        yield proxy


@pytest.fixture
def proxy(running_proxy, ns, operator, tmp_path):
    running_proxy.stalled, running_proxy.meddle = False, None
    kubeconfig = ns.kube.write_kubeconfig(tmp_path / "kubeconfig", SYSTEM, "jobgate", running_proxy.url)
    operator.stop()
    operator.start(KUBECONFIG=str(kubeconfig), JOBGATE_RESYNC_SECONDS="1")
    yield running_proxy
    operator.stop()


def test_with_watches_stalled_for_good_holds_are_freed_and_liveness_fails(ns, kubelet, proxy, operator, holds):
    ns.job("backup", whenBusy="Queue")
    ns.run("backup-1")
    pod = kubelet.start("backup-1")
    ns.wait("backup-1", phase="Running")
    assert operator.probe("/healthz")[0] == 200

    proxy.stalled = True
    ns.run("backup-2")
    kubelet.finish("backup-1")
    ns.wait("backup-1", phase="Succeeded")
    kubelet.pod("backup-2")
    assert holds(ns) == ["backup-2"]

    changes = iter(range(10_000))

    def liveness_fails():
        ns.patch("Pod", pod["metadata"]["name"], {"metadata": {"annotations": {"change": str(next(changes))}}})
        status, text = operator.probe("/healthz")
        return status == 500 and "watch" in text

    eventually(liveness_fails, "liveness to fail")


def test_a_standby_writes_nothing_and_catches_up_without_listing_the_definitions(
    ns, kubelet, running_proxy, operator, database, tmp_path
):
    proxy, calls = running_proxy, []

    async def note(request, send):
        calls.append((request.method, request.path, dict(request.query)))
        return await send()

    def writes():
        return [path for method, path, _ in calls if method != "GET"]

    for number in range(WarmInformer.few):
        ns.job(f"idle-{number}", worker={})
    ns.job("backup", whenBusy="Queue")
    ns.job("report")
    for name in ("backup-1", "backup-2"):
        ns.run(name)
    proxy.stalled, proxy.meddle = False, note
    kubeconfig = ns.kube.write_kubeconfig(tmp_path / "kubeconfig", SYSTEM, "jobgate", proxy.url)
    standby = Operator(ns.kube, tmp_path, database.name, **operator.scope, KUBECONFIG=str(kubeconfig))
    try:
        standby.start()
        kubelet.start("backup-1")
        proxy.stalled = True
        ns.patch("JobDefinition", "backup", {"spec": {"suspend": True}})
        ns.wait("backup-2", reason="Suspended")
        kubelet.finish("backup-1")
        ns.wait("backup-1", phase="Succeeded")
        assert writes() == []

        operator.stop()
        ns.run("report-1")
        eventually(lambda: any("/jobdefinitions/" in path for path in writes()), "the probe")
        proxy.stalled = False
        proxy.end_watches()
        kubelet.pod("report-1")
        assert ns.pods("backup-2") == []
        listings = [query for _, path, query in calls if path.endswith("/jobdefinitions") and "watch" not in query]
        assert listings == [{"limit": "1"}, {"resourceVersion": "0"}]
    finally:
        standby.stop()


@pytest.mark.parametrize("stored", ["never", "at once", "after the run has ended"])
def test_a_pod_creation_that_times_out_leads_to_one_pod(ns, kubelet, proxy, holds, record, stored):
    timed_out = []

    async def meddle(request, send):
        if timed_out or (request.method, request.path) != ("POST", ns.path("Pod")):
            return await send()
        timed_out.append(send)
        if stored == "at once":
            await asyncio.shield(send())
        return refusal(504)

    proxy.meddle = meddle
    ns.job("backup")
    ns.run("backup-1")
    pod = kubelet.start("backup-1")
    assert timed_out
    assert [each["metadata"]["uid"] for each in ns.pods()] == [pod["metadata"]["uid"]]
    kubelet.finish("backup-1")
    ns.wait("backup-1", phase="Succeeded", attempt=1)
    eventually(lambda: holds(ns) == [])

    if stored == "after the run has ended":
        ns.delete("Pod", pod["metadata"]["name"])
        eventually(lambda: ns.pods() == [])
        assert proxy.call(timed_out[0]()).status == 201

        def swept_without_running():
            pods = ns.pods()
            if any(map(is_live, pods)):
                pytest.fail("the late pod's gate was opened")
            return pods == []

        eventually(swept_without_running, "the late pod to be removed")
    assert [each["podUid"] for each in record("backup-1")["attempts"]] == [pod["metadata"]["uid"]]


def test_an_operator_can_take_the_lease_from_a_slow_api_server(ns, kubelet, proxy, operator, tmp_path):
    async def meddle(request, send):
        if "/leases" in request.path:
            await asyncio.sleep(3.5)
        return await send()

    operator.stop()
    proxy.meddle = meddle
    operator.start(KUBECONFIG=str(tmp_path / "kubeconfig"))
    ns.job("backup")
    ns.run("backup-1")
    ns.wait("backup-1", phase="Starting")
    proxy.meddle = None
