import pytest

from jobgate.tools.validate.pod_schema import bundled
from jobgate.tools.validate.review import PROBE, review
from tests.support.kube import template
from tests.support.manifests import manifest

GOOD, BAD = {"worker": {}}, PROBE["spec"]
MISSPELT = {"template": template(container={"comand": []})}
DEEP = {}
for _ in range(200):
    DEEP = {"a": DEEP}


def answer(new, old=None, pod_schema=None):
    objects = {"object": manifest("JobDefinition", new), "oldObject": old and manifest("JobDefinition", old)}
    return review({"kind": {"kind": "JobDefinition"}, **objects}, pod_schema)


@pytest.mark.parametrize(
    ("new", "old", "result"),
    [
        (GOOD, None, "accepted"),
        (GOOD, BAD, "accepted"),
        (BAD, None, "refused"),
        (BAD, GOOD, "refused"),
        (BAD, BAD, "warned"),
        (MISSPELT, BAD, "warned"),
        (MISSPELT, None, "refused"),
        ({"template": template(extra=DEEP)}, None, "refused"),
        ({"template": template() | {"metadata": {"label": {}}}}, None, "warned"),
        (GOOD | {"after": {"jobs": ["missing"]}}, None, "accepted"),
    ],
)
def test_an_object_is_refused_unless_the_stored_one_is_invalid_too(new, old, result):
    found, response = answer(new, old, bundled())
    assert (found, response["allowed"]) == (result, result != "refused")
    assert bool(response.get("warnings")) == (result == "warned")


def test_without_the_clusters_schema_no_field_of_a_pod_is_unknown():
    assert answer(MISSPELT)[0] == "accepted"
