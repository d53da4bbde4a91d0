"""Impersonation, deep objects and a way out, against the real servers."""

import asyncio
import json

import pytest
import yaml
from yarl import URL

from jobgate import AccessDenied, Client
from jobgate.connection.login import Login
from jobgate.core.model.objects import Meta
from jobgate.kube import watches
from jobgate.kube.api import KubeApi
from jobgate.kube.cluster import KubeCluster
from jobgate.resources import kinds, names
from tests.support.kube import Namespace, eventually, template
from tests.support.loopback import relay
from tests.support.operator import SYSTEM


def impersonating(cluster, path, user, **more):
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    config["users"][0]["user"] |= {"as": user, **more}
    path.write_text(yaml.safe_dump(config))
    return path


@pytest.mark.parallel
def test_the_client_has_only_the_rights_and_the_name_of_the_user_it_impersonates(ns, cluster, operator, tmp_path):
    ns.job("backup")
    rbac, metadata = "rbac.authorization.k8s.io", {"name": "team"}
    team = {"apiGroup": rbac, "kind": "Group", "name": "team"}
    minting = {"apiGroups": [""], "resources": ["serviceaccounts/token"], "verbs": ["create"]}
    ns.apply({"apiVersion": f"{rbac}/v1", "kind": "Role", "metadata": metadata, "rules": [minting]})
    for kind, role in (("Role", "team"), ("ClusterRole", "jobgate-edit"), ("ClusterRole", "jobgate-view")):
        binding = {"roleRef": {"apiGroup": rbac, "kind": kind, "name": role}, "subjects": [team]}
        ns.apply({"apiVersion": f"{rbac}/v1", "kind": "RoleBinding", "metadata": {"name": role}, **binding})
    more = {"as-groups": ["other", "team"], "as-uid": "7", "as-user-extra": {"acme.com/project": ["a", "b"]}}
    kubeconfig = impersonating(cluster, tmp_path / "config", "ann", **more)

    with Client(ns.name, kubeconfig=kubeconfig, url=operator.url) as ann:
        run = ann.submit("backup")
        assert ns.get("JobRun", run.name)["metadata"]["annotations"][names.REQUESTED_BY_ANNOTATION] == "ann"
        review = ann._cluster.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
        assert review["status"]["userInfo"] == {
            "username": "ann",
            "uid": "7",
            "groups": ["other", "team", "system:authenticated"],
            "extra": {"acme.com/project": ["a", "b"]},
        }
        with pytest.raises(AccessDenied, match='"ann" cannot list'):
            ann.jobs(all_namespaces=True)
        with pytest.raises(AccessDenied, match='"ann" cannot create resource "serviceaccounts/token"'):
            list(ann.history())

    account = ns.account("reader", "jobgate-view")
    with Client(ns.name, kubeconfig=kubeconfig, url=operator.url, service_account=account) as ann:
        assert [each.requested_by for each in ann.history()] == ["ann"]
        with pytest.raises(AccessDenied, match="reader may not"):
            list(ann.history(all_namespaces=True))


def depth_of(value):
    depth = 0
    while isinstance(value, list):
        depth, value = depth + 1, value[0] if value else None
    return depth


async def test_a_deep_object_is_listed_watched_and_written(kube, cluster, operator_process, tmp_path):
    operator_process.stop()
    ns, kind = Namespace(kube, f"deep-{operator_process.port}"), kinds.JOB_DEFINITION

    def create(name, depth):
        body = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": name}}
        text = json.dumps(body | {"spec": {"template": template(deep="X")}}).replace('"X"', "[" * depth + "]" * depth)
        kube.http.post(
            ns.path(kind.name), content=text, headers={"Content-Type": "application/json"}
        ).raise_for_status()

    def depths(objects):
        return {raw["metadata"]["name"]: min(200, depth_of(raw["spec"]["template"]["spec"]["deep"])) for raw in objects}

    login = Login(str(impersonating(cluster, tmp_path / "config", f"system:serviceaccount:{SYSTEM}:jobgate")))
    observed, stop, api = [], asyncio.Event(), KubeApi(login)

    def observe(_, raw, deleted):
        observed.append(raw)
        if len(observed) == 1:
            create("watched", 9900)
        elif len(observed) == 2:
            stop.set()

    try:
        create("listed", 1500)
        async with asyncio.timeout(60):
            await watches.watch(login, [kind], [ns.name], observe, asyncio.Event(), stop)
        server = KubeCluster(api, [ns.name])
        listed, _ = await server.list_all(kind, lambda raw: raw)
        status = {"observedGeneration": 1, "state": "Invalid", "running": 0, "queued": 0, "conditions": []}
        written = [await server.write_status(kind, Meta.read(raw), status) for raw in listed]
        assert depths(observed) == depths(listed) == depths(written) == {"listed": 200, "watched": 200}
        ns.job("plain")
        with Client(ns.name, kubeconfig=cluster.kubeconfig) as client:
            assert [job.name for job in client.jobs()] == ["listed", "plain", "watched"]
    finally:
        await api.close()
        for name in ("listed", "watched", "plain"):
            kube.http.delete(ns.path(kind.name, name))


@pytest.mark.own_operator
def test_sigterm_ends_the_operator_while_mongodb_is_down(cluster, operator):
    operator.stop()
    uri = URL(cluster.mongodb_uri)
    with relay(uri.port) as mongodb:
        operator.start(JOBGATE_MONGODB_URI=str(uri.with_port(mongodb.port)))
    eventually(lambda: operator.probe("/readyz")[0] == 503, "the operator to miss MongoDB")
    operator.process.terminate()
    try:
        # Two thirds of the pod's grace period.
        assert operator.process.wait(20) == 0
    finally:
        operator.kill()
