"""Who did what, under the chart's name policy on a real API server."""

import json

import pytest

from jobgate import Client
from jobgate.resources import names
from tests.support.kube import KINDS, ApiRefusal, eventually
from tests.support.operator import SYSTEM

FALSE_NAME = "names another person"


def entries(jobgate, options=""):
    found = json.loads(jobgate(f"activity -o json {options}").stdout)
    return [(each["action"], each["by"].get("name"), each["by"]["verified"], each.get("reason")) for each in found]


@pytest.mark.parallel
def test_each_action_has_its_person_and_reason_and_outlives_its_object(ns, jobgate, cluster, operator, tmp_path):
    ns.job("backup")
    ns.job("load", slices={"step": "1d", "start": "2020-01-01T00:00:00Z"}, suspend=True)
    ns.job("report")
    ann = f"system:serviceaccount:{ns.name}:{ns.account('ann', 'jobgate-view', 'jobgate-edit')}"
    kubeconfig = ns.kube.write_kubeconfig(tmp_path / "ann", ns.name, "ann")
    with Client(ns.name, kubeconfig=cluster.kubeconfig, url=operator.url) as admin:
        me = admin.user()
    jobgate("pause report --reason incident")
    with Client(ns.name, kubeconfig=kubeconfig, url=operator.url) as client:
        run = client.submit("backup", reason="<b>by hand</b>", request_id="once")
        assert client.submit("backup", reason="<b>by hand</b>", request_id="once").run_id == run.run_id
    jobgate(f"abort {run.name} --reason 'wrong day'")
    ns.wait(run.name, phase="Aborted", message=f"aborted by {me}: wrong day")
    jobgate("resume report --reason over")
    # An admin calls the operator with a token of the chart's account, and not with one of their own.
    jobgate("cursor load --set 2020-01-03 --reason 'no data'")
    jobgate("backfill load --reason repair")

    ns.run("backup-2", startBy="2100-01-01T00:00:00Z")
    ns.kubectl("patch", "jobrun", "backup-2", "--type=merge", '--patch={"spec":{"abort":true}}')
    eventually(lambda: "unknown (via kubectl-patch)" in jobgate("activity --run backup-2 --action abort").stdout)

    eventually(lambda: not ns.list("JobPolicy"), "the lifted policy to be deleted")
    ns.delete("JobRun", run.name)
    ns.delete("JobDefinition", "load")
    assert entries(jobgate, f"--run {run.name}") == [
        ("Abort", me, True, "wrong day"),
        ("Request", ann, True, "<b>by hand</b>"),
    ]
    assert entries(jobgate, "report --action pause --action resume") == [
        ("Resume", me, True, "over"),
        ("Pause", me, True, "incident"),
    ]
    assert entries(jobgate, f"load --by {me}") == [
        ("Backfill", me, True, "repair"),
        ("MoveCursor", me, True, "no data"),
    ]
    assert "is not one of" in jobgate("activity --action steal", code=2).stderr


@pytest.mark.parallel
def test_the_api_takes_a_name_as_verified_only_from_a_token_that_vouches_for_it(ns, api, jobgate):
    ns.job("load", slices={"step": "1d", "start": "2020-01-01T00:00:00Z"}, suspend=True)
    assert api.post("/jobs/load/cursor", json={"to": "2020-01-03T00:00:00Z", "by": "the boss"}).is_success
    assert entries(jobgate, "--action MoveCursor") == [("MoveCursor", "the boss", False, None)]
    with pytest.raises(ApiRefusal, match="must end with your own name"):
        ns.kube.token(SYSTEM, "jobgate-client", audience=f"{names.USER_AUDIENCE_PREFIX}the boss")


@pytest.mark.parametrize(
    ("kind", "spec", "action", "annotation"),
    [
        ("JobRun", {"job": "none"}, {"abort": True}, names.ABORTED_BY_ANNOTATION),
        ("JobHold", {"constraint": "none"}, {"release": "off"}, names.RELEASED_BY_ANNOTATION),
        ("JobPolicy", {"jobs": ["none"]}, {"lifted": True}, names.LIFTED_BY_ANNOTATION),
        ("ClusterJobPolicy", {"jobs": ["no/none"]}, {"lifted": True}, names.LIFTED_BY_ANNOTATION),
    ],
)
def test_kubernetes_refuses_a_false_name_even_from_an_admin(ns, kind, spec, action, annotation):
    name, boss = ns.name, {names.REQUESTED_BY_ANNOTATION: "the boss"}
    with pytest.raises(ApiRefusal, match=FALSE_NAME):
        ns.create(kind, name, spec, annotations=boss)
    ns.create(kind, name, spec)
    for patch in (
        {"metadata": {"annotations": boss}},
        {"metadata": {"annotations": {annotation: "x"}}, "spec": action},
    ):
        with pytest.raises(ApiRefusal, match=FALSE_NAME):
            ns.patch(kind, name, patch)

    # A name that is already there cannot be used for a later action, or be made to look checked.
    copy = ns.create(kind, f"{name}-copy", spec, annotations={annotation: "x", names.RECORDED_ANNOTATION: "old"})
    marks = ({names.RECORDED_ANNOTATION: each} for each in (None, copy["metadata"]["uid"]))
    for patch in ({"spec": action}, *({"metadata": {"annotations": mark}} for mark in marks)):
        with pytest.raises(ApiRefusal, match=FALSE_NAME):
            ns.patch(kind, f"{name}-copy", patch)
    ns.patch(kind, f"{name}-copy", {"metadata": {"labels": {"team": "a"}}})
    ns.patch(kind, f"{name}-copy", {"metadata": {"annotations": {annotation: None}}, "spec": action})


@pytest.mark.parallel
def test_anyone_can_restore_other_peoples_objects_from_a_backup(ns, jobgate, operator, tmp_path):
    ns.job("backup")
    ns.job("report")
    ann = f"system:serviceaccount:{ns.name}:{ns.account('ann', 'jobgate-view', 'jobgate-edit')}"
    kubeconfig = ns.kube.write_kubeconfig(tmp_path / "ann", ns.name, "ann")
    with Client(ns.name, kubeconfig=kubeconfig, url=operator.url) as client:
        made = {"JobPolicy": client.pause("report")[0].name, "JobRun": client.submit("backup").name}
        client.abort(made["JobRun"])
    ns.wait(made["JobRun"], phase="Aborted")
    for kind, name in made.items():
        eventually(lambda k=kind, n=name: names.RECORDED_ANNOTATION in ns.get(k, n)["metadata"]["annotations"])
        saved = ns.get(kind, name)
        ns.delete(kind, name)
        metadata = {field: saved["metadata"][field] for field in ("name", "labels", "annotations")}
        ns.kube.call("POST", KINDS[kind].path(ns.name), saved | {"metadata": metadata})
    expected = {("Pause", ann, True), ("Request", ann, True), ("Abort", ann, True), ("Pause", ann, False)}
    eventually(lambda: {each[:3] for each in entries(jobgate, f"--by {ann}")} == expected)
