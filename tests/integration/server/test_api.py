"""The HTTP API: who may see what, reports, and queries."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.operator import SYSTEM


@pytest.fixture
def pod_api(ns, kubelet, operator):
    """As the running pod of backup-1."""
    ns.job("backup", retry={"limit": 1, "delay": "0s"})
    ns.run("backup-1")
    pod = kubelet.start("backup-1")
    return operator.api(ns.kube.token(ns.name, "default", pod=pod["metadata"]["name"]))


@pytest.mark.parallel
def test_only_tokens_for_jobgate_are_taken(ns, operator, cluster):
    for token in ("nonsense", cluster.token, ns.kube.token(SYSTEM, "jobgate-client", audience=None)):
        assert operator.api(token).get("/v1/runs").status_code == 401
    assert operator.probe("/v1/runs")[0] == 401
    assert operator.api(ns.kube.token(SYSTEM, "jobgate-client")).get("/v1/runs").status_code == 200


def test_a_tenant_reads_nothing_of_another_namespace(ns, new_namespace, api, operator):
    other = new_namespace()
    other.job("secret")
    ns.job("mine")
    ns.create("ClusterJobConstraint", ns.name, {"jobs": [f"{ns.name}/mine", f"{other.name}/secret"]})
    other.run("secret-1")
    run_id = other.wait("secret-1", phase="Starting")["runId"]
    ns.run("mine-1")
    ns.wait("mine-1", reason="Constraint")

    for path in ("runs", "latest", "holds", f"namespaces/{other.name}/runs", f"namespaces/{other.name}/runs/{run_id}"):
        assert api.get(f"{operator.url}/v1/{path}").status_code == 403
    for suffix in ("", "/logs", "/why"):
        assert api.get(f"/runs/{run_id}{suffix}").status_code == 404
    assert api.post(f"/runs/{run_id}/abort", json={"reason": "x"}).status_code == 404
    assert api.get("/holds").json() == {"holds": []}
    why = api.get("/runs/mine-1/why")
    assert [link["reason"] for link in why.json()["chain"]] == ["Constraint", "OtherNamespace"]
    assert "secret" not in why.text


@pytest.mark.parallel
def test_a_viewer_cannot_abort(ns, operator, pod_api):
    viewer = operator.api(ns.kube.token(ns.name, ns.account("viewer", "jobgate-view")))
    reply = viewer.post(f"/v1/namespaces/{ns.name}/runs/backup-1/abort", json={"reason": "x"})
    assert (reply.status_code, "may not update records" in reply.json()["error"]) == (403, True)


@pytest.mark.parallel
def test_reports_reach_the_jobrun_and_the_record(ns, kubelet, api, pod_api):
    update = {"progress": 40, "message": "table 2 of 5", "data": {"rows": 7, "a.b": "$x"}, "log": ["one", "two"]}
    assert pod_api.post("/v1/report", json=update).json() == {"stop": False}
    ns.wait("backup-1", progress=40, message="table 2 of 5", data={"rows": "7", "a.b": "$x"})

    pod_api.post("/v1/report", json={"result": "5 tables saved", "data": {"rows": None}, "log": ["three"]})
    kubelet.finish("backup-1")
    ns.wait("backup-1", phase="Succeeded", message="5 tables saved", data={"a.b": "$x"})
    assert [line["text"] for line in api.get("/runs/backup-1").json()["report"]["lines"]] == ["one", "two", "three"]


@pytest.mark.parallel
def test_reports_at_the_same_time_all_count(api, pod_api):
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(lambda number: pod_api.post("/v1/report", json={"data": {f"k{number}": "v"}}), range(24))
    assert {reply.status_code for reply in replies} == {200}
    assert len(api.get("/runs/backup-1").json()["report"]["data"]) == 24


@pytest.mark.parallel
def test_only_the_open_launch_may_report(ns, kubelet, api, pod_api, operator):
    assert api.post(f"{operator.url}/v1/report", json={}).status_code == 403
    assert pod_api.get(f"/v1/namespaces/{ns.name}/runs").status_code == 403
    kubelet.finish("backup-1", 1)
    ns.wait("backup-1", attempt=2)
    assert pod_api.post("/v1/report", json={"message": "late"}).status_code == 409


@pytest.mark.parallel
def test_bad_and_oversized_reports_are_refused_whole(api, pod_api):
    for content, status, words in (
        (b"{progress: 1}", 400, "is not JSON"),
        (b'{"progres": 1}', 400, "progres"),
        (b'{"progress": 101}', 400, "progress"),
        (b'{"progress": 1, "message": "%s"}' % (b"x" * 1001), 413, "at most 1000"),
        (b'{"progress": 1, "data": {"k": "%s"}}' % (b"x" * 20_000), 413, "16384 bytes"),
        (b" " * (1024 * 1024 + 1), 413, "1048576 bytes"),
    ):
        reply = pod_api.post("/v1/report", content=content)
        assert (reply.status_code, words in reply.json()["error"]) == (status, True), reply.text
    assert "progress" not in api.get("/runs/backup-1").json()["report"]


@pytest.mark.parallel
def test_queries_filter_and_page(ns, kubelet, api):
    ns.job("a", whenBusy="Queue")
    ns.job("b")
    for name, code in (("a-1", 0), ("a-2", 0), ("b-1", 0), ("a-3", 1)):
        ns.run(name)
        kubelet.finish(name, code)
        ns.wait(name, exitCode=code)

    def found(path, **query):
        return [run["name"] for run in api.get(path, params=query).json()["runs"]]

    assert found("/runs") == ["a-3", "b-1", "a-2", "a-1"]
    assert found("/runs", job="a", phase="Succeeded") == ["a-2", "a-1"]
    middle = api.get("/runs/b-1").json()["finishedAt"]
    assert (found("/runs", since=middle), found("/runs", until=middle)) == (["a-3", "b-1"], ["a-2", "a-1"])
    assert found("/runs", page=api.get("/runs", params={"limit": 3}).json()["next"]) == ["a-1"]
    assert (found("/latest"), found("/latest", successful=True)) == (["a-3", "b-1"], ["a-2", "b-1"])
    assert found("/latest", page=api.get("/latest", params={"limit": 1}).json()["next"]) == ["b-1"]
    assert api.get("/runs", params={"phase": "Done"}).status_code == 400


@pytest.mark.parallel
def test_why_follows_the_chain_to_its_root(ns, kubelet, api):
    ns.job("backup")
    ns.job("migrate", whenBusy="Queue")
    ns.constraint("db", jobs=["backup", "migrate"])
    ns.run("backup-1")
    kubelet.start("backup-1")
    ns.run("migrate-1")
    ns.run("migrate-2")
    ns.wait("migrate-2", reason="NoFreeSlot")

    why = api.get("/runs/migrate-2/why").json()
    assert [link["name"] for link in why["chain"]] == ["migrate-2", "migrate-1", "backup-1"]
    assert (why["position"], why["commands"]) == (2, [f"jobgate abort backup-1 -n {ns.name}"])
    assert api.get("/jobs/migrate/why").json()["position"] == 1


@pytest.mark.parallel
def test_the_api_describes_itself(operator):
    description = operator.api("none").get("/openapi.json").json()
    assert "progress" in description["components"]["schemas"]["Update"]["properties"]
    assert description["paths"]["/v1/report"]["post"]["operationId"] == "report"
