"""Where a Scheduler runs its jobs, from its arguments and its environment."""

import hashlib
import logging
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from jobgate.client.checks import name_of
from jobgate.client.errors import InvalidRequest
from jobgate.client.operator_client import OperatorClient
from jobgate.resources import names
from jobgate.sdk.worker_api import HttpWorkerApi

log = logging.getLogger("jobgate.local")

FilePath = str | os.PathLike[str]
_SUFFIX = ".jobgate.db"


def remote_api(
    url: str | None, token_file: FilePath | None, namespace: str | None, ca_file: FilePath | None
) -> HttpWorkerApi | None:
    """Returns None for local mode."""
    url = url or os.environ.get("JOBGATE_URL")
    token_file = token_file or os.environ.get("JOBGATE_TOKEN_FILE")
    if not url and not token_file:
        return None
    # Falling back to local mode would make every replica run every job.
    if not url or not token_file:
        raise InvalidRequest(
            f"a worker needs both JOBGATE_URL and JOBGATE_TOKEN_FILE, and has only the {'first' if url else 'second'}; "
            "to run locally, unset it or pass path="
        )
    if not _is_url(url):
        raise InvalidRequest(f"{url!r} is not the operator's URL, such as http://jobgate.jobgate-system:8080")
    namespace = namespace or os.environ.get("JOBGATE_NAMESPACE")
    if not namespace and not names.OWN_NAMESPACE_FILE.exists():
        raise InvalidRequest("a worker needs JOBGATE_NAMESPACE, the namespace of its jobs")
    ca_file = ca_file or os.environ.get("JOBGATE_CA_FILE")
    client = OperatorClient(url, Path(token_file).absolute(), os.fspath(ca_file) if ca_file else None)
    return HttpWorkerApi(client, name_of("namespace", namespace or names.OWN_NAMESPACE_FILE.read_text().strip()))


def _is_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _name_of_module(module: Mapping[str, Any]) -> str | None:
    if spec := module.get("__spec__"):
        return str(spec.name).removesuffix(".__main__")
    return Path(module["__file__"]).stem if Path(module.get("__file__") or "").is_file() else None


def program_name() -> str:
    return _name_of_module(vars(sys.modules["__main__"])) or "python"


def default_path(caller: Mapping[str, Any], jobs: Iterable[str]) -> Path:
    """One path for each program, even as jobs are added. `caller` is the globals of the Scheduler's creator."""
    if "KUBERNETES_SERVICE_HOST" in os.environ:
        log.warning("JOBGATE_URL is not set, so this pod runs its jobs by itself, whatever other replicas do")
    module = _name_of_module(caller)
    if module is None:
        # An interactive prompt or a notebook has no name, so its jobs identify it.
        return Path(f"python-{hashlib.sha256(' '.join(sorted(jobs)).encode()).hexdigest()[:8]}{_SUFFIX}")
    if caller["__name__"] != "__main__":
        # Use both names, because programs may share a launcher or a module.
        return Path(f"{program_name()}-{module}{_SUFFIX}")
    return Path(module + _SUFFIX) if caller.get("__spec__") else Path(caller["__file__"]).with_name(module + _SUFFIX)
