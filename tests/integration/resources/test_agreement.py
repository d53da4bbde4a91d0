"""`jobgate validate` refuses what the API server refuses. With JOBGATE_VARIANTS=all, every variant is tried."""

import os
from random import Random

import pytest

from jobgate.resources import kinds
from jobgate.resources.crds import CRDS
from jobgate.resources.schemas import VALIDATIONS
from jobgate.tools.validate import crd, pod, spec
from jobgate.tools.validate.pod_schema import OPENAPI_PATH, PodSchema, bundled
from sandbox.versions import CHOSEN
from tests.support.calendars import BAD_POLICIES
from tests.support.kube import KINDS, ApiRefusal
from tests.support.manifests import BAD_PODS, POD, REFUSED, REFUSED_BY_RULES, VALID, changed, manifest

pytestmark = pytest.mark.parallel
OF_KIND = {each.kind.name: each for each in CRDS if each.kind in kinds.USER_KINDS}


def some(variants, count):
    return list(variants) if os.environ.get("JOBGATE_VARIANTS") == "all" else Random(1).sample(list(variants), count)


def refusal_of(kube, body):
    try:
        kube.call("POST", KINDS[body["kind"]].path("default"), body, dryRun="All", fieldValidation="Strict")
    except ApiRefusal as refusal:
        return str(refusal)
    return ""


def messages_of_rules(schema):
    yield from (each["message"] for each in schema.get(VALIDATIONS, []) if "oldSelf" not in each["rule"])
    for inner in (*schema.get("properties", {}).values(), schema.get("items"), schema.get("additionalProperties")):
        yield from messages_of_rules(inner) if inner else ()


def test_on_the_crds_and_each_of_their_rules(kube):
    specs = [*VALID, *REFUSED_BY_RULES, *(each[:2] for each in REFUSED)]
    specs += [("JobPolicy", each) for each, *_ in BAD_POLICIES]
    specs += some(((kind, each) for kind, valid in VALID for each in changed(valid)), 100)
    metadata = {"name": "a", "labels": {"a": "b"}, "annotations": {"a": "b"}, "generateName": "a-"}
    bodies = [manifest(*each) for each in specs]
    bodies += [manifest("JobRun", {"job": "a"}) | {"metadata": each} for each in some(changed(metadata), 15)]
    bodies += [manifest("JobRun", {"job": "a"}, "x" * 64)]

    rules = {message for each in OF_KIND.values() for message in messages_of_rules(each.schema())}
    disagreements, agreed_rules = [], set()
    for body in bodies:
        of_kind, refusal = OF_KIND[body["kind"]], refusal_of(kube, body)
        stored = crd.as_stored(of_kind, body)
        found = [*crd.mistakes(of_kind, stored), *crd.of_metadata(of_kind, stored)]
        agreed_rules |= {each.message for each in found if each.message in refusal}
        # The API server takes a list in place of a time. The operator then finds that.
        if bool(found) != bool(refusal) and not (found and spec.mistakes(of_kind, stored, None)):
            disagreements.append((body, found, refusal))
    assert disagreements == []
    assert rules - agreed_rules == set(), "each new rule needs an object in REFUSED_BY_RULES that breaks it"


def test_on_pods(kube):
    """Kubernetes has many more rules for a pod than `validate` has. But what it accepts must never be refused."""
    schema = PodSchema.read(kube.call("GET", OPENAPI_PATH))
    if CHOSEN.kubernetes.startswith(f"{bundled().version}."):
        assert schema.definitions == bundled().definitions, "run hack/pod_schema.py"

    def verdicts(given):
        job = {"metadata": {"name": "a"}, "spec": {"template": {"spec": given | {"restartPolicy": "Never"}}}}
        refusal = refusal_of(kube, {"apiVersion": "batch/v1", "kind": "Job", **job})
        return [str(each) for each in pod.mistakes({"template": {"spec": given}}, schema)], refusal

    assert verdicts(POD) == ([], "")
    assert [each for each, *_ in BAD_PODS if not all(verdicts(each))] == []
    assert [found for found, refusal in map(verdicts, some(changed(POD), 50)) if found and not refusal] == []
