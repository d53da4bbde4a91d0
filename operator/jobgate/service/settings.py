import os
from typing import Annotated, Literal, TypeVar

from pydantic import BeforeValidator, DirectoryPath, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict, SettingsError

from jobgate.resources.links import ConsoleUrl
from jobgate.resources.logs import LogLink, LogSize

S = TypeVar("S", bound=BaseSettings)


def default_host() -> str:
    """Outside a pod, listen only on loopback."""
    return "" if "KUBERNETES_SERVICE_HOST" in os.environ else "127.0.0.1"


def _split(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


Words = Annotated[list[str], NoDecode, BeforeValidator(_split)]
Port = Annotated[int, Field(ge=1, le=65535)]
LogLevel = Annotated[Literal["DEBUG", "INFO", "WARNING", "ERROR"], BeforeValidator(str.upper)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="JOBGATE_", env_ignore_empty=True, use_attribute_docstrings=True)

    mongodb_uri: SecretStr
    """The connection string of MongoDB 5 or later, standalone or a replica set."""
    mongodb_database: str = "jobgate"
    """The name of the database. Each Kubernetes cluster needs its own."""
    namespace: str | None = None
    """The namespace of the Lease and the webhook's Secret. By default, the operator's own, or the kubeconfig's."""
    namespaces: Words = []
    """Serve only these namespaces, separated by commas. By default, all."""
    host: str = Field(default_factory=default_host)
    """The address to listen on. By default, all addresses in a pod, and loopback outside a pod."""
    port: Port = 8080
    """The port of the HTTP API, /healthz and /readyz."""
    metrics_port: Port | None = None
    """The port of /metrics, which needs no token and shows the name of every job. By default, JOBGATE_PORT."""
    tls_folder: DirectoryPath | None = None
    """A folder with tls.crt, tls.key and, for a private CA, ca.crt. If set, the HTTP API is only on the TLS port."""
    tls_port: Port = 8443
    """The port of the HTTP API over TLS."""
    webhook_name: str | None = None
    """The name of the webhook's MutatingWebhookConfiguration and of its Secret. If not set, the webhook is off."""
    webhook_port: Port = 10250
    """The port of the admission webhook, which always uses TLS."""
    webhook_validates: bool = False
    """Whether the webhook also refuses mistakes. It then needs a ValidatingWebhookConfiguration of the same name."""
    name_policy: str | None = None
    """The ValidatingAdmissionPolicyBinding that refuses false names. If not set, names are recorded as unverified."""
    activity_days: Annotated[int, Field(ge=1, le=36500)] = 365
    """For how many days an entry of the activity is kept."""
    url: str | None = None
    """The URL at which pods reach the HTTP API. They get it as JOBGATE_URL."""
    console_url: ConsoleUrl | None = None
    """The URL of the hosted console. Statuses and notifications then link to its pages."""
    image: str | None = None
    """jobgate's own image, which the adapter pods of remote jobs and the pods of notify jobs run."""
    default_log_size: LogSize = "32Ki"
    """The logSize of the jobs that set none."""
    default_log_link: LogLink = ""
    """The logLink of the jobs that set none."""
    take_over_from: str | None = None
    """To move the database from another cluster to this one, set this to the id of the other cluster."""
    resync_seconds: Annotated[float, Field(gt=0)] = 60
    """Seconds between listings of each kind, which repair missed events. Up to 5 times longer if listing is slow."""
    log_level: LogLevel = "INFO"
    """How much to log."""


def read_settings(model: type[S]) -> S:
    """Exits with one line that names the wrong variables."""
    try:
        return model()
    except ValidationError as error:
        problems = (f"JOBGATE_{str(each['loc'][0]).upper()}: {each['msg']}" for each in error.errors())
        raise SystemExit(f"jobgate: {'; '.join(problems)}") from None
    except SettingsError as error:
        raise SystemExit(f"jobgate: {error}") from None
