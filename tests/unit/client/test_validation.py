import io
import json
import re

import pytest
from typer.testing import CliRunner

from jobgate import InvalidRequest, validate
from jobgate.cli import app
from sandbox.host import CHECKOUT
from tests.support.manifests import BAD_PODS, POD, REFUSED, REFUSED_BY_RULES, VALID, changed, manifest

JOB = """\
apiVersion: jobgate.io/v1alpha1
kind: JobDefinition
metadata:
  name: backup
spec:
  schedule:
    cron: "0 25 * * *"
    timeZone: Europe/Berln
  template:
    spec:
      containers:
        - name: main
          image: busybox
          comand: [date]
"""
FOUND = [(7, "spec.schedule.cron"), (8, "spec.schedule.timeZone"), (14, "spec.template.spec.containers[0].comand")]


def of_text(text, **options):
    return validate(io.BytesIO(text if isinstance(text, bytes) else text.encode()), **options)


def of_objects(*objects, **options):
    """Each object is on a line of its own."""
    return of_text("\n".join(map(json.dumps, objects)), **options)


def worker(name, *parents, **metadata):
    return manifest(
        "JobDefinition", {"worker": {}} | ({"after": {"jobs": parents}} if parents else {}), name, **metadata
    )


def command(*args, stdin=None):
    return CliRunner().invoke(app, ["validate", *map(str, args)], stdin, {"KUBECONFIG": "/nowhere"})


@pytest.mark.parametrize(
    "content", [JOB, JOB.replace("\n", "\r\n"), JOB.encode("utf-8-sig"), JOB.encode("utf-16"), JOB.rstrip()]
)
def test_each_mistake_has_its_line_and_field(content):
    assert [(each.line, each.field) for each in of_text(content).mistakes] == FOUND


def test_lines_in_later_documents_lists_merges_and_json():
    assert [each.line for each in of_text(f"# a\n--- # b\n\n---\n{JOB}").mistakes] == [11, 12, 18]
    listed = "apiVersion: v1\nkind: List\nitems:\n- " + JOB.replace("\n", "\n  ")
    assert [each.line for each in of_text(listed).mistakes] == [10, 11, 17]
    assert of_text(JOB.replace('cron: "0 25 * * *"', '<<: {cron: "0 25 * * *"}')).mistakes[0].line == 7
    text = json.dumps(manifest("JobRun", {"job": "A"}), indent="\t")
    assert [each.line for each in of_text(f"\n{text}").mistakes if each.level == "error"] == [9]


def test_what_the_api_server_refuses_is_an_error():
    assert [each for each in (*REFUSED, *REFUSED_BY_RULES) if of_objects(manifest(*each[:2])).ok] == []
    assert [each for each in VALID if not of_objects(manifest(*each)).ok] == []


@pytest.mark.parametrize(("spec", "field", "words"), BAD_PODS)
def test_a_bad_pod(spec, field, words):
    (mistake,) = of_objects(manifest("JobDefinition", {"template": {"spec": spec}})).mistakes
    assert mistake.level == "error" and mistake.field.endswith(field) and words in mistake.message


def test_a_field_of_any_shape_gets_a_report():
    specs = [*VALID, ("JobDefinition", {"template": {"spec": POD}})]
    objects = [manifest(kind, each) for kind, spec in specs for each in changed(spec)][::7]
    objects += [worker("a") | each for each in changed({"metadata": {"name": "a", "labels": {}}, "spec": {}})]
    assert of_objects(*objects).checked == len(objects)


def test_a_cycle_is_named_on_each_of_its_jobs():
    mistakes = of_objects(worker("a", "b"), worker("b", "a"), worker("c", "b")).mistakes
    assert [(each.line, each.level, each.field, each.message) for each in mistakes] == [
        (1, "error", "spec.after", "the jobs form a cycle: a after b after a"),
        (2, "error", "spec.after", "the jobs form a cycle: b after a after b"),
    ]


@pytest.mark.parametrize(
    ("other", "field", "words"),
    [
        (manifest("JobConstraint", {"jobs": ["backup", "backups"]}), "spec.jobs[1]", "Did you mean backup?"),
        (manifest("JobConstraint", {"jobs": ["backup"]}, namespace="other"), "spec.jobs[0]", "in namespace other"),
        (manifest("JobConstraint", {"selector": {"matchLabels": {"db": "b"}}}), "spec.selector", "matches no Job"),
        (manifest("ClusterJobPolicy", {"jobs": ["default/backup"]}), "spec.jobs[0]", "has no JobDefinition"),
        (manifest("JobHold", {"constraint": "db"}), "spec.constraint", "has no JobConstraint db"),
        (worker("report", "load"), "spec.after.jobs[0]", "has no JobDefinition load"),
        (worker("backup"), "metadata.name", "replaces this one"),
    ],
)
def test_what_may_be_elsewhere_is_a_warning(other, field, words):
    objects = other, worker("backup", labels={"db": "a"})
    report = of_objects(*objects, namespace="shop")
    (mistake,) = report.mistakes
    assert (report.ok, mistake.level, mistake.field) == (True, "warning", field) and words in mistake.message
    assert not of_objects(*objects, namespace="shop", strict=True).ok


@pytest.mark.parametrize(
    ("text", "line", "level", "words"),
    [
        (JOB.replace("v1alpha1", "v1"), 1, "error", "must be jobgate.io/v1alpha1"),
        (JOB.replace("JobDefinition", "JobDefintion"), 2, "error", "Did you mean JobDefinition?"),
        (JOB.replace("  template", "\ttemplate"), 9, "error", "tab"),
        ("a: b\n", 1, "error", "apiVersion and kind"),
        ("apiVersion: v1\nkind: Secret\ntype: a\ntype: b\n", 4, "warning", "the value on line 3 is ignored"),
    ],
)
def test_a_mistake_of_the_file(text, line, level, words):
    (mistake,) = of_text(text).mistakes
    assert (mistake.line, mistake.level) == (line, level) and words in mistake.message


def test_folders(tmp_path):
    files = {
        "a.YML": json.dumps(manifest("JobConstraint", {"jobs": ["deeper"]})),
        "notes.txt": "{",
        ".hidden.yaml": "{",
        "base/kustomization.yaml": "resources: [job.json]",
        "base/job.json": json.dumps(worker("deeper")),
        "chart/Chart.yaml": "name: a",
        "chart/templates/job.yaml": "{{",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    shallow, deep = validate(tmp_path), validate(tmp_path, recursive=True)
    assert (shallow.checked, len(shallow.mistakes)) == (1, 1) and "--recursive" in shallow.notes[0]
    assert (deep.checked, deep.mistakes) == (2, []) and "helm template" in deep.notes[0]
    with pytest.raises(InvalidRequest, match=r"has no objects.*is a Helm chart"):
        validate(tmp_path / "chart")


def test_another_clusters_pod_schema(tmp_path):
    schemas = {
        "io.k8s.api.core.v1.PodSpec": {"type": "object", "properties": {"containers": {"type": "array"}}},
        "io.k8s.apimachinery.pkg.apis.meta.v1.ObjectMeta": {"type": "object", "properties": {}},
    }
    (file := tmp_path / "openapi.json").write_text(json.dumps({"components": {"schemas": schemas}}))
    assert [(each.line, each.field) for each in of_text(JOB, pod_schema=file).mistakes] == FOUND[:2]
    file.write_text("{}")
    with pytest.raises(InvalidRequest, match="kubectl get --raw"):
        of_text(JOB, pod_schema=file)


def test_the_command(tmp_path):
    (file := tmp_path / "job.yaml").write_text(JOB)
    result = command("-f", file)
    assert result.exit_code == 11
    assert result.stdout.startswith(f"{file}:7: error: JobDefinition backup: spec.schedule.cron: ")
    report = json.loads(command("-f", "-", "-o", "json", stdin=JOB).stdout)
    assert [(each["line"], each["field"]) for each in report["mistakes"]] == FOUND
    assert command("-f", "-", stdin=json.dumps(worker("a"))).exit_code == 0
    # An empty input is what a failed `helm template` leaves in a pipe.
    assert [command(*args, stdin="").exit_code for args in ([], ["-f", "-"], ["-f", tmp_path / "no"])] == [2, 2, 2]


def test_the_examples_and_the_manual_have_no_error():
    examples = validate(CHECKOUT / "examples", recursive=True)
    assert examples.checked > 15 and [str(each) for each in examples.mistakes if each.level == "error"] == []
    pages = [CHECKOUT / "README.md", *CHECKOUT.glob("docs/**/*.md"), *CHECKOUT.glob("examples/**/*.md")]
    blocks = [block for page in pages for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL)]
    reports = [of_text(block) for block in blocks if re.search("^apiVersion: jobgate.io", block, re.MULTILINE)]
    assert len(reports) > 15 and [each.mistakes for each in reports if not each.ok] == []
