"""The code flow against a real provider. Each case changes one thing that the console must check."""

import certifi
import pytest
from yarl import URL

from jobgate.console.hosted.provider import OidcProvider, ProviderError
from tests.support.certificates import issue_certificate
from tests.support.loopback import server_tls
from tests.support.oidc import CLIENT_ID, CLIENT_SECRET, identity_provider, new_key
from tests.unit.console.hosted.builders import CONSOLE, settings


@pytest.fixture(scope="module")
def provider():
    with identity_provider(CONSOLE) as provider:
        provider.add("ann", groups=["ops"])
        yield provider


def sign_in(provider, secret=CLIENT_SECRET, times=1, ca_file=None, **changes):
    rules = settings(
        oidc_issuer_url=provider.issuer, oidc_client_id=CLIENT_ID, oidc_client_secret=secret, oidc_ca_file=ca_file
    )
    url, pending = OidcProvider(rules).begin("/")
    code = URL(provider.log_in(url, "ann")).query["code"]
    return [OidcProvider(rules).finish(pending.but(**changes), code) for _ in range(times)][-1]


@pytest.mark.parametrize("secret", [CLIENT_SECRET, f"{CLIENT_SECRET}\n"])
def test_another_replica_can_finish_a_sign_in(provider, secret):
    claims = sign_in(provider, secret)
    assert (claims["email"], claims["groups"]) == ("ann@example.com", ["ops"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"nonce": "another"}, "nonce"),
        ({"verifier": "v" * 48}, "Code Verifier"),
        ({"secret": "wrong"}, "invalid_client"),
        ({"times": 2}, "invalid_grant"),
    ],
)
def test_a_sign_in_that_does_not_match_is_refused(provider, change, cause):
    with pytest.raises(ProviderError, match=cause):
        sign_in(provider, **change)


def test_an_expired_token_is_refused(provider, monkeypatch):
    monkeypatch.setattr(provider.op, "id_token_lifetime", -600)
    with pytest.raises(ProviderError, match="expired"):
        sign_in(provider)


def test_a_token_with_another_signature_is_refused(provider, monkeypatch):
    monkeypatch.setattr(provider.op, "signing_key", new_key())
    with pytest.raises(ProviderError, match="signature"):
        sign_in(provider)


def test_a_token_for_another_client_is_refused(provider, monkeypatch):
    sign = provider.op._create_signed_id_token
    monkeypatch.setitem(provider.op.clients, "other", {})
    monkeypatch.setitem(provider.claims["ann"], "azp", CLIENT_ID)
    monkeypatch.setattr(provider.op, "_create_signed_id_token", lambda _, *rest: sign("other", *rest))
    with pytest.raises(ProviderError, match="aud"):
        sign_in(provider)


def test_another_issuer_is_refused(provider, monkeypatch):
    monkeypatch.setitem(provider.op.configuration_information, "issuer", f"{provider.issuer}/other")
    with pytest.raises(ProviderError, match="iss"):
        sign_in(provider)


def test_a_public_client_sends_no_secret(provider, monkeypatch):
    public = {name: value for name, value in provider.op.clients[CLIENT_ID].items() if name != "client_secret"}
    monkeypatch.setitem(provider.op.clients, CLIENT_ID, public | {"token_endpoint_auth_method": "none"})
    assert sign_in(provider, secret="")["email"] == "ann@example.com"


def test_a_private_authority_is_trusted_only_if_it_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", certifi.where())
    issue_certificate(tmp_path)
    with identity_provider(CONSOLE, server_tls(tmp_path)) as provider:
        provider.add("ann")
        assert sign_in(provider, ca_file=tmp_path / "ca.crt")["email"] == "ann@example.com"
        with pytest.raises(ProviderError, match="certificate verify failed"):
            sign_in(provider)
