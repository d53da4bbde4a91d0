"""Bad input is refused on apply, in words that name the cause."""

import json

import pytest

from jobgate.resources.crds import CRDS
from sandbox.versions import CHOSEN
from tests.contracts.files import FILES
from tests.support.kube import ApiRefusal
from tests.support.manifests import EVENTS, JOB, NOTIFY, REFUSED, SLICES


@pytest.mark.parallel
@pytest.mark.parametrize(("kind", "spec", "words"), REFUSED)
def test_refused_on_apply(ns, kind, spec, words):
    with pytest.raises(ApiRefusal) as refusal:
        ns.create(kind, "bad", spec)
    assert words in str(refusal.value)
    assert "]*" not in str(refusal.value) and "[0-9]" not in str(refusal.value)


@pytest.mark.parallel
def test_short_forms_are_taken_on_apply(ns):
    ns.job("a", schedule={"cron": "0 3,15, * * *"})
    ns.create("JobPolicy", "office", {"quietHours": {"windows": ["8:00-18:00", "0:00-24:00"]}})
    ns.wait("office", "JobPolicy", state="Active")
    ns.wait("a", "JobDefinition", state="Idle")


@pytest.mark.parallel
def test_dependencies_and_subscriptions_are_taken_with_their_defaults(ns):
    assert ns.create(
        "JobDefinition", "report", JOB | {"after": {"jobs": [f"j{n}" for n in range(20)]}, "lateAfter": "3h"}
    )
    assert ns.create("JobDefinition", "rollup", JOB | {"slices": SLICES | {"after": ["load"]}, "lateAfter": "3h"})
    spec = ns.create("JobDefinition", "tell", EVENTS | NOTIFY)["spec"]
    assert (spec["events"]["interval"], spec["notify"]["retryFor"]) == ("1m", "5m")
    assert spec["events"]["types"] == ["Failed", "Recovered", "Late", "NoEvidence"]


def test_the_longest_lists_are_within_the_cost_that_the_api_server_allows_for_rules(ns):
    value = "v" * 63
    selector = {"matchExpressions": [{"key": f"{'k' * 253}/{value}", "operator": "In", "values": [value] * 100}] * 16}
    lists = {"jobs": [value] * 500, "except": [value] * 500, "excludedNodes": ["n" * 253] * 250}
    assert ns.create("JobPolicy", "wide", {"selector": selector, "excludedNodeSelector": selector, **lists})
    assert ns.create("JobRun", "wide", {"job": "a", "parameters": {f"p{n}": "x" * 16384 for n in range(64)}})


@pytest.mark.parallel
def test_the_command_does_not_repeat_a_long_value_that_the_api_server_refuses(jobgate):
    job = {"apiVersion": "jobgate.io/v1alpha1", "kind": "JobDefinition", "metadata": {"name": "a"}}
    said = jobgate("run -f -", 2, json.dumps(job | {"spec": JOB | {"whenBusy": "no way " * 130_000}})).output
    assert "spec.whenBusy" in said and len(said) < 5000


@pytest.mark.parallel
def test_files_are_read_as_kubectl_reads_them(cluster, tmp_path):
    # kubectl 1.30 reads a file that begins as JSON only as JSON. Later versions go on in YAML, as jobgate does.
    files = {
        name: each
        for name, each in FILES.items()
        if name != "json between separators" or not CHOSEN.kubernetes.startswith("1.30.")
    }
    for name, (content, _) in files.items():
        (tmp_path / f"{name}.yaml").write_bytes(content)
    printed = cluster.kubectl("label", "--local", "-f", tmp_path, "unused-", "-o", "json").stdout
    assert [each["spec"] for each in json.loads("[" + printed.replace("}\n{", "},{") + "]")] == [
        spec for name in sorted(files, key=lambda name: f"{name}.yaml") for spec in files[name][1]
    ]


@pytest.mark.parallel
def test_names_must_fit_a_label(ns):
    with pytest.raises(ApiRefusal, match="at most 63 characters"):
        ns.job("x" * 64)
    ns.job("x" * 63)
    ns.run("y." * 31 + "y", "x" * 63)
    ns.wait("y." * 31 + "y", phase="Starting")


@pytest.mark.parallel
@pytest.mark.parametrize(
    "change",
    [{"job": "b"}, {"priority": "ForceExecution"}, {"parameters": {"x": "1"}}, {"startBy": "2030-01-01T00:00:00Z"}],
)
def test_a_jobrun_is_fixed_once_created(ns, change):
    ns.run("a-1")
    with pytest.raises(ApiRefusal, match="cannot change"):
        ns.patch("JobRun", "a-1", {"spec": change})


@pytest.mark.parallel
def test_what_only_python_can_check_shows_in_the_status(ns):
    ns.job("twins", parameters={"dry-run": "", "dry_run": ""})
    ns.wait("twins", "JobDefinition", state="Invalid", message="would both become JOBGATE_PARAM_DRY_RUN")
    ns.run("twins-1")
    ns.wait("twins-1", phase="Rejected", reason="InvalidDefinition")


@pytest.mark.parallel
def test_kubectl_explains_fields(cluster):
    assert "may hold a slot at once" in cluster.kubectl("explain", "jobdefinition.spec.maxConcurrent").stdout


@pytest.mark.parallel
@pytest.mark.parametrize("crd", CRDS, ids=lambda crd: crd.kind.name)
def test_crds_leave_room_in_the_annotation_of_kubectl_apply(crd):
    assert len(json.dumps(crd.manifest())) < 100_000
