"""Finds the cluster and the user by the rules of kubectl, which the kubernetes package does not follow."""

import base64
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

import yaml
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, model_validator
from pydantic.alias_generators import to_camel
from yarl import URL

from jobgate.connection.errors import ConfigError
from jobgate.resources import names
from jobgate.resources.base import Json, describe_errors


def _relative_to_kubeconfig(path: Path, info: ValidationInfo) -> Path:
    return Path(info.context or "", path)


def _command(command: str, info: ValidationInfo) -> str:
    return str(_relative_to_kubeconfig(Path(command), info)) if os.sep in command else command


def _server(url: str) -> str:
    if URL(url).scheme not in ("http", "https") or not URL(url).host:
        raise ValueError("it must be a URL that starts with https:// or http://")
    return url.rstrip("/")


_File = Annotated[Path, AfterValidator(_relative_to_kubeconfig)]
_Data = Annotated[bytes, AfterValidator(base64.b64decode)]


class _Section(BaseModel):
    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"), coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _without_empty_fields(cls, raw: object) -> object:
        return {key: value for key, value in raw.items() if value not in (None, "")} if isinstance(raw, dict) else raw


class _Extension(_Section):
    name: str
    extension: Any = None


class ClusterEntry(_Section):
    server: Annotated[str, AfterValidator(_server)]
    certificate_authority: _File | None = None
    certificate_authority_data: _Data = b""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: list[_Extension] = []

    def authority(self) -> bytes:
        return _content(self.certificate_authority_data, self.certificate_authority)


class _Variable(_Section):
    name: str
    value: str = ""


class Plugin(_Section):
    model_config = ConfigDict(alias_generator=to_camel)

    api_version: str
    command: Annotated[str, AfterValidator(_command)]
    args: list[str] = []
    env: list[_Variable] = []
    install_hint: str = ""
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = "IfAvailable"
    provide_cluster_info: bool = False


class User(_Section):
    token: str = ""
    token_file: _File | None = Field(default=None, alias="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: _File | None = None
    client_certificate_data: _Data = b""
    client_key: _File | None = None
    client_key_data: _Data = b""
    plugin: Plugin | None = Field(default=None, alias="exec")
    auth_provider: Json | None = None
    as_user: str = Field(default="", alias="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}

    @model_validator(mode="after")
    def _impersonates_someone(self) -> Self:
        if not self.as_user and (self.as_uid or self.as_groups or self.as_user_extra):
            raise ValueError("as-uid, as-groups and as-user-extra need a user in `as`")
        return self

    def certificate_and_key(self) -> tuple[bytes, bytes]:
        return (
            _content(self.client_certificate_data, self.client_certificate),
            _content(self.client_key_data, self.client_key),
        )


def _content(data: bytes, file: Path | None) -> bytes:
    return data or (file.read_bytes() if file else b"")


class _ContextFields(_Section):
    cluster: str
    user: str = ""
    namespace: str = "default"


class _NamedEntry(_Section):
    """Only the entries in use are checked, so that a broken entry does not make the others unusable."""

    name: str = ""
    cluster: Json = {}
    context: Json = {}
    user: Json = {}


class _Config(_Section):
    current_context: str = ""
    clusters: list[_NamedEntry] = []
    contexts: list[_NamedEntry] = []
    users: list[_NamedEntry] = []


@dataclass(frozen=True)
class ContextEntry:
    name: str
    """Empty for the pod's own account."""
    namespace: str
    cluster: ClusterEntry
    user: User
    files: tuple[Path, ...] = ()


def find_context(kubeconfig: str | None, name: str | None) -> ContextEntry:
    chosen = kubeconfig or os.environ.get("KUBECONFIG")
    paths = chosen or "~/.kube/config"
    files = [path for each in paths.split(os.pathsep) if each and (path := Path(each).expanduser()).exists()]
    if not (files or chosen or name) and "KUBERNETES_SERVICE_HOST" in os.environ:
        return _of_pod()
    if not files:
        raise ConfigError(f"no cluster to connect to: there is no kubeconfig at {paths}")
    return read_context(tuple(file.absolute() for file in files), name)


def read_context(files: tuple[Path, ...], name: str | None) -> ContextEntry:
    """If several files have the same setting or entry, the first file wins."""
    try:
        configs = {file: _Config.model_validate(raw) for file in files if (raw := _parse(file))}
        name = name or next((each.current_context for each in configs.values() if each.current_context), None)
        if not name:
            raise ValueError("it has no current context")
        if not (context := _entry(configs, "context", name, _ContextFields)):
            raise ValueError(f"it has no context {name}")
        if not (cluster := _entry(configs, "cluster", context.cluster, ClusterEntry)):
            raise ValueError(f"it has no cluster {context.cluster}")
        user = _entry(configs, "user", context.user, User) or User()
    except (OSError, ValueError, yaml.YAMLError) as error:
        cause = describe_errors(error) if isinstance(error, ValidationError) else " ".join(str(error).split())
        raise ConfigError(f"cannot use the kubeconfig {os.pathsep.join(map(str, files))}: {cause}") from None
    return ContextEntry(name, context.namespace, cluster, user, tuple(configs))


def _parse(file: Path) -> object:
    # Parse a stream, since an error would otherwise quote the line, which may hold a token.
    with file.open("rb") as stream:
        return yaml.safe_load(stream)


S = TypeVar("S", bound=_Section)


def _entry(configs: dict[Path, _Config], kind: str, name: str, model: type[S]) -> S | None:
    for file, config in configs.items():
        for entry in getattr(config, f"{kind}s"):
            if entry.name == name:
                return model.model_validate(getattr(entry, kind), context=file.parent)
    return None


def _of_pod() -> ContextEntry:
    # Importing the package takes a quarter of a second, and most commands do not need it.
    from kubernetes.client import Configuration
    from kubernetes.config import ConfigException, incluster_config

    settings = Configuration()
    try:
        incluster_config.load_incluster_config(settings)
        namespace = names.OWN_NAMESPACE_FILE.read_text().strip()
    except (ConfigException, OSError) as error:
        raise ConfigError(f"cannot use the pod's ServiceAccount: {error}") from None
    cluster = ClusterEntry.model_validate({"server": settings.host, "certificate-authority": settings.ssl_ca_cert})
    return ContextEntry("", namespace, cluster, User(tokenFile=incluster_config.SERVICE_TOKEN_FILENAME))
