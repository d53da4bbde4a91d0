import pytest

from jobgate.client.errors import AccessDenied
from jobgate.console.hosted.rights import Right, right_for, right_to_change_hold
from jobgate.resources import names

API = f"/apis/{names.API_VERSION}"
RUNS = f"{API}/namespaces/shop/jobruns"
MERGE = {"Content-Type": "application/merge-patch+json"}


@pytest.mark.parametrize(
    ("method", "path", "query", "right"),
    [
        ("GET", f"{API}/jobruns", {}, Right("list", "jobruns")),
        ("GET", RUNS, {}, Right("list", "jobruns", "shop")),
        ("GET", RUNS, {"watch": 1, "fieldSelector": "metadata.name=a"}, Right("watch", "jobruns", "shop", "a")),
        ("GET", RUNS, {"fieldSelector": "metadata.name!=a"}, Right("list", "jobruns", "shop")),
        ("GET", f"{RUNS}/a.b", {}, Right("get", "jobruns", "shop", "a.b")),
        ("POST", RUNS, {}, Right("create", "jobruns", "shop")),
        ("PATCH", f"{RUNS}/a", {}, Right("patch", "jobruns", "shop", "a")),
        ("DELETE", f"{API}/clusterjobpolicies/a", {}, Right("delete", "clusterjobpolicies", "", "a")),
    ],
)
def test_the_right_that_a_request_needs(method, path, query, right):
    assert right_for(method, path, query, MERGE) == right


@pytest.mark.parametrize(
    ("method", "path", "headers"),
    [
        ("GET", "/api/v1/namespaces/shop/secrets/sessions", {}),
        ("GET", f"{RUNS}/..", {}),
        ("GET", f"{RUNS}/a?watch=1", {}),
        ("GET", f"{API}/namespaces/shop/clusterjobpolicies", {}),
        ("PATCH", f"{RUNS}/a/status", MERGE),
        ("PATCH", f"{RUNS}/a", {"Content-Type": "application/apply-patch+yaml"}),
        ("PUT", f"{RUNS}/a", {}),
        ("DELETE", RUNS, {}),
    ],
)
def test_any_other_request_is_refused(method, path, headers):
    with pytest.raises(AccessDenied, match="does not make the request"):
        right_for(method, path, {}, headers)


@pytest.mark.parametrize(
    ("spec", "right"),
    [
        ({"constraint": "db"}, Right("update", "jobconstraints", "shop", "db")),
        ({"clusterConstraint": "db"}, Right("update", "clusterjobconstraints", "", "db")),
        ({"afterFailure": {"job": "migrate"}}, Right("update", "jobdefinitions", "shop", "migrate")),
    ],
)
def test_the_right_to_change_a_hold(spec, right):
    assert right_to_change_hold("shop", spec) == right
