"""The files in schemas/, read by a JSON Schema library as an editor reads them."""

import json

import pytest
from jsonschema import Draft7Validator
from referencing import Registry, Resource

from jobgate.client.decoding import decode
from sandbox.host import CHECKOUT
from tests.support.kube import template
from tests.support.manifests import POD, VALID, manifest

SCHEMAS = {file.name: json.loads(file.read_text()) for file in CHECKOUT.glob("schemas/*.json")}
REGISTRY = Registry().with_resources((name, Resource.from_contents(each)) for name, each in SCHEMAS.items())


def wrong_fields(document):
    return [
        each.json_path for each in Draft7Validator(SCHEMAS["jobgate.json"], registry=REGISTRY).iter_errors(document)
    ]


def test_valid_objects_and_other_kinds_pass():
    for each in SCHEMAS.values():
        Draft7Validator.check_schema(each)
    documents = [each.value for file in CHECKOUT.glob("examples/*.yaml") for each in decode(file.read_bytes())]
    documents += [manifest(*each) for each in VALID]
    documents += [manifest("JobDefinition", {"template": {"spec": POD | {"affinity": None}}, "whenBusy": None}), None]
    assert [found for found in map(wrong_fields, documents) if found] == []


@pytest.mark.parametrize(
    ("kind", "spec", "field"),
    [
        ("JobDefinition", {"template": template(container={"comand": []})}, "$.spec.template.spec.containers[0]"),
        ("JobDefinition", {"worker": {}, "whenBusy": "Forbid"}, "$.spec.whenBusy"),
        ("JobRun", {"job": "Backup"}, "$.spec.job"),
        ("JobPolicy", {"suspended": True}, "$.spec"),
    ],
)
def test_a_mistake_is_marked(kind, spec, field):
    assert wrong_fields(manifest(kind, spec)) == [field]
