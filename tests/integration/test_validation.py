"""Bad input is refused on apply, in words that name the cause."""

import json

import pytest

from jobgate.resources.crds import CRDS
from tests.support.kube import ApiRefusal, template

TWO = {"spec": {"containers": [{"name": "a", "image": "x"}, {"name": "b", "image": "x"}]}}
JOB = {"template": template()}


@pytest.mark.parametrize(
    ("kind", "spec", "words"),
    [
        ("JobDefinition", {}, "template"),
        ("JobDefinition", {"template": {"spec": {"containers": []}}}, "at least 1 items"),
        ("JobDefinition", {"template": TWO}, "mainContainer must name the one"),
        ("JobDefinition", {"template": TWO, "mainContainer": "c"}, "must name one of the template's containers"),
        ("JobDefinition", JOB | {"maxConcurrent": 0}, "maxConcurrent"),
        ("JobDefinition", JOB | {"whenBusy": "Forbid"}, '"Reject", "Queue", "Replace"'),
        ("JobDefinition", JOB | {"whenBusy": "Replace", "abortable": False}, "needs abortable"),
        ("JobDefinition", JOB | {"timeouts": {"execution": "5 minutes"}}, "such as 90s, 1h30m or 7d"),
        ("JobDefinition", JOB | {"timeouts": {"execution": "0s"}}, "at least 1s"),
        ("JobDefinition", JOB | {"parameters": {"two words": ""}}, "starts with a letter"),
        ("JobRun", {"job": "a", "parameters": {"x": "nul\0"}}, "parameters.x"),
        ("JobRun", {"job": "a", "priority": "High"}, "ForceExecution"),
        ("JobRun", {"job": "a", "startBy": "tomorrow"}, "startBy"),
        ("JobConstraint", {}, "name the members"),
        ("JobConstraint", {"jobs": ["other/job"]}, "jobs"),
        ("JobConstraint", {"selector": {"matchExpressions": [{"key": "a", "operator": "In"}]}}, "need values"),
        ("ClusterJobConstraint", {"jobs": ["unqualified"]}, "jobs"),
        ("JobPolicy", {"quietHours": {"windows": ["25:00-02:00"]}}, "windows"),
        ("JobPolicy", {"quietHours": {"windows": ["02:00-02:00"]}}, "another time than it starts"),
        ("JobPolicy", {"excludedNodeSelector": {}}, "would exclude every node"),
    ],
)
def test_refused_on_apply(ns, kind, spec, words):
    with pytest.raises(ApiRefusal) as refusal:
        ns.create(kind, "bad", spec)
    assert words in str(refusal.value)


def test_names_must_fit_a_label(ns):
    with pytest.raises(ApiRefusal, match="at most 63 characters"):
        ns.job("x" * 64)
    ns.job("x" * 63)
    ns.run("y." * 31 + "y", "x" * 63)
    ns.wait("y." * 31 + "y", phase="Starting")


@pytest.mark.parametrize(
    "change",
    [{"job": "b"}, {"priority": "ForceExecution"}, {"parameters": {"x": "1"}}, {"startBy": "2030-01-01T00:00:00Z"}],
)
def test_a_jobrun_is_fixed_once_created(ns, change):
    ns.run("a-1")
    with pytest.raises(ApiRefusal, match="cannot change"):
        ns.patch("JobRun", "a-1", {"spec": change})


def test_what_only_python_can_check_shows_in_the_status(ns):
    ns.job("twins", parameters={"dry-run": "", "dry_run": ""})
    ns.wait("twins", "JobDefinition", state="Invalid", message="would both become JOBGATE_PARAM_DRY_RUN")
    ns.run("twins-1")
    ns.wait("twins-1", phase="Rejected", reason="InvalidDefinition")


def test_kubectl_explains_fields(cluster):
    assert "may hold a slot at once" in cluster.kubectl("explain", "jobdefinition.spec.maxConcurrent").stdout


@pytest.mark.parametrize("crd", CRDS, ids=lambda crd: crd.kind.name)
def test_crds_leave_room_in_the_annotation_of_kubectl_apply(crd):
    assert len(json.dumps(crd.manifest())) < 100_000
