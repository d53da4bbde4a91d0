"""Runs a credential plugin as kubectl does. The kubernetes package would hide its prompts."""

import base64
import json
import os
import shutil
import subprocess
import sys

from pydantic import AwareDatetime, BaseModel, ValidationError
from pydantic.alias_generators import to_camel

from jobgate.connection.errors import LoginError
from jobgate.connection.kubeconfig import ClusterEntry, Plugin
from jobgate.resources.base import Json, describe_errors


class Issued(BaseModel, alias_generator=to_camel):
    token: str = ""
    client_certificate_data: bytes = b""
    client_key_data: bytes = b""
    expiration_timestamp: AwareDatetime | None = None


class _ExecCredential(BaseModel, alias_generator=to_camel):
    api_version: str
    status: Issued


def run_plugin(plugin: Plugin, cluster: ClusterEntry) -> Issued:
    def failure(cause: str) -> LoginError:
        return LoginError(f"the kubeconfig's credential plugin {plugin.command} {' '.join(cause.split())}")

    if not (program := shutil.which(plugin.command)):
        raise failure(f"is not installed. {plugin.install_hint}")
    interactive = plugin.interactive_mode != "Never" and sys.stdin is not None and sys.stdin.isatty()
    if plugin.interactive_mode == "Always" and not interactive:
        raise failure("needs a terminal, and standard input is not one")
    spec = {"interactive": interactive, **({"cluster": _cluster_info(cluster)} if plugin.provide_cluster_info else {})}
    request = json.dumps({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}, default=str)
    # The plugin inherits standard error, where it may ask the user to log in.
    ended = subprocess.run(
        [program, *plugin.args],
        env={**os.environ, **{each.name: each.value for each in plugin.env}, "KUBERNETES_EXEC_INFO": request},
        stdin=None if interactive else subprocess.DEVNULL,
        stdout=subprocess.PIPE,
    )
    if ended.returncode:
        raise failure(f"failed with exit code {ended.returncode}")
    try:
        answer = _ExecCredential.model_validate_json(ended.stdout)
    except ValidationError as error:
        raise failure(f"did not print an ExecCredential: {describe_errors(error)}") from None
    if answer.api_version != plugin.api_version:
        raise failure(f"answered with version {answer.api_version}, and the kubeconfig asks for {plugin.api_version}")
    if not (answer.status.token or answer.status.client_certificate_data):
        raise failure("gave neither a token nor a certificate")
    return answer.status


def _cluster_info(cluster: ClusterEntry) -> Json:
    extensions = {each.name: each.extension for each in cluster.extensions}
    info = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": base64.b64encode(cluster.authority()).decode(),
        "proxy-url": cluster.proxy_url,
        "config": extensions.get("client.authentication.k8s.io/exec"),
    }
    return {key: value for key, value in info.items() if value}
