"""The user's way into the cluster: a kubeconfig, or the pod's own account."""

import logging
import os
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx
import yaml

from jobgate.resources import names
from jobgate.sdk.errors import AccessDenied, JobError, Unreachable

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
# The kubernetes package keeps its temporary certificate files in a global.
_LOADING = threading.Lock()


class Credentials:
    def __init__(self, kubeconfig: str | None, context: str | None) -> None:
        from kubernetes import config
        from kubernetes.client import Configuration

        chosen = kubeconfig or os.environ.get("KUBECONFIG")
        paths = chosen or "~/.kube/config"
        files = [path for each in paths.split(os.pathsep) if each and (path := Path(each).expanduser()).exists()]
        in_pod = not (files or chosen or context) and "KUBERNETES_SERVICE_HOST" in os.environ
        if not files and not in_pod:
            raise Unreachable(f"no cluster to connect to: there is no kubeconfig at {paths}")

        self._settings = settings = Configuration(proxy="")
        with _loading("the pod's ServiceAccount" if in_pod else f"the kubeconfig {paths}"):
            if in_pod:
                config.load_incluster_config(settings)
                self.namespace = names.OWN_NAMESPACE_FILE.read_text().strip()
            else:
                context, self.namespace = _choose_context(files, context)
                config.load_kube_config(paths, context, settings)
            self.server = str(settings.host)
            self.extensions = {"sni_hostname": settings.tls_server_name} if settings.tls_server_name else {}
            self.http = httpx.Client(
                base_url=self.server,
                verify=_tls(settings),
                proxy=settings.proxy or None,
                trust_env=not in_pod and httpx.URL(self.server).host not in _LOOPBACK,
                # Each waiting thread holds a connection.
                limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
            )

    def headers(self) -> dict[str, str]:
        """Renews a token that has expired."""
        with _loading("the credentials"):
            bearer = self._settings.auth_settings().get("BearerToken")
        return {"Authorization": bearer["value"].strip()} if bearer else {}


def _choose_context(files: list[Path], name: str | None) -> tuple[str, str]:
    """Its name and namespace. Of several files the first wins, as for kubectl; the package would take the last."""
    configs = [yaml.safe_load(file.read_bytes()) or {} for file in files]
    name = name or next((each["current-context"] for each in configs if each.get("current-context")), None)
    if not name:
        raise ValueError("it has no current context")
    for context in (context for each in configs for context in each.get("contexts") or []):
        if context["name"] == name:
            return name, context["context"].get("namespace") or "default"
    raise ValueError(f"it has no context {name}")


def _tls(settings: Any) -> ssl.SSLContext:
    tls = ssl.create_default_context(cafile=settings.ssl_ca_cert)
    # Python 3.13 would refuse the older cluster CAs that kubectl accepts.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not settings.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if settings.cert_file:
        tls.load_cert_chain(settings.cert_file, settings.key_file)
    return tls


def _raise_plugin_failure(record: logging.LogRecord) -> bool:
    """The package only logs a failed exec plugin, and would go on as an anonymous user."""
    if record.module == "kube_config" and record.levelno >= logging.ERROR:
        raise AccessDenied(f"the kubeconfig's credential plugin failed: {record.getMessage()}".replace("\n", " "))
    return True


@contextmanager
def _loading(what: str) -> Iterator[None]:
    with _LOADING:
        logging.root.addFilter(_raise_plugin_failure)
        try:
            yield
        except JobError:
            raise
        except Exception as error:  # The package lets a malformed file fail in any way.
            raise Unreachable(f"cannot use {what}: {' '.join(str(error).split())}") from error
        finally:
            logging.root.removeFilter(_raise_plugin_failure)
