"""Signs a person in at the OIDC provider, by the code flow with PKCE. Authlib does the protocol's work."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import FrameworkIntegration, OAuth2Mixin, OpenIDMixin
from authlib.integrations.requests_client import OAuth2Session
from cachetools import TTLCache, cached
from joserfc.errors import JoseError

from jobgate.console.hosted.settings import ConsoleSettings
from jobgate.resources.base import Json, Model
from jobgate.resources.limits import shortened

CALLBACK = "/auth/callback"
_ANSWER_SECONDS = 10
# How long a key that the provider has withdrawn can still be trusted.
_KEYS_SECONDS = 300


class ProviderError(Exception):
    """The provider cannot be reached, refuses, or answers with something that is not valid."""


class PendingSignIn(Model):
    """What the browser keeps in a cookie while it is at the provider, so that any replica can finish the sign-in."""

    state: str
    nonce: str
    verifier: str
    return_to: str


class _ProviderSession(OAuth2Session):
    def request(self, *arguments: Any, **options: Any) -> Any:
        # requests prefers REQUESTS_CA_BUNDLE to a session's CA file, but not to a request's.
        options.setdefault("verify", self.verify)
        return super().request(*arguments, **options)


class _Application(OAuth2Mixin, OpenIDMixin):
    client_cls = _ProviderSession


@contextmanager
def _provider_errors() -> Iterator[None]:
    try:
        yield
    # The errors of requests are OSErrors. The last three come from answers that lack a field or are not JSON.
    except (AuthlibBaseError, JoseError, OSError, RuntimeError, ValueError, KeyError) as error:
        raise ProviderError(shortened(str(error) or type(error).__name__, 500)) from error


class OidcProvider:
    def __init__(self, settings: ConsoleSettings) -> None:
        self._settings, self._callback = settings, settings.console_url + CALLBACK
        self._application = cached(TTLCache(1, _KEYS_SECONDS), lock=threading.Lock())(self._discover)

    def begin(self, return_to: str) -> tuple[str, PendingSignIn]:
        """Returns the address of the provider's page."""
        with _provider_errors():
            made = self._application().create_authorization_url(self._callback)
        secrets = {"state": made["state"], "nonce": made["nonce"], "verifier": made["code_verifier"]}
        return made["url"], PendingSignIn(**secrets, return_to=return_to)

    def finish(self, pending: PendingSignIn, code: str) -> Mapping[str, object]:
        """Returns the claims of the ID token, once its signature, issuer, audience, times and nonce are checked."""
        with _provider_errors():
            application = self._application()
            token = application.fetch_access_token(self._callback, code=code, code_verifier=pending.verifier)
            claims = application.parse_id_token(token, nonce=pending.nonce)
        if claims is None:
            raise ProviderError("its answer has no ID token")
        return claims

    def _discover(self) -> _Application:
        settings = self._settings
        secret = settings.oidc_client_secret.get_secret_value().strip()
        options: Json = {
            "scope": " ".join(dict.fromkeys(["openid", *settings.oidc_scopes])),
            "code_challenge_method": "S256",
            "default_timeout": _ANSWER_SECONDS,
            "verify": str(settings.oidc_ca_file) if settings.oidc_ca_file else True,
        }
        application = _Application(
            FrameworkIntegration("jobgate"),
            client_id=settings.oidc_client_id,
            client_secret=secret or None,
            client_kwargs=options,
            server_metadata_url=f"{settings.oidc_issuer_url.rstrip('/')}/.well-known/openid-configuration",
            issuer=settings.oidc_issuer_url,
        )
        methods = application.load_server_metadata().get("token_endpoint_auth_methods_supported") or []
        if secret and "client_secret_post" in methods and "client_secret_basic" not in methods:
            application.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"
        return application
