"""Keys, the admin token and kubeconfigs for one sandbox."""

import json
import secrets
from pathlib import Path

from sandbox.host import run

CONTEXT = "jobgate-sandbox"


def create(folder: Path, addresses: list[str]) -> None:
    """Write the API server's self-signed certificate, its token signing key and an admin token."""
    for key in ("api.key", "signing.key"):
        run("openssl", "ecparam", "-genkey", "-noout", "-name", "prime256v1", "-out", folder / key)
    names = ",".join(["DNS:localhost", "DNS:kubernetes.default.svc", *(f"IP:{address}" for address in addresses)])
    run(
        *("openssl", "req", "-new", "-x509", "-days", "365", "-subj", "/CN=jobgate-sandbox"),
        *("-addext", f"subjectAltName={names}", "-addext", "keyUsage=digitalSignature,keyCertSign"),
        *("-key", folder / "api.key", "-out", folder / "api.crt"),
    )
    token = secrets.token_hex(24)
    (folder / "token").write_text(token)
    (folder / "users.csv").write_text(f"{token},admin,admin,system:masters\n")


def write_kubeconfig(path: Path, server: str) -> None:
    name = CONTEXT
    cluster = {"server": server, "certificate-authority": str(path.with_name("api.crt"))}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": "default"}}],
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": {"token": path.with_name("token").read_text()}}],
    }
    path.touch(mode=0o600)
    path.write_text(json.dumps(config, indent=2))
