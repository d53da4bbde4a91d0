import secrets

import pytest

from jobgate.console.hosted.claims import RefusedClaims, person_of
from tests.unit.console.hosted.builders import settings

ANN = {"sub": "17", "email": "ann@example.com", "email_verified": True}
NO_PREFIXES = {"oidc_username_claim": "sub", "oidc_username_prefix": "-", "oidc_groups_prefix": ""}


@pytest.mark.parametrize(
    ("claims", "rules", "name"),
    [
        (ANN, {}, "oidc:ann@example.com"),
        (ANN, {"oidc_username_prefix": ""}, "ann@example.com"),
        (ANN, {"oidc_username_prefix": "", "oidc_username_claim": "sub"}, "https://id.example.com#17"),
        (ANN, NO_PREFIXES, "17"),
        ({"email": "zoë@example.com"}, {"oidc_assume_email_verified": True}, "oidc:zoë@example.com"),
        (ANN | {"hd": "example.com"}, {"oidc_required_claims": {"hd": "example.com"}}, "oidc:ann@example.com"),
    ],
)
def test_the_name(claims, rules, name):
    assert person_of(claims, settings(**rules)).name == name


@pytest.mark.parametrize(
    ("given", "rules", "groups"),
    [
        (None, {}, ()),
        ("ops", {}, ("oidc:ops",)),
        (["b", "a", "b", "", " ", "a\nb", "system:masters"], {}, ("oidc:a", "oidc:b")),
        (["ops", "system:masters"], NO_PREFIXES, ("ops",)),
        (["tem:masters"], {"oidc_groups_prefix": "sys"}, ()),
        (["ops"], {"oidc_groups_claim": ""}, ()),
    ],
)
def test_the_groups(given, rules, groups):
    person = person_of(ANN | {"groups": given}, settings(**rules))
    assert person.groups == groups
    assert person.user_info["groups"] == [*groups, "system:authenticated"]


@pytest.mark.parametrize(
    ("claims", "rules", "cause"),
    [
        *((ANN | {"email": each}, {}, "no name in the claim email") for each in (None, "", " ", 7, ["ann"])),
        (ANN | {"email": "ann\n@example.com"}, {}, "control characters"),
        (ANN | {"email": "a" * 250}, {}, "more than 253"),
        (ANN | {"email": "system:admin"}, {}, "reserves system:"),
        ({"sub": "system:serviceaccount:a:b"}, NO_PREFIXES, "reserves system:"),
        (ANN, {"oidc_username_prefix": "system:"}, "reserves system:"),
        ({"email": "ann@example.com"}, {}, "verified"),
        (ANN | {"email_verified": "false"}, {}, "verified"),
        (ANN | {"email_verified": False}, {"oidc_assume_email_verified": True}, "verified"),
        (ANN | {"groups": [{"id": 1}]}, {}, "neither a name nor a list"),
        (ANN, {"oidc_required_claims": {"hd": "example.com"}}, "the claim hd"),
    ],
)
def test_refused_claims(claims, rules, cause):
    with pytest.raises(RefusedClaims, match=cause):
        person_of(claims, settings(**rules))


def test_a_thousand_groups_fit_and_far_more_are_refused():
    groups = [secrets.token_hex(16) for _ in range(5000)]
    assert len(person_of(ANN | {"groups": groups[:1000]}, settings()).groups) == 1000
    with pytest.raises(RefusedClaims, match="5,000 groups"):
        person_of(ANN | {"groups": groups}, settings())
