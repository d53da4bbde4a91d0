"""The hosted console's environment variables. The chart sets them."""

from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator, Field, FilePath, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict
from yarl import URL

from jobgate.connection.proxies import is_loopback
from jobgate.resources.base import PositiveDuration
from jobgate.resources.links import ConsoleUrl
from jobgate.service.settings import LogLevel, Port, Words, default_host


def _encrypted(text: str) -> str:
    url = URL(text)
    if not url.host or not (url.scheme == "https" or (url.scheme == "http" and is_loopback(url))):
        raise ValueError("must begin with https://, unless its host is localhost")
    return text


_Filled = Annotated[str, Field(min_length=1)]


class ConsoleSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="JOBGATE_", use_attribute_docstrings=True)

    console_url: Annotated[ConsoleUrl, AfterValidator(_encrypted)]
    """The URL at which people reach the console."""
    url: _Filled
    """The URL of the operator's HTTP API."""
    token_file: FilePath
    """A token of the console's account for the operator."""
    sessions_secret: _Filled
    """The name of the Secret, in the console's own namespace, that keeps the sessions."""
    session_lifetime: PositiveDuration = timedelta(hours=8)
    """How long after the sign-in a session ends."""
    namespaces: Words = []
    """Show only these namespaces, separated by commas. By default, all."""
    hold_policy: bool = True
    """Whether changing a JobHold needs the right to update its constraint."""
    oidc_issuer_url: Annotated[str, AfterValidator(_encrypted)]
    """The provider's issuer, exactly as in its tokens."""
    oidc_client_id: _Filled
    """The console's client id."""
    oidc_client_secret: SecretStr = SecretStr("")
    """The console's client secret. Empty for a public client."""
    oidc_ca_file: FilePath | None = None
    """The CA certificates that verify the provider. By default, the public ones."""
    oidc_scopes: Words = ["email", "profile"]
    """The scopes to ask for in addition to openid, separated by commas."""
    oidc_username_claim: _Filled = "email"
    """The claim that has the user's name."""
    oidc_username_prefix: str = "oidc:"
    """Put before the user's name. `-` means none. Empty means the issuer and `#`, or none for the claim email."""
    oidc_groups_claim: str = "groups"
    """The claim that has the user's groups. Empty means no groups."""
    oidc_groups_prefix: str = "oidc:"
    """Put before the name of each group."""
    oidc_required_claims: dict[str, str] = {}
    """Claims that must have these values, as a JSON object."""
    oidc_assume_email_verified: bool = False
    """Accept an email address as the user's name even if the token has no claim email_verified."""
    host: str = Field(default_factory=default_host)
    """The address to listen on. By default, all addresses in a pod, and loopback outside a pod."""
    port: Port = 8080
    """The port of the pages and of /healthz."""
    log_level: LogLevel = "INFO"
    """How much to log."""
