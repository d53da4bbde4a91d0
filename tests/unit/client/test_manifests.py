import json

import pytest
from typer.testing import CliRunner

from jobgate.cli import app
from jobgate.client.errors import InvalidRequest
from jobgate.client.manifests import read_manifests, read_objects, write_yaml
from tests.contracts.files import FILES, HEAD, JSON, PLAIN
from tests.unit.builders import template


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_read_as_kubectl_reads_it(name):
    content, specs = FILES[name]
    objects = read_objects(content, name)
    # As JSON, since Python takes True and 1.0 for 1.
    assert json.dumps([each["spec"] for each in objects]) == json.dumps(specs)
    assert read_objects(write_yaml(*objects), "written") == objects


@pytest.mark.parametrize(
    ("content", "error"),
    [
        (f'{HEAD} !!int ""', "line 4: '' is not a valid !!int"),
        (f"{HEAD} !!bool {'x' * 900_000}", "x' is not a valid !!bool"),
        (f"{HEAD}\n  a: .inf", "line 5: JSON has no infinity"),
        (f"{HEAD}\n  a: 1\n  ~: 2", "line 6: a key must be text"),
        (f"{HEAD}\n\ta: 1", "line 5: found character that cannot start any token, at '\\t'"),
        (f"{HEAD}\n  <<: 1", "line 5: << takes a mapping"),
        (f"{HEAD} &a [*a]", "line 4: the alias 'a' comes before the end"),
        (f"{HEAD}\n  é: é\n  b: \x01", "line 6: control characters are not allowed"),
        (f"{HEAD}\n  a: 'open\n  b: c", "quoted scalar from line 5"),
        (f"{PLAIN}---\n\nkind: Thing", "line 7: each document must be an object with apiVersion and kind"),
        (f"{PLAIN}---\napiVersion: jobgate.io/v1alpha1\nkind: JobRun", "line 6: a JobRun has no metadata.name"),
        (f"{JSON % 1}\n\n{{}}", "line 3: each document must be an object"),
        (JSON % '\n{"a": "b"\n"c": 2}', "line 3: did not find expected ',' or '}'"),
    ],
    ids=lambda value: value[-30:],
)
def test_an_error_names_the_file_and_the_line(content, error):
    with pytest.raises(InvalidRequest) as refusal:
        read_manifests(content, "jobs.yaml")
    assert str(refusal.value).startswith("jobs.yaml, line ")
    assert error in str(refusal.value) and len(str(refusal.value)) < 200


@pytest.mark.parametrize("form", [f"{HEAD} %s", JSON], ids=["yaml", "json"])
def test_a_file_may_be_100_levels_deep(form):
    assert read_objects(form % ("[" * 99 + "]" * 99), "deep")
    with pytest.raises(InvalidRequest, match="more than 100 levels deep"):
        read_objects(form % ("[" * 100 + "]" * 100), "deeper")


def test_an_alias_is_a_copy():
    (thing,) = read_objects(f"{HEAD} [&a {{b: 1}}, *a]", "file")
    thing["spec"][0]["b"] = 2
    assert thing["spec"][1] == {"b": 1}


def test_convert_does_not_repeat_a_long_bad_value():
    spec = {"schedule": "x" * 900_000, "jobTemplate": {"spec": {"template": template()}}}
    items = [{"metadata": {"name": name}, "spec": spec} for name in ("a" * 900_000, "b")]
    content = json.dumps({"apiVersion": "batch/v1", "kind": "CronJobList", "items": items})
    result = CliRunner().invoke(app, ["convert", "-f", "-"], content, catch_exceptions=False)
    assert result.output.count("spec.schedule: String should have at most") == 2 and len(result.output) < 10_000
